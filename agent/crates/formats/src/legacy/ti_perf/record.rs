//! Headers and records, and the words that hold them.

use std::fmt;

use ktrail_trace::Name;

use super::{MICROS, location::Location};

/// A C `unsigned long`. Only a log from a 64-bit program uses the upper half.
pub type Word = u64;

/// The bytes in a [`Word`]. Each build of TI's reader takes only the size of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordSize {
    Four = 4,
    Eight = 8,
}

impl WordSize {
    /// Both sizes hold the same 32 bits, so the two logs of a trace print alike.
    fn put(self, output: &mut Vec<u8>, words: &[u32]) {
        for &word in words {
            output.extend(&Word::from(word).to_le_bytes()[..self as usize]);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FourCc(pub [u8; 4]);

impl FourCc {
    fn from_word(word: Word) -> Self {
        Self((word as u32).to_be_bytes())
    }

    fn word(self) -> u32 {
        u32::from_be_bytes(self.0)
    }
}

/// Escapes what would break a line or a column.
impl fmt::Display for FourCc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Name::new(self.0).printable_without(&[',']))
    }
}

/// A layer of the multimedia stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Module(u8);

impl Module {
    pub const APPLICATION: Self = Self(0);
    pub const SYSTEM: Self = Self(1);
    pub const HLMM: Self = Self(3);
    pub const LLMM: Self = Self(4);
    pub const COMMON_LAYER: Self = Self(6);
    pub const SOCKET_NODE: Self = Self(7);
    pub const ALGORITHM: Self = Self(8);
    pub const HARDWARE: Self = Self(9);

    /// From the low four bits.
    pub fn new(bits: u32) -> Self {
        Self(bits as u8 & 0xf)
    }

