//! Reads a .ktr file, or several parts of one recording, in bounded memory. A cut or damaged file
//! yields every whole block.

use std::io::{self, Read, Seek};

use super::{
    MAGIC, VERSION,
    block::{Block, FILE_HEADER_SIZE, Header, Scanner, Unpacker, kind},
    part::{Cut, End, Part},
    streams::{self, Streams},
};
use crate::{Checkpoint, Event, Kind, Meta, Restated, Source, Time, Tracker};

/// Why a file cannot be read at all.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// It is some other sort of file.
    #[error("not a trace: neither a .ktr file nor a kmon log")]
    NotATrace,
    /// It has this version of the format, which is later than [`VERSION`].
    #[error("format version {0} needs a newer ktrail; this one reads up to version {VERSION}")]
    TooNew(u16),
    /// These two files were to be joined, and do not belong together.
    #[error("{0} and {1} are not parts of one recording")]
    OtherRecording(String, String),
    /// This file was to be joined with others, and does not say which recording it is from.
    #[error("{0} is cut or damaged at its start, so it cannot be joined with other parts")]
    Undescribed(String),
    /// The system failed to read it.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The events of a .ktr file of any version, as a [`Source`].
pub struct Reader<R> {
    /// In order of time. There is at least one.
    parts: Vec<Part<R>>,
    /// The one that is being read.
    current: usize,
    meta: Meta,
    unpacker: Unpacker,
    streams: Streams,
    restated: Option<Restated>,
    /// What the next batch restates. That batch has no events.
    queued: Option<Restated>,
    progress: Progress,
    /// The reader has not seen the recording from its start, so it needs the repeated definitions.
    lacks_definitions: bool,
    /// A checkpoint that is to be restated once the events before it have been handed on.
    awaited: Option<Box<Checkpoint>>,
    /// Each checkpoint of the indexes: its part, time and offset. None until it is needed.
    stops: Option<Vec<(usize, (Time, u64))>>,
    /// The first of `stops` that was ahead at the last search.
    searched_from: Option<usize>,
    /// Each part before which one is missing.
    after_missing: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// Nothing has been handed on, so a checkpoint gives the whole state.
    Start,
    Following,
    /// Events after this time are missing, so the next checkpoint must be restated.
    Missed(Time),
    /// The blocks of a version-1 checkpoint are being handed on.
    InOldCheckpoint,
}

/// How many bytes [`recognises`] needs.
pub const RECOGNISABLE_WITHIN: usize = 128;

/// Whether a file that starts with these bytes is a .ktr file. Its first block tells even if its
/// header is damaged.
pub fn recognises(start: &[u8]) -> bool {
    start.starts_with(&MAGIC) || start.get(FILE_HEADER_SIZE..).and_then(Header::parse).is_some()
}

impl<R: Read + Seek> Reader<R> {
    /// As [`Reader::open`], and uses the index to skip what [`crate::replay_window`] does not need.
    /// An input that turns out not to seek, such as a pipe, is read in full.
    pub fn open_indexed(input: R) -> Result<Self, OpenError> {
        Self::scan(Scanner::seeking(input))
    }
}

impl<R: Read> Reader<R> {
    /// Reads the file's header and description.
    pub fn open(input: R) -> Result<Self, OpenError> {
        Self::scan(Scanner::new(input))
    }

    fn scan(scanner: Scanner<R>) -> Result<Self, OpenError> {
        let mut unpacker = Unpacker::new()?;
        Ok(Self::of(vec![Part::open(scanner, &mut unpacker)?], unpacker))
    }

    /// Makes one trace of the parts or snapshots of a recording, which come in any order, each with
    /// its name and not yet read. What two of them have counts once, and what none has is a gap.
    pub fn join(readers: impl IntoIterator<Item = (String, Self)>) -> Result<Self, OpenError> {
        let named = |(name, reader): (String, Self)| {
            reader.parts.into_iter().map(move |mut part| {
                part.name.clone_from(&name);
                part
            })
        };
        let mut parts: Vec<_> = readers.into_iter().flat_map(named).collect();
        parts.sort_by_key(|part| (part.meta.start, part.events_before));
        let first = parts.first().ok_or(OpenError::NotATrace)?;
        if let Some(part) = parts.iter().find(|part| !part.is_described && parts.len() > 1) {
            return Err(OpenError::Undescribed(part.name.clone()));
        }
        // Version 1 does not say when the recording began, so its recorder's identity must do.
        let identity = |part: &Part<R>| {
            let Meta { start, recording_start, agent_pid, ref boot_id, ref host, .. } = part.meta;
            let start = (part.version > 1).then_some(recording_start.unwrap_or(start));
            (start, agent_pid, boot_id.clone(), host.clone(), part.meta.stream_count())
        };
        if let Some(other) = parts.iter().find(|part| identity(part) != identity(first)) {
            return Err(OpenError::OtherRecording(first.name.clone(), other.name.clone()));
        }
        Ok(Self::of(parts, Unpacker::new()?))
    }

