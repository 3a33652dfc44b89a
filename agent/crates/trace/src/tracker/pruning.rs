//! Lets a tracker that runs for months forget what is dead.

use std::collections::BTreeMap;

use super::{Cgroup, Tracker};
use crate::{CgroupId, Flow, Kind, Observer, Symbols, Tid};

impl Tracker {
    /// The cgroups that live threads are in, once for each thread.
    fn cgroups_in_use(&self) -> impl Iterator<Item = (CgroupId, Cgroup)> {
        let ids = self.threads().map(|thread| thread.info.cgroup);
        ids.filter_map(|id| Some((id, self.cgroups.get(&id)?.clone())))
    }

    /// The stacks that live threads wait in, with their locations and objects. Their definitions
    /// are added to `definitions`.
    fn symbols_in_use(&self, definitions: &mut Vec<Kind>) -> Symbols {
        let mut symbols = Symbols::default();
        for thread in self.threads_in_order() {
            let lock_site = thread.lock_wait.as_ref().and_then(|wait| wait.stack);
            for stack in [thread.stack, thread.stack_change.1, lock_site].into_iter().flatten() {
                symbols.copy_stack(&self.symbols, stack, definitions);
            }
        }
        symbols
    }

    /// The interrupts' names, and the definitions that live threads need.
    pub(crate) fn live_definitions(&self) -> Vec<Kind> {
        let irqs = BTreeMap::from_iter(&self.irqs).into_iter();
        let irqs = irqs.map(|(&line, name)| Kind::Irq { line, name: name.clone() });
        let cgroups = BTreeMap::from_iter(self.cgroups_in_use()).into_iter();
        let mut definitions = irqs
            .chain(cgroups.map(|(id, (path, container))| Kind::Cgroup { id, path, container }))
            .collect();
        self.symbols_in_use(&mut definitions);
        definitions
    }

    /// Forgets the definitions that no live thread needs. The source must send them again before
    /// it next uses them.
    pub fn forget_unused_definitions(&mut self) {
        (self.symbols, self.cgroups) =
            (self.symbols_in_use(&mut Vec::new()), self.cgroups_in_use().collect());
    }

    /// Ends a thread that is known to have gone, though its exit was lost.
    pub fn give_up_on(&mut self, tid: Tid, observer: &mut impl Observer) -> Flow {
        if let Some(slot) = self.find(tid) {
            self.end(slot, observer);
        }
        self.halt.take()
    }
}
