//! Events that happened and are not in the trace.

use std::ops::{Index, IndexMut};

use serde::Serialize;

use crate::{Event, Flow, Kind, Meta, Observer, Time, Tracker};

/// A gap. It starts at its event's time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// Why the events are missing.
    pub cause: LossCause,
    /// When the gap ends.
    pub until: Time,
    /// False if only the event's CPU lost records.
    pub all_cpus: bool,
    /// What is missing.
    pub counts: LossCounts,
}

/// Why events are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossCause {
    /// A CPU's ring had no room.
    RingFull,
    /// The kernel skipped a probe that was already running on the CPU.
    ProbeSkipped,
    /// The agent was told to stop before it had written everything.
    Stopped,
    /// Part of the file could not be read.
    Damaged,
    /// A cause that only a later release can name.
    Unknown,
}

impl LossCause {
    /// A cause's place here is its code in a trace.
    pub(crate) const ALL: [Self; 4] =
        [Self::RingFull, Self::ProbeSkipped, Self::Stopped, Self::Damaged];

    /// The word that results show.
    pub fn name(self) -> &'static str {
        match self {
            Self::RingFull => "ring_full",
            Self::ProbeSkipped => "probe_skipped",
            Self::Stopped => "stopped",
            Self::Damaged => "damaged",
            Self::Unknown => "unknown",
        }
    }
}

/// Defines [`LossClass`], and [`LossCounts`] with a member for each class.
macro_rules! loss_classes {
    ($($(#[$doc:meta])* $class:ident $member:ident,)*) => {
        /// What a lost event would have told.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum LossClass {
            $($(#[$doc])* $class,)*
        }

        /// How many events of each [`LossClass`] are missing.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct LossCounts {
            $($(#[$doc])* pub $member: u64,)*
        }

        impl LossClass {
            /// Every class, in the order in which traces store their counts.
            pub const ALL: [Self; [$(Self::$class),*].len()] = [$(Self::$class),*];

            /// The word that results show.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$class => stringify!($member),)*
                }
            }
        }

        impl Index<LossClass> for LossCounts {
            type Output = u64;

            fn index(&self, class: LossClass) -> &u64 {
                match class {
                    $(LossClass::$class => &self.$member,)*
                }
            }
        }

        impl IndexMut<LossClass> for LossCounts {
            fn index_mut(&mut self, class: LossClass) -> &mut u64 {
                match class {
                    $(LossClass::$class => &mut self.$member,)*
                }
            }
        }
    };
}

// Traces store the counts in this order, so a new class goes at the end.
loss_classes! {
    /// Entries of syscalls.
    SysEnter sys_enter,
    /// Exits of syscalls.
    SysExit sys_exit,
    /// String arguments of syscalls.
    Path path,
    /// Switches, wake-ups and migrations.
    Sched sched,
    /// Births, exits, execs and names.
    Task task,
    /// Events that could have been of any kind. A class from a later release counts as this one.
    Unknown unknown,
    /// Samples and the stacks of waits.
    Stack stack,
    /// Futex and pthread events.
    Lock lock,
    /// Sends, receives, closes and hold-ups on sockets.
    Socket socket,
}

/// Adds up the counts of each class.
impl FromIterator<(LossClass, u64)> for LossCounts {
    fn from_iter<I: IntoIterator<Item = (LossClass, u64)>>(lost: I) -> Self {
        let mut counts = Self::default();
        for (class, count) in lost {
            counts[class] = counts[class].saturating_add(count);
        }
        counts
    }
}

impl LossCounts {
    /// Every class, with its count.
    pub fn iter(self) -> impl Iterator<Item = (LossClass, u64)> {
        LossClass::ALL.into_iter().map(move |class| (class, self[class]))
    }

    /// The count of all classes together.
    pub fn total(self) -> u64 {
        self.iter().fold(0, |total, (_, count)| total.saturating_add(count))
    }

    /// Adds `other` to these counts.
    pub fn add(&mut self, other: Self) {
        *self = self.iter().chain(other.iter()).collect();
    }

    /// Whether a thread may have changed its state unseen.
    pub fn breaks_states(self) -> bool {
        self.sched != 0 || self.unknown != 0
    }

    /// Whether a thread may have begun or ended unseen.
    pub fn breaks_lives(self) -> bool {
        self.task != 0 || self.unknown != 0
    }

    /// Whether a futex wait or a pthread call may have begun or ended unseen.
    pub fn breaks_locks(self) -> bool {
        self.lock != 0 || self.unknown != 0
    }

    /// Whether a socket may have sent, received or closed unseen. A socket's name counts as a
    /// path, and its traffic is left out until it has one.
    pub fn breaks_traffic(self) -> bool {
        self.socket != 0 || self.path != 0 || self.unknown != 0
    }

    /// These counts without the entries and exits of syscalls, which are the first to be dropped.
    pub fn beside_calls(self) -> Self {
        Self { sys_enter: 0, sys_exit: 0, ..self }
    }

    /// Whether a syscall may have begun or ended unseen.
    pub fn breaks_calls(self) -> bool {
        self.sys_enter != 0 || self.sys_exit != 0 || self.unknown != 0
    }
}

impl Meta {
    /// As [`LossCounts::breaks_locks`], also where futex waits come from the scheduler's events.
    pub fn breaks_locks(&self, lost: LossCounts) -> bool {
        lost.breaks_locks() || self.features.waits && !self.features.locks && lost.breaks_states()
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
    /// Times that the rings have been read.
    pub rounds: u64,
    /// Records that were moved later to keep the order.
    pub late: u64,
    /// Entries and exits of the agent's own calls that were left out.
    pub own_events: u64,
    /// The number of rings.
    pub rings: usize,
    /// The size of each ring, in bytes.
    pub ring_size: u32,
}
