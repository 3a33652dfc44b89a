//! Ends futex waits by the scheduler's records, in a recording that has no probe on the calls.

use ktrail_trace::{Kind, Tid};

use super::{Locks, Output};

/// What wakes a thread, as far as a futex wait cares.
#[derive(Clone, Copy)]
pub enum WakeCause {
    /// This thread, in a futex call or in its exit.
    Release(Tid),
    /// A thread in any other call.
    Signal,
    Interrupt,
}

impl Locks {
    /// The thread of `output` starts to wake `target`, which may not have left its CPU yet.
    pub fn waking(&mut self, target: Tid, cause: WakeCause, output: &mut Output) {
        let Some(thread) = self.threads.get_mut(&target) else { return };
        thread.wake_cause = Some(cause);
        // In another process the same word has another address.
        if let (WakeCause::Release(waker), Some(wait)) = (cause, &thread.wait)
            && let (pid, word) = (wait.pid, wait.raw.word)
            && self.threads.get(&waker).is_some_and(|waker| waker.pid == pid)
        {
            output.push(Kind::FutexWake { word, count: 1 });
        }
    }

    /// The thread of `output` is awake. What its call will return follows from what woke it.
    pub fn awake(&mut self, output: &mut Output) {
        let Some(thread) = self.threads.get_mut(&output.tid) else { return };
        let (cause, Some(wait)) = (thread.wake_cause.take(), &thread.wait) else { return };
        let (result, waker) = match cause {
            Some(WakeCause::Release(waker)) => (0, waker),
            Some(WakeCause::Interrupt) if wait.raw.wait.timed => (-libc::ETIMEDOUT, Tid(0)),
            _ => (-libc::EINTR, Tid(0)),
        };
        self.end_wait(output.tid, result);
        output.push(Kind::FutexEnd { result: result.into(), waker });
    }
}
