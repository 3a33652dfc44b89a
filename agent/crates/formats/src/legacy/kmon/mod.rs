//! The log of kmon, a scheduler logger for Linux 2.6.21. docs/kmon.md describes it.

mod ids;
mod names;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

pub use names::Names;
pub use reader::{RECOGNISABLE_WITHIN, Reader, begins_a_log, extended_event, recognises};
pub use writer::Writer;

use ktrail_trace::Time;

const HEADER_SIZE: usize = 11;

/// The first byte of a record's blob.
pub mod kind {
    pub const QUEUE: u8 = 1;
    pub const DEQUEUE: u8 = 2;
    pub const SWITCH: u8 = 3;
    pub const WAKEUP: u8 = 4;
    /// The first record of an extended log: its description, as JSON.
    pub const META: u8 = 0x40;
    /// An event that no original record carries.
    pub const EVENT: u8 = 0x41;
    /// The last record of a whole extended log.
    pub const END: u8 = 0x42;
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub cpu: u8,
    pub ts: Time,
    pub blob: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes`, if it is all there.
    #[inline]
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[cpu, ts @ .., low, high], rest) = bytes.split_first_chunk::<HEADER_SIZE>()?;
        let blob = rest.get(..u16::from_le_bytes([low, high]).into())?;
        Some(Self { cpu, ts: Time(u64::from_le_bytes(ts)), blob })
    }

    pub fn size(&self) -> usize {
        HEADER_SIZE + self.blob.len()
    }

    /// An original record's type and ids, and the bytes that follow them.
    #[inline]
    pub fn original(&self) -> Option<(u8, [u16; 2], &'a [u8])> {
        match *self.blob {
            [kind @ (kind::QUEUE | kind::DEQUEUE), a, b, ref rest @ ..] => {
                Some((kind, [u16::from_le_bytes([a, b]), 0], rest))
            }
            [kind @ (kind::SWITCH | kind::WAKEUP), a, b, c, d, ref rest @ ..] => {
                Some((kind, [[a, b], [c, d]].map(u16::from_le_bytes), rest))
            }
            _ => None,
        }
    }
}

/// The whole records of a log, in file order.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || {
        Record::parse(bytes).inspect(|record| bytes = &bytes[record.size()..])
    })
}
