//! Defines stacks and cgroups again on first use, after a checkpoint that left out the unused ones.

use foldhash::HashSet;

use crate::{CgroupId, Event, Kind, Symbols, Tracker};

/// What a reader has been told since the latest checkpoint.
#[derive(Default)]
pub struct Defined {
    symbols: Symbols,
    cgroups: HashSet<CgroupId>,
}

impl Defined {
    /// Notes `event`, which `tracker` has applied. Returns the definitions that must precede it.
    pub fn missing_for(&mut self, event: &Event, tracker: &Tracker) -> Vec<Kind> {
        let mut missing = Vec::new();
        match &event.kind {
            Kind::Sample { stack } | Kind::OffCpu { stack } | Kind::WaitSite { stack } => {
                self.symbols.copy_stack(&tracker.symbols, *stack, &mut missing);
            }
            Kind::Stack { stack, .. } => {
                for &location in &stack.locations {
                    self.symbols.copy_location(&tracker.symbols, location, &mut missing);
                }
            }
            Kind::Location { location, .. } => {
                self.symbols.copy_object(&tracker.symbols, location.object, &mut missing);
            }
            Kind::Thread(info) if self.cgroups.insert(info.cgroup) => {
                let path = tracker.thread(event.tid).and_then(|thread| thread.cgroup.clone());
                missing.extend(path.map(|path| Kind::Cgroup { id: info.cgroup, path }));
            }
            Kind::Cgroup { id, .. } => _ = self.cgroups.insert(*id),
            _ => {}
        }
        self.symbols.define(&event.kind);
        missing
    }
}
