//! Turns raw stacks into named frames while recording, so that a trace needs no binaries.
//!
//! One thread drains the rings, follows mappings and opens files at once. Another unwinds and
//! names, which can take long, behind a bounded queue.

mod debug_files;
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

use locks::Locks;
use spaces::{Spaces, Work};
use stacks::Stacks;

use crate::{
    capture::{Gate, Live},
    enrich::Enriched,
    model::{Event, Kind, Loss, LossCause, LossCounts, Meta, Source, Time},
};

const MOST_BATCHES: usize = 512;
const MOST_QUEUED_BYTES: usize = 48 << 20;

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
}

impl Unwound {
    pub fn start(source: Enriched<Live>) -> io::Result<Self> {
        let (meta, gate) = (source.meta().clone(), source.inner.gate());
        let ((sender, batches), queued_bytes) =
            (sync_channel(MOST_BATCHES), Arc::<AtomicUsize>::default());
        let queued = queued_bytes.clone();
        thread::Builder::new()
            .name("ktrail-rings".into())
            .spawn(move || drain(source, &sender, &queued))?;
        Ok(Self {
            meta,
            gate,
            batches,
            queued_bytes,
            stacks: Stacks::new(),
            locks: Locks::default(),
            defined: Vec::new(),
        })
    }

    fn define(&mut self, ts: Time, batch: &mut Vec<Event>) {
        for kind in self.defined.drain(..) {
            if self.meta.locks {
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
) {
    let (mut spaces, mut last_len) = (Spaces::new(&source.meta().target), 0);
    loop {
        while queued.load(Relaxed) > MOST_QUEUED_BYTES && Arc::strong_count(queued) > 1 {
            thread::sleep(Duration::from_millis(1));
        }
        let mut events = Vec::with_capacity(last_len);
        let batch = match source.read(&mut events) {
            Ok(false) => return,
            Ok(true) => {
                let (raw, bytes) = source.inner.take_raw();
                queued.fetch_add(bytes, Relaxed);
                last_len = events.len();
                Ok(Batch { work: spaces.follow(&events, raw), events, bytes })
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
        let (mut stacks, mut words) = (Vec::new(), Vec::new());
        for item in work {
            match item {
                Work::Opened(file) => _ = self.stacks.object(&file, &mut self.defined),
                Work::Stack(stack, space) => stacks.push((stack, space)),
                Work::Word(pid, space) => words.push((pid, space)),
            }
        }
        let (mut stacks, mut words) = (stacks.into_iter(), words.into_iter());
        for mut event in events {
            if let Kind::Lock { word, lock } = &mut event.kind
                && let Some((pid, space)) = words.next()
            {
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
