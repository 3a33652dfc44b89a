//! The worst stalls: stretches in which a thread had work and was off its CPU, and long turns of
//! an event loop.
//!
//! A wait for a CPU, for the disk or for a lock is always a stall, and a wait for work never is.
//! A sleep or a blocking read can be either, so it is judged by the rest of the thread's life.

use std::cmp::Reverse;

use foldhash::HashMap;
use ktrail_trace::{
    Activity, Call, Entry, Errno, Event, Flow, Kind, LockKind, LockWait, MILLISECOND, Meta,
    Observer, Outcome, PerThread, Selection, Sleep, Span, Syscall, Thread, Tid, Time, Tracker,
    Traits, WaitEnd, Waker,
};

use super::{
    Place, StallKind, Subject,
    futexes::{Futexes, Verdict, WordPair},
};

const MAX_STALLS: usize = 5;
/// Past this many in one thread, only the longer half of the futexes that may be locks is kept.
const MAX_DOUBTFUL: usize = 1 << 10;
/// A thread's habitual wait is a stall only if it is this many times as long as its others.
const OUTLIER: u64 = 10;
/// A thread that runs longer than this after a signal has not gone back to its wait for a lock.
const LONGEST_HANDLER: u64 = MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub subject: Subject,
    pub kind: StallKind,
}

impl Stall {
    /// Its part in the window takes the place of `best` if that is shorter.
    fn compete(mut self, best: &mut Option<Self>, window: &Selection) {
        if let Some(part) = window.clip(self.subject.from, self.subject.to) {
            (self.subject.from, self.subject.to) = part;
            *best = best.filter(|best| best.ns() >= self.ns()).or(Some(self));
        }
    }

    pub fn ns(&self) -> u64 {
        self.subject.to.since(self.subject.from)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    Stall,
    /// A futex wait that is a stall unless its word turns out to be no lock.
    Doubtful(WordPair),
    ForWork,
    Either(Syscall),
    Unknown,
}

/// A thread's sleeps or reads in one syscall.
#[derive(Default)]
struct Habit {
    waits: u64,
    total_ns: u64,
    longest: Option<Stall>,
    /// The thread was in it at the start or the end of the trace.
    rests_here: bool,
}

#[derive(Default)]
struct Watch {
    open: Option<(Stall, Wait)>,
    /// A wait for a lock that a signal or a stop has interrupted: its futex word, and its start.
    interrupted: Option<(u64, Time)>,
    worst: Option<Stall>,
    habits: HashMap<Syscall, Habit>,
    /// The longest [`Wait::Doubtful`] on each futex.
    doubtful: HashMap<WordPair, Option<Stall>>,
    waits_for_work: bool,
    life_ns: u64,
    /// When it last came back from waiting for events.
    turn_began: Option<Time>,
    /// A poll or select within a turn of an epoll loop waits for a reply, not for work.
    uses_epoll: bool,
}

impl Watch {
    fn close(&mut self, window: &Selection) {
        let Some((stall, wait)) = self.open.take() else { return };
        let best = match wait {
            Wait::Either(syscall) => {
                let habit = self.habits.entry(syscall).or_default();
                habit.total_ns += stall.ns();
                &mut habit.longest
            }
            Wait::Doubtful(pair) => {
                if self.doubtful.len() >= MAX_DOUBTFUL {
                    let mut all: Vec<_> = self.doubtful.drain().collect();
                    all.sort_by_key(|(pair, stall)| (Reverse(stall.map(|it| it.ns())), *pair));
                    self.doubtful.extend(all.into_iter().take(MAX_DOUBTFUL / 2));
                }
                self.doubtful.entry(pair).or_default()
            }
            _ => &mut self.worst,
        };
        stall.compete(best, window);
    }

    /// A wait on `word` has ended with `result`.
    fn futex_returned(&mut self, word: u64, result: Option<i64>) {
        let errno = result.and_then(Errno::of);
        let is_signal =
            errno.is_some_and(|errno| errno.is_restart() || errno == Errno::INTERRUPTED);
        self.interrupted = match self.open {
            Some((stall, Wait::Stall | Wait::Doubtful(_))) if is_signal => {
                Some((word, stall.subject.from))
            }
            _ => None,
        };
    }

