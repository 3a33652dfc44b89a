//! One CPU's BPF ring, read in place.
//!
//! aya's reader cannot tell an empty ring from an unfinished record, and the merge must.

use std::{
    io,
    os::fd::AsFd,
    sync::atomic::Ordering::{Acquire, Release},
};

use ktrail_common::record::Head;

use super::{
    mapping::Mapping,
    merge::{Front, Stream},
};
use crate::model::Time;

/// Room for a few of the largest records.
pub const SMALLEST_RING: u32 = 64 << 10;
pub const LARGEST_RING: u32 = 1 << 30;
const USUAL_RING: u32 = 32 << 20;
const BUDGET: u32 = 256 << 20;

const HEADER_SIZE: usize = 8;
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;

/// The size of each ring. The kernel wants a power of two.
pub fn size(wanted: Option<u32>, cpus: usize) -> u32 {
    let share = 1 << (BUDGET / cpus.max(1) as u32).max(1).ilog2();
    let size = wanted.map_or(share.min(USUAL_RING), u32::next_power_of_two);
    size.clamp(SMALLEST_RING, LARGEST_RING)
}

pub struct Ring {
    consumer: Mapping,
    /// A page with the producer's position, then the data twice, so that no record wraps.
    producer: Mapping,
    page: usize,
    size: u64,
    position: u64,
    released: u64,
    /// The producer's position when the round began.
    end: u64,
}

/// What lies at a position.
enum Entry<'a> {
    /// With the position of the next.
    Record(&'a [u8], u64),
    Discarded(u64),
    Busy,
    End,
}

impl Ring {
    pub fn new(map: impl AsFd, size: u32) -> io::Result<Self> {
        let page = rustix::param::page_size();
        Ok(Self {
            consumer: Mapping::new(&map, 0, page, true)?,
            producer: Mapping::new(&map, page, page + 2 * size as usize, false)?,
            page,
            size: size.into(),
            position: 0,
            released: 0,
            end: 0,
        })
    }

    /// Takes in the records that have been reserved by now.
    pub fn refresh(&mut self) {
        self.end = self.producer.word(0).load(Acquire);
    }

    /// Gives the space that has been read back to the probes: `all` of it, or only a large piece.
    /// In an overload the trace then has long whole stretches, and not a gap every few records.
    pub fn release(&mut self, all: bool) {
        if self.position - self.released > if all { 0 } else { self.size / 8 } {
            self.released = self.position;
            self.consumer.word(0).store(self.position, Release);
        }
    }

    #[inline]
    fn entry(&self, position: u64) -> Entry<'_> {
        if position >= self.end {
            return Entry::End;
        }
        let offset = self.page + (position & (self.size - 1)) as usize;
        let header = self.producer.word(offset).load(Acquire) as u32;
        let len = (header & !(BUSY | DISCARDED)) as usize;
        let next = position + (HEADER_SIZE + len.next_multiple_of(8)) as u64;
        match header {
            _ if header & BUSY != 0 => Entry::Busy,
            _ if header & DISCARDED != 0 => Entry::Discarded(next),
            // SAFETY: the record is committed, and its space is not released while it is borrowed.
            _ => Entry::Record(unsafe { self.producer.bytes(offset + HEADER_SIZE, len) }, next),
        }
    }
}

#[inline]
fn stamp(record: &[u8]) -> Time {
    Time(bytemuck::pod_read_unaligned::<Head>(&record[..size_of::<Head>()]).ns())
}

impl Stream for Ring {
    /// An interrupt between a record's reservation and its stamp makes it later than the record
    /// after it. Its event did come first, so it takes the earlier time.
    #[inline(always)]
    fn front(&mut self) -> Front {
        loop {
            match self.entry(self.position) {
                Entry::Record(record, next) => {
                    return Front::At(match self.entry(next) {
                        Entry::Record(following, _) => stamp(record).min(stamp(following)),
                        _ => stamp(record),
                    });
                }
                Entry::Discarded(next) => self.position = next,
                Entry::Busy => return Front::Busy,
                Entry::End => return Front::Empty,
            }
        }
    }

    #[inline]
    fn pop(&mut self, take: impl FnOnce(&[u8])) {
        if let Entry::Record(record, next) = self.entry(self.position) {
            take(record);
            self.position = next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_rings_stay_within_the_budget() {
        for cpus in 1..=4096 {
            let size = size(None, cpus);
            assert!(size.is_power_of_two() && size as usize * cpus <= 256 << 20, "{cpus}");
        }
        assert_eq!(size(Some(3_000_000), 2), 4 << 20);
    }
}
