//! One file of a recording: its description, its blocks, its checkpoints and what is wrong with it.

use std::io::{self, Read, SeekFrom};

use super::{
    Malformed, OpenError, RECOGNISABLE_WITHIN, VERSION,
    block::{self, Block, FILE_HEADER_SIZE, Scanner, Unpacker, flag, kind},
    index::Index,
    recognises,
    record::Input,
    streams::MAX_STREAMS,
};
use crate::{Checkpoint, Features, Meta, Time, tracker::load_field};

/// The most bytes in the blocks of one checkpoint, unpacked.
const MAX_CHECKPOINT: usize = 256 << 20;

/// A checkpoint, and where it stands among the streams.
pub struct Cut {
    pub checkpoint: Box<Checkpoint>,
    /// How many events of each stream precede it.
    pub counts: Vec<u64>,
    /// From here on the file has every block that follows it.
    pub resume_at: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Whole,
    Cut(u64),
    Trailing(u64),
}

pub struct Part<R> {
    pub scanner: Scanner<R>,
    /// What its faults are prefixed with. Empty for a file that is read alone.
    pub name: String,
    pub meta: Meta,
    /// Whether `meta` is the file's own, and no stand-in for one that is cut or damaged.
    pub is_described: bool,
    pub version: u16,
    /// Its first block, if that is no description.
    held: Option<Block>,
    /// The events of stream 0 that precede it in the recording.
    pub events_before: u64,
    /// What its blocks so far say that they unpack to.
    unpacked: u64,
    pub is_damaged: bool,
    pub end: Option<End>,
    /// None until it is needed.
    index: Option<Index>,
}

/// A file may unpack to this many bytes, and [`MAX_RATIO`] more for each of its own.
const UNPACKED_ALLOWANCE: u64 = 64 << 20;
const MAX_RATIO: u64 = 4096;

impl<R: Read> Part<R> {
    pub fn open(mut scanner: Scanner<R>, unpacker: &mut Unpacker) -> Result<Self, OpenError> {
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
        let mut part = Self {
            scanner,
            name: String::new(),
            meta: Meta { features: Features::usual(), ..Meta::default() },
            is_described: false,
            version: version.unwrap_or(VERSION),
            held: None,
            events_before: 0,
            unpacked: 0,
            is_damaged: false,
            end: None,
            index: None,
        };
        let Some(first) = part.next()? else { return Ok(part) };
        if first.header.version > VERSION {
            return Err(OpenError::TooNew(first.header.version));
        }
        part.version = version.unwrap_or(first.header.version);
        part.meta.start = Time(first.header.from_ns);
        match first.header.kind {
            kind::META => {
                part.events_before = first.header.events_before;
                let json = unpacker.unpack(&first).unwrap_or_default();
                match serde_json::from_slice::<Meta>(json) {
                    Ok(meta) if meta.streams <= Some(MAX_STREAMS) => {
                        (part.meta, part.is_described) = (meta, true)
                    }
                    _ => part.is_damaged = true,
                }
            }
            _ => part.held = Some(first),
        }
        Ok(part)
    }

    pub fn next(&mut self) -> io::Result<Option<Block>> {
        if let Some(block) = self.held.take() {
            return Ok(Some(block));
        }
        let Some(block) = self.scanner.next()? else { return Ok(None) };
        self.unpacked += u64::from(block.header.unpacked_len);
        if self.unpacked.saturating_sub(UNPACKED_ALLOWANCE) / MAX_RATIO > self.scanner.offset() {
            return Err(io::Error::other(format!(
                "the trace unpacks to over {MAX_RATIO} times its size, which no recording does"
            )));
        }
        Ok(Some(block))
    }

    /// Reads the checkpoint that begins with `first`, the block that was just read.
    pub fn cut(&mut self, first: &Block, unpacker: &mut Unpacker) -> io::Result<Option<Cut>> {
        let offset = self.scanner.offset().saturating_sub(first.size());
        let Ok(mut bytes) = unpacker.unpack(first).map(<[u8]>::to_vec) else { return Ok(None) };
        let (mut flags, skipped) = (first.header.flags, self.scanner.skipped);
        while flags & flag::CONTINUED != 0 {
            let Some(block) = self.next()? else { return Ok(None) };
            flags = block.header.flags;
            if block.header.kind != kind::CHECKPOINT || flags & flag::CONTINUATION == 0 {
                self.held = Some(block);
                return Ok(None);
            }
            match unpacker.unpack(&block) {
                Ok(more) if bytes.len() + more.len() <= MAX_CHECKPOINT => bytes.extend(more),
                _ => return Ok(None),
            }
        }
        let parse = |input: &mut Input| {
            let (counts, lookback): (Vec<u64>, u64) = load_field(input)?;
            let checkpoint = Box::new(Checkpoint::load(input)?);
            Ok::<_, Malformed>(Cut {
                checkpoint,
                counts,
                resume_at: offset.saturating_sub(lookback),
            })
        };
        Ok(parse(&mut Input(&bytes)).ok().filter(|cut| {
            self.scanner.skipped == skipped
                && cut.counts.len() == self.meta.stream_count()
                && cut.checkpoint.time().0 <= first.header.from_ns
        }))
    }

    /// Looks elsewhere in the file, and comes back. What `look` meets does not count as damage.
    fn detour<T>(&mut self, look: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        let (offset, skipped) = (self.scanner.offset(), self.scanner.skipped);
        let (held, unpacked) = (self.held.take(), self.unpacked);
        let found = look(self);
        self.scanner.seek(SeekFrom::Start(offset))?;
        (self.scanner.skipped, self.held, self.unpacked) = (skipped, held, unpacked);
        found
    }

    /// The time and offset of each checkpoint, as the index has them. Empty without an index.
    pub fn checkpoints(&mut self, unpacker: &mut Unpacker) -> io::Result<&[(Time, u64)]> {
        if self.index.is_none() && self.version > 1 && self.scanner.can_seek() {
            self.index = self.detour(|part| Index::find(&mut part.scanner, unpacker))?;
        }
        Ok(&self.index.get_or_insert_default().0)
    }

    /// The checkpoint that an entry of the index means, if that is really there.
    pub fn cut_at(
        &mut self,
        (time, offset): (Time, u64),
        unpacker: &mut Unpacker,
    ) -> io::Result<Option<Cut>> {
        self.detour(|part| match part.scanner.block_at(offset)? {
            Some(first) if first.begins_checkpoint() && first.header.from_ns == time.0 => {
                part.cut(&first, unpacker)
            }
            _ => Ok(None),
        })
    }

    pub fn go_to(&mut self, offset: u64) -> io::Result<()> {
        self.held = None;
        self.scanner.seek(SeekFrom::Start(offset)).map(drop)
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        let damage = match self.scanner.skipped {
            Some((bytes, first)) => Some(format!(
                "the trace is damaged: {bytes} bytes were skipped, the first at offset {first}"
            )),
            None if self.is_damaged => {
                Some("the trace is damaged: a block is missing or cannot be decoded".into())
            }
            None => None,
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
        damage.into_iter().chain(end).map(|fault| match &*self.name {
            "" => fault,
            name => format!("in {name}, {fault}"),
        })
    }
}
