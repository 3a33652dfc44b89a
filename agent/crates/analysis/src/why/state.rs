//! What a thread was doing, with every thread, lock and interrupt named.

use ktrail_trace::{Interrupt, LockKind, Name, RunState, Sleep, Tid};
use serde::{Serialize, Serializer};

use super::Place;
use crate::{directory::Who, json};

/// `E` says how a wait ended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum State<E> {
    Running {
        #[serde(flatten)]
        place: Place,
    },
    Runnable {
        #[serde(flatten)]
        behind: Party,
    },
    /// The thread's cgroup, or one above it, had used up its CPU quota.
    #[serde(rename = "runnable")]
    Throttled {
        #[serde(rename = "throttled", serialize_with = "always_true")]
        cgroup: Option<Name>,
        /// Which of them it was.
        #[serde(skip_serializing_if = "Option::is_none")]
        quota_cgroup: Option<Name>,
    },
    Blocked {
        #[serde(flatten)]
        wait: Wait,
        #[serde(flatten)]
        end: E,
    },
    Unknown {
        /// Events were lost, which is then the likely reason.
        #[serde(skip)]
        after_loss: bool,
    },
}

/// What a blocked thread waits on, and where.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Wait {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Name>,
    #[serde(flatten)]
    pub lock: Option<NamedLock>,
    /// The thread that the lock named as its owner.
    #[serde(
        rename = "holder_tid",
        serialize_with = "tid",
        skip_serializing_if = "Option::is_none"
    )]
    pub holder: Option<Who>,
    /// None in a plain kmon log, which does not tell, and on the critical path.
    #[serde(serialize_with = "sleep", skip_serializing_if = "Option::is_none")]
    pub sleep: Option<Sleep>,
    #[serde(flatten)]
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct NamedLock {
    #[serde(rename = "lock")]
    pub name: Name,
    #[serde(rename = "lock_kind", serialize_with = "json::lock_kind")]
    pub kind: LockKind,
}

/// Who or what had a thread's CPU, or woke it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Party {
    Thread(#[serde(serialize_with = "by_thread")] Who),
    Interrupt(#[serde(serialize_with = "by_interrupt")] Interrupt),
    IdleCpu,
    #[serde(serialize_with = "by_hypervisor")]
    Hypervisor,
    Unknown,
}

/// Why the critical path stops at a blocked thread.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "end", rename_all = "snake_case")]
pub enum PathEnd {
    /// The kernel counts the sleep as I/O wait, so it is put down to the disk, whoever ends it.
    #[serde(rename = "iowait")]
    Io {
        #[serde(serialize_with = "json::interrupt")]
        irq: Interrupt,
    },
    Interrupt {
        #[serde(serialize_with = "json::interrupt")]
        irq: Interrupt,
    },
    /// The waker's own states are not in the trace.
    Untraced(#[serde(serialize_with = "by_thread")] Who),
    /// The waker is itself waiting, through others, for this thread.
    Cycle(#[serde(serialize_with = "by_thread")] Who),
    /// The wake-up had begun, and had yet to put the thread on a run queue.
    Waking,
    NotWoken,
}

fn always_true<T, S: Serializer>(_: &T, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(true)
}

fn tid<S: Serializer>(thread: &Option<Who>, serializer: S) -> Result<S::Ok, S::Error> {
    thread.as_ref().map(|thread| thread.label.tid).serialize(serializer)
}

fn sleep<S: Serializer>(sleep: &Option<Sleep>, serializer: S) -> Result<S::Ok, S::Error> {
    sleep.map(|sleep| RunState::Blocked(sleep).name()).serialize(serializer)
}

fn by_thread<S: Serializer>(thread: &Who, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Members<'a> {
        by_tid: Tid,
        by_comm: &'a Name,
    }
    Members { by_tid: thread.label.tid, by_comm: &thread.label.comm }.serialize(serializer)
}

fn by_hypervisor<S: Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map([("stolen", true)])
}

fn by_interrupt<S: Serializer>(interrupt: &Interrupt, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Members {
        by_tid: Tid,
        irq: Name,
    }
    Members { by_tid: Tid::IDLE, irq: interrupt.name() }.serialize(serializer)
}
