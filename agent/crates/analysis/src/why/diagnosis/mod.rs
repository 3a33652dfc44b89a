//! What is slow, by how much and why; or that nothing is.
//!
//! A wait matters only if somebody awaits the result, so a diagnosis goes in three steps.
//!
//! 1. `work` finds what is awaited: each request, a command's life, or the time of the threads
//!    that are trying to go on.
//! 2. `paths` walks the critical path of that work, `waits` judges each wait on it, and `parts` adds
//!    the paths up by cause.
//! 3. `answer` gives the verdict, in the words of `phrases` and `advice`.
//!
//! `vitals`, `loops` and `traffic` are the observers that gather what these need, and `facts` holds
//! it. No rule here names an application. Only `runtimes` knows any function by name.

mod advice;
mod answer;
mod blame;
mod facts;
mod functions;
mod loops;
mod parts;
mod paths;
mod phrases;
mod result;
mod runtimes;
#[cfg(test)]
mod tests;
mod traffic;
mod vitals;
mod waits;
mod work;

pub(super) use facts::Facts;
use ktrail_trace::{Meta, Observer, Selection};
pub use result::*;
pub(super) use work::Focus;

/// What gathers the [`Facts`], beside the journal.
pub(super) struct Observers {
    vitals: vitals::Vitals,
    loops: loops::Loops,
    traffic: traffic::Traffic,
}

impl Observers {
    pub fn new(meta: &Meta, selection: &Selection) -> Self {
        Self {
            vitals: vitals::Vitals::default(),
            loops: loops::Loops::new(meta),
            traffic: traffic::Traffic::new(selection.clone()),
        }
    }

    pub fn all(&mut self) -> impl Observer {
        (&mut self.vitals, (&mut self.loops, &mut self.traffic))
    }
}
