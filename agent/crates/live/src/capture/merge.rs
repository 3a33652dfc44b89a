//! Merges the CPUs' streams into time order, without copying them.
//!
//! A probe reserves first and reads the clock second. So if the reader notes the time and then
//! each ring's reserved position, every record beyond those positions is later than that time.
//! That time is the round's horizon, and idle CPUs need no heartbeat.

use std::{cmp::Reverse, collections::BinaryHeap};

use ktrail_trace::Time;

pub enum Front {
    At(Time),
    /// A probe is still writing the record.
    Busy,
    Empty,
}

pub trait Stream {
    fn front(&mut self) -> Front;
    /// Hands over the record that `front` has just found.
    fn pop(&mut self, take: impl FnOnce(&[u8]));
}

pub struct Merge<S> {
    pub streams: Vec<S>,
    fronts: BinaryHeap<Reverse<(Time, usize)>>,
    /// Nothing earlier than this is still to come, beyond what the streams hold.
    pub horizon: Time,
    /// The time of the latest record.
    pub now: Time,
    /// Records that came after later ones, and were given their time.
    pub late: u64,
}

impl<S: Stream> Merge<S> {
    pub fn new(streams: Vec<S>, start: Time) -> Self {
        Self { streams, fronts: BinaryHeap::new(), horizon: start, now: start, late: 0 }
    }

    pub fn begin_round(&mut self, horizon: Time) {
        let before = self.horizon.max(self.now);
        self.horizon = horizon.max(before);
        self.fronts.clear();
        for (index, stream) in self.streams.iter_mut().enumerate() {
            match stream.front() {
                Front::At(ts) => self.fronts.push(Reverse((ts, index))),
                Front::Busy => self.horizon = before,
                Front::Empty => {}
            }
        }
    }

    /// Hands over at most `most` records up to `until` and the horizon, with each one's stream.
    /// Returns whether that was all of them.
    #[inline]
    pub fn run(
        &mut self,
        until: Time,
        mut most: usize,
        mut take: impl FnMut(usize, Time, &[u8]),
    ) -> bool {
        let mut first = self.fronts.pop();
        while let Some(Reverse((ts, index))) = first {
            let is_due = ts <= until.min(self.horizon);
            if !is_due || most == 0 {
                self.fronts.extend(first);
                return !is_due;
            }
            most -= 1;
            self.late += u64::from(ts < self.now);
            self.now = self.now.max(ts);
            let stream = &mut self.streams[index];
            stream.pop(|record| take(index, self.now, record));
            // The first stays out of the heap, so a CPU that is busy alone costs one comparison.
            first = match stream.front() {
                Front::At(ts) => {
                    let next = Reverse((ts, index));
                    Some(match self.fronts.peek_mut() {
                        Some(mut other) if *other > next => std::mem::replace(&mut *other, next),
                        _ => next,
                    })
                }
                Front::Busy => {
                    self.horizon = self.now;
                    self.fronts.pop()
                }
                Front::Empty => self.fronts.pop(),
            };
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use ktrail_trace::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    /// Times, with None for a busy record.
    impl Stream for VecDeque<Option<u64>> {
        fn front(&mut self) -> Front {
            VecDeque::front(self)
                .map_or(Front::Empty, |ts| ts.map_or(Front::Busy, |ts| Front::At(Time(ts))))
        }

        fn pop(&mut self, take: impl FnOnce(&[u8])) {
            self.pop_front();
            take(&[]);
        }
    }

    fn round(merge: &mut Merge<VecDeque<Option<u64>>>, horizon: u64, most: usize) -> Vec<u64> {
        let mut times = Vec::new();
        merge.begin_round(Time(horizon));
        while !merge.run(Time::MAX, most, |_, ts, _| times.push(ts.0)) {}
        times
    }

    #[test]
    fn an_unfinished_record_holds_the_other_streams_back() {
        let streams = vec![[Some(1), None].into(), [Some(2), Some(9)].into()];
        let mut merge = Merge::new(streams, Time(0));
        assert_eq!(round(&mut merge, 10, 9), [1]);
        assert_eq!(round(&mut merge, 20, 9), [0u64; 0]);
        merge.streams[0][0] = Some(5);
        assert_eq!(round(&mut merge, 30, 9), [2, 5, 9]);
        assert_eq!(merge.late, 0);
    }

    #[test]
    fn a_late_record_is_kept_and_counted() {
        let mut merge = Merge::new(vec![[Some(7), Some(3)].into()], Time(0));
        assert_eq!(round(&mut merge, 10, 9), [7, 7]);
        assert_eq!(merge.late, 1);
    }

    proptest! {
        #![proptest_config(seeded(256))]
        #[test]
        fn sorted_streams_merge_into_one(
            mut streams in prop::collection::vec(prop::collection::vec(0..1000u64, 0..50), 1..9),
            most in 1..20usize,
        ) {
            streams.iter_mut().for_each(|stream| stream.sort());
            let mut expected = streams.concat();
            expected.sort();
            let streams = streams.into_iter().map(|times| times.into_iter().map(Some).collect());
            let mut merge = Merge::new(streams.collect(), Time(0));
            let first = round(&mut merge, 500, most);
            prop_assert!(first.iter().all(|&ts| ts <= 500));
            prop_assert_eq!([first, round(&mut merge, 1000, most)].concat(), expected);
        }
    }
}
