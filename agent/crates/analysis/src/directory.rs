//! Who each thread of a trace was, for naming it after it has gone.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{
    Event, Flow, Identity, Interrupt, Kind, Lock, LockId, LockWait, Name, Observer, Program,
    Serial, Thread, Tid, Time, Tracker, WaitEnd, WakeContext,
};

/// Later ones stay nameless.
const MOST_LOCKS: usize = 1 << 17;

pub struct Entry {
    pub who: Identity,
    pub program: Option<Arc<Program>>,
}

#[derive(Default)]
pub struct Directory {
    pub threads: HashMap<Serial, Entry>,
    /// The locks that were slept on, each with its process.
    pub locks: HashMap<LockId, (Tid, Arc<Lock>)>,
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
    fn event(&mut self, event: &Event, _: &Tracker) -> Flow {
        if let Kind::Irq { line, name } = &event.kind {
            self.devices.insert(*line, name.clone());
        }
        Ok(())
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        if end.slept() && self.locks.len() < MOST_LOCKS {
            self.locks.insert(wait.on.id, (thread.info.pid, wait.on.lock.clone()));
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.threads.insert(
            thread.serial,
            Entry { who: thread.identity(), program: thread.program.clone() },
        );
        Ok(())
    }
}
