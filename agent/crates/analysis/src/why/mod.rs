//! Why one thread took as long as it did.
//!
//! The first pass over a trace writes every thread's states to a [`Journal`] and looks for
//! [`Stalls`]. The second finds the chosen thread's own [`Causes`]. [`critical_path`] then walks the
//! journal backwards, from waker to waker.

mod causes;
mod futexes;
mod journal;
mod path;
mod sites;
mod stalls;
#[cfg(test)]
mod tests;

pub use causes::{Awaited, Cause, Causes, Place};
pub use journal::{Journal, Segments};
pub use path::{Doing, End, Step, critical_path};
pub use sites::{Site, Sites};
pub use stalls::{Stall, StallKind, Stalls};

use ktrail_trace::{Serial, Time};

/// A thread and a window of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject {
    pub thread: Serial,
    pub from: Time,
    pub to: Time,
}

impl Subject {
    /// How much of a stretch lies in the window.
    fn overlap(&self, from: Time, to: Time) -> u64 {
        to.min(self.to).since(from.max(self.from))
    }
}