    fn of(parts: Vec<Part<R>>, unpacker: Unpacker) -> Self {
        let Part { ref meta, events_before, .. } = parts[0];
        let is_resumed = meta.recording_start.is_some();
        let count = |stream| match stream {
            0 => Some(events_before),
            _ => (!is_resumed).then_some(0),
        };
        Self {
            streams: Streams::new(
                meta.start,
                (0..meta.stream_count()).map(count),
                meta.sparse_streams,
            ),
            meta: meta.clone(),
            parts,
            current: 0,
            unpacker,
            restated: None,
            queued: None,
            progress: Progress::Start,
            lacks_definitions: false,
            awaited: None,
            stops: None,
            searched_from: None,
            after_missing: Vec::new(),
        }
    }

    /// The version of the format that the file has.
    pub fn version(&self) -> u16 {
        self.parts[0].version
    }

    /// Takes in one block. Returns whether there is something to hand on.
    fn take(&mut self, block: Block, batch: &mut Vec<Event>) -> io::Result<bool> {
        let Header { kind, version, events_before, from_ns, .. } = block.header;
        if [kind::META, kind::CHECKPOINT, kind::END].contains(&kind) {
            self.streams.mark(0, Time(from_ns), events_before);
            self.note_damage();
        }
        let part = &mut self.parts[self.current];
        match kind {
            kind::EVENTS => self.streams.add(block),
            kind::DEFINITIONS if self.lacks_definitions && Time(from_ns) >= self.streams.now => {
                let mut events = Vec::new();
                part.is_damaged |= !streams::decode(&block, &mut self.unpacker, &mut events);
                self.restated = Some(Restated::Definitions(events));
                return Ok(true);
            }
            kind::CHECKPOINT if self.progress == Progress::Following => {}
            kind::CHECKPOINT if version == 1 => {
                while self.merge_into(batch)? {}
                let (part, declared) = (&mut self.parts[self.current], batch.len());
                if Time(from_ns) < self.streams.now
                    || !streams::decode(&block, &mut self.unpacker, batch)
                {
                    batch.truncate(declared);
                    part.is_damaged = true;
                }
                self.progress = Progress::InOldCheckpoint;
                return Ok(true);
            }
            kind::CHECKPOINT if block.begins_checkpoint() => {
                let Some(cut) = part.cut(&block, &mut self.unpacker)? else {
                    (part.is_damaged, self.lacks_definitions) = (true, true);
                    self.progress = Progress::Missed(self.streams.now);
                    return Ok(false);
                };
                if self.progress == Progress::Start && Time(from_ns) == self.meta.start {
                    self.start_at(cut, Time(from_ns));
                    return Ok(true);
                }
                for (stream, &count) in cut.counts.iter().enumerate() {
                    self.streams.mark(stream, Time(from_ns), count);
                }
                self.awaited = Some(cut.checkpoint);
            }
            kind::END => {
                let is_last = part.scanner.peek(1)?.is_empty();
                let trailing = End::Trailing(part.scanner.offset());
                part.end = Some(if is_last { End::Whole } else { trailing });
                self.streams.set_ended(true);
            }
            _ => {}
        }
        if kind == kind::EVENTS
            && matches!(self.progress, Progress::Start | Progress::InOldCheckpoint)
        {
            self.progress = Progress::Following;
        }
        self.note_damage();
        Ok(false)
    }

    fn note_damage(&mut self) {
        if std::mem::take(&mut self.streams.damage) > 0 {
            (self.parts[self.current].is_damaged, self.lacks_definitions) = (true, true);
            if !matches!(self.progress, Progress::Missed(_)) {
                self.progress = Progress::Missed(self.streams.now);
            }
        }
    }

    fn start_at(&mut self, cut: Cut, time: Time) {
        self.streams =
            Streams::new(time, cut.counts.into_iter().map(Some), self.meta.sparse_streams);
        self.restated = Some(Restated::Checkpoint(cut.checkpoint));
        (self.progress, self.lacks_definitions, self.awaited) = (Progress::Following, true, None);
    }

    /// Appends the next events to `batch`, if the blocks that have been read give any.
    fn merge_into(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        let mut earlier = if batch.is_empty() { Vec::new() } else { std::mem::take(batch) };
        let is_merged = self.streams.merge(batch, &mut self.unpacker)?;
        batch.splice(..0, earlier.drain(..));
        self.note_damage();
        Ok(is_merged)
    }

