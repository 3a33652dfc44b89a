//! The locks that were waited for in one interval, for `top`.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{Lock, LockWait, Name, Peer, Thread, ThreadLabel, Tid, Time, Tracker, WaitEnd};

use super::deadlock::cycle_through;
use crate::tally::Tally;

/// In one interval. The rest share the line of process 0.
const MAX_LINES: usize = 1 << 14;

#[derive(Clone, Debug, Default)]
pub struct Line {
    pub pid: Tid,
    pub lock: Arc<Lock>,
    /// Those that ended, and the longest of all from its own start.
    pub waits: u64,
    pub max_ns: u64,
    /// In the interval.
    pub ns: u64,
    /// At its end.
    pub waiting: u64,
    pub is_deadlocked: bool,
    /// Who held it, or else woke its waiters, for the most time.
    pub blamed: Name,
    /// With whether they held it.
    others: Tally<(Peer, bool), 8>,
}

pub struct Board {
    from: Time,
    lines: HashMap<(u64, u64), Line>,
    /// The threads that ended in the interval.
    gone: HashMap<Peer, ThreadLabel>,
}

impl Board {
    pub fn new(from: Time) -> Self {
        Self { from, lines: HashMap::default(), gone: HashMap::default() }
    }

    fn add(
        &mut self,
        thread: &Thread,
        wait: &LockWait,
        until: Time,
        waker: Option<Peer>,
    ) -> &mut Line {
        let key = (wait.on.space, wait.on.lock.address);
        let has_room = self.lines.len() < MAX_LINES || self.lines.contains_key(&key);
        let line = self.lines.entry(if has_room { key } else { (0, 0) }).or_default();
        let ns = until.since(wait.since.max(self.from));
        (line.ns, line.max_ns) =
            (line.ns.saturating_add(ns), line.max_ns.max(until.since(wait.since)));
        if has_room {
            (line.pid, line.lock) = (thread.info.pid, wait.on.lock.clone());
            let other =
                wait.holder.map(|holder| (holder, true)).or(waker.map(|waker| (waker, false)));
            other.into_iter().for_each(|other| line.others.add(other, ns));
        }
        line
    }

    pub fn ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) {
        // One that the trace's end cuts off was still waiting.
        let line = self.add(thread, wait, end.at, end.waker);
        *if end.result.is_some() { &mut line.waits } else { &mut line.waiting } += 1;
    }

    pub fn thread_ended(&mut self, thread: &Thread) {
        if !self.lines.is_empty() && self.gone.len() < MAX_LINES {
            self.gone.insert(thread.peer(), thread.label());
        }
    }

    pub fn close(&mut self, to: Time, tracker: &Tracker) -> Vec<Line> {
        for thread in tracker.threads().filter(|_| tracker.meta.features.has_futex_waits()) {
            if let Some(wait) =
                thread.lock_wait.as_ref().filter(|_| tracker.selection().thread(thread))
            {
                let line = self.add(thread, wait, to, None);
                line.waiting += 1;
                line.is_deadlocked |= cycle_through(tracker, thread).is_some();
            }
        }
        self.from = to;
        let gone = std::mem::take(&mut self.gone);
        let name = |mut line: Line| {
            if let Some(&((other, held), _)) = line.others.ranked().first() {
                let label = gone
                    .get(&other)
                    .cloned()
                    .or_else(|| tracker.thread(other.tid).map(Thread::label));
                let label =
                    label.unwrap_or(ThreadLabel { tid: other.tid, ..ThreadLabel::default() });
                line.blamed = Name::new(format!("{} {label}", line.lock.kind.blame(held)));
            }
            line
        };
        let mut lines: Vec<_> = self.lines.drain().map(|entry| name(entry.1)).collect();
        lines.sort_by_key(|line| (line.pid, line.lock.address));
        lines
    }
}
