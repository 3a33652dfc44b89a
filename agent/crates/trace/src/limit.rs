//! What a kernel can keep from the probes, by lacking a struct member that they would read.

use serde::{Deserialize, Serialize};

/// A fact that a recording lacks. Results show it as unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// Who or what woke a thread.
    WakeContext,
    /// When a CPU quota held a thread back.
    Throttling,
    /// Whom a thread waited behind before it migrated.
    RunQueues,
    /// The state of an awake thread before its first event.
    InitialStates,
    /// Each thread's cgroup.
    Cgroups,
    /// Which cgroup is in which.
    ChildCgroups,
    /// The paths of short-lived cgroups.
    BriefCgroups,
    /// A later release wrote the trace.
    #[serde(other)]
    Other,
}

impl Limit {
    /// What the limit means to a user.
    pub fn effect(self) -> &'static str {
        match self {
            Self::WakeContext => "who or what woke a thread is unknown",
            Self::Throttling => "time throttled by a CPU quota is unknown",
            Self::RunQueues => "whom a thread waited behind before it migrated may be unknown",
            Self::InitialStates => "an awake thread's state is unknown until its first event",
            Self::Cgroups => "each thread's cgroup is unknown, and --cgroup is refused",
            Self::ChildCgroups => "which cgroup is in which is unknown, so --cgroup is refused",
            Self::BriefCgroups => "the path of a short-lived cgroup may be unknown",
            Self::Other => "something that this release cannot name is unknown",
        }
    }
}
