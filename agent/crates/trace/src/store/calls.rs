//! A recording's further streams: one for each CPU, with syscalls that are packed beside the writer.
//!
//! The writer's tracker never sees these, so each must leave its thread as it found it.

use std::{
    io,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use foldhash::HashMap;

use super::{
    block::{Block, COMPRESSION_LEVEL, Header, kind},
    call_columns::{CallColumns, WholeCall},
    packer::EVENTS_PER_BLOCK,
    streams::MAX_STREAMS,
};
use crate::{Cpu, Tid, Time};

/// A reader holds a block of each stream, so those of many CPUs have this many events together.
const EVENTS_IN_ALL_BLOCKS: usize = 1 << 20;

/// The streams of some CPUs. A source fills them on any thread, and takes turns with the
/// [writer](super::Writer::with_calls).
#[derive(Clone)]
pub struct CallStreams(Arc<Mutex<CallPacker>>);

impl CallStreams {
    /// A file has streams for no more CPUs than this.
    pub const MAX_CPUS: usize = MAX_STREAMS as usize - 1;

    /// Empty streams for these CPUs, out of `all`.
    pub fn new(cpus: Range<usize>, all: usize) -> io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(CallPacker {
            first_cpu: cpus.start,
            streams: cpus.map(|_| Stream::default()).collect(),
            events_per_block: ((EVENTS_IN_ALL_BLOCKS / all) as u32).min(EVENTS_PER_BLOCK),
            compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?,
            payload: Vec::new(),
            blocks: Ok(Vec::new()),
            calls: HashMap::default(),
            events: 0,
            level: None,
        }))))
    }

    /// Takes a turn.
    pub fn lock(&self) -> MutexGuard<'_, CallPacker> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default)]
struct Stream {
    open: CallColumns,
    /// In the blocks that are done.
    events: u64,
}

/// What [`CallStreams`] hold.
pub struct CallPacker {
    first_cpu: usize,
    streams: Vec<Stream>,
    events_per_block: u32,
    compressor: zstd::bulk::Compressor<'static>,
    payload: Vec<u8>,
    /// Those that are yet to be written.
    blocks: io::Result<Vec<Block>>,
    calls: HashMap<Tid, u64>,
    /// The events so far.
    pub events: u64,
    /// A time up to which it has all its calls, and after which it has none. The source sets it.
    pub level: Option<Time>,
}

impl CallPacker {
    /// Adds a call that is later than the CPU's others. [`Self::count`] must follow.
    #[inline(always)]
    pub fn push(&mut self, cpu: Cpu, call: &WholeCall) {
        let index = usize::from(cpu.0) - self.first_cpu;
        let open = &mut self.streams[index].open;
        if open.push(call) || open.events >= self.events_per_block {
            self.end_block(index);
        }
    }

    /// Notes that this many calls of a thread have been added.
    pub fn count(&mut self, tid: Tid, calls: u64) {
        *self.calls.entry(tid).or_default() += calls;
        self.events += 2 * calls;
    }

    /// How many calls of this thread have been added since it was last asked.
    pub fn take_calls_of(&mut self, tid: Tid) -> u64 {
        self.calls.remove(&tid).unwrap_or(0)
    }

    pub(super) fn cpus(&self) -> usize {
        self.streams.len()
    }

    pub(super) fn open_blocks(&self) -> usize {
        self.streams.iter().filter(|stream| stream.open.events > 0).count()
    }

    /// The blocks that are full, and if `all` the open ones too.
    pub(super) fn take_blocks(&mut self, all: bool) -> io::Result<Vec<Block>> {
        (0..self.streams.len()).filter(|_| all).for_each(|index| self.end_block(index));
        std::mem::replace(&mut self.blocks, Ok(Vec::new()))
    }

    #[inline(never)]
    fn end_block(&mut self, index: usize) {
        let (stream, cpu) = (&mut self.streams[index], (self.first_cpu + index) as u16);
        let CallColumns { from, to, events: events @ 1.., .. } = stream.open else { return };
        stream.open.take(Cpu(cpu), &mut self.payload);
        let header = Header {
            kind: kind::EVENTS,
            stream: 1 + cpu,
            unpacked_len: self.payload.len() as u32,
            from_ns: from.0,
            to_ns: to.0,
            events_before: stream.events,
            events,
            ..Header::default()
        };
        stream.events += u64::from(events);
        match (self.compressor.compress(&self.payload), &mut self.blocks) {
            (Ok(stored), Ok(blocks)) => blocks.push(Block { header, stored }),
            (Err(error), blocks) => *blocks = Err(error),
            (_, Err(_)) => {}
        }
    }
}
