//! Why something was slow: the answer, and one thread's time in detail.
//!
//! [`explain`] makes two passes over a trace. The first writes every thread's states to a journal,
//! and finds requests and stalls. Critical paths are then found by walking the journal backwards,
//! from waker to waker, and `diagnosis` adds them up to the answer. The second pass finds what the
//! chosen thread itself was doing, and in which functions. The result is an [`Explanation`].

mod causes;
pub(crate) mod diagnosis;
mod explain;
mod explanation;
mod futexes;
mod groups;
mod journal;
mod naming;
mod path;
mod sites;
mod situation;
mod stalls;
mod state;
#[cfg(test)]
mod tests;
mod walk;

pub use causes::Place;
use causes::{Awaited, Cause, Causes};
pub use diagnosis::{
    CauseSum, Comparison, ComparisonRow, Diagnosis, Example, Finding, FindingKind, Identity,
    Latency, Life, Recorded, Row, Served, ServiceRow, Survey, Tallied, Timeline, TimelineCause,
    TimelineOf, TimelineStep, Verdict, WorkKind,
};
pub use explain::{Options, Spill, explain, survey};
pub use explanation::*;
use journal::{Journal, Segments};
use path::{Doing, End, Step, critical_path};
use sites::Sites;
use stalls::{Stall, Stalls};
pub use state::{NamedLock, Party, PathEnd, State, Wait};

use ktrail_trace::{Serial, Time};

/// A thread and a window of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Subject {
    thread: Serial,
    from: Time,
    to: Time,
}

impl Subject {
    /// How much of a stretch lies in the window.
    fn overlap(&self, from: Time, to: Time) -> u64 {
        to.min(self.to).since(from.max(self.from))
    }
}
