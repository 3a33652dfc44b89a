//! Drives an observer through a trace, or through a window of it.
//!
//! An observer of a window is told nothing until the window starts, and afterwards only how the
//! waits that cross its end turn out. So it cannot tell whether the source read or skipped the rest.

mod aftermath;
mod ahead;

use std::io;

use self::aftermath::Aftermath;
pub use self::ahead::read_ahead;
use crate::{Event, Flow, Halt, Observer, Restated, Source, Time, Tracker, ignore_done};

/// How much of a trace an observer needs, besides its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Nothing. A span that crosses the window's end is handed on without its waker.
    Events,
    /// The end of each span and lock wait that crosses the window's end. Each thread ends, for the
    /// observer, as soon as that is known.
    Waits,
    /// All that follows the window.
    Rest,
    /// The whole trace.
    Whole,
}

/// Feeds `source` to `observer`, until the one ends or the other halts. Returns the tracker, for
/// its totals.
pub fn replay(source: &mut dyn Source, observer: &mut impl Observer) -> io::Result<Tracker> {
    let mut feed = Feed::new(source, observer);
    let flow = feed.all(observer);
    feed.finish(flow, observer)
}

/// As [`replay`], and reads no more than an observer of the time `from..=to` needs.
///
/// Spans and calls are not clipped: [`crate::Selected`] does that. The tracker's totals are those of
/// the window, unless `reach` takes in more.
pub fn replay_window(
    source: &mut dyn Source,
    (from, to): (Time, Time),
    reach: Reach,
    observer: &mut impl Observer,
) -> io::Result<Tracker> {
    let mut feed = Feed::new(source, observer);
    let mut flow = Ok(());
    if reach != Reach::Whole && from > feed.tracker.meta.start {
        flow = feed.approach(from).and_then(|()| feed.tracker.introduce_all(observer));
    }
    if matches!(reach, Reach::Rest | Reach::Whole) || to == Time::MAX {
        flow = flow.and_then(|()| feed.all(observer));
        return feed.finish(flow, observer);
    }
    let after = match flow.and_then(|()| feed.through(to, observer)) {
        Ok(Some(after)) => after,
        ended => return feed.finish(ended.map(drop), observer),
    };
    let (flow, features) = (observer.advance(after, &feed.tracker), &feed.tracker.meta.features);
    if flow.is_err() || reach == Reach::Events || !(features.sched || features.locks) {
        feed.tracker.now = after;
        return feed.finish(flow, observer);
    }
    let mut aftermath = Aftermath::new(to, observer);
    let flow = feed.settle(after, &mut aftermath);
    let mut tracker = feed.finish(flow, &mut aftermath)?;
    tracker.unfollowed = aftermath.unfollowed;
    Ok(tracker)
}

struct Feed<'a> {
    source: &'a mut dyn Source,
    tracker: Tracker,
    batch: Vec<Event>,
    /// How many events of `batch` have been applied.
    used: usize,
    /// Nothing has been read yet, so a checkpoint is the start of the trace for the observer.
    is_fresh: bool,
}

impl<'a> Feed<'a> {
    fn new(source: &'a mut dyn Source, observer: &impl Observer) -> Self {
        let mut tracker = Tracker::new(source.meta().clone());
        tracker.selection = observer.selection().cloned().unwrap_or_default();
        Self { source, tracker, batch: Vec::new(), used: 0, is_fresh: true }
    }

    /// Reads the next batch if this one is used up. Returns false at the end.
    fn refill(&mut self, observer: &mut impl Observer) -> Result<bool, Halt> {
        if self.used < self.batch.len() {
            return Ok(true);
        }
        self.used = 0;
        if !self.source.read(&mut self.batch)? {
            self.batch.clear();
            return Ok(false);
        }
        let is_fresh = std::mem::take(&mut self.is_fresh);
        match self.source.restated() {
            Some(Restated::Checkpoint(checkpoint)) if is_fresh => {
                observer.advance(self.tracker.now, &self.tracker)?;
                self.tracker.restore(*checkpoint);
                self.tracker.introduce_all(observer)?;
            }
            Some(Restated::Checkpoint(checkpoint)) => self.tracker.restore(*checkpoint),
            Some(Restated::Definitions(events)) => {
                self.tracker.redefine(events.iter().map(|event| &event.kind));
            }
            Some(Restated::AfterGap(recorder)) => self.tracker.adopt_details(&recorder),
            None => {}
        }
        Ok(true)
    }

    /// Applies the batch's events up to the index `end`.
    fn apply(&mut self, end: usize, observer: &mut impl Observer) -> Flow {
        let start = std::mem::replace(&mut self.used, end);
        for event in &self.batch[start..end] {
            self.tracker.apply(event, observer)?;
        }
        if end == self.batch.len() { observer.batch_ended(&self.tracker) } else { Ok(()) }
    }

    fn all(&mut self, observer: &mut impl Observer) -> Flow {
        while self.refill(observer)? {
            self.apply(self.batch.len(), observer)?;
        }
        Ok(())
    }

    /// Applies the events up to the time `last`. Returns the time of the next, if there is one.
    fn through(&mut self, last: Time, observer: &mut impl Observer) -> Result<Option<Time>, Halt> {
        while self.refill(observer)? {
            let due = self.batch[self.used..].iter().take_while(|event| event.ts <= last).count();
            self.apply(self.used + due, observer)?;
            if let Some(next) = self.batch.get(self.used) {
                return Ok(Some(next.ts));
            }
        }
        Ok(None)
    }

    /// Brings the tracker to just before `from`, by the shortest way.
    fn approach(&mut self, from: Time) -> Flow {
        self.source.skip(&|checkpoint| checkpoint.time() < from)?;
        self.through(Time(from.0 - 1), &mut ()).map(drop)
    }

    /// Reads on from the time `after` until nothing is pending, and skips what settles nothing.
    fn settle<O: Observer>(&mut self, after: Time, aftermath: &mut Aftermath<O>) -> Flow {
        let totals = self.tracker.totals();
        let mut read_on = || {
            aftermath.begin(after, &self.tracker)?;
            while self.refill(aftermath)? {
                self.apply(self.batch.len(), aftermath)?;
                // After damage, this tracker numbers threads differently from the recorder's.
                if !self.tracker.is_incomplete {
                    self.source.skip(&|later| aftermath.is_unchanged(&self.tracker, later))?;
                }
            }
            Ok(())
        };
        let flow = read_on();
        self.tracker.set_totals(totals);
        self.tracker.now = self.tracker.now.max(after);
        flow
    }

    fn finish(self, flow: Flow, observer: &mut impl Observer) -> io::Result<Tracker> {
        let (mut tracker, fed) = (self.tracker, ignore_done(flow));
        tracker.is_incomplete |= fed.is_err() || !self.source.faults().is_empty();
        // Even after a failure, so that what was written can be completed.
        fed.and(ignore_done(tracker.finish(observer)))?;
        ignore_done(observer.batch_ended(&tracker)).map(|()| tracker)
    }
}
