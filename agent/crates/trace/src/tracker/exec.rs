//! A thread in exec swaps ids with its exited leader, some time before the exec event says so.
//! The leader's last switch can come before the swap, after it, or after the exec event.

use super::Tracker;
use crate::{Observer, Slot, Tid};

impl Tracker {
    /// The thread that has taken the id of a leader that has ended.
    pub(super) fn take_over_leader(&mut self, pid: Tid) -> Option<Slot> {
        self.processes.get(&pid).filter(|process| process.leader_gone)?;
        let slot = self.successor(pid)?;
        self.by_tid.remove(&self.threads[slot.0].tid);
        self.set_tid(slot, pid);
        Some(slot)
    }

    /// All other threads have exited before the swap, so the one in exec is the one that is left.
    fn successor(&self, pid: Tid) -> Option<Slot> {
        let threads = &self.processes.get(&pid)?.threads;
        let mut alive = threads.iter().filter(|&&slot| !self.has_exited(slot));
        alive.next().copied().filter(|_| alive.next().is_none())
    }

    fn has_exited(&self, slot: Slot) -> bool {
        self.threads[slot.0].exit.is_some()
    }

    fn set_tid(&mut self, slot: Slot, tid: Tid) {
        self.threads[slot.0].tid = tid;
        self.by_tid.insert(tid, slot);
        self.recent = None;
    }

    fn swap_ids(&mut self, successor: Slot, leader: Slot) {
        let (successors, leaders) = (self.threads[successor.0].tid, self.threads[leader.0].tid);
        self.set_tid(successor, leaders);
        self.set_tid(leader, successors);
        if let Some(process) = self.processes.get_mut(&self.threads[leader.0].info.pid)
            && process.threads.contains(&leader)
        {
            process.deposed = Some(leader);
        }
    }

    /// The thread that a new name under `tid` is for. Exec renames its thread just after the swap.
    pub(super) fn resolve_renamed(&mut self, tid: Tid) -> Option<Slot> {
        let slot = self.resolve(tid)?;
        if self.has_exited(slot)
            && let Some(successor) = self.successor(tid)
        {
            self.swap_ids(successor, slot);
            return Some(successor);
        }
        Some(slot)
    }

    /// The thread that a last switch under `tid` ends. One that has not exited stands for its
    /// leader, whose id the probe read on the other side of the swap.
    pub(super) fn resolve_dying(&mut self, tid: Tid) -> Option<Slot> {
        let slot = self.resolve(tid)?;
        if self.has_exited(slot) || self.lost.task != 0 || self.lost_earlier.task != 0 {
            return Some(slot);
        }
        let pid = self.threads[slot.0].info.pid;
        let leader = if tid == pid {
            self.processes.get(&pid).and_then(|process| process.deposed)
        } else {
            self.find(pid)
        };
        let Some(leader) = leader.filter(|&leader| self.has_exited(leader)) else {
            return Some(slot);
        };
        self.swap_ids(slot, leader);
        Some(leader)
    }

    /// Follows an exec event, unless an earlier event has shown the swap.
    pub(super) fn renumber(&mut self, old: Tid, new: Tid, observer: &mut impl Observer) {
        let Some(slot) = self.find(old).filter(|_| old != new && new != Tid::IDLE) else { return };
        if self.has_exited(slot) {
            return;
        }
        match self.find(new) {
            Some(leader) if self.has_exited(leader) => return self.swap_ids(slot, leader),
            Some(leader) => self.end(leader, observer),
            None => {}
        }
        self.by_tid.remove(&old);
        self.set_tid(slot, new);
    }
}
