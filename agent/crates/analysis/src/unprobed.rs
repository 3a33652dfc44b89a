//! The programs whose pthread calls a trace lacks, though it was meant to have them.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ktrail_trace::{Event, Flow, Kind, Name, Observer, Scope, Serial, Thread, Time, Tracker};

const MAX_NAMES: usize = 8;

#[derive(Default)]
pub struct Unprobed {
    /// The processes that have begun a program, and have yet to show that it is probed.
    pending: HashMap<Serial, Name>,
    pub names: BTreeSet<Name>,
}

impl Unprobed {
    fn give_up(&mut self, name: Option<Name>) {
        let has_room = self.names.len() < MAX_NAMES;
        self.names.extend(name.filter(|_| has_room));
    }
}

impl Observer for Unprobed {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if tracker.meta.features.pthread.is_empty() {
            return Ok(());
        }
        let Some(thread) = tracker.thread(event.tid) else { return Ok(()) };
        match &event.kind {
            Kind::Exec { filename, .. } => {
                let earlier = self.pending.insert(thread.process, filename.clone());
                self.give_up(earlier);
            }
            Kind::Probed => _ = self.pending.remove(&thread.process),
            // A probe that is limited to a process does not follow its children.
            Kind::Thread(info)
                if info.born
                    && event.tid == info.pid
                    && matches!(tracker.meta.target, Scope::Pids { .. }) =>
            {
                self.give_up(Some(Name::new(format!("children of {}", info.comm))));
            }
            _ => {}
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        if !self.pending.is_empty() && thread.tid == thread.info.pid {
            let name = self.pending.remove(&thread.process);
            self.give_up(name);
        }
        Ok(())
    }
}
