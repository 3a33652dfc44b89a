//! Events that happened and are not in the trace.

use serde::Serialize;

use crate::{Event, Flow, Kind, Observer, Time, Tracker};

/// A gap. It starts at its event's time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub cause: LossCause,
    pub until: Time,
    /// False if only the event's CPU lost records.
    pub all_cpus: bool,
    pub counts: LossCounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossCause {
    RingFull,
    /// The kernel skipped a probe that was already running on the CPU.
    ProbeSkipped,
    /// The agent was told to stop before it had written everything.
    Stopped,
    /// Part of the file could not be read.
    Damaged,
}

impl LossCause {
    pub fn name(self) -> &'static str {
        match self {
            Self::RingFull => "ring_full",
            Self::ProbeSkipped => "probe_skipped",
            Self::Stopped => "stopped",
            Self::Damaged => "damaged",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LossCounts {
    pub sys_enter: u64,
    pub sys_exit: u64,
    pub path: u64,
    pub sched: u64,
    /// Births, exits, execs and names.
    pub task: u64,
    /// Events that could have been of any kind.
    pub unknown: u64,
    pub stack: u64,
    /// Futex and pthread events.
    pub lock: u64,
}

impl LossCounts {
    pub fn from_array(
        [sys_enter, sys_exit, path, sched, task, unknown, stack, lock]: [u64; 8],
    ) -> Self {
        Self { sys_enter, sys_exit, path, sched, task, unknown, stack, lock }
    }

    pub fn to_array(self) -> [u64; 8] {
        let Self { sys_enter, sys_exit, path, sched, task, unknown, stack, lock } = self;
        [sys_enter, sys_exit, path, sched, task, unknown, stack, lock]
    }

    pub fn total(self) -> u64 {
        self.to_array().into_iter().fold(0, u64::saturating_add)
    }

    pub fn add(&mut self, other: Self) {
        let (ours, theirs) = (self.to_array(), other.to_array());
        *self = Self::from_array(std::array::from_fn(|i| ours[i].saturating_add(theirs[i])));
    }

    pub fn breaks_states(self) -> bool {
        self.sched != 0 || self.unknown != 0
    }

    pub fn breaks_lives(self) -> bool {
        self.task != 0 || self.unknown != 0
    }

    pub fn breaks_locks(self) -> bool {
        self.lock != 0 || self.unknown != 0
    }

    pub fn breaks_calls(self) -> bool {
        self.sys_enter != 0 || self.sys_exit != 0 || self.unknown != 0
    }
}

/// Adds up the loss that it is shown.
impl Observer for LossCounts {
    #[inline]
    fn event(&mut self, event: &Event, _: &Tracker) -> Flow {
        if let Kind::Loss(loss) = &event.kind {
            self.add(loss.counts);
        }
        Ok(())
    }
}

/// How the capture itself is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub rounds: u64,
    /// Records that were moved later to keep the order.
    pub late: u64,
    /// Entries and exits of the agent's own calls that were left out.
    pub own_events: u64,
    pub rings: usize,
    pub ring_size: u32,
}
