//! The tracker's knowledge as events, for an observer that joins in the middle of a trace, and for a
//! tracker that has come through a damaged stretch.

use foldhash::HashSet;

use crate::{Calling, Event, Flow, Kind, Observer, Status, Thread, ThreadInfo, Tracker, Waiting};

impl Tracker {
    /// Events that tell a new tracker who `thread` is.
    pub fn introduction(&self, thread: &Thread) -> impl Iterator<Item = Event> {
        let cgroup = thread.cgroup_definition();
        let info = Kind::Thread(Box::new(ThreadInfo { born: false, ..thread.info.clone() }));
        let kinds = [cgroup, Some(info), thread.program.clone().map(Kind::Program)];
        let kinds = kinds.into_iter().flatten().filter(|_| thread.described);
        kinds.map(|kind| Event { tid: thread.tid, ..Event::global(self.now, kind) })
    }

    /// Tells `observer` of all that is live, and begins the totals anew.
    pub(crate) fn introduce_all(&mut self, observer: &mut impl Observer) -> Flow {
        self.begin_totals();
        self.restatement().iter().try_for_each(|event| observer.event(event, self))?;
        let mut calls = self.threads_in_order().filter_map(|it| Some((it, it.open_call()?)));
        calls.try_for_each(|(thread, call)| observer.call_began(thread, call))
    }

    /// Copies the descriptors, and each wait's path and stack, from `recorder`: the state in the first
    /// checkpoint after a gap. Its [`Self::restatement`], which cannot hold those, has been applied.
    pub(crate) fn adopt_details(&mut self, recorder: &Self) {
        for known in recorder.threads().filter(|it| it.described && it.exit.is_none()) {
            let Some(slot) = self.find(known.tid) else { continue };
            let thread = &mut self.threads[slot.0];
            thread.descriptors.copy_from(&known.descriptors);
            if thread.state == known.state {
                thread.stack = known.stack;
            }
            if let (Calling::Inside(call), Some(known)) =
                (&mut thread.calling, known.original_call())
                && !(call.broken || known.broken)
                && call.syscall == known.syscall
            {
                call.paths.clone_from(&known.paths);
                call.resource.clone_from(&known.resource);
                call.operands.clone_from(&known.operands);
            }
        }
    }

    /// Events that give the open gaps, names, threads, states, open calls and lock waits.
    pub(crate) fn restatement(&self) -> Vec<Event> {
        let global = |kind| Event::global(self.now, kind);
        let definitions = self.live_definitions().into_iter().map(global);
        let mut events: Vec<_> = self.open_gaps().cloned().chain(definitions).collect();
        if self.meta.partial_syscalls {
            events.push(global(Kind::SyscallProbes { attached: !self.is_unhooked() }));
        }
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
                let call = thread.open_call().map(|call| thread.origin_of(call));
                let call = call.filter(|call| !call.broken);
                let call = call.map(|call| (call.syscall, call.args));
                add(Kind::Status(Box::new(Status { state, cpu: thread.cpu, call })));
                thread.waiting.iter().flat_map(Waiting::restated).for_each(&mut add);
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
