//! What a trace says about itself, and the interface of everything that produces events.

use std::io;

use serde::{Deserialize, Serialize};

use crate::{Event, Features, Limit, Tid, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// The program that made the recording, with its version.
    pub recorder: String,
    pub agent_pid: Option<Tid>,
    pub arch: String,
    pub kernel: String,
    pub host: String,
    pub boot_id: String,
    pub cpus: u32,
    #[serde(rename = "start_ns")]
    pub start: Time,
    /// Nanoseconds since 1970 at `start`; 0 if unknown.
    pub wall_start_ns: u64,
    pub target: Scope,
    /// What was recorded.
    #[serde(flatten)]
    pub features: Features,
    /// The `--syscalls` list, if one was given.
    pub syscall_filter: Option<String>,
    /// The events come from a plain kmon log. It does not tell loss, processes, kinds of sleep,
    /// quotas, or the migrations of sleeping threads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub plain_kmon: bool,
    /// Every wake-up by a thread's own packet has its [`crate::Kind::OwnPacket`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub own_packets: bool,
    /// What the kernel did not let the probes see.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Limit>,
    /// Why the daemon wrote this snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Trigger>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trigger {
    /// As it was given, or `SIGUSR1`.
    pub rule: String,
    #[serde(rename = "fired_ns")]
    pub fired: Time,
    /// The name that the daemon gave the file. It prunes only files that still have it.
    pub file: String,
    #[serde(flatten)]
    pub delay: Option<Delay>,
}

/// The wait that broke a rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delay {
    pub pid: Tid,
    pub tid: Tid,
    pub comm: String,
    /// What the thread did, such as `was in fsync`.
    pub doing: String,
    #[serde(rename = "from_ns")]
    pub from: Time,
    #[serde(rename = "to_ns")]
    pub to: Time,
    /// The trace has both its start and its end. Otherwise it was longer.
    pub whole: bool,
}

impl Meta {
    /// Whether the trace tells when a CPU quota held a thread back.
    pub fn has_throttling(&self) -> bool {
        !self.plain_kmon && !self.limits.contains(&Limit::Throttling)
    }

    /// The description of the part of this trace that begins at `start`.
    pub fn starting_at(&self, start: Time) -> Self {
        let wall_start_ns = match self.wall_start_ns {
            0 => 0,
            wall => wall.saturating_add(start.since(self.start)),
        };
        Self { start, wall_start_ns, trigger: None, ..self.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Scope {
    System,
    Command {
        args: Vec<String>,
    },
    Pids {
        pids: Vec<Tid>,
    },
    Cgroup {
        path: String,
    },
    #[default]
    #[serde(other)]
    Unknown,
}

/// Something that yields events in time order: the kernel, or a file.
pub trait Source {
    fn meta(&self) -> &Meta;

    /// Replaces the contents of `batch` with the next events. Returns false at the end.
    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool>;

    /// What was wrong with the input so far, a sentence each. Empty for a whole trace.
    fn faults(&self) -> Vec<String> {
        Vec::new()
    }
}
