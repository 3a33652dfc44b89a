//! The parts of a wait that do not count against a rule.

use ktrail_trace::{
    Activity, Call, Errno, LockId, LockWait, PerThread, RunState, Sleep, Span, Thread, Time,
    Traits, WaitEnd,
};

use super::rule::may_idle_in;

/// Separates the time that a call works from the time that it idles.
///
/// The same `read` can wait for a disk or for a peer that has nothing to say. The kernel tells them
/// apart: storage is waited for uninterruptibly, and sockets, pipes and terminals interruptibly.
#[derive(Default)]
pub struct Idleness {
    /// When each thread's latest call began, and how long it has been on a CPU or in state D since.
    busy: PerThread<(Time, u64)>,
}

fn is_busy(sleep: Sleep) -> bool {
    matches!(sleep, Sleep::Io | Sleep::Uninterruptible)
}

impl Idleness {
    #[inline]
    pub fn span(&mut self, thread: &Thread, span: &Span) {
        let counts = match span.activity {
            Activity::Running => true,
            Activity::Blocked(sleep, _) => is_busy(sleep),
            Activity::Runnable(_) | Activity::Unknown => false,
        };
        if counts && let Some(call) = thread.original_call() {
            let ns = self.in_ended_spans(thread, call) + span.to.since(span.from.max(call.since));
            *self.busy.slot(thread.slot) = Some((call.since, ns));
        }
    }

    fn in_ended_spans(&self, thread: &Thread, call: &Call) -> u64 {
        self.busy.get(thread).filter(|busy| busy.0 == call.since).map_or(0, |busy| busy.1)
    }

    /// How much of the thread's open `call`, up to `now`, may have been a wait for work.
    pub fn of(&self, thread: &Thread, call: &Call, now: Time) -> u64 {
        // These refuse whatever cannot seek, so they read a file even if FUSE sleeps interruptibly.
        let reads_file = call.syscall.has(Traits::NEEDS_SEEK);
        if reads_file || !may_idle_in(call.syscall) {
            return 0;
        }
        let is_busy_now = match thread.state {
            Some(RunState::Blocked(sleep)) => is_busy(sleep),
            state => state == Some(RunState::Running),
        };
        let in_open_span = if is_busy_now { now.since(thread.since.max(call.since)) } else { 0 };
        now.since(call.since).saturating_sub(self.in_ended_spans(thread, call) + in_open_span)
    }

    pub fn forget(&mut self, thread: &Thread) {
        self.busy.take(thread);
    }
}

/// Joins the futex calls of one wait for a lock, which a stop or a signal has split.
#[derive(Default)]
pub struct Interruptions(PerThread<Interrupted>);

struct Interrupted {
    lock: LockId,
    first_began: Time,
    waited_ns: u64,
}

impl Interruptions {
    /// When the first futex call of `wait` began, and how long the thread was in none since.
    pub fn before(&self, thread: &Thread, wait: &LockWait) -> (Time, u64) {
        match self.0.get(thread).filter(|earlier| earlier.lock == wait.on.id) {
            Some(&Interrupted { first_began, waited_ns, .. }) => {
                (first_began, wait.since.since(first_began).saturating_sub(waited_ns))
            }
            None => (wait.since, 0),
        }
    }

    #[inline]
    pub fn wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) {
        *self.0.slot(thread.slot) = is_interruption(end.result).then(|| {
            let (first_began, paused_ns) = self.before(thread, wait);
            let waited_ns = end.at.since(first_began).saturating_sub(paused_ns);
            Interrupted { lock: wait.on.id, first_began, waited_ns }
        });
    }

    pub fn forget(&mut self, thread: &Thread) {
        self.0.take(thread);
    }
}

/// Whether a futex call with this result is made again, by the kernel or by the C library.
pub fn is_interruption(result: Option<i64>) -> bool {
    result.and_then(Errno::of).is_some_and(Errno::is_restart)
}
