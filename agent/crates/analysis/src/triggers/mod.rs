//! Decides when the daemon writes a snapshot.
//!
//! A wait is held against the rules when it ends, and on a timer while it lasts. The first to break
//! one is followed to its end, since what ends a wait is often what explains it.

mod excuses;
mod requests;
mod rule;
#[cfg(test)]
mod tests;

use excuses::{Idleness, Interruptions, is_interruption};
use foldhash::HashMap;
use requests::SlowRequests;
pub use rule::{Rule, Wait};

use ktrail_trace::{
    Activity, Call, Delay, Elapsed, Entry, Event, Flow, Kind, LockWait, MILLISECOND, Observer,
    Outcome, PerThread, RunState, SECOND, SUSPENDED, Serial, Span, Syscall, Thread, Tid, Time,
    Tracker, Trigger, WaitEnd,
};

use crate::locks::deadlock::cycle_through;

const SCAN_INTERVAL: u64 = 50 * MILLISECOND;
/// How long a snapshot is put off for its wait to end.
const PATIENCE: u64 = 3 * SECOND;

/// One wait of one thread, as far as it is known.
#[derive(Clone, Copy)]
struct Sighting {
    doing: Doing,
    from: Time,
    to: Time,
    /// The part of it that may have been idleness, or that lay between its futex calls.
    excused_ns: u64,
    /// The trace has both its start and its end.
    whole: bool,
    /// Nothing more will be learnt of it.
    over: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Queued,
    /// A thread that was `found` in the call may have been resting there, and has asked for nothing.
    Call {
        syscall: Syscall,
        found: bool,
    },
    Locking,
    Deadlocked,
    Serving,
}

struct Firing {
    rule: usize,
    at: Time,
    /// None of the threads, if the wait is a request's.
    thread: Serial,
    wait: Sighting,
    delay: Delay,
}

#[derive(Default)]
pub struct Triggers {
    /// With how many waits have broken each.
    pub rules: Vec<(Rule, u64)>,
    aftermath_ns: u64,
    cooldown_ns: u64,
    agent: Option<Tid>,
    /// The lowest limit of each kind of rule, which spares nearly all waits any other check.
    queue_limit: u64,
    call_limit: u64,
    lock_limit: u64,
    seeks_deadlocks: bool,
    /// The latest unbroken run of each thread's runnable spans.
    queued: PerThread<(Time, Time)>,
    /// By rule: when the wait that last broke it began, and when that was noticed.
    noticed: PerThread<HashMap<usize, (Time, Time)>>,
    /// When each thread last went to sleep, if the trace saw it do so.
    slept: PerThread<Time>,
    requests: Option<Box<SlowRequests>>,
    idleness: Idleness,
    interruptions: Interruptions,
    scanned: Time,
    firing: Option<Firing>,
    request: Option<Time>,
    /// The end of the last snapshot that a rule fired.
    covered: Option<Time>,
}

impl Triggers {
    pub fn new(rules: Vec<Rule>, aftermath_ns: u64, cooldown_ns: u64, agent: Option<Tid>) -> Self {
        let lowest = |is_kind: fn(&Wait) -> bool| {
            rules
                .iter()
                .filter(|rule| is_kind(&rule.wait))
                .map(|rule| rule.limit_ns)
                .min()
                .unwrap_or(u64::MAX)
        };
        let request_limit = lowest(|wait| matches!(wait, Wait::Request(_)));
        Self {
            requests: (request_limit != u64::MAX)
                .then(|| Box::new(SlowRequests::new(request_limit))),
            queue_limit: lowest(|wait| matches!(wait, Wait::RunQueue)),
            call_limit: lowest(|wait| matches!(wait, Wait::Syscall(_))),
            lock_limit: lowest(|wait| matches!(wait, Wait::Lock)),
            seeks_deadlocks: rules.iter().any(|rule| matches!(rule.wait, Wait::Deadlock)),
            rules: rules.into_iter().map(|rule| (rule, 0)).collect(),
            aftermath_ns,
            cooldown_ns,
            agent,
            ..Self::default()
        }
    }

    /// Asks for a snapshot, whatever the cooldown. One that is under way serves.
    pub fn request(&mut self, at: Time) {
        self.request.get_or_insert(at);
    }