    /// Whether the call is the one in which the thread's event loop waits.
    fn loops_in(&mut self, call: &Call) -> bool {
        let is_epoll = call.syscall.has(Traits::EPOLLS);
        self.uses_epoll |= is_epoll;
        is_epoll || !self.uses_epoll && call.syscall.has(Traits::POLLS)
    }

    fn worst(&self, is_main_thread: bool, futexes: &Futexes) -> Option<Stall> {
        let unusual = self.habits.values().filter_map(|habit| {
            let ns = habit.longest?.ns();
            let is_usual =
                habit.waits >= 2 && ns / OUTLIER < (habit.total_ns - ns) / (habit.waits - 1);
            let is_idle = habit.rests_here || is_main_thread && ns > self.life_ns / 2 || is_usual;
            habit.longest.filter(|_| !is_idle || self.waits_for_work && !habit.rests_here)
        });
        let locks = self.doubtful.iter().filter(|(pair, _)| !futexes.is_no_lock(**pair));
        let locks = locks.filter_map(|(_, stall)| *stall);
        unusual.chain(locks).chain(self.worst).max_by_key(|stall| (stall.ns(), stall.subject.from))
    }
}

/// It judges by whole lives, so it applies the selection itself.
#[derive(Default)]
pub struct Stalls {
    selection: Selection,
    agent: Option<Tid>,
    /// Longest first, and one for each thread at most.
    pub worst: Vec<Stall>,
    live: PerThread<Watch>,
    futexes: Futexes,
}

impl Stalls {
    pub fn new(meta: &Meta, selection: Selection) -> Self {
        Self { selection, agent: meta.agent_pid, ..Self::default() }
    }

