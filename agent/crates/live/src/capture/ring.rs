//! One CPU's ring, read in place by the rules of [`ktrail_common::ring`].

use std::{
    io,
    mem::offset_of,
    os::fd::AsFd,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use ktrail_common::{
    config::CpuState,
    record::{Head, RecordType},
};
use ktrail_trace::Time;

use super::mapping::Mapping;

/// Room for a few of the largest records.
pub const SMALLEST_RING: u32 = 64 << 10;
pub const LARGEST_RING: u32 = 1 << 30;
const USUAL_RING: u32 = 32 << 20;
const BUDGET: u32 = 256 << 20;
const SPARE_BUDGET: u32 = 64 << 20;

/// The size of each ring. It is a power of two.
pub fn size(wanted: Option<u32>, cpus: usize) -> u32 {
    let share = 1 << (BUDGET / cpus.max(1) as u32).max(1).ilog2();
    let size = wanted.map_or(share.min(USUAL_RING), u32::next_power_of_two);
    size.clamp(SMALLEST_RING, LARGEST_RING)
}

/// How many rings there are. A map cannot grow, so the CPUs that would be hot-added next get
/// theirs in advance, as far as [`SPARE_BUDGET`] goes.
pub fn count(size: u32, present: usize, possible: usize) -> usize {
    possible.min(present + (SPARE_BUDGET / size) as usize)
}

/// The room that syscalls leave to other events. They are dropped even before stacks, which stop at half.
pub fn room_beside_calls(size: u32, has_stacks: bool) -> u64 {
    u64::from(size) / 8 * if has_stacks { 5 } else { 2 }
}

/// Where a record lies in its ring. It is of use only until the next [`Ring::release`].
#[derive(Clone, Copy)]
pub struct Place {
    offset: u32,
    size: u32,
}

/// What comes next in a ring.
#[derive(Clone, Copy)]
pub enum Front {
    Record(Time, Head),
    /// A probe is still writing the record.
    Busy,
    Empty,
}

pub struct Ring {
    data: Mapping,
    /// The states of all CPUs up to this one, whose own is at `state`.
    states: Mapping,
    state: usize,
    size: u64,
    /// What has been read, what has been zeroed, and what the probes have been given back.
    position: u64,
    zeroed: u64,
    released: u64,
    /// What the probes had reserved when the round began.
    end: u64,
}

impl Ring {
    /// The CPU's probes find no room until this has been called.
    pub fn new(rings: impl AsFd, states: impl AsFd, cpu: usize, size: u32) -> io::Result<Self> {
        let state = cpu * size_of::<CpuState>();
        let ring = Self {
            data: Mapping::new(rings, cpu * size as usize, size as usize)?,
            states: Mapping::new(states, 0, state + size_of::<CpuState>())?,
            state,
            size: size.into(),
            position: 0,
            zeroed: 0,
            released: 0,
            end: 0,
        };
        ring.limit().store(ring.size, Release);
        Ok(ring)
    }

    fn limit(&self) -> &AtomicU64 {
        self.states.word(self.state + offset_of!(CpuState, limit))
    }

    #[inline]
    fn offset(&self, position: u64) -> usize {
        (position & (self.size - 1)) as usize
    }

    /// Takes in the records that have been reserved by now.
    pub fn refresh(&mut self) {
        self.end = self.states.word(self.state + offset_of!(CpuState, reserved)).load(Acquire);
    }

    /// The bytes of this round that are still to be read.
    pub fn backlog(&self) -> u64 {
        self.end.saturating_sub(self.position)
    }

    /// Whether it is nearing the point at which a recording with stacks drops syscalls.
    pub fn is_filling(&self) -> bool {
        let reserved = self.states.word(self.state + offset_of!(CpuState, reserved)).load(Relaxed);
        reserved.saturating_sub(self.position) > self.size / 4
    }

    /// Gives the space that has been read back to the probes: `all` of it, or only a large piece.
    /// In an overload the trace then has long whole stretches, and not a gap every few records.
    pub fn release(&mut self, all: bool) {
        // At once, while it is in the cache.
        while self.zeroed < self.position {
            let offset = self.offset(self.zeroed);
            let len = (self.position - self.zeroed).min(self.size - offset as u64);
            // SAFETY: the probes are done with these bytes until the limit is raised.
            unsafe { self.data.zero(offset, len as usize) };
            self.zeroed += len;
        }
        if self.position - self.released > if all { 0 } else { self.size / 8 } {
            self.released = self.position;
            self.limit().store(self.position + self.size, Release);
        }
    }

    /// The head of the record that is `ahead` bytes further on, if that is of this round and whole.
    #[inline(always)]
    pub fn head(&self, ahead: usize) -> Option<Head> {
        let position = self.position + ahead as u64;
        if position >= self.end {
            return None;
        }
        let offset = self.offset(position) & !7;
        let second = self.data.word(offset + 8).load(Acquire);
        let head: Head = bytemuck::cast([self.data.word(offset).load(Relaxed), second]);
        (head.seal != 0).then_some(head)
    }

    /// The place of the record whose [head](Self::head) that was.
    #[inline(always)]
    pub fn place(&self, ahead: usize, head: &Head) -> Place {
        Place { offset: self.offset(self.position + ahead as u64) as u32, size: head.size() as u32 }
    }

    #[inline(always)]
    pub fn record(&self, Place { offset, size }: Place) -> &[u8] {
        // SAFETY: the record is whole, and its space has not been released.
        unsafe { self.data.bytes(offset as usize, size as usize) }
    }

    /// Passes the next record.
    #[inline(always)]
    pub fn pop(&mut self, head: &Head) -> Place {
        let place = self.place(0, head);
        self.position += head.size() as u64;
        place
    }

    /// An interrupt between a record's reservation and its stamp makes it later than the record
    /// after it. Its event did come first, so it takes the earlier time.
    #[inline(always)]
    pub fn front(&mut self) -> Front {
        loop {
            let Some(head) = self.head(0) else {
                return if self.position < self.end { Front::Busy } else { Front::Empty };
            };
            if head.kind() == RecordType::Nothing {
                self.pop(&head);
                continue;
            }
            let following = self.head(head.size()).filter(|it| it.kind() != RecordType::Nothing);
            return Front::Record(
                Time(following.map_or(head.ns(), |it| it.ns().min(head.ns()))),
                head,
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use ktrail_common::ring::SEGMENT;
    use ktrail_trace::testing::seeded;
    use proptest::prelude::*;

    use super::*;
    use crate::capture::synthetic::Probe;

    fn with_ring(size: u32) -> (Probe, Ring) {
        Probe::with_rings(2, size).unwrap().remove(1)
    }

    fn seal(probe: &mut Probe, position: u64, ns: u64, size: usize, kind: RecordType) {
        probe.write(position, &bytemuck::cast::<_, [u64; 2]>(Head::new(1, ns, size, kind, 0)));
    }

    /// Each record's time and size, and whether an unfinished one stopped the reading.
    fn drain(ring: &mut Ring) -> (Vec<(u64, usize)>, bool) {
        let mut records = Vec::new();
        ring.refresh();
        while let Front::Record(ts, head) = ring.front() {
            let place = ring.pop(&head);
            records.push((ts.0, ring.record(place).len()));
        }
        ring.release(true);
        (records, matches!(ring.front(), Front::Busy))
    }

    #[test]
    fn an_interrupted_record_holds_back_the_next_and_then_takes_its_time() {
        let (mut probe, mut ring) = with_ring(SMALLEST_RING);
        let [outer, inner, withdrawn] = [24, 32, 40].map(|size| probe.reserve(size).unwrap());
        seal(&mut probe, inner, 5, 32, RecordType::Wakeup);
        seal(&mut probe, withdrawn, 1, 40, RecordType::Nothing);
        assert_eq!(drain(&mut ring), (vec![], true));
        seal(&mut probe, outer, 9, 24, RecordType::SysEnter);
        assert_eq!(drain(&mut ring), (vec![(5, 24), (5, 32)], false));
    }

    proptest! {
        #![proptest_config(seeded(16))]
        /// The records are full of ones, which would pass for a seal on a later lap.
        #[test]
        fn records_come_whole_over_many_laps(
            size in prop::sample::select(vec![SMALLEST_RING, 2 * SEGMENT as u32]),
            words in prop::collection::vec(prop_oneof![2..9usize, 2..4000usize], 1000),
        ) {
            let (mut probe, mut ring) = with_ring(size);
            let mut written = Vec::new();
            for (ns, bytes) in (1..).zip(words.iter().map(|words| 8 * words)) {
                let start = probe.reserve(bytes).unwrap_or_else(|| {
                    assert_eq!(drain(&mut ring), (std::mem::take(&mut written), false));
                    probe.reserve(bytes).unwrap()
                });
                prop_assert_eq!(start / SEGMENT, (start + bytes as u64 - 1) / SEGMENT);
                if ns % 300 == 0 {
                    prop_assert_eq!(drain(&mut ring), (std::mem::take(&mut written), true));
                }
                probe.write(start, &vec![u64::MAX - 1; bytes / 8]);
                seal(&mut probe, start, ns, bytes, RecordType::Path);
                written.push((ns, bytes));
            }
            prop_assert!(ring.position > 2 * u64::from(size));
            prop_assert_eq!(drain(&mut ring), (written, false));
        }
    }
}
