//! Merges the CPUs' streams into time order, without copying them.
//!
//! A probe reserves first and reads the clock second. So if the reader notes the time and then
//! each ring's reserved position, every record beyond those positions is later than that time.
//! That time is the round's horizon, and idle CPUs need no heartbeat.

use std::hint::select_unpredictable;

use ktrail_trace::Time;

pub enum Front {
    At(Time),
    /// A probe is still writing the record.
    Busy,
    Empty,
}

pub trait Stream {
    fn front(&mut self) -> Front;
}

/// The time of a stream's next record, above the stream's index.
type Key = u128;
const NO_RECORD: Key = Key::MAX;

pub struct Merge<S> {
    pub streams: Vec<S>,
    /// A tournament: the second half has the streams' keys, and node `n` the lesser of `2n` and `2n + 1`.
    /// Unlike a heap it needs no branch, and busy CPUs take turns in no order that could be predicted.
    tree: Vec<Key>,
    /// Nothing earlier than this is still to come, beyond what the streams hold.
    pub horizon: Time,
    /// The time of the latest record, or a later one up to which all have been handed over.
    pub now: Time,
    /// Records that came after later ones, and were given their time.
    pub late: u64,
}

impl<S: Stream> Merge<S> {
    pub fn new(streams: Vec<S>, start: Time) -> Self {
        let tree = vec![NO_RECORD; 2 * streams.len().next_power_of_two()];
        Self { streams, tree, horizon: start, now: start, late: 0 }
    }

    pub fn begin_round(&mut self, horizon: Time) {
        self.horizon = horizon.max(self.now);
        (0..self.streams.len()).for_each(|index| _ = self.enter(index));
    }

    /// The time of the next record, if the round has one.
    pub fn next_time(&self) -> Option<Time> {
        (self.tree[1] != NO_RECORD).then_some(Time((self.tree[1] >> 64) as u64))
    }

    /// Puts a stream's next record in the tournament. Returns the winner.
    #[inline(always)]
    fn enter(&mut self, index: usize) -> Key {
        let mut key = match self.streams[index].front() {
            Front::At(ts) => Key::from(ts.0) << 64 | index as Key,
            Front::Busy => {
                self.horizon = self.now;
                NO_RECORD
            }
            Front::Empty => NO_RECORD,
        };
        let mut node = self.tree.len() / 2 + index;
        self.tree[node] = key;
        while node > 1 {
            let rival = self.tree[node ^ 1];
            (key, node) = (select_unpredictable(rival < key, rival, key), node / 2);
            self.tree[node] = key;
        }
        key
    }

    /// Has `take` remove at most `most` records up to `until` and the horizon, each from the stream
    /// that it is given with that one's index. Returns whether that was all of them.
    #[inline(always)]
    pub fn run(
        &mut self,
        until: Time,
        mut most: usize,
        mut take: impl FnMut(&mut S, usize, Time),
    ) -> bool {
        let mut first = self.tree[1];
        loop {
            let (ts, index) = (Time((first >> 64) as u64), first as usize);
            let is_due = first != NO_RECORD && ts <= until.min(self.horizon);
            if !is_due || most == 0 {
                return !is_due;
            }
            most -= 1;
            self.late += u64::from(ts < self.now);
            self.now = self.now.max(ts);
            take(&mut self.streams[index], index, self.now);
            first = self.enter(index);
        }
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
    }

    fn round(merge: &mut Merge<VecDeque<Option<u64>>>, horizon: u64, most: usize) -> Vec<u64> {
        let mut times = Vec::new();
        merge.begin_round(Time(horizon));
        let mut take = |stream: &mut VecDeque<_>, _, ts: Time| {
            stream.pop_front();
            times.push(ts.0);
        };
        while !merge.run(Time::MAX, most, &mut take) {}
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
