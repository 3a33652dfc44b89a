//! Adds to a live stream what only the running machine knows: cgroup paths, containers, the command lines of
//! processes that were there first, and the names of interrupts. It masks secrets too.

pub mod cgroups;
pub mod containers;
pub mod host;
mod processes;
mod programs;
pub mod secrets;

use std::{fs, io};

use foldhash::HashSet;
use ktrail_trace::{Event, Kind, Meta, Name, Scope, Source, WakeContext};
pub use processes::{LostExits, TracedProcesses, is_gone, is_proc_ours};
pub use programs::read_programs;
use secrets::Masker;

pub struct Enriched<S> {
    pub inner: S,
    /// Every thread's description is preceded by its cgroup's path, so that a consumer may forget
    /// the paths between any two batches.
    pub repeats_cgroups: bool,
    /// None if secrets are to stay.
    masker: Option<Masker>,
    cgroups: cgroups::Paths,
    programs: programs::Programs,
    named_irqs: HashSet<u32>,
    spare: Vec<Event>,
}

impl<S: Source> Enriched<S> {
    pub fn new(inner: S, traced: TracedProcesses, masker: Option<Masker>) -> Self {
        Self {
            masker,
            repeats_cgroups: false,
            cgroups: cgroups::Paths::default(),
            programs: programs::Programs::new(
                traced,
                match &inner.meta().target {
                    Scope::Pids { pids } => pids,
                    _ => &[],
                },
            ),
            inner,
            named_irqs: HashSet::default(),
            spare: Vec::new(),
        }
    }

    /// Adds to events that were taken from `inner` directly.
    pub fn enrich(&mut self, batch: &mut Vec<Event>) {
        if let Some(first) = batch.iter().position(|event| self.concerns(event)) {
            let mut rest = std::mem::take(&mut self.spare);
            rest.extend(batch.drain(first..));
            for event in rest.drain(..) {
                self.add(event, batch);
            }
            self.spare = rest;
        }
    }

    #[inline]
    fn concerns(&self, event: &Event) -> bool {
        match &event.kind {
            Kind::Waking { context: WakeContext::DeviceIrq(line), .. } => {
                !self.named_irqs.contains(line)
            }
            Kind::Thread(_) | Kind::Cgroup { .. } | Kind::Program(_) | Kind::Exit { .. } => true,
            Kind::Loss(_) | Kind::Exec { .. } => true,
            Kind::Path(path) => secrets::may_be_in(&path.path),
            _ => false,
        }
    }

    fn add(&mut self, event: Event, batch: &mut Vec<Event>) {
        let mut precede = |kind| batch.push(Event::global(event.ts, kind));
        match &event.kind {
            Kind::Cgroup { id, path, .. } => return self.cgroups.created(*id, path.clone()),
            Kind::Thread(info) => {
                self.cgroups
                    .definition(info.cgroup, self.repeats_cgroups)
                    .into_iter()
                    .for_each(precede);
            }
            &Kind::Waking { context: WakeContext::DeviceIrq(line), .. } => {
                if self.named_irqs.insert(line)
                    && let Ok(name) = fs::read(format!("/sys/kernel/irq/{line}/actions"))
                {
                    precede(Kind::Irq { line, name: Name::new(name.trim_ascii()) });
                }
            }
            _ => {}
        }
        let program = self.programs.follow(&event);
        for mut event in [event].into_iter().chain(program) {
            self.masker.iter().for_each(|masker| masker.mask(&mut event.kind));
            batch.push(event);
        }
    }
}

impl<S: Source> Source for Enriched<S> {
    fn meta(&self) -> &Meta {
        self.inner.meta()
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        let more = self.inner.read(batch)?;
        self.enrich(batch);
        Ok(more)
    }
}
