//! Defines stacks and cgroups again on first use, for a reader that did not see them defined.

use foldhash::HashSet;

use crate::{CgroupId, Event, Kind, Symbols, Thread, Tracker};

/// What a reader has been told since it started.
#[derive(Default)]
pub struct Defined {
    pub symbols: Symbols,
    cgroups: HashSet<CgroupId>,
}

impl Defined {
    pub fn of(definitions: &[Kind]) -> Self {
        let mut defined = Self::default();
        definitions.iter().for_each(|kind| defined.note(kind));
        defined
    }

    fn note(&mut self, kind: &Kind) {
        match kind {
            Kind::Cgroup { id, .. } => _ = self.cgroups.insert(*id),
            kind => self.symbols.define(kind),
        }
    }

    /// Notes `event`, which `tracker` has applied, and adds the definitions that must precede it.
    #[inline(always)]
    pub fn add_missing(&mut self, event: &Event, tracker: &Tracker, missing: &mut Vec<Kind>) {
        if !matches!(event.kind, Kind::SysEnter { .. } | Kind::SysExit { .. }) {
            self.follow(event, tracker, missing);
        }
    }

    fn follow(&mut self, event: &Event, tracker: &Tracker, missing: &mut Vec<Kind>) {
        match &event.kind {
            Kind::Sample { stack, .. } | Kind::OffCpu { stack } | Kind::WaitSite { stack } => {
                self.symbols.copy_stack(&tracker.symbols, *stack, missing);
            }
            Kind::Stack { stack, .. } => {
                for &location in &stack.locations {
                    self.symbols.copy_location(&tracker.symbols, location, missing);
                }
            }
            Kind::Location { location, .. } => {
                self.symbols.copy_object(&tracker.symbols, location.object, missing);
            }
            Kind::Thread(info) => {
                let definition = tracker.thread(event.tid).and_then(Thread::cgroup_definition);
                missing.extend(definition.filter(|_| self.cgroups.insert(info.cgroup)));
            }
            _ => {}
        }
        self.note(&event.kind);
    }
}
