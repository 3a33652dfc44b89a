//! `dump --failed`.

use ktrail_trace::{Call, Errno, Event, Flow, Kind, Observer, Outcome, Thread, Tracker, Traits};

/// Passes on the calls that failed or were interrupted, and the gaps that may hide more.
pub struct Failed<O> {
    inner: O,
    /// The next event is the exit of a call that was passed on.
    awaits_exit: bool,
}

impl<O> Failed<O> {
    pub fn new(inner: O) -> Self {
        Self { inner, awaits_exit: false }
    }
}

impl<O: Observer> Observer for Failed<O> {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        match (&event.kind, std::mem::take(&mut self.awaits_exit)) {
            (Kind::SysExit { .. }, true) | (Kind::Loss(_) | Kind::SyscallProbes { .. }, _) => {
                self.inner.event(event, tracker)
            }
            _ => Ok(()),
        }
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        // A sigreturn only repeats the result of the call that the signal interrupted.
        self.awaits_exit =
            outcome.result.and_then(Errno::of).is_some() && !call.syscall.has(Traits::ENDS_HANDLER);
        if self.awaits_exit { self.inner.call_ended(thread, call, outcome) } else { Ok(()) }
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        self.inner.batch_ended(tracker)
    }
}
