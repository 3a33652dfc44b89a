//! The figures for a set of calls.

use ktrail_trace::{Bytes, Call, Elapsed, Entry, Errno, Outcome};

use crate::histogram::Histogram;

/// A call is counted when it begins. Its time, bytes and error are added when it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    pub calls: u64,
    /// Calls that were in progress when the trace began. They are not among `calls`.
    pub earlier: u64,
    /// In order of errno.
    pub errors: Vec<(Errno, u64)>,
    pub bytes: u64,
    /// The calls that moved bytes which the trace lacks. With any, `bytes` is a lower bound.
    pub unmeasured: u64,
    /// The calls whose whole duration is known.
    pub timed: Histogram,
    /// The calls that the trace has only a part of: how many, their total and the longest.
    pub partial: u64,
    pub partial_ns: u64,
    longest_partial_ns: u64,
    /// The calls that a gap left with no time.
    pub untimed: u64,
}

impl Stats {
    #[inline]
    pub fn begin(&mut self, call: &Call) {
        match call.entry {
            Entry::Recorded | Entry::Refused => self.calls += 1,
            Entry::BeforeTrace => self.earlier += 1,
            Entry::AfterGap | Entry::Blocked => {}
        }
    }

    #[inline]
    pub fn end(&mut self, call: &Call, outcome: &Outcome) {
        match outcome.elapsed {
            Elapsed::Exactly(ns) => self.timed.add(ns),
            Elapsed::AtLeast(ns) => self.add_partial(1, ns, ns),
            Elapsed::Unknown => self.untimed += u64::from(call.broken),
        }
        match outcome.bytes(call) {
            Some(Bytes::Exactly(bytes)) => self.bytes = self.bytes.saturating_add(bytes),
            Some(Bytes::Unknown) => self.unmeasured += 1,
            None => outcome.error(call).into_iter().for_each(|errno| self.fail(errno, 1)),
        }
    }

    fn add_partial(&mut self, calls: u64, ns: u64, longest: u64) {
        self.partial += calls;
        self.partial_ns = self.partial_ns.saturating_add(ns);
        self.longest_partial_ns = self.longest_partial_ns.max(longest);
    }

    pub fn fail(&mut self, errno: Errno, calls: u64) {
        match self.errors.binary_search_by_key(&errno, |error| error.0) {
            Ok(index) => self.errors[index].1 += calls,
            Err(index) => self.errors.insert(index, (errno, calls)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.earlier += other.earlier;
        self.untimed += other.untimed;
        self.unmeasured += other.unmeasured;
        other.errors.iter().for_each(|&(errno, calls)| self.fail(errno, calls));
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.timed.merge(&other.timed);
        self.add_partial(other.partial, other.partial_ns, other.longest_partial_ns);
    }

    pub fn is_empty(&self) -> bool {
        self.calls + self.earlier + self.timed.len + self.partial + self.untimed == 0
            && self.bytes == 0
            && self.unmeasured == 0
            && self.errors.is_empty()
    }

    pub fn exact_bytes(&self) -> Option<u64> {
        (self.unmeasured == 0).then_some(self.bytes)
    }

    pub fn failed(&self) -> u64 {
        self.errors.iter().map(|error| error.1).sum()
    }

    pub fn total_ns(&self) -> u64 {
        self.timed.total.saturating_add(self.partial_ns)
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.total_ns().checked_div(self.timed.len + self.partial)
    }

    pub fn max_ns(&self) -> Option<u64> {
        (self.timed.len + self.partial > 0).then_some(self.timed.max.max(self.longest_partial_ns))
    }

    /// Whether the total and the maximum are lower bounds.
    pub fn is_lower_bound(&self) -> bool {
        self.partial + self.untimed > 0
    }
}
