//! Ids and times.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($($(#[$doc:meta])* $name:ident($type:ty);)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $type);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )+};
}

number! {
    /// A thread or process id, as the agent's pid namespace saw it.
    Tid(u32);
    /// A thread's identity within one trace. Unlike its id, it is never reused and never changes.
    Serial(u64);
    /// A CPU, by the kernel's number.
    Cpu(u16);
    /// Names an [`Object`](crate::Object) within one trace.
    ObjectId(u32);
    /// Names a [`Location`](crate::Location) within one trace.
    LocationId(u32);
    /// Names a [`Stack`](crate::Stack) within one trace.
    StackId(u32);
    /// A lock within one trace. Memory that is reused for another kind of lock gets a new one.
    LockId(u64);
    /// A cgroup in the unified hierarchy; 0 if unknown.
    CgroupId(u64);
    /// Nanoseconds on the traced kernel's monotonic clock.
    Time(u64);
}

impl Tid {
    /// The idle task of any CPU.
    pub const IDLE: Self = Self(0);
    /// A task outside the agent's pid namespace gets this plus its global id.
    pub const OUTSIDE: u32 = 1_000_000_000;
}

impl Time {
    /// Later than any event.
    pub const MAX: Self = Self(u64::MAX);

    /// Nanoseconds from `earlier` to this time, or 0 if it is later.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    /// The time `ns` later, or [`Self::MAX`].
    pub fn plus(self, ns: u64) -> Self {
        Self(self.0.saturating_add(ns))
    }
}

/// In nanoseconds.
pub const MILLISECOND: u64 = 1_000_000;
/// In nanoseconds.
pub const SECOND: u64 = 1_000_000_000;