    /// If a snapshot is under way: the moment whose lead-up it must hold, and when it is complete.
    pub fn pending(&self) -> Option<(Time, Time)> {
        let (moment, last) = match &self.firing {
            Some(Firing { at, wait, .. }) if wait.doing == Doing::Deadlocked => (wait.from, *at),
            Some(Firing { at, wait, .. }) if wait.over => (wait.from, wait.to.max(*at)),
            Some(Firing { at, wait, .. }) => (wait.from, at.plus(PATIENCE)),
            None => (self.request?, self.request?),
        };
        Some((moment, last.plus(self.aftermath_ns).max(self.request.unwrap_or_default())))
    }

    /// Ends the snapshot that is under way.
    pub fn take(&mut self, now: Time) -> Option<Trigger> {
        let request = self.request.take();
        let Some(Firing { rule, at, wait, delay, .. }) = self.firing.take() else {
            return Some(Trigger {
                rule: "SIGUSR1".into(),
                fired: request?.min(now),
                ..Trigger::default()
            });
        };
        self.covered = Some(now);
        let delay = Some(Delay { to: wait.to, whole: wait.whole, ..delay });
        Some(Trigger {
            rule: self.rules[rule].0.text.clone(),
            fired: at,
            delay,
            ..Trigger::default()
        })
    }

    /// The wait that is being followed, if it is this thread's.
    #[inline]
    fn followed(&mut self, thread: &Thread) -> Option<&mut Sighting> {
        let firing = self.firing.as_mut().filter(|firing| firing.thread == thread.serial)?;
        Some(&mut firing.wait).filter(|wait| !wait.over)
    }

    #[cold]
    fn judge(&mut self, thread: &Thread, wait: Sighting, doing: &dyn Fn() -> String) {
        if let Some(followed) =
            self.followed(thread).filter(|it| (it.doing, it.from) == (wait.doing, wait.from))
        {
            *followed = wait;
        }
        for index in 0..self.rules.len() {
            let (rule, count) = &mut self.rules[index];
            let whole_ns = wait.to.since(wait.from);
            let excused_ns = match (&rule.wait, wait.doing) {
                (Wait::RunQueue, Doing::Queued)
                | (Wait::Lock, Doing::Locking)
                | (Wait::Deadlock, Doing::Deadlocked) => wait.excused_ns,
                // Idling counts too in a call that the rule gives by name.
                (Wait::Syscall(calls), Doing::Call { syscall, found: false })
                    if calls.contains(syscall) =>
                {
                    0
                }
                (Wait::Syscall(calls), Doing::Call { syscall, .. })
                    if calls.set.as_ref().is_none_or(|set| set.contains(syscall)) =>
                {
                    wait.excused_ns
                }
                _ => continue,
            };
            if whole_ns.saturating_sub(excused_ns) <= rule.limit_ns
                || Some(thread.info.pid) == self.agent
            {
                continue;
            }
            let noticed = self.noticed.entry(thread).entry(index).or_insert((Time::MAX, wait.to));
            if noticed.0 != wait.from {
                *noticed = (wait.from, wait.to);
                *count += 1;
            }
            let noticed = noticed.1;
            if self.is_next(&wait, noticed) {
                let (pid, tid, comm) =
                    (thread.info.pid, thread.tid, thread.info.comm.unicode().into());
                let Sighting { from, to, whole, .. } = wait;
                let delay = Delay { pid, tid, comm, doing: doing(), from, to, whole };
                self.firing =
                    Some(Firing { rule: index, at: wait.to, thread: thread.serial, wait, delay });
            }
        }
    }

    /// Whether a wait that was first `noticed` to break a rule then gets the next snapshot.
    fn is_next(&self, wait: &Sighting, noticed: Time) -> bool {
        // A wait that a snapshot has shown fires no other. One that outlasts the cooldown does.
        let is_news =
            self.covered.is_none_or(|end| noticed > end && wait.to.since(end) >= self.cooldown_ns);
        // Of those that one scan finds, the first to be stuck is nearest to the cause.
        let is_first = |other: &Firing| other.at == wait.to && other.wait.from > wait.from;
        is_news && self.firing.as_ref().is_none_or(is_first)
    }

