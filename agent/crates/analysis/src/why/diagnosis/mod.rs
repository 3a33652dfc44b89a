//! What is slow, by how much and why; or that nothing is.
//!
//! A wait matters only if somebody awaits the result, so a diagnosis goes in three steps.
//!
//! 1. `work` finds what is awaited: each request, a command's life, or the time of the threads
//!    that are trying to go on.
//! 2. `paths` walks the critical path of that work, `waits` judges each wait on it, and `parts` adds
//!    the paths up by cause.
//! 3. `answer` gives the verdict, in the words of `sentences`, `phrases` and `advice`, and `evidence`
//!    the rows under it.
//!
//! `timeline` draws one path, and `survey` keeps a run's sums so that two runs can be compared.
//!
//! `vitals`, `loops` and `traffic` are the observers that gather what these need, and `facts` holds
//! it. No rule here names an application. Only `runtimes` knows any function by name.

mod advice;
mod answer;
mod blame;
mod counting;
mod evidence;
mod facts;
mod functions;
mod loops;
mod overdue;
mod parts;
mod paths;
mod phrases;
mod result;
mod runtimes;
mod sentences;
mod survey;
#[cfg(test)]
pub(crate) mod tests;
mod timeline;
mod traffic;
mod vitals;
mod waits;
mod work;

use std::io;

pub(super) use facts::Facts;
use ktrail_trace::{Observer, Selected, Selection, Time};
pub(crate) use phrases::{call_chain, ending_words, optional};
pub use result::*;
pub(crate) use runtimes::is_in_java_monitor;
pub use survey::{CauseSum, Identity, Life, Served, Survey, Tallied};
pub(super) use work::Focus;

use super::Segments;

/// The most time that threads and requests may have together, which is 36 years. A diagnosis adds
/// parts of that up and takes small multiples, so none of its sums can overflow.
const MOST_NS: u64 = 1 << 60;

/// What gathers the [`Facts`], beside the journal. It sees nothing from before the window, so the
/// answer does not depend on where the reader began.
pub(super) struct Observers {
    vitals: vitals::Vitals,
    loops: loops::Loops,
    traffic: traffic::Traffic,
    window: Selection,
}

impl Observers {
    pub fn new(selection: &Selection, start: Time) -> Self {
        let (vitals, loops) = Default::default();
        let window = Selection { from: selection.from, to: selection.to, ..Selection::default() };
        Self { vitals, loops, traffic: traffic::Traffic::new(selection.clone(), start), window }
    }

    /// Refuses a trace that is too long to diagnose.
    pub fn check_length<B>(&self, segments: &Segments<B>) -> io::Result<()> {
        let lives = segments.lives.values().filter_map(|it| self.window.clip(it.from, it.to));
        let requests = self.traffic.found.services.values().map(|service| service.times.total);
        let all = lives.map(|(from, to)| to.since(from)).chain(requests);
        if all.fold(0, u64::saturating_add) > MOST_NS {
            return Err(io::Error::other(
                "the trace's threads and requests last over 36 years together; choose a part with --from and --to",
            ));
        }
        Ok(())
    }

    pub fn all(&mut self) -> impl Observer {
        // A request's last send is recorded just after its bytes have left.
        let onwards = Selection { to: Time::MAX, ..self.window.clone() };
        let in_window = Selected::new(self.window.clone(), (&mut self.vitals, &mut self.loops));
        (in_window, Selected::new(onwards, &mut self.traffic))
    }
}
