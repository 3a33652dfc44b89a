//! The kinds of event that a recording can have. `-e`, the probes and a trace's description share
//! this one list.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::PthreadLevel;

/// One of the words of `-e`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feature {
    /// Switches, wake-ups and migrations.
    Sched,
    /// Each syscall's entry and exit.
    Syscalls,
    /// Stacks on a timer.
    Samples,
    /// The stack wherever a thread leaves its CPU.
    Stacks,
    /// Futex waits and wakes.
    Locks,
    /// Calls of pthread functions.
    Pthread,
    /// The call, object and reason of each wait.
    Waits,
    /// Each send and receive on a stream socket.
    Sockets,
}

impl Feature {
    /// Each feature, with its name and its line of help.
    pub const ALL: [(Self, &str, &str); 8] = [
        (Self::Sched, "sched", "Switches, wake-ups and migrations"),
        (Self::Syscalls, "syscalls", "Every syscall, with its arguments and result"),
        (Self::Samples, "samples", "Stacks on a timer"),
        (Self::Stacks, "stacks", "The stack wherever a thread leaves its CPU; implies sched"),
        (
            Self::Locks,
            "locks",
            "Futex waits, with the lock, its holder and the waiter's stack; costs an uncontended \
             lock nothing",
        ),
        (
            Self::Pthread,
            "pthread",
            "Every pthread call, by uprobe; costs each call microseconds, over 1000 times an \
             uncontended lock; implies locks",
        ),
        (
            Self::Waits,
            "waits",
            "The call, object and reason of each wait, with no probe on syscalls; implies sched",
        ),
        (
            Self::Sockets,
            "sockets",
            "Each send and receive on a connection, for requests; implies waits",
        ),
    ];

    /// The word for it in `-e`.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl FromStr for Feature {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|(_, name, _)| name.eq_ignore_ascii_case(word));
        let names = || Self::ALL.map(|(_, name, _)| name).join(", ");
        found.map(|entry| entry.0).ok_or_else(|| format!("'{word}' is not one of {}", names()))
    }
}

/// What a recording has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Features {
    /// Scheduler events.
    pub sched: bool,
    /// Syscalls.
    pub syscalls: bool,
    /// Samples a second on each CPU; 0 if there are none.
    pub frequency: u32,
    /// A stack wherever a thread left its CPU.
    pub stacks: bool,
    /// The profile is meant to weigh waiting too.
    pub wall: bool,
    /// Futex waits and wakes.
    pub locks: bool,
    /// The groups of pthread functions whose calls it has.
    pub pthread: Vec<PthreadLevel>,
    /// The call, object and reason of each wait.
    pub waits: bool,
    /// Sends and receives on stream sockets.
    pub sockets: bool,
}

impl Features {
    /// Not 100, which would keep step with other timers.
    pub const USUAL_FREQUENCY: u32 = 99;

    /// What a recording has unless the user chooses.
    pub fn usual() -> Self {
        Self::from_iter([Feature::Sched, Feature::Syscalls])
    }

    /// Whether it has any events of `feature`.
    pub fn has(&self, feature: Feature) -> bool {
        match feature {
            Feature::Sched => self.sched,
            Feature::Syscalls => self.syscalls,
            Feature::Samples => self.frequency > 0,
            Feature::Stacks => self.stacks,
            Feature::Locks => self.locks,
            Feature::Pthread => !self.pthread.is_empty(),
            Feature::Waits => self.waits,
            Feature::Sockets => self.sockets,
        }
    }

    /// Adds `feature` with its usual settings, and what it implies.
    pub fn add(&mut self, feature: Feature) {
        match feature {
            Feature::Sched => self.sched = true,
            Feature::Syscalls => self.syscalls = true,
            Feature::Samples => self.frequency = Self::USUAL_FREQUENCY,
            Feature::Stacks => (self.stacks, self.sched) = (true, true),
            Feature::Locks => self.locks = true,
            Feature::Pthread => (self.pthread, self.locks) = (PthreadLevel::ALL.into(), true),
            Feature::Waits => (self.waits, self.sched) = (true, true),
            Feature::Sockets => (self.sockets, self.waits, self.sched) = (true, true, true),
        }
    }

    /// Those that it has.
    pub fn iter(&self) -> impl Iterator<Item = Feature> {
        Feature::ALL.into_iter().map(|entry| entry.0).filter(|&feature| self.has(feature))
    }

    /// Whether any of its events come with a stack.
    pub fn has_any_stacks(&self) -> bool {
        self.frequency > 0 || self.stacks || self.has_futex_waits()
    }

    /// Whether it has futex waits. Without `locks`, it has those in which a thread went to sleep.
    pub fn has_futex_waits(&self) -> bool {
        self.locks || self.waits
    }
}

impl FromIterator<Feature> for Features {
    fn from_iter<I: IntoIterator<Item = Feature>>(listed: I) -> Self {
        let mut features = Self::default();
        listed.into_iter().for_each(|feature| features.add(feature));
        features
    }
}
