//! Reads a .ktr file in constant memory. A cut or damaged file yields every whole block.

use std::io::{self, Read};

use super::{
    MAGIC, Malformed, VERSION,
    block::{self, FILE_HEADER_SIZE, Header, Scanner, kind},
    columns,
};
use crate::{Event, Features, Kind, Loss, LossCause, LossCounts, Meta, Source, Time};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("not a trace: neither a .ktr file nor a kmon log")]
    NotATrace,
    #[error("format version {0} needs a newer ktrail; this one reads up to version {VERSION}")]
    TooNew(u16),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A file may unpack to this many bytes, and [`MOST_RATIO`] more for each of its own.
const UNPACKED_ALLOWANCE: u64 = 64 << 20;
const MOST_RATIO: u64 = 4096;

pub struct Reader<R> {
    scanner: Scanner<R>,
    decompressor: zstd::bulk::Decompressor<'static>,
    /// A block that has been unpacked into `payload` and not yet used.
    held: Option<Header>,
    payload: Vec<u8>,
    /// What the blocks so far say that they unpack to.
    unpacked: u64,
    meta: Meta,
    pub version: u16,
    now: Time,
    /// Events in the blocks that were read or declared lost.
    events_seen: u64,
    /// The next checkpoint is news: blocks have been missed, or this is the start.
    wants_checkpoint: bool,
    in_checkpoint: bool,
    unreadable_blocks: u64,
    end: Option<End>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Whole,
    Cut(u64),
    Trailing(u64),
}

pub const RECOGNISABLE_WITHIN: usize = 128;

/// Whether a file that starts with these bytes is a .ktr file. Its first block tells even if its
/// header is damaged.
pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(&MAGIC) || start.get(FILE_HEADER_SIZE..).and_then(Header::parse).is_some()
}

impl<R: Read> Reader<R> {
    pub fn open(input: R) -> Result<Self, OpenError> {
        let mut scanner = Scanner::new(input);
        let start = scanner.peek(RECOGNISABLE_WITHIN)?;
        if !recognises(start) {
            return Err(OpenError::NotATrace);
        }
        let (version, held) = (block::file_version(start), start.len().min(FILE_HEADER_SIZE));
        match version {
            Some(version) if version > VERSION => return Err(OpenError::TooNew(version)),
            None if held == FILE_HEADER_SIZE => scanner.skip(held),
            _ => scanner.consume(held),
        }
        let mut reader = Self {
            scanner,
            decompressor: zstd::bulk::Decompressor::new()?,
            held: None,
            payload: Vec::new(),
            unpacked: 0,
            meta: Meta { features: Features::usual(), ..Meta::default() },
            version: version.unwrap_or(VERSION),
            now: Time(0),
            events_seen: 0,
            wants_checkpoint: true,
            in_checkpoint: false,
            unreadable_blocks: 0,
            end: None,
        };
        if let Some(first) = reader.unpack_next()? {
            if first.version > VERSION {
                return Err(OpenError::TooNew(first.version));
            }
            reader.meta.start = Time(first.from_ns);
            if first.kind != kind::META {
                reader.held = Some(first);
            } else if let Ok(meta) = serde_json::from_slice(&reader.payload) {
                reader.meta = meta;
            } else {
                reader.unreadable_blocks += 1;
            }
            reader.now = reader.meta.start;
        }
        Ok(reader)
    }

    fn unpack_next(&mut self) -> io::Result<Option<Header>> {
        if let Some(header) = self.held.take() {
            return Ok(Some(header));
        }
        loop {
            let offset = self.scanner.offset();
            let Some((header, stored)) = self.scanner.next()? else { return Ok(None) };
            self.unpacked += u64::from(header.unpacked_len);
            let size = offset + stored.len() as u64;
            if self.unpacked.saturating_sub(UNPACKED_ALLOWANCE) / MOST_RATIO > size {
                return Err(io::Error::other(format!(
                    "the trace unpacks to over {MOST_RATIO} times its size, which no recording does"
                )));
            }
            self.payload.clear();
            self.payload.reserve(header.unpacked_len as usize);
            let unpacked = self.decompressor.decompress_to_buffer(stored, &mut self.payload);
            if unpacked.is_ok_and(|len| len == header.unpacked_len as usize) {
                return Ok(Some(header));
            }
            self.unreadable_blocks += 1;
        }
    }

    /// Declares the events that lay between the last good block and this one.
    fn declare_missing(&mut self, header: &Header, batch: &mut Vec<Event>) {
        if header.events_before > self.events_seen {
            let counts = LossCounts {
                unknown: header.events_before - self.events_seen,
                ..LossCounts::default()
            };
            // Blocks begin where the one before ended, so what follows is just outside the gap.
            let until = Time(header.from_ns.saturating_sub(1)).max(self.now);
            let loss = Loss { cause: LossCause::Damaged, until, all_cpus: true, counts };
            batch.push(Event::global(self.now, Kind::Loss(Box::new(loss))));
            self.events_seen = header.events_before;
            self.wants_checkpoint = true;
            self.in_checkpoint = false;
            self.unreadable_blocks = self.unreadable_blocks.max(1);
        }
    }

    fn use_block(&mut self, header: &Header, batch: &mut Vec<Event>) -> Result<(), Malformed> {
        let span = (Time(header.from_ns), Time(header.to_ns));
        if span.0 < self.now || header.events_before < self.events_seen {
            return Err(Malformed);
        }
        match header.kind {
            kind::EVENTS => {
                columns::decode(&self.payload, header.version, header.events, span, batch)?;
                if self.in_checkpoint || self.events_seen == 0 {
                    (self.wants_checkpoint, self.in_checkpoint) = (false, false);
                }
                self.events_seen = self.events_seen.saturating_add(header.events.into());
            }
            kind::CHECKPOINT if self.wants_checkpoint => {
                columns::decode(&self.payload, header.version, header.events, span, batch)?;
                self.in_checkpoint = true;
            }
            kind::END => self.end = Some(End::Whole),
            kind::META | kind::CHECKPOINT => {}
            _ => return Ok(()),
        }
        self.now = span.1;
        batch.push(Event::global(self.now, Kind::Tick));
        Ok(())
    }
}

impl<R: Read> Source for Reader<R> {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        batch.clear();
        if self.end.is_some() {
            return Ok(false);
        }
        let Some(header) = self.unpack_next()? else {
            self.end = Some(End::Cut(self.scanner.offset()));
            return Ok(false);
        };
        self.declare_missing(&header, batch);
        let declared = batch.len();
        if self.use_block(&header, batch).is_err() {
            batch.truncate(declared);
            self.unreadable_blocks += 1;
        }
        if self.end.is_some() && !self.scanner.peek(1)?.is_empty() {
            self.end = Some(End::Trailing(self.scanner.offset()));
        }
        Ok(true)
    }

    fn faults(&self) -> Vec<String> {
        let damage = match (self.scanner.skipped, self.unreadable_blocks) {
            (Some((bytes, first)), _) => Some(format!(
                "the trace is damaged: {bytes} bytes were skipped, the first at offset {first}"
            )),
            (None, 0) => None,
            (None, _) => {
                Some("the trace is damaged: a block is missing or cannot be decoded".into())
            }
        };
        let end = match self.end {
            Some(End::Cut(offset)) => Some(format!(
                "the trace is cut short at offset {offset}; what came after is unknown"
            )),
            Some(End::Trailing(offset)) => {
                Some(format!("the trace ends at offset {offset}; what follows it was ignored"))
            }
            Some(End::Whole) | None => None,
        };
        damage.into_iter().chain(end).collect()
    }
}