    /// After a gap the tracker has its own past, so it is told of the checkpoint by events.
    fn restate_awaited(&mut self, batch: &mut Vec<Event>) -> bool {
        let (Some(checkpoint), now) = (self.awaited.take(), self.streams.now) else { return false };
        let missed_from = if let Progress::Missed(from) = self.progress { from } else { Time(0) };
        if checkpoint.time() < now {
            return false;
        }
        let mut tracker = Tracker::new(self.meta.clone());
        tracker.restore(*checkpoint);
        let is_counted = |it: &Event| matches!(it.kind, Kind::Loss(_)) && it.ts < missed_from;
        let events = tracker.restatement().into_iter().filter(|event| !is_counted(event));
        batch.extend(events.map(|event| Event { ts: tracker.now, ..event }));
        (self.progress, self.streams.now) = (Progress::Following, tracker.now);
        self.queued = Some(Restated::AfterGap(Box::new(tracker)));
        true
    }

    /// Goes on to the next part. Returns false after the last.
    fn next_part(&mut self) -> io::Result<bool> {
        let Some(next) = self.parts.get(self.current + 1) else { return Ok(false) };
        if next.version > 1 {
            self.streams.mark(0, next.meta.start, next.events_before);
        } else if next.meta.start < self.streams.now {
            return Err(io::Error::other(format!(
                "{} and {} overlap in time, and version 1 cannot tell which events both have",
                self.parts[self.current].name, next.name
            )));
        } else {
            self.streams.count_anew(next.meta.start);
        }
        self.current += 1;
        self.streams.set_ended(false);
        if std::mem::take(&mut self.streams.damage) > 0 {
            self.after_missing.push(self.current);
            (self.progress, self.lacks_definitions) = (Progress::Missed(self.streams.now), true);
        }
        Ok(true)
    }

    fn list_stops(&mut self) -> io::Result<Vec<(usize, (Time, u64))>> {
        let mut stops = Vec::new();
        for (number, part) in self.parts.iter_mut().enumerate() {
            stops.extend(part.checkpoints(&mut self.unpacker)?.iter().map(|&at| (number, at)));
        }
        stops.sort_by_key(|&(_, (time, _))| time);
        Ok(stops)
    }
}

impl<R: Read> Source for Reader<R> {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        batch.clear();
        self.restated = self.queued.take();
        if self.restated.is_some() {
            return Ok(true);
        }
        loop {
            if self.merge_into(batch)? || self.restate_awaited(batch) {
                return Ok(true);
            }
            let part = &mut self.parts[self.current];
            let skipped = part.scanner.skipped;
            if part.end.is_some() {
                if !self.next_part()? {
                    return Ok(false);
                }
            } else if let Some(block) = part.next()? {
                if part.scanner.skipped != skipped {
                    self.streams.set_in_doubt(true);
                }
                if self.take(block, batch)? {
                    return Ok(true);
                }
            } else {
                // A stream may have been cut before the others, so the merge ends with the shortest.
                part.end = Some(End::Cut(part.scanner.offset()));
                self.streams.set_in_doubt(false);
            }
        }
    }

    fn restated(&mut self) -> Option<Restated> {
        self.restated.take()
    }

    fn skip(&mut self, is_usable: &dyn Fn(&Checkpoint) -> bool) -> io::Result<()> {
        if self.stops.is_none() {
            self.stops = Some(self.list_stops()?);
        }
        let stops = self.stops.as_deref().unwrap_or_default();
        let mut low = stops.partition_point(|&(_, (time, _))| time <= self.streams.now);
        // One search between two checkpoints is enough to skip all but one stretch.
        if self.searched_from.replace(low) == Some(low) {
            return Ok(());
        }
        let (mut high, mut probe, mut best) = (stops.len(), low, None);
        while low < high {
            let (number, at) = stops[probe];
            let is_ahead = number >= self.current && self.parts[number].end.is_none();
            let cut = self.parts[number].cut_at(at, &mut self.unpacker)?;
            match cut.filter(|cut| is_usable(&cut.checkpoint)) {
                Some(cut) => {
                    low = probe + 1;
                    best = is_ahead.then_some((number, at.0, cut)).or(best);
                }
                None => high = probe,
            }
            probe = low.midpoint(high);
        }
        if let Some((number, time, cut)) = best {
            self.parts[number].go_to(cut.resume_at)?;
            self.start_at(cut, time);
            (self.current, self.queued) = (number, self.restated.take());
        }
        Ok(())
    }

    fn faults(&self) -> Vec<String> {
        let missing = self.after_missing.iter().map(|&after| {
            let (before, after) = (&self.parts[after - 1].name, &self.parts[after].name);
            format!("a part of the recording is missing between {before} and {after}")
        });
        self.parts.iter().flat_map(Part::faults).chain(missing).collect()
    }
}
