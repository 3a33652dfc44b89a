//! A further stream of a recording, for syscalls that are packed beside the writer.
//!
//! The writer's tracker never sees these, so each must leave its thread as it found it.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use foldhash::HashMap;

use super::{block::Block, packer::Packer, record::BodyWriter};
use crate::{Cpu, Event, Kind, Resource, Syscall, Tid, Time};

/// A source fills it, on any thread, and [`super::Writer::with_calls`] writes it. The two take turns.
#[derive(Clone)]
pub struct CallStream(Arc<Mutex<CallPacker>>);

impl CallStream {
    /// An empty stream of a recording that begins at `start`.
    pub fn new(start: Time) -> io::Result<Self> {
        let (packer, blocks, calls) = (Packer::new(start)?, Ok(Vec::new()), HashMap::default());
        Ok(Self(Arc::new(Mutex::new(CallPacker { packer, blocks, whole_at: start, calls }))))
    }

    /// Takes a turn.
    pub fn lock(&self) -> MutexGuard<'_, CallPacker> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a [`CallStream`] holds. Its events come in time order.
pub struct CallPacker {
    packer: Packer,
    /// Those that are yet to be written.
    blocks: io::Result<Vec<Block>>,
    whole_at: Time,
    calls: HashMap<Tid, u64>,
}

impl CallPacker {
    /// Adds a [`Kind::SysEnter`].
    #[inline(always)]
    pub fn enter(&mut self, at: (Time, Cpu, Tid), call: (Syscall, &[u64], Option<&Arc<Resource>>)) {
        const SYS_ENTER: u8 = 1;
        *self.calls.entry(at.2).or_default() += 1;
        let is_full = self.packer.push_with(
            at.0,
            #[inline(always)]
            |encoder| {
                encoder.push_with(
                    SYS_ENTER,
                    at,
                    #[inline(always)]
                    |first, later, numbers| BodyWriter::write_entry(call, first, later, numbers),
                )
            },
        );
        if is_full {
            self.end_block();
        }
    }

    /// Adds a [`Kind::SysExit`].
    #[inline(always)]
    pub fn exit(&mut self, (ts, cpu, tid): (Time, Cpu, Tid), syscall: Syscall, result: i64) {
        self.push(&Event { ts, cpu, tid, kind: Kind::SysExit { syscall, result } });
    }

    /// Says that every call that began by `time` has been added, with its exit.
    pub fn reach(&mut self, time: Time) {
        self.whole_at = time;
        self.push(&Event::global(time, Kind::Tick));
    }

    /// The events so far.
    pub fn events(&self) -> u64 {
        self.packer.pushed()
    }

    /// How many calls of this thread have been added since it was last asked.
    pub fn take_calls_of(&mut self, tid: Tid) -> u64 {
        self.calls.remove(&tid).unwrap_or(0)
    }

    /// Whether it has all of its calls up to `time`, and none after.
    pub(super) fn stands_at(&self, time: Time) -> bool {
        (self.whole_at, self.packer.to) == (time, time)
    }

    #[inline(always)]
    fn push(&mut self, event: &Event) {
        if self.packer.push(event) {
            self.end_block();
        }
    }

    #[inline(never)]
    pub(super) fn end_block(&mut self) {
        match (self.packer.take(), &mut self.blocks) {
            (Ok(taken), Ok(blocks)) => blocks.extend(taken),
            (failed, blocks @ Ok(_)) => *blocks = failed,
            (_, Err(_)) => {}
        }
    }

    pub(super) fn take_blocks(&mut self) -> io::Result<Vec<Block>> {
        std::mem::replace(&mut self.blocks, Ok(Vec::new()))
    }
}
