//! Lets a tracker that runs for months forget what is dead.

use super::Tracker;
use crate::{CgroupId, Flow, Name, Observer, Symbols, Tid};

impl Tracker {
    /// The cgroups that live threads are in, once for each thread.
    pub(super) fn cgroups_in_use(&self) -> impl Iterator<Item = (CgroupId, Name)> {
        self.threads().filter_map(|thread| Some((thread.info.cgroup, thread.cgroup.clone()?)))
    }

    /// The stacks that a checkpoint mentions, with their locations and objects.
    pub(super) fn symbols_in_use(&self) -> Symbols {
        let mut symbols = Symbols::default();
        for stack in self.threads().filter_map(|thread| thread.lock_wait.as_ref()?.stack) {
            symbols.copy_stack(&self.symbols, stack, &mut Vec::new());
        }
        symbols
    }

    /// Forgets the definitions that no live thread needs. The source must send them again before
    /// it next uses them.
    pub fn forget_unused_definitions(&mut self) {
        (self.symbols, self.cgroups) = (self.symbols_in_use(), self.cgroups_in_use().collect());
    }

    /// Ends a thread that is known to have gone, though its exit was lost.
    pub fn give_up_on(&mut self, tid: Tid, observer: &mut impl Observer) -> Flow {
        if let Some(slot) = self.find(tid) {
            self.end(slot, observer);
        }
        self.halt.take()
    }
}
