//! Packs events and checkpoints into compressed blocks, for a file or for the daemon's window.

use std::io;

use super::{
    block::{Block, COMPRESSION_LEVEL, Header, flag, kind},
    columns::Encoder,
    defined::Defined,
};
use crate::{Event, Kind, MILLISECOND, Symbols, Time, Tracker, tracker::Field};

/// Few enough that a decoded block stays in the cache.
pub const EVENTS_PER_BLOCK: u32 = 1 << 14;
/// With one column for each record type, this keeps a payload well within its limit.
pub const COLUMN_SIZE: usize = 512 << 10;
/// A larger checkpoint takes several blocks.
const CHECKPOINT_PIECE: usize = if cfg!(test) { 1 << 10 } else { 4 << 20 };
/// A killed agent loses the block that it was filling.
pub const LONGEST_BLOCK: u64 = 400 * MILLISECOND;

pub struct Packer {
    encoder: Encoder,
    compressor: zstd::bulk::Compressor<'static>,
    payload: Vec<u8>,
    /// The time that the open block covers.
    from: Time,
    pub to: Time,
    /// In the blocks that are done.
    pub events: u64,
    /// What a reader that starts at the latest checkpoint knows. None before the first.
    defined: Option<Defined>,
    /// What that reader lacks for the events of the open block.
    missing: Vec<Kind>,
}

impl Packer {
    pub fn new(start: Time) -> io::Result<Self> {
        Ok(Self {
            encoder: Encoder::new(start),
            compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?,
            payload: Vec::new(),
            from: start,
            to: start,
            events: 0,
            defined: None,
            missing: Vec::new(),
        })
    }

    /// Notes the definitions that `event` needs. `tracker` has applied it, and it is pushed next.
    #[inline(always)]
    pub fn prepare(&mut self, event: &Event, tracker: &Tracker) {
        if let Some(defined) = &mut self.defined {
            defined.add_missing(event, tracker, &mut self.missing);
        }
    }

    /// Returns whether the open block should be taken now.
    #[inline(always)]
    pub fn push(&mut self, event: &Event) -> bool {
        self.to = self.to.max(event.ts);
        !matches!(event.kind, Kind::Tick) && fills(&mut self.encoder, event)
            || self.to.since(self.from) >= LONGEST_BLOCK
    }

    /// The stacks that have been used since the latest checkpoint, if there was one.
    pub fn recent_symbols(&self) -> Option<&Symbols> {
        self.defined.as_ref().map(|defined| &defined.symbols)
    }

    /// The open block, unless it covers nothing, after the definitions that it needs.
    pub fn take(&mut self) -> io::Result<Vec<Block>> {
        let mut blocks = Vec::new();
        let mut missing = std::mem::take(&mut self.missing).into_iter().peekable();
        while missing.peek().is_some() {
            let mut encoder = Encoder::new(self.from);
            missing.any(|kind| fills(&mut encoder, &Event::global(self.from, kind)));
            let events = encoder.events;
            encoder.take(&mut self.payload, self.from);
            blocks.push(self.pack(Header { kind: kind::DEFINITIONS, events, ..self.header() })?);
        }
        let events = self.encoder.events;
        if events > 0 || self.from < self.to {
            self.encoder.take(&mut self.payload, self.to);
            let header = Header { kind: kind::EVENTS, to_ns: self.to.0, events, ..self.header() };
            blocks.push(self.pack(header)?);
            (self.from, self.events) = (self.to, self.events + u64::from(events));
        }
        Ok(blocks)
    }

    /// Blocks from which a reader can start. The open block has been taken. If they are used,
    /// [`Self::begin_segment`] must follow. `others` are the events so far of the further streams.
    pub fn checkpoint(&mut self, tracker: &Tracker, others: &[u64]) -> io::Result<Vec<Block>> {
        let mut bytes = Vec::new();
        // No stream's later blocks come before the checkpoint.
        ([&[self.events], others].concat(), 0u64).save(&mut bytes);
        tracker.save(&mut bytes);
        let last = (bytes.len() - 1) / CHECKPOINT_PIECE;
        let block = |(number, piece): (usize, &[u8])| {
            let flags = if number > 0 { flag::CONTINUATION } else { 0 }
                | if number < last { flag::CONTINUED } else { 0 };
            piece.clone_into(&mut self.payload);
            self.pack(Header { kind: kind::CHECKPOINT, flags, ..self.header() })
        };
        bytes.chunks(CHECKPOINT_PIECE).enumerate().map(block).collect()
    }

    /// From now on, defines again on first use whatever a checkpoint of `tracker` leaves out.
    pub fn begin_segment(&mut self, tracker: &Tracker) {
        self.defined = Some(Defined::of(&tracker.live_definitions()));
    }

    /// For a block that stands at the start of the open one.
    fn header(&self) -> Header {
        let Time(at) = self.from;
        Header { from_ns: at, to_ns: at, events_before: self.events, ..Header::default() }
    }

    fn pack(&mut self, header: Header) -> io::Result<Block> {
        let header = Header { unpacked_len: self.payload.len() as u32, ..header };
        Ok(Block { header, stored: self.compressor.compress(&self.payload)? })
    }
}

/// Adds an event, and returns whether the block is full.
#[inline(always)]
fn fills(encoder: &mut Encoder, event: &Event) -> bool {
    encoder.push(event) >= COLUMN_SIZE || encoder.events >= EVENTS_PER_BLOCK
}
