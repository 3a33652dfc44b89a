//! Turns raw stacks into named frames while recording, so that a trace needs no binaries.
//!
//! One thread drains the rings, follows mappings and opens files at once. Another unwinds and
//! names, which can take long, behind a bounded queue.

mod debug_files;
mod definitions;
pub mod elf;
mod files;
mod in_root;
mod jit;
mod kernel;
mod locks;
mod names;
pub mod roles;
mod spaces;
mod stacks;
mod tables;
mod unwind;

#[cfg(fuzzing)]
pub use {jit::JitMap, kernel::KernelFunctions};

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread,
    time::Duration,
};

use ktrail_trace::{Event, Kind, Loss, LossCause, LossCounts, Meta, Source, Symbols, Time};
use locks::Locks;
use spaces::{Spaces, Work};
use stacks::Stacks;

use crate::{
    capture::{Gate, Live},
    enrich::Enriched,
};

const MOST_BATCHES: usize = 512;
const MAX_QUEUED_BYTES: usize = 48 << 20;
/// With less room in the queue, loading one file's symbols would hold up the draining.
const MIN_QUEUED_BYTES: usize = 4 << 20;
/// Under a budget, the queue, the definitions and the tables of files each get this fraction.
const SHARE: u64 = 4;
/// About what the lock recogniser keeps for a lock that it has named.
const LOCK_BYTES: usize = 128;

struct Batch {
    events: Vec<Event>,
    work: Vec<Work>,
    bytes: usize,
}

pub struct Unwound {
    meta: Meta,
    gate: Arc<Gate>,
    batches: Receiver<io::Result<Batch>>,
    queued_bytes: Arc<AtomicUsize>,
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
    /// `prepare_drain` runs first on the thread that drains the rings.
    pub fn start(
        source: Enriched<Live>,
        budget: Option<u64>,
        prepare_drain: fn(),
    ) -> io::Result<Self> {
        let (meta, gate) = (source.meta().clone(), source.inner.gate());
        let ((sender, batches), queued_bytes) =
            (sync_channel(MOST_BATCHES), Arc::<AtomicUsize>::default());
        let queued = queued_bytes.clone();
        let share = budget.map(|budget| (budget / SHARE) as usize);
        let room = share.unwrap_or(usize::MAX).clamp(MIN_QUEUED_BYTES, MAX_QUEUED_BYTES);
        thread::Builder::new().name("ktrail-drain".into()).spawn(move || {
            prepare_drain();
            drain(source, &sender, &queued, room);
        })?;
        Ok(Self {
            meta,
            gate,
            batches,
            queued_bytes,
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
            if self.meta.features.locks {
                self.locks.symbols.define(&kind);
            }
            batch.push(Event::global(ts, kind));
        }
    }
}

fn drain(
    mut source: Enriched<Live>,
    batches: &SyncSender<io::Result<Batch>>,
    queued: &Arc<AtomicUsize>,
    room: usize,
) {
    let (mut spaces, mut last_len) = (Spaces::new(&source.meta().target), 0);
    loop {
        while queued.load(Relaxed) > room && Arc::strong_count(queued) > 1 {
            thread::sleep(Duration::from_millis(1));
        }
        let mut events = Vec::with_capacity(last_len);
        let batch = match source.read(&mut events) {
            Ok(false) => return,
            Ok(true) => {
                let (raw, bytes) = source.inner.take_raw();
                queued.fetch_add(bytes, Relaxed);
                last_len = events.len();
                let work = spaces.follow(&events, raw);
                if let Some(Event { ts, kind: Kind::Tick, .. }) = events.last() {
                    spaces.close_files(*ts);
                }
                Ok(Batch { work, events, bytes })
            }
            Err(error) => Err(error),
        };
        if batches.send(batch).is_err() {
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
        let Ok(next) = self.batches.recv() else { return Ok(false) };
        let Batch { events, work, bytes } = next?;
        if let Some(first) = events.first() {
            self.stacks.advance(first.ts, self.share);
        }
        let (mut stacks, mut words) = (Vec::new(), Vec::new());
        for item in work {
            match item {
                Work::Opened(file) => self.stacks.opened(&file, &mut self.defined),
                Work::Stack(stack, space) => stacks.push((stack, space)),
                Work::Word(pid, space) => words.push((pid, space)),
            }
        }
        let (mut stacks, mut words) = (stacks.into_iter(), words.into_iter());
        for mut event in events {
            if let Kind::Lock { word, lock } = &mut event.kind
                && let Some((pid, space)) = words.next()
            {
                self.locks_named += 1;
                *lock = self.locks.name(
                    (pid, &space),
                    *word,
                    lock,
                    &mut self.stacks,
                    &mut self.defined,
                );
            } else if let Kind::Sample { stack } | Kind::OffCpu { stack } | Kind::WaitSite { stack } =
                &mut event.kind
                && let Some((raw, space)) = stacks.next()
            {
                if self.gate.is_overdue() {
                    let counts = LossCounts { stack: 1, ..LossCounts::default() };
                    let loss = Loss {
                        cause: LossCause::Stopped,
                        until: event.ts,
                        all_cpus: false,
                        counts,
                    };
                    batch.push(Event { kind: Kind::Loss(Box::new(loss)), ..event });
                    continue;
                }
                *stack = self.stacks.resolve(&raw, &space, &mut self.defined);
                let stack = *stack;
                self.define(event.ts, batch);
                if let Some((guess, wait)) = self.locks.recognise(&raw, &space, stack).zip(raw.wait)
                {
                    self.locks_named += 1;
                    let lock = self.locks.name(
                        (raw.pid, &space),
                        wait.word,
                        &guess,
                        &mut self.stacks,
                        &mut self.defined,
                    );
                    batch.push(Event { kind: Kind::Lock { word: wait.word, lock }, ..event });
                }
            }
            if !self.defined.is_empty() {
                self.define(event.ts, batch);
            }
            batch.push(event);
        }
        self.queued_bytes.fetch_sub(bytes, Relaxed);
        Ok(true)
    }
}
