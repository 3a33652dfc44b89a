//! What is counted for one lock.

use std::sync::Arc;

use ktrail_trace::{Lock, LockKind, Peer, StackId, Tid};
use serde::Serialize;

use crate::tally::Tally;

/// How a thread is known to have kept another waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The lock named it, or is a glibc mutex that it unlocked.
    Holder,
    /// It only ended the wait.
    Waker,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Times {
    pub count: u64,
    pub ns: u64,
    pub max_ns: u64,
}

impl Times {
    pub fn one(ns: u64) -> Self {
        Self { count: 1, ns, max_ns: ns }
    }

    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.ns = self.ns.saturating_add(other.ns);
        self.max_ns = self.max_ns.max(other.max_ns);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// 0 in a row that stands for many objects of one kind.
    pub pid: Tid,
    pub space: u64,
    pub lock: Arc<Lock>,
    pub waits: Times,
    /// Waits that found the word changed, and returned at once.
    pub unslept: u64,
    /// Waits whose end the trace does not have.
    pub unfinished: u64,
    pub holders: Tally<(Peer, Evidence), 256>,
    pub waiters: Tally<Peer, 256>,
    /// Of the waits that have a stack.
    pub sites: Tally<StackId, 64>,
    /// The rest is known only from pthread calls.
    pub acquired: u64,
    pub uncontended: u64,
    pub holds: Times,
}

impl Row {
    pub fn others(kind: LockKind) -> Self {
        Self { lock: Arc::new(Lock { kind, ..Lock::default() }), ..Self::default() }
    }

    pub fn is_others(&self) -> bool {
        self.pid == Tid(0)
    }

    pub fn merge(&mut self, other: &Self) {
        self.waits.add(other.waits);
        self.holds.add(other.holds);
        self.unslept += other.unslept;
        self.unfinished += other.unfinished;
        self.acquired += other.acquired;
        self.uncontended += other.uncontended;
        self.holders.merge(&other.holders);
        self.waiters.merge(&other.waiters);
        self.sites.merge(&other.sites);
    }
}
