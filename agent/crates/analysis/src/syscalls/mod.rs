//! Syscalls for each thread, by interval and overall: what `top`, its log and the report all show.

pub mod demand;
mod group;
mod pairs;
mod slowest;
mod stats;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use group::{Group, GroupKey, Grouping, group};
pub use pairs::Pairs;
pub use slowest::{SlowCall, Slowest};
pub use stats::Stats;

use ktrail_trace::{Identity, Syscall};

/// One thread and one syscall, as an interval ends.
#[derive(Clone, Debug)]
pub struct Row {
    pub who: Arc<Identity>,
    pub syscall: Syscall,
    pub interval: Stats,
    /// With this interval.
    pub overall: Arc<History>,
    /// How long its call has been in progress.
    pub age: Option<Age>,
    /// Time of calls that ended in earlier intervals in which none began. ktop's log has no line
    /// for those, and gives their time to the next one.
    pub carried_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Age {
    pub ns: u64,
    /// The call began before it was first seen.
    pub at_least: bool,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub stats: Stats,
    /// The most calls in one interval.
    pub most_calls: u64,
    pub first_interval: u64,
}

impl History {
    fn merge(&mut self, other: &Self) {
        self.stats.merge(&other.stats);
        self.most_calls = self.most_calls.max(other.most_calls);
        self.first_interval = self.first_interval.min(other.first_interval);
    }
}