    fn judge_queue(&mut self, thread: &Thread, from: Time, to: Time, over: bool) {
        let wait = Sighting { doing: Doing::Queued, from, to, excused_ns: 0, whole: over, over };
        self.judge(thread, wait, &|| "waited for a CPU".into());
    }

    /// Only a wait that means that another thread is in the way is contention.
    #[inline]
    fn judge_lock(&mut self, thread: &Thread, wait: &LockWait, to: Time, end: Option<&WaitEnd>) {
        let lock = &wait.on.lock;
        let (from, excused_ns) = self.interruptions.before(thread, wait);
        if to.since(from) > self.lock_limit && lock.kind.excludes() {
            let end = end.filter(|end| !is_interruption(end.result));
            let whole = !wait.began_earlier && end.is_some_and(|end| end.result.is_some());
            let wait = Sighting {
                doing: Doing::Locking,
                from,
                to,
                excused_ns,
                whole,
                over: end.is_some(),
            };
            self.judge(thread, wait, &|| match lock.symbol.unicode() {
                name if name.is_empty() => {
                    format!("waited for {} {:#x}", lock.kind.name(), lock.address)
                }
                name => format!("waited for {} {name}", lock.kind.name()),
            });
        }
    }

    /// A cycle is put down to the thread that closed it, so that it counts once.
    fn judge_cycle(&mut self, thread: &Thread, tracker: &Tracker) -> Option<()> {
        let links = cycle_through(tracker, thread)?.links;
        let last = links.iter().max_by_key(|link| link.wait.since);
        let from = last.filter(|last| last.thread == thread.peer())?.wait.since;
        // It says more than a lesser rule that one of its waits has broken.
        self.firing.take_if(|firing| {
            firing.wait.doing != Doing::Deadlocked
                && !firing.wait.over
                && links.iter().any(|link| link.thread.serial == firing.thread)
        });
        let wait = Sighting {
            doing: Doing::Deadlocked,
            from,
            to: tracker.now,
            excused_ns: 0,
            whole: false,
            over: false,
        };
        self.judge(thread, wait, &|| {
            let others = links.iter().filter(|link| link.thread != thread.peer());
            let others: Vec<_> = others
                .map(|link| format!("{} {}", link.label.comm.unicode(), link.label.tid))
                .collect();
            format!(
                "was deadlocked with {}",
                if others.is_empty() { "itself".into() } else { others.join(", ") }
            )
        });
        Some(())
    }

    fn saw_start(&self, thread: &Thread, call: &Call) -> bool {
        call.entry == Entry::Recorded
            || call.entry == Entry::Blocked && self.slept.get(thread) == Some(&call.since)
    }

    /// Without the call's own events, each sleep in it is held against the rules by itself.
    #[inline]
    fn sleep_ended(&mut self, thread: &Thread, span: &Span) {
        if let Activity::Blocked(_, waker) = span.activity
            && let Some(call) = thread.call().filter(|call| call.entry == Entry::Blocked)
            && let ns = span.to.since(call.since)
            && ns > self.call_limit
        {
            let is_whole = waker.is_some() && self.saw_start(thread, call);
            let elapsed = if is_whole { Elapsed::Exactly(ns) } else { Elapsed::AtLeast(ns) };
            self.judge_call(thread, call, span.to, elapsed, true);
        }
    }

    fn judge_call(&mut self, thread: &Thread, call: &Call, to: Time, elapsed: Elapsed, over: bool) {
        let doing = Doing::Call { syscall: call.syscall, found: !self.saw_start(thread, call) };
        if elapsed != Elapsed::Unknown {
            let (excused_ns, whole) =
                (self.idleness.of(thread, call, to), elapsed.exact().is_some());
            let wait = Sighting { doing, from: call.since, to, excused_ns, whole, over };
            let verb = if call.entry == Entry::Blocked { "slept" } else { "was" };
            self.judge(thread, wait, &|| format!("{verb} in {}", call.syscall));
        } else if let Some(wait) = self.followed(thread).filter(|wait| wait.doing == doing) {
            wait.over = true;
        }
    }

