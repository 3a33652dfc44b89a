//! Turns raw stacks into named frames while recording, so that a trace needs no binaries.
//!
//! One thread drains the rings, follows mappings and opens files at once. Another unwinds and
//! names, which can take long, behind a bounded queue.

mod debug_files;
mod definitions;
pub mod elf;
mod files;
mod goroutines;
pub(crate) mod in_root;
mod jit;
mod jit_files;
mod kernel;
mod locks;
mod names;
pub mod python;
mod queue;
pub mod roles;
mod spaces;
mod stacks;
mod tables;
mod unwind;

#[cfg(fuzzing)]
pub use jit::JitMap;
pub use kernel::KernelFunctions;

use std::{io, sync::Arc, thread};

use ktrail_trace::{Event, Kind, Loss, LossCause, LossCounts, Meta, Source, Symbols, Time};
use locks::Locks;
use queue::Batch;
pub use queue::Scheduling;
use spaces::{Space, Spaces, Work};
use stacks::Stacks;

use crate::{
    capture::{Gate, Item, Live, LockEvent, StackEvent},
    enrich::Enriched,
};

/// Under a budget, the definitions and the tables of files each get this fraction.
const SHARE: u64 = 4;
/// About what the lock recogniser keeps for a lock that it has named.
const LOCK_BYTES: usize = 128;

pub struct Unwound {
    meta: Meta,
    gate: Arc<Gate>,
    batches: queue::Receiver,
    stacks: Stacks,
    locks: Locks,
    /// Definitions that go before the next event.
    defined: Vec<Kind>,
    /// The bytes that the definitions may take, and the tables too; None if there is no budget.
    share: Option<usize>,
    /// How often a lock has been named since the recogniser was last reset.
    locks_named: usize,
}

impl Unwound {
    /// The caller's thread is the one that unwinds.
    pub fn start(
        source: Enriched<Live>,
        budget: Option<u64>,
        scheduling: impl Scheduling,
    ) -> io::Result<Self> {
        let (meta, gate) = (source.meta().clone(), source.inner.gate());
        let (sender, batches) = queue::new(budget, scheduling);
        let share = budget.map(|budget| (budget / SHARE) as usize);
        thread::Builder::new().name("ktrail-drain".into()).spawn(|| drain(source, sender))?;
        Ok(Self {
            meta,
            gate,
            batches,
            stacks: Stacks::default(),
            locks: Locks::default(),
            defined: Vec::new(),
            share,
            locks_named: 0,
        })
    }

    /// The consumer now has only the definitions in `kept`.
    pub fn forget_all_but(&mut self, kept: &Symbols) {
        self.stacks.definitions.consumer_kept(kept);
        if let Some(share) = self.share.filter(|_| self.is_over_budget()) {
            self.stacks.shrink_definitions_to(share / 2);
            (self.locks, self.locks_named) = (Locks::default(), 0);
            self.locks.symbols = kept.clone();
        }
    }

    pub fn is_over_budget(&self) -> bool {
        self.share.is_some_and(|share| self.definition_bytes() > share)
    }

    /// An estimate of the memory of the definitions and the tables.
    pub fn kept_bytes(&self) -> usize {
        self.definition_bytes() + self.stacks.table_bytes()
    }

    fn definition_bytes(&self) -> usize {
        self.stacks.definitions.bytes() + self.locks_named * LOCK_BYTES
    }

    fn define(&mut self, ts: Time, batch: &mut Vec<Event>) {
        for kind in self.defined.drain(..) {
            if self.meta.features.has_futex_waits() {
                self.locks.symbols.define(&kind);
            }
            batch.push(Event::global(ts, kind));
        }
    }

    fn name_lock(&mut self, event: LockEvent, space: &Space, batch: &mut Vec<Event>) {
        let LockEvent { ts, cpu, pid, tid, word, guess } = event;
        self.locks_named += 1;
        let lock = self.locks.name((pid, space), word, &guess, &mut self.stacks, &mut self.defined);
        self.define(ts, batch);
        batch.push(Event { ts, cpu, tid, kind: Kind::Lock { word, lock } });
    }

    fn unwind(&mut self, event: StackEvent, space: &Space, batch: &mut Vec<Event>) {
        let StackEvent { ts, cpu, purpose, stack: raw } = event;
        let (pid, tid) = (raw.pid, raw.tid);
        if self.gate.is_overdue() {
            let counts = LossCounts { stack: 1, ..LossCounts::default() };
            let loss = Loss { cause: LossCause::Stopped, until: ts, all_cpus: false, counts };
            return batch.push(Event { ts, cpu, tid, kind: Kind::Loss(Box::new(loss)) });
        }
        let stack = self.stacks.resolve(&raw, space, &mut self.defined);
        self.define(ts, batch);
        if let Some((guess, wait)) = self.locks.recognise(&raw, space, stack).zip(raw.wait) {
            self.name_lock(LockEvent { ts, cpu, pid, tid, word: wait.word, guess }, space, batch);
        }
        batch.push(Event { ts, cpu, tid, kind: purpose.kind(stack) });
    }
}

fn drain(mut source: Enriched<Live>, mut queue: queue::Sender<impl Scheduling>) {
    queue.scheduling.raise_this_thread();
    if source.meta().partial_syscalls {
        queue.lengthen_for_syscalls();
    }
    let (mut spaces, gate) = (Spaces::new(source.meta()), source.inner.gate());
    while let Some(items) = source.inner.read_items().transpose() {
        let batch = items.map(|mut items| {
            let mut tick = None;
            for item in &mut items {
                if let Item::Events(events) = item {
                    source.enrich(events);
                    tick = events
                        .last()
                        .filter(|last| matches!(last.kind, Kind::Tick))
                        .map(|last| last.ts);
                }
            }
            let work = spaces.follow(items, gate.is_closed());
            tick.into_iter().for_each(|now| spaces.close_files(now));
            Batch::new(work)
        });
        if !queue.send(batch, || source.inner.shed_syscalls()) {
            return;
        }
    }
}

impl Source for Unwound {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        batch.clear();
        let Some(next) = self.batches.receive() else { return Ok(false) };
        let Batch { work, bytes } = next?;
        let start = work.iter().find_map(Work::start);
        start.into_iter().for_each(|start| self.stacks.advance(start, self.share));
        for item in &work {
            match item {
                Work::Opened(file) => self.stacks.opened(file, &mut self.defined),
                Work::Jit(change) => self.stacks.jit_changed(change, &mut self.defined),
                _ => {}
            }
        }
        start.into_iter().for_each(|start| self.define(start, batch));
        for item in work {
            match item {
                Work::Opened(_) | Work::Jit(_) => {}
                Work::Events(mut events) => batch.append(&mut events),
                Work::Stack(event, space) => self.unwind(event, &space, batch),
                Work::Lock(event, space) => self.name_lock(event, &space, batch),
            }
        }
        self.batches.release(bytes);
        Ok(true)
    }
}
