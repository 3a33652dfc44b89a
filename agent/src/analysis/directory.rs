//! Who each thread of a trace was, for naming it after it has gone.

use std::sync::Arc;

use foldhash::HashMap;

use crate::model::{
    Event, Identity, Interrupt, Kind, Name, Observer, Program, Serial, Thread, Time, Tracker,
    WakeContext,
};

pub struct Entry {
    pub who: Identity,
    pub program: Option<Arc<Program>>,
}

#[derive(Default)]
pub struct Directory {
    pub threads: HashMap<Serial, Entry>,
    devices: HashMap<u32, Name>,
}

impl Directory {
    pub fn interrupt(&self, context: WakeContext) -> Interrupt {
        Interrupt::of(context, |line| self.devices.get(&line))
    }

    pub fn comm(&self, serial: Serial) -> Option<&Name> {
        Some(&self.threads.get(&serial)?.who.label.comm)
    }

    /// `name id`.
    pub fn name(&self, serial: Serial) -> String {
        self.threads.get(&serial).map_or("?".into(), |entry| entry.who.label.to_string())
    }
}

impl Observer for Directory {
    #[inline]
    fn event(&mut self, event: &Event, _: &Tracker) {
        if let Kind::Irq { line, name } = &event.kind {
            self.devices.insert(*line, name.clone());
        }
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) {
        self.threads.insert(
            thread.serial,
            Entry { who: thread.identity(), program: thread.program.clone() },
        );
    }
}