    fn bits(self) -> u32 {
        self.0.into()
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[rustfmt::skip]
        const NAMES: [&str; 12] = [
            "Application", "System", "Service", "HLMM", "LLMM", "Component", "CommonLayer",
            "SocketNode", "Algorithm", "Hardware", "Memory", "MemoryMap",
        ];
        f.write_str(NAMES.get(usize::from(self.0)).unwrap_or(&"INVALID"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Received,
    Sending,
    Requesting,
    Sent,
}

impl Direction {
    /// From the low two bits.
    pub fn new(bits: u32) -> Self {
        [Self::Received, Self::Sending, Self::Requesting, Self::Sent][bits as usize & 3]
    }

    pub fn name(self) -> &'static str {
        ["received", "sending", "requesting", "sent"][self as usize]
    }

    pub fn is_outward(self) -> bool {
        matches!(self, Self::Sending | Self::Sent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Between the log's own component and a module.
    Own(Direction, Module),
    Transfer {
        from: Module,
        to: Module,
    },
}

impl Route {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Own(direction, _) => direction.name(),
            Self::Transfer { .. } => "xfering",
        }
    }

    /// The source and the destination, each with its preposition.
    pub fn ends(self) -> [(&'static str, Option<Module>); 2] {
        let (from, to) = match self {
            Self::Own(direction, module) if direction.is_outward() => (None, Some(module)),
            Self::Own(_, module) => (Some(module), None),
            Self::Transfer { from, to } => (Some(from), Some(to)),
        };
        [("from", from), ("to", to)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub route: Route,
    pub frame: bool,
    pub size: u32,
    /// Its low two bits are not stored.
    pub address: Word,
    pub second: Option<Word>,
}

impl Buffer {
    pub const LARGEST: u32 = 0xff_ffff;

    pub fn noun(&self) -> &'static str {
        if self.frame { "frame" } else { "buffer" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The module in bits 3-0, and the domains in bits 21-16.
    pub kind: u32,
    pub id: FourCc,
    pub pid: u32,
    /// Microseconds since 1970.
    pub start: u64,
}

impl Header {
    /// None if they are no header. Some bit above the module's is always set.
    pub fn decode([kind, id, pid, seconds, micros]: [Word; 5]) -> Option<Self> {
        (kind as u32 > 0xf && micros < MICROS).then(|| Self {
            kind: kind as u32,
            id: FourCc::from_word(id),
            pid: pid as u32,
            start: u64::from(seconds as u32) * MICROS + micros,
        })
    }

    pub fn encode(&self, word_size: WordSize, output: &mut Vec<u8>) {
        let (seconds, micros) = ((self.start / MICROS) as u32, (self.start % MICROS) as u32);
        word_size.put(output, &[self.kind, self.id.word(), self.pid, seconds, micros]);
    }
}

/// The values of a boundary: a phase, to which [`COMPLETED`](boundary::COMPLETED) may be added.
pub mod boundary {
    pub const SETUP: u32 = 1;
    pub const CLEANUP: u32 = 2;
    pub const STEADY: u32 = 3;
    pub const COMPLETED: u32 = 1 << 16;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record {
    Done,
    /// Only its time counts.
    Unassigned,
    Boundary(u32),
    Thread {
        tid: u32,
        name: FourCc,
    },
    Log(u32, Word, Word),
    SyncAv {
        operation: u32,
        audio: f32,
        video: f32,
    },
    /// It has no time, and says where the next record was made.
    Location(Location),
    /// The fields are named as TI's reader prints them. TI's writer swaps the last two.
    Command {
        direction: Direction,
        module: Module,
        command: Word,
        argument: Word,
    },
    Buffer(Buffer),
}

const LOW_26: u32 = (1 << 26) - 1;
const LOW_28: u32 = (1 << 28) - 1;

impl Record {
    pub const LARGEST_TID: u32 = LOW_26;

    /// Whether the record whose second word this is has a time in its first.
    pub fn is_timed(tag: u32) -> bool {
        tag >> 28 != 3
    }

    /// From its first two words, and as many more as those call for.
    pub fn decode<E>(
        first: u32,
        tag: u32,
        mut next: impl FnMut() -> Result<Word, E>,
    ) -> Result<Self, E> {
        let (direction, module) = (Direction::new(tag >> 28), Module::new(tag));
        Ok(match tag >> 26 {
            0 => Self::Done,
            1 => Self::Unassigned,
            2 => Self::Boundary(tag & LOW_26),
            3 => Self::Thread { tid: tag & LOW_26, name: FourCc::from_word(next()?) },
            4..8 => Self::Log(tag & LOW_28, next()?, next()?),
            8..12 => {
                let [audio, video] = [next()?, next()?].map(|word| f32::from_bits(word as u32));
                Self::SyncAv { operation: tag & LOW_28, audio, video }
            }
            12..16 => {
                let mut words = [first, tag, 0, 0, 0, 0, 0, 0];
                for word in &mut words[2..] {
                    *word = next()? as u32;
                }
                Self::Location(Location::decode(words))
            }
            16..32 => Self::Command { direction, module, command: next()?, argument: next()? },
            kind => {
                let (route, size) = if kind < 48 {
                    (Route::Own(direction, module), tag >> 4 & Buffer::LARGEST)
                } else {
                    let to = Module::new(tag >> 4);
                    (Route::Transfer { from: module, to }, (tag >> 8 & 0x3f_ffff) * 8)
                };
                let flagged = next()?;
                let second = (flagged & 1 != 0).then(next).transpose()?;
                let (frame, address) = (flagged & 2 != 0, flagged & !3);
                Self::Buffer(Buffer { route, frame, size, address, second })
            }
        })
    }

    /// It comes `delta` microseconds after the record before. Values that are too large
    /// lose their high bits.
    pub fn encode(&self, delta: u32, word_size: WordSize, output: &mut Vec<u8>) {
        match *self {
            Self::Done => word_size.put(output, &[delta, 0]),
            Self::Unassigned => word_size.put(output, &[delta, 1 << 26]),
            Self::Boundary(value) => word_size.put(output, &[delta, 2 << 26 | value & LOW_26]),
            Self::Thread { tid, name } => {
                word_size.put(output, &[delta, 3 << 26 | tid & LOW_26, name.word()]);
            }
            Self::Log(a, b, c) => {
                word_size.put(output, &[delta, 1 << 28 | a & LOW_28, b as u32, c as u32])
            }
            Self::SyncAv { operation, audio, video } => {
                let tag = 2 << 28 | operation & LOW_28;
                word_size.put(output, &[delta, tag, audio.to_bits(), video.to_bits()]);
            }
            Self::Location(location) => word_size.put(output, &location.encode()),
            Self::Command { direction, module, command, argument } => {
                let tag = (4 | direction as u32) << 28 | module.bits();
                word_size.put(output, &[delta, tag, command as u32, argument as u32]);
            }
            Self::Buffer(Buffer { route, frame, size, address, second }) => {
                let tag = match route {
                    Route::Own(direction, module) => {
                        (8 | direction as u32) << 28 | (size & Buffer::LARGEST) << 4 | module.bits()
                    }
                    Route::Transfer { from, to } => {
                        3 << 30 | (size >> 3 & 0x3f_ffff) << 8 | to.bits() << 4 | from.bits()
                    }
                };
                let flags = u32::from(frame) << 1 | u32::from(second.is_some());
                word_size.put(output, &[delta, tag, address as u32 & !3 | flags]);
                word_size.put(output, second.map(|second| second as u32).as_slice());
            }
        }
    }
}
