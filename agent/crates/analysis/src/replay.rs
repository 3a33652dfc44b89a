//! What an analysis needs from whoever has opened the trace.

use std::io;

use ktrail_trace::{Integrity, Meta, Observer, Selection, Time, Tracker};

/// An open trace, with the part of it that the user chose.
pub trait Replay {
    type Error: From<io::Error>;

    fn meta(&self) -> &Meta;

    fn selection(&self) -> &Selection;

    /// Feeds the chosen part to `selected`, through [`ktrail_trace::Selected`], and every event
    /// to `whole`.
    fn feed(
        &mut self,
        selected: &mut dyn Observer,
        whole: &mut dyn Observer,
    ) -> Result<Replayed, Self::Error>;
}

/// A trace that can be read twice.
pub trait Rewind: Replay {
    /// Replaces the selection, before the first pass.
    fn select(&mut self, selection: Selection);

    /// Feeds every thread's events to `observer` again, for at least the time `from..=to`.
    /// Threads must get the serials that they had in the first pass.
    fn feed_again(
        &mut self,
        from: Time,
        to: Time,
        observer: &mut dyn Observer,
    ) -> Result<(), Self::Error>;
}

/// What is left when a replay has ended.
pub struct Replayed {
    pub tracker: Tracker,
    /// How far the chosen part can be trusted.
    pub integrity: Integrity,
}
