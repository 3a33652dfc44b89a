//! The bytes of a header and of a record, and the names of parts.

use std::path::{Path, PathBuf};

use ktrail_trace::{LockKind, Tid, Time};

use super::table::{Event, Field, MAJOR, MINOR, MOST_ARGS, Type};

pub const LITTLE_ENDIAN: u32 = 1234;
/// Fills what would be padding, and tells our files from the original tracer's.
pub const MARK: u32 = u32::from_le_bytes(*b"ktrl");
/// With the byte that gives the width.
pub const HEADER_SIZE: usize = 33;

/// The size of a pointer, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Bits32 = 4,
    Bits64 = 8,
}

impl Width {
    fn words(self, of: Type) -> usize {
        match of {
            Type::Int | Type::Uint => 1,
            Type::Pointer => self as usize / 4,
            Type::Long => 2,
        }
    }

    /// With the number and the checksum.
    pub fn record_words(self, event: Event) -> usize {
        2 + types(event).map(|of| self.words(of)).sum::<usize>()
    }
}

/// Of the values between a record's number and its checksum: ticks, process, thread and arguments.
fn types(event: Event) -> impl Iterator<Item = Type> {
    let args = event.fields().iter().map(|field| field.describe().1);
    [Type::Long, Type::Uint, Type::Pointer].into_iter().chain(args)
}

/// Four bytes or eight, as a number.
pub fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte))
}

pub fn checksum(bytes: &[u8]) -> u32 {
    bytes.as_chunks().0.iter().fold(0, |sum, &word| sum ^ u32::from_le_bytes(word))
}

/// Ticks are nanoseconds. Part 0 is a whole trace.
pub fn header(width: Width, part: u32, start: Time) -> Vec<u8> {
    let words = [LITTLE_ENDIAN, MAJOR, MINOR, 1_000_000, part, MARK].map(u32::to_le_bytes);
    [&[width as u8], words.as_flattened(), &start.0.to_le_bytes()].concat()
}

pub fn part_path(prefix: &Path, part: u32) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(format!("-{part:04}.bin"));
    path.into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub event: Event,
    /// Since the start of the trace.
    pub ns: u64,
    pub pid: Tid,
    /// A `pthread_t`, or else the kernel's id.
    pub thread: u64,
    /// As [`Event::fields`] lists them. An `int` has its 32 bits and no more.
    pub args: [u64; MOST_ARGS],
}

impl Record {
    pub fn values(&self) -> impl Iterator<Item = (Field, u64)> {
        self.event.fields().iter().copied().zip(self.args)
    }

    pub fn get(&self, field: Field) -> Option<u64> {
        self.values().find(|value| value.0 == field).map(|value| value.1)
    }

    /// What a wait is for.
    pub fn kind(&self) -> Option<LockKind> {
        LockKind::ALL.get(self.get(Field::Kind)? as usize).copied()
    }

    pub(super) fn encode(&self, width: Width, start: Time, bytes: &mut Vec<u8>) {
        bytes.clear();
        bytes.extend(self.event.number().to_le_bytes());
        let values = [start.plus(self.ns).0, self.pid.0.into(), self.thread];
        for (of, value) in types(self.event).zip(values.into_iter().chain(self.args)) {
            bytes.extend(&value.to_le_bytes()[..4 * width.words(of)]);
        }
        bytes.extend(checksum(bytes).to_le_bytes());
    }

    /// `bytes` is a whole record of `event`.
    pub(super) fn decode(
        event: Event,
        width: Width,
        bytes: &[u8],
        to_ns: impl Fn(u64) -> u64,
    ) -> Self {
        let (mut values, mut rest) = ([0; 3 + MOST_ARGS], &bytes[4..]);
        for (value, of) in values.iter_mut().zip(types(event)) {
            let (own, after) = rest.split_at(4 * width.words(of));
            (*value, rest) = (number(own), after);
        }
        let [ticks, pid, thread, args @ ..] = values;
        Self { event, ns: to_ns(ticks), pid: Tid(pid as u32), thread, args }
    }
}
