//! Calls that go on in `restart_syscall`.
//!
//! A stop, a freezer or a debugger ends a timed futex wait, a poll or a sleep with
//! `ERESTART_RESTARTBLOCK`. The program never sees that: the kernel has the thread call
//! `restart_syscall`, which waits for the rest of the time.

use crate::{Call, Syscall, Thread, Traits, errno};

/// `-ERESTART_RESTARTBLOCK`.
pub const SUSPENDED: i64 = -errno::ERESTART_RESTARTBLOCK as i64;

impl Syscall {
    /// Whether it is `restart_syscall`.
    #[inline]
    pub fn is_restart(self) -> bool {
        self.has(Traits::RESTARTS)
    }
}

impl Thread {
    /// The call that the program made: `call` itself, or the one that it carries on.
    #[inline]
    pub fn origin_of<'a>(&'a self, call: &'a Call) -> &'a Call {
        match &self.suspended {
            Some(origin) if call.syscall.is_restart() && !call.broken => origin,
            _ => call,
        }
    }

    /// The call that the program is waiting for, also while `restart_syscall` stands in for it.
    #[inline]
    pub fn original_call(&self) -> Option<&Call> {
        self.call().map(|call| self.origin_of(call))
    }

    /// The open call returns `result`. It is remembered if `restart_syscall` may follow.
    #[inline]
    pub(super) fn note_suspension(&mut self, result: i64) {
        if result == SUSPENDED {
            self.suspended = self.original_call().cloned().map(Box::new);
        } else if self.suspended.is_some() {
            self.suspended = None;
        }
    }
}
