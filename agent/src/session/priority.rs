//! How ktrail's threads are scheduled. Whatever is not raised here has the caller's nice value.

use rustix::{
    process::{Pid, getpriority_process, setpriority_process},
    thread::gettid,
};

/// Lets the agent keep up with the rings, and stop, on a machine whose CPUs are all taken.
const RAISED_NICE: i32 = -10;

/// A thread, and the nice value that it began with.
#[derive(Clone, Copy)]
pub struct Priority {
    thread: Pid,
    nice: i32,
}

impl Priority {
    pub fn of_this_thread() -> Self {
        let thread = gettid();
        Self { thread, nice: getpriority_process(Some(thread)).unwrap_or(0) }
    }

    /// It has no effect without `CAP_SYS_NICE` or a matching `RLIMIT_NICE`.
    pub fn raise(self) {
        _ = setpriority_process(Some(self.thread), self.nice.min(RAISED_NICE));
    }

    pub fn restore(self) {
        _ = setpriority_process(Some(self.thread), self.nice);
    }
}

/// When the thread wakes, it waits for the running one to block or use up its slice. Otherwise it
/// would stop holders of locks, and everyone who waits for them. A policy that the user chose stays.
pub fn stop_preempting() {
    // SAFETY: the parameters are plain integers, and the thread is the caller.
    unsafe {
        let (thread, mut policy, mut parameters) = (libc::pthread_self(), -1, std::mem::zeroed());
        libc::pthread_getschedparam(thread, &mut policy, &mut parameters);
        if policy == libc::SCHED_OTHER {
            libc::pthread_setschedparam(thread, libc::SCHED_BATCH, &parameters);
        }
    }
}