    fn judge(&mut self, thread: &Thread, sleep: Sleep, waker: Option<Waker>) -> Wait {
        match thread
            .lock_wait
            .as_ref()
            .map(|wait| wait.on.lock.kind)
            .filter(|_| sleep == Sleep::Interruptible)
        {
            Some(kind) if kind.excludes() => return Wait::Stall,
            Some(LockKind::Futex) | None => {}
            Some(_) => return Wait::ForWork,
        }
        let call = match sleep {
            Sleep::Uninterruptible | Sleep::Io => return Wait::Stall,
            Sleep::Stopped if thread.call().is_none() && !thread.in_user_code() => {
                return Wait::Unknown;
            }
            Sleep::Stopped => return Wait::Stall,
            Sleep::Unknown => return Wait::Unknown,
            Sleep::Idle => return Wait::ForWork,
            Sleep::Interruptible => thread.original_call(),
        };
        let Some(call) = call else { return Wait::Unknown };
        let signature = call.syscall.signature();
        match self.futexes.judge(thread, call, waker) {
            Verdict::Lock => Wait::Stall,
            Verdict::LockSoFar(pair) => Wait::Doubtful(pair),
            _ if signature.has(Traits::AWAITS_WORK) => Wait::ForWork,
            _ if signature.has(Traits::READS) || signature.has(Traits::SLEEPS) => {
                Wait::Either(call.syscall)
            }
            _ => Wait::Stall,
        }
    }
}

fn word_of(call: &Call) -> Option<u64> {
    call.args.first().copied().filter(|_| call.syscall.has(Traits::FUTEX))
}

/// The futex word that the thread sleeps on.
fn futex_word(thread: &Thread) -> Option<u64> {
    thread
        .lock_wait
        .as_ref()
        .map(|wait| wait.futex.word)
        .or_else(|| word_of(thread.original_call()?))
}

impl Observer for Stalls {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        match &event.kind {
            Kind::Waking { target, .. } => {
                if let Some((waker, target)) =
                    tracker.thread(event.tid).zip(tracker.thread(*target))
                {
                    self.futexes.waking(waker, target, tracker.now);
                }
            }
            Kind::Exec { .. } => {
                tracker.thread(event.tid).into_iter().for_each(|it| self.futexes.execed(it))
            }
            Kind::Fork { .. } => {
                if let Some(thread) = tracker.thread(event.tid)
                    && let Some(call) = thread.call()
                {
                    self.futexes.cloned(thread, call);
                }
            }
            Kind::Loss(_) => self.futexes.lost_calls(),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let subject = Subject { thread: thread.serial, from: span.from, to: span.to };
        let wait = match span.activity {
            Activity::Blocked(sleep, waker) => self.judge(thread, sleep, waker),
            _ => Wait::Unknown,
        };
        let watch = self.live.entry(thread);
        watch.life_ns += span.ns();
        match (span.activity, &mut watch.open) {
            (Activity::Runnable(_), Some((stall, Wait::Stall | Wait::Doubtful(_))))
                if stall.subject.to == span.from =>
            {
                stall.subject.to = span.to
            }
            (Activity::Runnable(_), _) => {
                watch.close(&self.selection);
                watch.open = Some((Stall { subject, kind: StallKind::Runnable }, Wait::Stall));
            }
            (Activity::Blocked(sleep, waker), _) => {
                watch.close(&self.selection);
                let resumed =
                    watch.interrupted.filter(|&(word, _)| futex_word(thread) == Some(word));
                let subject = resumed.map_or(subject, |(_, from)| Subject { from, ..subject });
                if sleep != Sleep::Stopped {
                    watch.interrupted = None;
                }
                watch.waits_for_work |= wait == Wait::ForWork;
                if let Wait::Either(syscall) = wait {
                    let began_earlier =
                        thread.original_call().is_some_and(|call| call.entry == Entry::BeforeTrace);
                    let is_resumed = thread.call().is_some_and(|call| call.syscall.is_restart());
                    let habit = watch.habits.entry(syscall).or_default();
                    habit.waits += u64::from(!is_resumed);
                    habit.rests_here |= began_earlier || waker.is_none();
                }
                if matches!(wait, Wait::Stall | Wait::Doubtful(_) | Wait::Either(_)) {
                    watch.open = Some((
                        Stall {
                            subject,
                            kind: StallKind::Blocked { sleep, place: Place::of(thread) },
                        },
                        wait,
                    ));
                }
            }
            (Activity::Running, _) => {
                watch.close(&self.selection);
                watch.interrupted.take_if(|_| span.ns() > LONGEST_HANDLER);
            }
            (Activity::Unknown, _) => {
                watch.close(&self.selection);
                (watch.turn_began, watch.interrupted) = (None, None);
            }
        }
        Ok(())
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        self.live.entry(thread).futex_returned(wait.futex.word, end.result);
        Ok(())
    }

    #[inline]
    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        if call.syscall.signature().has(Traits::AWAITS_WORK)
            && let watch = self.live.entry(thread)
            && watch.loops_in(thread.origin_of(call))
            && let Some(from) = watch.turn_began.take()
        {
            let subject = Subject { thread: thread.serial, from, to: call.since };
            Stall { subject, kind: StallKind::Turn }.compete(&mut watch.worst, &self.selection);
        }
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        let call = thread.origin_of(call);
        if let Some(word) = word_of(call) {
            self.live.entry(thread).futex_returned(word, outcome.result);
        }
        if call.broken || call.syscall.signature().has(Traits::AWAITS_WORK) {
            let watch = self.live.entry(thread);
            if watch.loops_in(call) {
                watch.turn_began = Some(outcome.at);
            } else if call.broken || !call.syscall.has(Traits::POLLS) {
                // A thread that waits for work in another way has handed the loop to someone else.
                watch.turn_began = None;
            }
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.futexes.thread_ended(thread);
        let is_chosen = self.selection.thread(thread) && Some(thread.info.pid) != self.agent;
        let Some(mut watch) = self.live.take(thread).filter(|_| is_chosen) else { return Ok(()) };
        watch.close(&self.selection);
        self.worst.extend(watch.worst(thread.tid == thread.info.pid, &self.futexes));
        self.worst.sort_by_key(|stall| Reverse(stall.ns()));
        self.worst.truncate(MAX_STALLS);
        Ok(())
    }
}
