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
    Cpu(u16);
    ObjectId(u32);
    LocationId(u32);
    StackId(u32);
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
    pub const MAX: Self = Self(u64::MAX);

    /// Nanoseconds from `earlier` to this time, or 0 if it is later.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }

    pub fn plus(self, ns: u64) -> Self {
        Self(self.0.saturating_add(ns))
    }
}

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;
