//! What a kernel can keep from the probes, by lacking a hook or a struct member that they need.

use serde::{Deserialize, Serialize, Serializer};

use crate::{Feature, Features};

/// Defines [`Limit`]. A row has the feature that the limit concerns, if any, and its effect.
macro_rules! limits {
    ($($(#[$attribute:meta])* $name:ident $(in $feature:ident)? $effect:literal,)*) => {
        /// A fact that a recording lacks. Results show it as unknown.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Limit {
            $(#[doc = concat!("In such a recording, ", $effect, ".")] $(#[$attribute])* $name,)*
        }

        impl Limit {
            const ALL: &[Self] = &[$(Self::$name),*];

            /// What the limit means to a user.
            pub fn effect(self) -> &'static str {
                match self {
                    $(Self::$name => $effect,)*
                }
            }

            /// Whether it takes anything from a recording that has `features`.
            pub fn concerns(self, features: &Features) -> bool {
                match self {
                    $(Self::$name => true $(&& features.has(Feature::$feature))?,)*
                }
            }
        }
    };
}

limits! {
    WakeContext "who or what woke a thread is unknown",
    Throttling "time throttled by a CPU quota is unknown",
    RunQueues "whom a thread waited behind before it migrated may be unknown",
    InitialStates "an awake thread's state is unknown until its first event",
    Cgroups "each thread's cgroup is unknown, and --cgroup is refused",
    ChildCgroups "which cgroup is in which is unknown, so --cgroup is refused",
    BriefCgroups "the path of a short-lived cgroup may be unknown",
    Polls in Sched "the descriptors of a wait in epoll, poll or select are unknown",

    QuotaOwners in Sched "the cgroup that set a CPU quota is unknown",
    Steal in Waits "time that a hypervisor stole counts as running",
    Reasons in Waits "the reason for an uninterruptible wait is unknown",
    KernelLocks in Waits "the holder of a kernel lock is unknown",
    FileLocks in Waits "a wait for a file lock and its holder are unknown",
    FaultedFiles in Waits "the file of a major fault is unknown",
    Disks in Waits "the disk of a wait, and who else used it, are unknown",
    Reclaim in Waits "time spent in reclaiming memory is unknown",
    MemoryLimits in Waits "reclaim under a cgroup's memory limit, and that cgroup, are unknown",
    Mappings in Waits "stacks have no native frames of the program, and locks have no names",
    Freezer in Waits "a wait in a frozen cgroup looks like any other sleep",

    Transfers in Sockets "requests are found only with -e syscalls, without their time in a queue",
    Arrivals in Sockets "a request begins when it is read, and not when it arrives, and one with no answer is missed",
    Holdups in Waits "retransmits, full accept queues, Nagle's delays and unread requests are unknown",

    // A later release wrote the trace.
    #[serde(other)]
    Other "something that this release cannot name is unknown",
}

/// A set of limits. It is serialised as a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits(u64);

const _: () = assert!(Limit::ALL.len() <= u64::BITS as usize);

impl Limits {
    /// The empty set.
    pub const NONE: Self = Self(0);

    /// Its members.
    pub fn iter(self) -> impl Iterator<Item = Limit> {
        Limit::ALL.iter().copied().filter(move |&limit| self.0 >> limit as u32 & 1 != 0)
    }
}

impl FromIterator<Limit> for Limits {
    fn from_iter<I: IntoIterator<Item = Limit>>(limits: I) -> Self {
        Self(limits.into_iter().fold(0, |set, limit| set | 1 << limit as u32))
    }
}

impl Serialize for Limits {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}
