//! The tracker's knowledge as events, so that a reader can start from the middle of a trace.

use foldhash::{HashMap, HashSet};

use super::Tracker;
use crate::{CgroupId, Event, Kind, Name, Status, Symbols, Thread, ThreadInfo};

impl Tracker {
    /// Events that tell a new tracker who `thread` is.
    pub fn introduction(&self, thread: &Thread) -> impl Iterator<Item = Event> {
        let cgroup =
            thread.cgroup.clone().map(|path| Kind::Cgroup { id: thread.info.cgroup, path });
        let info = Kind::Thread(Box::new(ThreadInfo { born: false, ..thread.info.clone() }));
        let kinds = [cgroup, Some(info), thread.program.clone().map(Kind::Program)];
        let kinds = kinds.into_iter().flatten().filter(|_| thread.described);
        kinds.map(|kind| Event { tid: thread.tid, ..Event::global(self.now, kind) })
    }

    /// Events that bring a new tracker up to date on names, threads, states and open calls.
    pub fn checkpoint(&self) -> Vec<Event> {
        self.restate(&self.cgroups, &self.symbols)
    }

    /// As `checkpoint`, with only the cgroups and stacks that live threads need.
    pub fn live_checkpoint(&self) -> Vec<Event> {
        self.restate(&self.cgroups_in_use().collect(), &self.symbols_in_use())
    }

    fn restate(&self, cgroups: &HashMap<CgroupId, Name>, symbols: &Symbols) -> Vec<Event> {
        let global = |kind| Event::global(self.now, kind);
        let irqs = self.irqs.iter().map(|(&line, name)| Kind::Irq { line, name: name.clone() });
        let cgroups = cgroups.iter().map(|(&id, path)| Kind::Cgroup { id, path: path.clone() });
        let mut events: Vec<_> =
            irqs.chain(cgroups).chain(symbols.definitions()).map(global).collect();
        let mut programs = HashSet::default();
        for slot in self.live_slots() {
            let thread = &self.threads[slot.0];
            if !thread.described || thread.exit.is_some() {
                continue;
            }
            let mut add = |kind| events.push(Event { tid: thread.tid, ..global(kind) });
            add(Kind::Thread(Box::new(ThreadInfo { born: false, ..thread.info.clone() })));
            if let Some(program) = &thread.program
                && programs.insert(thread.info.pid)
            {
                add(Kind::Program(program.clone()));
            }
            if let Some(state) = thread.state {
                let call = thread.original_call().filter(|call| !call.broken);
                let call = call.map(|call| (call.syscall, call.args));
                add(Kind::Status(Box::new(Status { state, cpu: thread.cpu, call })));
            }
            if thread.pointer != 0 {
                add(Kind::ThreadPointer { address: thread.pointer });
            }
        }
        // After all threads, since any may be a holder.
        for thread in self.live_slots().into_iter().map(|slot| &self.threads[slot.0]) {
            let kinds = thread.lock_wait.iter().flat_map(|wait| wait.restated());
            events.extend(kinds.map(|kind| Event { tid: thread.tid, ..global(kind) }));
        }
        events
    }
}
