//! Reads the logs of a file, a record at a time, and keeps their clock.

use std::io::{self, BufRead};

use super::record::{Header, Record, Word, WordSize};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the log has no Done record")]
    Unfinished,
    #[error("the {0} at offset {1} is cut short")]
    Cut(&'static str, u64),
    #[error("no TI PERF log begins at offset {0}")]
    NoHeader(u64),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Makes time strictly increase. What it has to add for that is taken from later deltas.
#[derive(Default)]
struct Clock {
    now: u64,
    owed: u64,
}

impl Clock {
    /// A delta above this is a step back.
    const LONGEST: u32 = u32::MAX - 2_000_000;

    fn advance(&mut self, delta: u32) {
        if delta > Self::LONGEST {
            self.owed += u64::from(delta.wrapping_neg());
        }
        let forward = if delta > Self::LONGEST { 0 } else { u64::from(delta) };
        let step = forward.saturating_sub(self.owed).max(1);
        self.owed = self.owed + step - forward;
        self.now = self.now.saturating_add(step);
    }
}

pub struct Reader<R> {
    input: R,
    offset: u64,
    word_size: WordSize,
    clock: Clock,
}

/// The format has no magic number, so this asks for a header as TI's writer makes them.
pub fn recognises(start: &[u8]) -> bool {
    Reader::new(start).header().ok().flatten().is_some_and(|header| {
        header.kind & !0x3f_000f == 0 && header.id.0.iter().all(u8::is_ascii_graphic)
    })
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, offset: 0, word_size: WordSize::Four, clock: Clock::default() }
    }

    /// The corrected time of the latest record, in microseconds since 1970.
    pub fn now(&self) -> u64 {
        self.clock.now
    }

    /// The next word of `what`, which began at `start`.
    fn word(&mut self, what: &'static str, start: u64) -> Result<Word, Fault> {
        let mut bytes = [0; 8];
        self.input.read_exact(&mut bytes[..self.word_size as usize]).map_err(
            |error| match error.kind() {
                io::ErrorKind::UnexpectedEof => Fault::Cut(what, start),
                _ => error.into(),
            },
        )?;
        self.offset += self.word_size as u64;
        Ok(Word::from_le_bytes(bytes))
    }

    /// Begins the next log, if there is one.
    pub fn header(&mut self) -> Result<Option<Header>, Fault> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let start = self.offset;
        self.word_size = WordSize::Four;
        let mut words = [self.word("header", start)?, self.word("header", start)?, 0, 0, 0];
        // No ID is 0, so that is the upper half of an 8-byte word.
        let is_wide = words[1] == 0;
        self.word_size = if is_wide { WordSize::Eight } else { WordSize::Four };
        for word in &mut words[if is_wide { 1 } else { 2 }..] {
            *word = self.word("header", start)?;
        }
        let header = Header::decode(words).ok_or(Fault::NoHeader(start))?;
        self.clock = Clock { now: header.start, owed: 0 };
        Ok(Some(header))
    }

    /// The log's next record. [`Record::Done`] is its last.
    pub fn record(&mut self) -> Result<Record, Fault> {
        if self.input.fill_buf()?.is_empty() {
            return Err(Fault::Unfinished);
        }
        let start = self.offset;
        let (first, tag) = (self.word("record", start)? as u32, self.word("record", start)? as u32);
        if Record::is_timed(tag) {
            self.clock.advance(first);
        }
        Record::decode(first, tag, || self.word("record", start))
    }
}
