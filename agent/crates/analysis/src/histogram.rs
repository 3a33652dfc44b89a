//! Distributions of durations. There is one for each thread and syscall, so it holds only the
//! range that it has seen: most take a few dozen bytes, where an HDR histogram takes kilobytes.

use std::ops::Range;

use serde::Serialize;

/// Each power of two has this many bits of buckets, so a quantile is within 1/32 of the truth.
const FINE_BITS: u32 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The bucket that `counts` starts at.
    first: usize,
    counts: Vec<u64>,
    pub len: u64,
    pub total: u64,
    pub max: u64,
    /// Inverted, so that the default is no bound.
    not_min: u64,
}

/// The values from `from_ns` to below twice that; the first also holds 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Octave {
    pub from_ns: u64,
    pub count: u64,
}

#[inline]
fn bucket(value: u64) -> usize {
    let shift = (value | 1 << FINE_BITS).ilog2() - FINE_BITS;
    ((shift as usize) << FINE_BITS) + (value >> shift) as usize
}

/// A bucket's least value, and its width.
fn bounds(bucket: usize) -> (u64, u64) {
    let shift = (bucket >> FINE_BITS).saturating_sub(1);
    (((bucket - (shift << FINE_BITS)) as u64) << shift, 1 << shift)
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, value: u64) {
        *self.count(bucket(value)) += 1;
        self.len += 1;
        self.total = self.total.saturating_add(value);
        self.max = self.max.max(value);
        self.not_min = self.not_min.max(!value);
    }

    #[inline]
    fn count(&mut self, bucket: usize) -> &mut u64 {
        if bucket.wrapping_sub(self.first) >= self.counts.len() {
            self.widen(bucket);
        }
        &mut self.counts[bucket - self.first]
    }

    fn widen(&mut self, bucket: usize) {
        let (first, end) = match self.counts.len() {
            0 => (bucket, bucket + 1),
            len => (self.first.min(bucket), (self.first + len).max(bucket + 1)),
        };
        let mut counts = vec![0; end - first];
        self.buckets().for_each(|(bucket, count)| counts[bucket - first] = count);
        (self.first, self.counts) = (first, counts);
    }

    fn buckets(&self) -> impl DoubleEndedIterator<Item = (usize, u64)> {
        self.counts.iter().enumerate().map(|(index, &count)| (self.first + index, count))
    }

    pub fn merge(&mut self, other: &Self) {
        if other.len > 0 {
            self.count(other.first);
            other.buckets().rev().for_each(|(bucket, count)| *self.count(bucket) += count);
            self.len += other.len;
            self.total = self.total.saturating_add(other.total);
            self.max = self.max.max(other.max);
            self.not_min = self.not_min.max(other.not_min);
        }
    }

    pub fn merged(all: &[Self]) -> Self {
        let mut merged = Self::default();
        all.iter().for_each(|other| merged.merge(other));
        merged
    }

    pub fn mean(&self) -> Option<u64> {
        self.total.checked_div(self.len)
    }

    /// The least value that `percent` of all values do not exceed.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let (rank, mut seen) =
            ((u128::from(self.len) * u128::from(percent)).div_ceil(100) as u64, 0);
        let (bucket, _) = self.buckets().find(|bucket| {
            seen += bucket.1;
            seen >= rank
        })?;
        let (least, width) = bounds(bucket);
        Some(if rank == self.len {
            self.max
        } else {
            (least + width / 2).clamp(!self.not_min, self.max)
        })
    }

    /// How many values lie in the range. One within 1/32 of an edge may count on its other side.
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        let is_inside = |&(bucket, _): &(usize, u64)| {
            let (least, width) = bounds(bucket);
            range.contains(&(least + width / 2).clamp(!self.not_min, self.max))
        };
        self.buckets().filter(is_inside).map(|bucket| bucket.1).sum()
    }

    /// By powers of two, from the least to the greatest that occurs.
    pub fn octaves(&self) -> Vec<Octave> {
        let mut octaves: Vec<Octave> = Vec::new();
        for (bucket, count) in self.buckets() {
            let from_ns = 1 << bounds(bucket).0.max(1).ilog2();
            match octaves.last_mut() {
                Some(last) if last.from_ns == from_ns => last.count += count,
                _ => octaves.push(Octave { from_ns, count }),
            }
        }
        octaves
    }
}

/// Durations by when they began, in slices of time that grow wider as the trace goes on.
#[derive(Clone, Debug, Default)]
pub struct Course {
    pub slices: Vec<Histogram>,
    /// How often the slices have been doubled in width.
    doublings: u32,
}

impl Course {
    const MAX_SLICES: u64 = 128;
    /// The narrowest slice is about a millisecond.
    const LEAST_WIDTH_BITS: u32 = 20;

    pub fn width_ns(&self) -> u64 {
        1 << (Self::LEAST_WIDTH_BITS + self.doublings)
    }

    #[inline]
    pub fn add(&mut self, offset_ns: u64, ns: u64) {
        while offset_ns / self.width_ns() >= Self::MAX_SLICES {
            self.slices = Vec::from_iter(self.slices.chunks(2).map(Histogram::merged));
            self.doublings += 1;
        }
        let slice = (offset_ns / self.width_ns()) as usize;
        if slice >= self.slices.len() {
            self.slices.resize(slice + 1, Histogram::default());
        }
        self.slices[slice].add(ns);
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_course_keeps_each_duration_at_its_time_as_its_slices_widen() {
        let mut course = Course::default();
        (0..1000).for_each(|second| course.add(second * 1_000_000_000, second));
        assert!((64..=128).contains(&course.slices.len()));
        assert_eq!(Histogram::merged(&course.slices).len, 1000);
        for (at, slice) in course.slices.iter().enumerate() {
            assert_eq!(slice.max * 1_000_000_000 / course.width_ns(), at as u64);
        }
    }

    proptest! {
        #![proptest_config(seeded(500))]
        #[test]
        fn merged_halves_give_percentiles_within_a_thirty_second(
            values in prop::collection::vec((any::<u64>(), 0..64u32).prop_map(|(bits, shift)| bits >> shift), 1..200),
        ) {
            let mut halves = [Histogram::default(), Histogram::default()];
            values.iter().enumerate().for_each(|(index, &value)| halves[index % 2].add(value));
            let [mut all, other] = halves;
            all.merge(&other);
            let mut sorted = values.clone();
            sorted.sort_unstable();
            for percent in [50, 99, 100] {
                let truth = sorted[(sorted.len() * percent).div_ceil(100) - 1];
                prop_assert!(all.percentile(percent as u64).unwrap().abs_diff(truth) <= truth / 32);
            }
            for octave in all.octaves() {
                prop_assert!(octave.from_ns == 1 || octave.from_ns >> 63 == 1
                    || all.count_in(octave.from_ns..2 * octave.from_ns) == octave.count);
                let within = values.iter().filter(|&&value| 1 << value.max(1).ilog2() == octave.from_ns);
                prop_assert_eq!(within.count() as u64, octave.count);
            }
        }
    }
}
