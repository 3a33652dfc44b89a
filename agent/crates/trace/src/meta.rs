//! What a trace says about itself, and the interface of everything that produces events.

use std::io;

use serde::{Deserialize, Serialize};

use crate::{Checkpoint, Event, Features, Limit, Tid, Time, Tracker};

/// The description of a trace: where, when and how it was recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// The program that made the recording, with its version.
    pub recorder: String,
    /// The process that made the recording.
    pub agent_pid: Option<Tid>,
    /// The machine, as `uname -m` names it.
    pub arch: String,
    /// The kernel's release.
    pub kernel: String,
    /// The machine's name.
    pub host: String,
    /// Differs each time that a machine boots.
    pub boot_id: String,
    /// How many CPUs it had at the start.
    pub cpus: u32,
    /// When the trace begins.
    #[serde(rename = "start_ns")]
    pub start: Time,
    /// When the recording began, if this trace is a later part or a snapshot of it.
    #[serde(rename = "recording_start_ns", skip_serializing_if = "Option::is_none")]
    pub recording_start: Option<Time>,
    /// How many streams of blocks the file has, if more than one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams: Option<u16>,
    /// Only the first stream covers all time. Each of its blocks comes after all blocks of the others
    /// that have events up to its end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sparse_streams: bool,
    /// Nanoseconds since 1970 at `start`; 0 if unknown.
    pub wall_start_ns: u64,
    /// Which threads were traced.
    pub target: Scope,
    /// What was recorded.
    #[serde(flatten)]
    pub features: Features,
    /// The `--syscalls` list, if one was given.
    pub syscall_filter: Option<String>,
    /// Syscalls are recorded only from a [`crate::Kind::SyscallProbes`] that attaches their probes
    /// to one that detaches them. That may be never.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial_syscalls: bool,
    /// The events come from a plain kmon log. It does not tell loss, processes, kinds of sleep,
    /// quotas, or the migrations of sleeping threads.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub plain_kmon: bool,
    /// Every wake-up by a thread's own packet has its [`crate::Kind::OwnPacket`].
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub own_packets: bool,
    /// Calls come with what their descriptors refer to, so the tracker need not follow descriptors.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resources: bool,
    /// What the kernel did not let the probes see.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Limit>,
    /// Why the daemon wrote this snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Trigger>,
}

/// What made the daemon write a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trigger {
    /// As it was given, or `SIGUSR1`.
    pub rule: String,
    /// When the rule was broken, or the signal came.
    #[serde(rename = "fired_ns")]
    pub fired: Time,
    /// The name that the daemon gave the file. It prunes only files that still have it.
    pub file: String,
    /// None for a signal.
    #[serde(flatten)]
    pub delay: Option<Delay>,
}

/// The wait that broke a rule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delay {
    /// The process of the thread that waited.
    pub pid: Tid,
    /// The thread that waited.
    pub tid: Tid,
    /// Its name.
    pub comm: String,
    /// What the thread did, such as `was in fsync`.
    pub doing: String,
    /// When the wait began.
    #[serde(rename = "from_ns")]
    pub from: Time,
    /// When it ended, or was last seen.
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

    /// Whether the trace tells when a hypervisor took a thread's CPU away.
    pub fn has_steal(&self) -> bool {
        self.features.waits && !self.limits.contains(&Limit::Steal)
    }

    /// The description of the part of this trace that begins at `start`.
    pub fn starting_at(&self, start: Time) -> Self {
        let wall_start_ns = match self.wall_start_ns {
            0 => 0,
            wall => wall.saturating_add(start.since(self.start)),
        };
        let recording_start = self.recording_start.or(Some(self.start));
        Self { start, recording_start, wall_start_ns, trigger: None, ..self.clone() }
    }

    pub(crate) fn stream_count(&self) -> usize {
        self.streams.unwrap_or(1).max(1).into()
    }
}

/// Which threads were traced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Scope {
    /// Every thread.
    System,
    /// A command that the recorder started, and its descendants.
    Command {
        /// Its command line.
        args: Vec<String>,
    },
    /// Processes that were already running.
    Pids {
        /// Their ids.
        pids: Vec<Tid>,
    },
    /// The threads in a cgroup and below it.
    Cgroup {
        /// Its path.
        path: String,
    },
    /// The trace does not say, or says something that this release does not know.
    #[default]
    #[serde(other)]
    Unknown,
}

/// What a reader needs in place of events that it has not seen.
pub enum Restated {
    /// The whole state at the place where the events go on.
    Checkpoint(Box<Checkpoint>),
    /// Stacks and cgroups that were defined earlier, and are about to be used.
    Definitions(Vec<Event>),
    /// The state after a gap. Events have just told of it, but none holds a descriptor, or the path
    /// and stack of a wait in progress.
    AfterGap(Box<Tracker>),
}

/// Something that yields events in time order: the kernel, or a file.
pub trait Source {
    /// What the trace says about itself.
    fn meta(&self) -> &Meta;

    /// Replaces the contents of `batch` with the next events. Returns false at the end.
    ///
    /// Some may be a [`crate::Kind::Tick`], which only moves the clock and counts as no event.
    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool>;

    /// What a tracker must know before the batch that was just read. [`crate::replay`] asks for it.
    fn restated(&mut self) -> Option<Restated> {
        None
    }

    /// Skips ahead to the last checkpoint that `is_usable`, if the source can. None after an
    /// unusable one may be usable. The next batch then comes with that checkpoint.
    fn skip(&mut self, _is_usable: &dyn Fn(&Checkpoint) -> bool) -> io::Result<()> {
        Ok(())
    }

    /// What was wrong with the input so far, a sentence each. Empty for a whole trace.
    fn faults(&self) -> Vec<String> {
        Vec::new()
    }
}
