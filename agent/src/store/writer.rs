//! Writes a .ktr file as events arrive. It never seeks, so it can write to a pipe.

use std::io::{self, Write};

use super::{
    block::{self, Header, kind},
    columns::Encoder,
};
use crate::model::{Event, Kind, MILLISECOND, Meta, Observer, SECOND, Time, Tracker};

/// Few enough that a decoded block stays in the cache.
const EVENTS_PER_BLOCK: u32 = 1 << 14;
/// With one column for each record type, this keeps a payload well within its limit.
const COLUMN_SIZE: usize = 512 << 10;
/// A killed agent loses the block that it was filling.
const LONGEST_BLOCK: u64 = 400 * MILLISECOND;
const CHECKPOINT_INTERVAL: u64 = 10 * SECOND;
/// A checkpoint is also put off until there are this many events for each of its own.
const EVENTS_PER_CHECKPOINT_EVENT: u64 = 50;
const COMPRESSION_LEVEL: i32 = 1;

pub struct Writer<W> {
    output: W,
    encoder: Encoder,
    compressor: zstd::bulk::Compressor<'static>,
    payload: Vec<u8>,
    description: Vec<u8>,
    /// The time that the open block covers.
    from: Time,
    to: Time,
    events_written: u64,
    /// The time of the last checkpoint, and the event count at which another is worth its size.
    checkpoint: (Time, u64),
    failure: Option<io::Error>,
}

impl<W: Write> Writer<W> {
    pub fn new(mut output: W, meta: &Meta) -> io::Result<Self> {
        output.write_all(&block::file_header())?;
        let mut writer = Self {
            output,
            encoder: Encoder::new(meta.start),
            compressor: zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?,
            payload: serde_json::to_vec(meta)?,
            description: serde_json::to_vec(meta)?,
            from: meta.start,
            to: meta.start,
            events_written: 0,
            checkpoint: (meta.start, 0),
            failure: None,
        };
        writer.write_block(kind::META, 0)?;
        Ok(writer)
    }

    #[inline]
    pub fn push(&mut self, event: &Event) -> io::Result<()> {
        self.to = self.to.max(event.ts);
        let full = event.kind != Kind::Tick
            && (self.encoder.push(event) >= COLUMN_SIZE || self.encoder.events >= EVENTS_PER_BLOCK);
        if full || self.to.since(self.from) >= LONGEST_BLOCK {
            self.flush_as(kind::EVENTS)?;
        }
        Ok(())
    }

    pub fn write_checkpoint(&mut self, tracker: &Tracker) -> io::Result<()> {
        self.flush_as(kind::EVENTS)?;
        self.payload = self.description.clone();
        self.write_block(kind::META, 0)?;
        let events = tracker.checkpoint();
        for event in &events {
            if self.encoder.push(event) >= COLUMN_SIZE || self.encoder.events >= EVENTS_PER_BLOCK {
                self.flush_as(kind::CHECKPOINT)?;
            }
        }
        let worthwhile = self.events_written + events.len() as u64 * EVENTS_PER_CHECKPOINT_EVENT;
        self.checkpoint = (self.to, worthwhile);
        self.flush_as(kind::CHECKPOINT)
    }

    /// Marks the file as whole.
    pub fn finish(mut self) -> io::Result<W> {
        self.failure.take().map_or(Ok(()), Err)?;
        self.flush_as(kind::EVENTS)?;
        self.payload.clear();
        self.write_block(kind::END, 0)?;
        Ok(self.output)
    }

    fn flush_as(&mut self, kind: u16) -> io::Result<()> {
        let events = self.encoder.events;
        if events == 0 && self.from == self.to {
            return Ok(());
        }
        self.encoder.take(&mut self.payload, self.to);
        self.write_block(kind, events)?;
        self.from = self.to;
        if kind == kind::EVENTS {
            self.events_written += u64::from(events);
        }
        Ok(())
    }

    fn write_block(&mut self, kind: u16, events: u32) -> io::Result<()> {
        let stored = self.compressor.compress(&self.payload)?;
        let header = Header {
            kind,
            unpacked_len: self.payload.len() as u32,
            from_ns: self.from.0,
            to_ns: self.to.0,
            events_before: self.events_written,
            events,
            ..Header::default()
        };
        self.output.write_all(&[bytemuck::bytes_of(&header.sealed(&stored)), &stored].concat())?;
        self.output.flush()
    }
}

impl<W: Write> Observer for Writer<W> {
    #[inline]
    fn event(&mut self, event: &Event, _: &Tracker) {
        if self.failure.is_none() {
            self.failure = self.push(event).err();
        }
    }

    fn checkpoint(&mut self, tracker: &Tracker) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (last, worthwhile) = self.checkpoint;
        if self.to.since(last) >= CHECKPOINT_INTERVAL && self.events_written >= worthwhile {
            self.write_checkpoint(tracker)?;
        }
        Ok(())
    }
}