    /// The followed thread is no longer queued, and no switch said when that ended. If the kernel
    /// hid that switch, the thread may have been running all along.
    fn reconsider(&mut self, thread: &Thread) {
        let known = self.queued.get(thread).copied();
        self.firing.take_if(|Firing { rule, wait, .. }| {
            wait.to = known.filter(|run| run.0 == wait.from).map_or(wait.from, |run| run.1);
            wait.over = true;
            let (rule, count) = &mut self.rules[*rule];
            let is_mistaken = wait.to.since(wait.from) <= rule.limit_ns;
            *count -= u64::from(is_mistaken);
            is_mistaken
        });
    }

    fn scan(&mut self, thread: &Thread, tracker: &Tracker) {
        let now = tracker.now;
        if thread.state == Some(RunState::Runnable) {
            let earlier = self.queued.get(thread).filter(|run| run.1 == thread.since);
            let from = earlier.map_or(thread.since, |run| run.0);
            if now.since(from) > self.queue_limit {
                self.judge_queue(thread, from, now, false);
            }
        }
        if let Some(wait) = &thread.lock_wait {
            self.judge_lock(thread, wait, now, None);
        }
        if let Some(call) = thread.original_call()
            && now.since(call.since) > self.call_limit
            && (call.entry != Entry::Blocked || matches!(thread.state, Some(RunState::Blocked(_))))
        {
            self.judge_call(thread, call, now, call.elapsed(now, false), false);
        }
    }
}

impl Observer for Triggers {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if self.call_limit != u64::MAX
            && matches!(&event.kind, Kind::Wait(start) if !start.found)
            && let Some(thread) = tracker.thread(event.tid)
        {
            *self.slept.entry(thread) = tracker.now;
        }
        if let Some((fold, mut found)) = self.requests.as_mut().map(|slow| slow.parts()) {
            fold.event(event, tracker, &mut found);
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        if self.call_limit != u64::MAX {
            self.idleness.span(thread, span);
            self.sleep_ended(thread, span);
        }
        if self.queue_limit == u64::MAX {
            return Ok(());
        }
        if let Activity::Runnable(_) = span.activity {
            let run = self.queued.slot(thread.slot);
            *run = Some((
                run.filter(|run| run.1 == span.from).map_or(span.from, |run| run.0),
                span.to,
            ));
        } else if self.followed(thread).is_some_and(|wait| wait.doing == Doing::Queued) {
            self.reconsider(thread);
        }
        Ok(())
    }

    #[inline]
    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        if to.since(from) > self.queue_limit {
            self.judge_queue(thread, from, to, true);
        }
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        if let Some((fold, mut found)) = self.requests.as_mut().map(|slow| slow.parts()) {
            fold.call_ended(thread, call, outcome, &mut found);
        }
        let origin = thread.origin_of(call);
        if outcome.at.since(origin.since) > self.call_limit {
            let goes_on = outcome.result == Some(SUSPENDED);
            let elapsed = match outcome.elapsed {
                Elapsed::Unknown => Elapsed::Unknown,
                elapsed => origin.elapsed(outcome.at, elapsed.exact().is_some() && !goes_on),
            };
            self.judge_call(thread, origin, outcome.at, elapsed, !goes_on);
        }
        Ok(())
    }

    #[inline]
    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        self.judge_lock(thread, wait, end.at, Some(end));
        self.interruptions.wait_ended(thread, wait, end);
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        if let Some(wait) = self.followed(thread) {
            wait.over = true;
        }
        self.queued.take(thread);
        self.noticed.take(thread);
        self.slept.take(thread);
        self.idleness.forget(thread);
        self.interruptions.forget(thread);
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        let is_scan = !self.rules.is_empty() && tracker.now.since(self.scanned) >= SCAN_INTERVAL;
        self.judge_requests(tracker, is_scan);
        if is_scan {
            self.scanned = tracker.now;
            tracker
                .threads()
                .filter(|thread| thread.info.traced)
                .for_each(|thread| self.scan(thread, tracker));
            if self.seeks_deadlocks {
                tracker.threads().for_each(|thread| _ = self.judge_cycle(thread, tracker));
            }
        }
        Ok(())
    }
}
