//! Which thread an id means. Ids are reused, and `exec` follows those that change hands.

use std::sync::Arc;

use super::Tracker;
use crate::{
    Calling, Observer, Program, RunState, Scope, Serial, Sleep, Slot, Thread, ThreadInfo, Tid, Time,
};

/// How many ended threads can still be named.
pub(super) const DEPARTED: usize = 256;

impl Tracker {
    #[inline]
    pub(super) fn find(&self, tid: Tid) -> Option<Slot> {
        match self.recent {
            Some((recent, slot)) if recent == tid => Some(slot),
            _ => self.by_tid.get(&tid).copied(),
        }
    }

    /// The thread that has `tid` now, which is created if need be. None for the idle task.
    #[inline(always)]
    pub(super) fn resolve(&mut self, tid: Tid) -> Option<Slot> {
        if tid == Tid::IDLE {
            return None;
        }
        let slot = self.find(tid).unwrap_or_else(|| self.resolve_new(tid));
        self.recent = Some((tid, slot));
        self.threads[slot.0].alive_at = self.now;
        Some(slot)
    }

    #[cold]
    fn resolve_new(&mut self, tid: Tid) -> Slot {
        if let Some(slot) = self.take_over_leader(tid) {
            return slot;
        }
        self.serials += 1;
        let slot = self.vacant_slot();
        self.threads[slot.0] = Thread {
            slot,
            serial: Serial(self.serials),
            process: Serial(self.serials),
            tid,
            info: ThreadInfo { pid: tid, traced: true, ..ThreadInfo::default() },
            since: self.meta.start,
            ..Thread::default()
        };
        self.by_tid.insert(tid, slot);
        slot
    }

