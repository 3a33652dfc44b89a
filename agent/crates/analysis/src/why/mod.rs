//! Why one thread took as long as it did.
//!
//! [`explain`] makes two passes over a trace. The first writes every thread's states to a journal
//! and looks for stalls. The critical path is then found by walking the journal backwards, from
//! waker to waker. The second pass finds what the chosen thread itself was doing, and in which
//! functions. The result is an [`Explanation`].

mod causes;
mod explain;
mod explanation;
mod futexes;
mod groups;
mod journal;
mod naming;
mod path;
mod sites;
mod stalls;
mod state;
#[cfg(test)]
mod tests;

pub use causes::Place;
use causes::{Awaited, Cause, Causes};
pub use explain::{Options, Spill, explain};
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
