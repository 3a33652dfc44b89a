//! What an analysis needs from whoever has opened the trace.

use std::io;

use ktrail_trace::{Integrity, Meta, Observer, Reach, Selection, Time, Tracker};

/// An open trace, with the part of it that the user chose.
pub trait Replay {
    type Error: From<io::Error>;

    fn meta(&self) -> &Meta;

    fn selection(&self) -> &Selection;

    /// Feeds the chosen part to `selected`, through [`ktrail_trace::Selected`], and every thread's
    /// events to `whole`. `reach` says how much they need besides the chosen time.
    fn feed(
        &mut self,
        reach: Reach,
        selected: &mut dyn Observer,
        whole: &mut dyn Observer,
    ) -> Result<Replayed, Self::Error>;
}

/// A trace that can be read twice.
pub trait Rewind {
    type Trace: Replay;

    /// The trace as it was opened, for the first pass.
    fn first_pass(&mut self) -> &mut Self::Trace;

    /// Replaces the selection, before the first pass.
    fn select(&mut self, selection: Selection);

    /// Feeds every thread's events to `observer` again, for the time `window`. Threads get the
    /// serials that they had in the first pass, unless the trace is damaged and `window` differs.
    fn feed_again(
        &mut self,
        window: (Time, Time),
        reach: Reach,
        observer: &mut dyn Observer,
    ) -> Result<(), <Self::Trace as Replay>::Error>;
}

/// What is left when a replay has ended.
pub struct Replayed {
    pub tracker: Tracker,
    /// How far the chosen part can be trusted.
    pub integrity: Integrity,
}
