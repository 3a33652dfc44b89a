//! How far a trace, and so any result of it, can be trusted.

use std::ops::Sub;

use serde::{Serialize, Serializer, ser::SerializeStruct};

use crate::{Limits, LossCounts};

/// What the kernel showed to no tracer. The tracker infers these from the events around them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unreported {
    /// Times that a thread was found on or off a CPU with no switch and no loss to explain it.
    pub switches: u64,
    /// Sleeps that ended with no wake-up and no loss to explain it.
    pub wakeups: u64,
}

impl Sub for Unreported {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self { switches: self.switches - earlier.switches, wakeups: self.wakeups - earlier.wakeups }
    }
}

/// What a trace, or a window of it, is known to lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integrity {
    /// False if the file is cut or damaged.
    pub complete: bool,
    /// The loss that the trace declares. None if its format has no way to declare any.
    pub declared: Option<LossCounts>,
    /// What the kernel hid.
    pub unreported: Unreported,
    /// The facts that the kernel could not give.
    pub limits: Limits,
}

impl Integrity {
    /// Of a trace that has not been read.
    pub const UNKNOWN: Self = Self {
        complete: false,
        declared: None,
        unreported: Unreported { switches: 0, wakeups: 0 },
        limits: Limits::NONE,
    };

    /// How many events are missing, or None if nobody can tell. An incomplete trace may lack more
    /// than it declares, so its figure is a lower bound and is never 0.
    pub fn lost(&self) -> Option<u64> {
        self.declared.map(LossCounts::total).filter(|&lost| lost > 0 || self.complete)
    }

    /// Whether the trace is known to have every event.
    pub fn is_flawless(&self) -> bool {
        self.lost() == Some(0) && self.unreported == Unreported::default()
    }
}

/// The members that every JSON result has.
impl Serialize for Integrity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut members = serializer.serialize_struct("Integrity", 6)?;
        members.serialize_field("complete", &self.complete)?;
        members.serialize_field("lost", &self.lost())?;
        members.serialize_field("lost_by_kind", &self.lost().and(self.declared))?;
        members.serialize_field("unreported_switches", &self.unreported.switches)?;
        members.serialize_field("unreported_wakeups", &self.unreported.wakeups)?;
        if self.limits != Limits::NONE {
            members.serialize_field("limits", &self.limits)?;
        }
        members.end()
    }
}
