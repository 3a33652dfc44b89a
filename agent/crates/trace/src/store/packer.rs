//! Packs events into compressed blocks, for a file or for the daemon's window.

use std::io;

use super::{
    block::{Block, COMPRESSION_LEVEL, Header, kind},
    columns::Encoder,
};
use crate::{Event, Kind, MILLISECOND, Time};

/// Few enough that a decoded block stays in the cache.
const EVENTS_PER_BLOCK: u32 = 1 << 14;
/// With one column for each record type, this keeps a payload well within its limit.
const COLUMN_SIZE: usize = 512 << 10;
/// A killed agent loses the block that it was filling.
const LONGEST_BLOCK: u64 = 400 * MILLISECOND;

pub struct Packer {
    encoder: Encoder,
    compressor: zstd::bulk::Compressor<'static>,
    payload: Vec<u8>,
    /// The time that the open block covers.
    from: Time,
    pub to: Time,
    /// In the blocks that are done.
    pub events: u64,
    /// The losses that may not have ended yet.
    gaps: Vec<Event>,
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
            gaps: Vec::new(),
        })
    }

    /// Returns whether the open block should be taken now.
    #[inline(always)]
    pub fn push(&mut self, event: &Event) -> bool {
        self.to = self.to.max(event.ts);
        if let Kind::Loss(_) = event.kind {
            self.keep_gap(event);
        }
        !matches!(event.kind, Kind::Tick) && self.fills(event)
            || self.to.since(self.from) >= LONGEST_BLOCK
    }

    #[inline(always)]
    fn fills(&mut self, event: &Event) -> bool {
        self.encoder.push(event) >= COLUMN_SIZE || self.encoder.events >= EVENTS_PER_BLOCK
    }

    #[cold]
    fn keep_gap(&mut self, gap: &Event) {
        self.forget_closed_gaps();
        self.gaps.push(gap.clone());
    }

    fn forget_closed_gaps(&mut self) {
        self.gaps.retain(|gap| matches!(&gap.kind, Kind::Loss(loss) if loss.until > self.to));
    }

    /// The open block, unless it covers nothing.
    pub fn take(&mut self) -> io::Result<Option<Block>> {
        self.take_as(kind::EVENTS)
    }

    /// Blocks from which a reader can start. The open block has been taken.
    ///
    /// A gap that is still open comes first, so that such a reader times nothing across it.
    pub fn checkpoint(&mut self, restated: &[Event]) -> io::Result<Vec<Block>> {
        self.forget_closed_gaps();
        let gaps: Vec<_> =
            self.gaps.iter().map(|gap| Event { ts: self.to, ..gap.clone() }).collect();
        let mut blocks = Vec::new();
        for event in gaps.iter().chain(restated) {
            if self.fills(event) {
                blocks.extend(self.take_as(kind::CHECKPOINT)?);
            }
        }
        blocks.extend(self.take_as(kind::CHECKPOINT)?);
        Ok(blocks)
    }

    fn take_as(&mut self, kind: u16) -> io::Result<Option<Block>> {
        let events = self.encoder.events;
        if events == 0 && self.from == self.to {
            return Ok(None);
        }
        self.encoder.take(&mut self.payload, self.to);
        let header = Header {
            kind,
            unpacked_len: self.payload.len() as u32,
            from_ns: self.from.0,
            to_ns: self.to.0,
            events_before: self.events,
            events,
            ..Header::default()
        };
        self.from = self.to;
        if kind == kind::EVENTS {
            self.events += u64::from(events);
        }
        Ok(Some(Block { header, stored: self.compressor.compress(&self.payload)? }))
    }
}