    pub(super) fn vacant_slot(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| {
            self.threads.push(Thread::default());
            Slot(self.threads.len() - 1)
        })
    }

    /// The live threads, in order of first appearance.
    pub(crate) fn threads_in_order(&self) -> impl Iterator<Item = &Thread> {
        self.live_slots().into_iter().map(|slot| self.thread_in(slot))
    }

    pub(crate) fn thread_in(&self, slot: Slot) -> &Thread {
        &self.threads[slot.0]
    }

    pub(super) fn describe(&mut self, tid: Tid, info: &ThreadInfo, observer: &mut impl Observer) {
        if let Some(slot) = self.find(tid) {
            let known = &self.threads[slot.0];
            // Exec gives a thread its leader's start time, so only a later one shows a new thread.
            if info.born || known.described && info.start > known.info.start {
                self.end(slot, observer);
            }
        }
        if info.born {
            self.end_process(tid, observer);
        }
        let Some(slot) = self.resolve(tid) else { return };
        let first = !self.threads[slot.0].described;
        if first {
            self.join_process(slot, info);
        }
        if info.process_moved {
            for member in self.members(info.pid) {
                self.place(member, info, observer);
            }
        }
        if first && self.threads[slot.0].state.is_none() {
            self.threads[slot.0].info.traced = info.traced;
        }
        self.place(slot, info, observer);
        let newborn = if self.is_unhooked() { Calling::Unhooked } else { Calling::Newborn };
        let thread = &mut self.threads[slot.0];
        let (pid, born) =
            if first { (info.pid, info.born) } else { (thread.info.pid, thread.info.born) };
        thread.info = ThreadInfo { pid, born, process_moved: false, ..info.clone() };
        thread.described = true;
        if info.born {
            thread.since = self.now;
            thread.calling = newborn;
            // It is on no run queue until its first wake-up, a moment from now.
            if self.meta.features.sched && !self.in_state_gap() {
                self.threads[slot.0].state = Some(RunState::Blocked(Sleep::Interruptible));
            }
        } else if first && thread.state.is_none() && info.start != Time(0) {
            // A command's life begins at its exec. Before that it was the agent's.
            let is_command = matches!(self.meta.target, Scope::Command { .. }) && self.serials == 1;
            thread.since =
                if is_command { self.now } else { thread.since.max(info.start.min(self.now)) };
            thread.info.born = is_command && info.start >= self.meta.start;
        }
    }

    /// Sets the thread's cgroup, and whether it is traced.
    fn place(&mut self, slot: Slot, info: &ThreadInfo, observer: &mut impl Observer) {
        if self.threads[slot.0].info.traced != info.traced {
            self.abandon_call(slot, true, observer);
            self.end_state(slot, observer);
            self.end_lock_wait(slot, None, None, observer);
            self.threads[slot.0].calling = Calling::Unknown;
            self.threads[slot.0].descriptors.forget();
        }
        let thread = &mut self.threads[slot.0];
        thread.info.traced = info.traced;
        thread.info.cgroup = info.cgroup;
        let (path, container) = self.cgroups.get(&info.cgroup).cloned().unzip();
        (thread.cgroup, thread.container) = (path, container.flatten());
    }

    fn join_process(&mut self, slot: Slot, info: &ThreadInfo) {
        let inherited = self.processes.get(&info.ppid).and_then(|parent| parent.program.clone());
        let process = self.processes.entry(info.pid).or_default();
        if process.threads.is_empty() {
            process.serial = self.threads[slot.0].serial;
            process.program = inherited.filter(|_| info.born);
        }
        self.threads[slot.0].process = process.serial;
        self.threads[slot.0].descriptors = process.descriptors.share();
        process.threads.insert(slot);
        self.threads[slot.0].program = process.program.clone();
    }

    pub(super) fn set_program(&mut self, tid: Tid, program: &Arc<Program>) {
        let Some(slot) = self.resolve(tid) else { return };
        self.threads[slot.0].program = Some(program.clone());
        if let Some(process) = self.processes.get_mut(&self.threads[slot.0].info.pid) {
            process.program = Some(program.clone());
            for member in &process.threads {
                self.threads[member.0].program = Some(program.clone());
            }
        }
    }

    /// Ends what is left of an earlier process with this id, whose exits were lost.
    fn end_process(&mut self, pid: Tid, observer: &mut impl Observer) {
        let members = self.members(pid);
        self.processes.remove(&pid);
        members.into_iter().for_each(|slot| self.end(slot, observer));
    }

    /// The threads of a process in order of first appearance, so that every replay is the same.
    fn members(&self, pid: Tid) -> Vec<Slot> {
        let members = self.processes.get(&pid).into_iter().flat_map(|process| &process.threads);
        let mut members: Vec<_> = members.copied().collect();
        members.sort_unstable_by_key(|slot| self.threads[slot.0].serial);
        members
    }

    /// The present, unless the thread's end may lie in a gap.
    pub(super) fn last_known_alive(&self, slot: Slot) -> Time {
        let thread = &self.threads[slot.0];
        let gap = if thread.exit.is_some() { self.state_gap } else { self.exit_gap };
        let is_hidden = gap.is_some_and(|until| thread.alive_at <= until);
        if is_hidden { thread.alive_at.max(thread.since).min(self.now) } else { self.now }
    }

    /// Ends the thread at the last time that it is known to have lived.
    pub(super) fn end(&mut self, slot: Slot, observer: &mut impl Observer) {
        let at = self.last_known_alive(slot);
        let now = std::mem::replace(&mut self.now, at);
        self.end_state(slot, observer);
        self.end_lock_wait(slot, None, None, observer);
        self.abandon_call(slot, false, observer);
        let thread = &self.threads[slot.0];
        self.halt.note(observer.thread_ended(thread, self.now));
        self.departed.truncate(DEPARTED - 1);
        self.departed.push_front((thread.peer(), thread.info.comm.clone()));
        self.by_tid.remove(&thread.tid);
        self.recent = None;
        if let Some(process) = self.processes.get_mut(&thread.info.pid)
            && process.threads.remove(&slot)
        {
            process.leader_gone |= thread.tid == thread.info.pid;
            let deposed = process.deposed.take_if(|deposed| *deposed == slot).is_some();
            if process.threads.is_empty() {
                self.processes.remove(&thread.info.pid);
                self.words.remove(&thread.process);
            } else if deposed && thread.tid == thread.info.pid {
                // It only had the id back for its last switch.
                self.take_over_leader(thread.tid);
            }
        }
        self.threads[slot.0] = Thread::default();
        self.free.push(slot);
        self.now = now;
    }
}
