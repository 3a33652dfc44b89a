//! What the chosen thread itself was doing.

use std::collections::BTreeMap;

use foldhash::HashMap;
use ktrail_trace::{
    Activity, Behind, Call, Flow, LockId, Name, Observer, Outcome, Peer, RunState, Sleep, Span,
    Syscall, Thread, Time, WakeSource,
};
use serde::Serialize;

use super::Subject;
use crate::{json, tally::Sum};

/// Past this many causes, new ones lose their file.
const MAX_CAUSES: usize = 1 << 16;

/// Where in its code a thread is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(tag = "code", rename_all = "snake_case")]
pub enum Place {
    /// In no syscall.
    User,
    /// Blocked in no syscall. A result has this in place of `User`.
    #[serde(rename = "user")]
    PageFault,
    Exiting,
    #[serde(untagged)]
    Call(#[serde(serialize_with = "json::syscall")] Syscall),
    #[default]
    #[serde(untagged)]
    Unknown,
}

impl Place {
    pub fn of(thread: &Thread) -> Self {
        match thread.original_call() {
            Some(call) => Self::Call(call.syscall),
            _ if thread.exit.is_some() => Self::Exiting,
            _ if thread.in_user_code() => Self::User,
            _ => Self::Unknown,
        }
    }
}

/// What a blocked thread waits on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Awaited {
    File(Name),
    /// With the holder that it named.
    Lock(LockId, Option<Peer>),
}

impl Awaited {
    pub(super) fn of(thread: &Thread) -> Option<Self> {
        match &thread.lock_wait {
            Some(wait) => Some(Self::Lock(wait.on.id, wait.holder)),
            None => thread.call_object().map(Self::File),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cause {
    Running(Place),
    Runnable(Behind),
    Blocked { sleep: Sleep, place: Place, object: Option<Awaited>, by: Option<WakeSource> },
    Unknown,
}

pub struct Causes {
    subject: Subject,
    sums: HashMap<Cause, Sum>,
    /// The parts of a running span that has yet to end, and the time that they reach.
    running: HashMap<Place, u64>,
    reached: Time,
}

impl Causes {
    pub fn new(subject: Subject) -> Self {
        let (sums, running) = (HashMap::default(), HashMap::default());
        Self { subject, sums, running, reached: Time(0) }
    }

    /// Largest first.
    pub fn ranked(self) -> Vec<(Cause, Sum)> {
        let mut causes: Vec<_> = self.sums.into_iter().collect();
        causes.sort_by(|a, b| b.1.ns.cmp(&a.1.ns).then_with(|| a.0.cmp(&b.0)));
        causes
    }

    fn add(&mut self, mut cause: Cause, ns: u64) {
        if self.sums.len() >= MAX_CAUSES
            && !self.sums.contains_key(&cause)
            && let Cause::Blocked { object, .. } = &mut cause
        {
            *object = None;
        }
        if ns > 0 {
            self.sums.entry(cause).or_default().add(Sum { ns, count: 1 });
        }
    }

    /// The thread leaves its place at `now`.
    #[inline]
    fn ran(&mut self, thread: &Thread, now: Time) {
        if thread.serial == self.subject.thread && thread.state == Some(RunState::Running) {
            *self.running.entry(Place::of(thread)).or_default() +=
                self.subject.overlap(self.reached.max(thread.since), now);
            self.reached = now;
        }
    }
}

impl Observer for Causes {
    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        if thread.serial != self.subject.thread {
            return Ok(());
        }
        let cause = match span.activity {
            Activity::Running => {
                self.ran(thread, span.to);
                // The parts reach past the span's end if the hypervisor stole the time after it.
                let mut left = self.subject.overlap(span.from, span.to);
                for (place, ns) in BTreeMap::from_iter(std::mem::take(&mut self.running)) {
                    self.add(Cause::Running(place), ns.min(left));
                    left = left.saturating_sub(ns);
                }
                return Ok(());
            }
            Activity::Runnable(behind) => Cause::Runnable(behind),
            Activity::Blocked(sleep, waker) => {
                let (place, object) = (Place::of(thread), Awaited::of(thread));
                Cause::Blocked { sleep, place, object, by: waker.map(|waker| waker.source()) }
            }
            Activity::Unknown => Cause::Unknown,
        };
        self.running.clear();
        self.add(cause, self.subject.overlap(span.from, span.to));
        Ok(())
    }

    #[inline]
    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        self.ran(thread, call.since);
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, _: &Call, outcome: &Outcome) -> Flow {
        self.ran(thread, outcome.at);
        Ok(())
    }
}
