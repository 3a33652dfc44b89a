//! Who waited for which lock, who held it, and any deadlock.

mod build;

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

pub(super) use build::report;
pub use build::run;
use ktrail_trace::{Integrity, LockKind, Name, ThreadLabel, Tid, Time};
use serde::{Serialize, Serializer};

pub use crate::locks::Evidence;
use crate::{directory::Who, json, tally::Sum};

/// In each list, the most waiting comes first.
#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub integrity: Integrity,
    pub rows: Vec<LockRow>,
    pub threads: Vec<ThreadRow>,
    pub deadlocks: Vec<Deadlock>,
    /// The programs whose pthread calls the trace lacks, though it was meant to have them.
    pub unprobed: BTreeSet<Name>,
    /// The waits come from the scheduler. Each runs from a sleep to its wake-up, and a futex call
    /// that never slept is missing.
    pub sleeps_only: bool,
    /// The waiting that shares are taken of: all but that on condition variables.
    #[serde(skip)]
    pub total_ns: u64,
    /// Gaps cut waits into pieces, so times are lower bounds and a deadlock may be missed.
    #[serde(skip)]
    pub has_cut_waits: bool,
}

#[derive(Debug, Serialize)]
pub struct LockRow {
    pub name: Name,
    #[serde(serialize_with = "json::lock_kind")]
    pub kind: LockKind,
    /// 0 in a row that stands for many objects of one kind.
    pub pid: Tid,
    pub address: u64,
    /// It is a variable of the C library or the dynamic linker.
    pub internal: bool,
    pub waits: u64,
    /// Waits that found the word changed, and returned at once.
    pub unslept: u64,
    /// Waits whose end the trace does not have.
    pub unfinished: u64,
    pub wait_ns: u64,
    pub max_ns: u64,
    /// Of [`Report::total_ns`]. None for a condition variable.
    pub share: Option<f64>,
    pub holders: Vec<Holder>,
    pub waiters: Vec<Waiter>,
    pub sites: Vec<Site>,
    /// None unless the trace has pthread calls on it.
    #[serde(flatten)]
    pub calls: Option<Calls>,
    /// The waits that have a stack, of which `sites` are parts.
    #[serde(skip)]
    pub with_stacks: Sum,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Calls {
    pub acquired: u64,
    pub uncontended: u64,
    pub hold_ns: u64,
    pub max_hold_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Holder {
    #[serde(flatten)]
    pub thread: Who,
    /// How long it kept others waiting.
    pub wait_ns: u64,
    pub role: Evidence,
}

#[derive(Debug, Serialize)]
pub struct Waiter {
    #[serde(flatten)]
    pub thread: Who,
    pub waits: u64,
    pub wait_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Site {
    pub frames: Frames,
    pub waits: u64,
    pub wait_ns: u64,
}

/// A call site, innermost first, as `function (file:line)`. The locks that share one share its text.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frames(pub Arc<[String]>);

impl Serialize for Frames {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter())
    }
}

#[derive(Debug, Serialize)]
pub struct ThreadRow {
    #[serde(flatten)]
    pub thread: ThreadLabel,
    /// On anything but condition variables, which count as idle.
    pub waits: u64,
    pub wait_ns: u64,
    pub max_ns: u64,
    pub share: f64,
    pub idle_waits: u64,
    pub idle_ns: u64,
    /// The lock that it waited for longest.
    #[serde(skip)]
    pub mostly_for: Option<Name>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(into = "DeadlockColumns")]
pub struct Deadlock {
    /// Each waits for the next, and the last for the first.
    pub links: Vec<Link>,
    /// When the last of its waits began, or was found.
    pub since: Time,
    /// All its waits began before they were seen.
    pub was_found: bool,
}

#[derive(Clone, Debug)]
pub struct Link {
    pub thread: ThreadLabel,
    pub lock: Name,
    pub kind: LockKind,
    pub frames: Option<Frames>,
}

#[derive(Serialize)]
struct DeadlockColumns {
    tids: Vec<Tid>,
    locks: Vec<Name>,
    stacks: Vec<Frames>,
}

impl From<Deadlock> for DeadlockColumns {
    fn from(Deadlock { links, .. }: Deadlock) -> Self {
        Self {
            tids: links.iter().map(|link| link.thread.tid).collect(),
            locks: links.iter().map(|link| link.lock.clone()).collect(),
            stacks: links.into_iter().map(|link| link.frames.unwrap_or_default()).collect(),
        }
    }
}

/// What waiting on a lock means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// Another thread was in the way.
    Contention,
    /// It may be no one's fault.
    Other,
    /// A condition variable, on which a thread waits for work.
    Idle,
}

impl Section {
    fn of(kind: LockKind) -> Self {
        match kind {
            LockKind::Cond => Self::Idle,
            kind if kind.excludes() => Self::Contention,
            _ => Self::Other,
        }
    }
}

impl Report {
    /// Its rows, without the C library's own locks that nobody waited for.
    pub fn section(&self, section: Section) -> Vec<&LockRow> {
        let rows = self.rows.iter().filter(|row| Section::of(row.kind) == section);
        rows.filter(|row| row.wait_ns > 0 || !row.internal).collect()
    }

    /// The locks whose holders and call sites are worth reading, the most waiting first.
    pub fn suspects(&self) -> Vec<&LockRow> {
        let mut rows = [Section::Contention, Section::Other].map(|it| self.section(it)).concat();
        rows.retain(|row| row.wait_ns > 0 && row.kind != LockKind::Join);
        rows.sort_by_key(|row| Reverse(row.wait_ns));
        rows
    }
}
