//! How consumers follow a trace.

use std::io;

use crate::{
    Call, Event, Integrity, LockWait, Outcome, Selection, Slot, Span, Syscall, Thread, Time,
    Tracker, WaitEnd,
};

/// Why an observer wants no more events.
#[derive(Debug)]
pub enum Halt {
    /// It has all that it needs. The replay ends as if the trace did.
    Done,
    /// The replay ends, and returns this error.
    Failed(io::Error),
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// What each callback returns. `?` turns an I/O error into a failure.
pub type Flow = Result<(), Halt>;

/// The failure in `flow`, for a caller that has no more events to give anyway.
pub fn ignore_done(flow: Flow) -> io::Result<()> {
    match flow {
        Ok(()) | Err(Halt::Done) => Ok(()),
        Err(Halt::Failed(error)) => Err(error),
    }
}

/// Makes a second observer's callback unless the first has failed. A failure outranks `Done`.
#[inline(always)]
fn then(first: Flow, second: impl FnOnce() -> Flow) -> Flow {
    if let Err(Halt::Failed(_)) = first { first } else { second().and(first) }
}

/// The halt that the callbacks of one event have asked for. The tracker completes the event before
/// it obeys, so that its own state stays whole.
#[derive(Default)]
pub(crate) struct PendingHalt(Option<Halt>);

impl PendingHalt {
    #[inline(always)]
    pub fn note(&mut self, flow: Flow) {
        if let Err(halt) = flow
            && !matches!(self.0, Some(Halt::Failed(_)))
        {
            self.0 = Some(halt);
        }
    }

    #[inline(always)]
    pub fn take(&mut self) -> Flow {
        if self.0.is_none() { Ok(()) } else { self.0.take().map_or(Ok(()), Err) }
    }
}

/// Receives what the [`Tracker`] makes of the events. Only traced threads have spans and calls.
///
/// Any callback can end the replay with a [`Halt`]. The callbacks that end the open spans, calls
/// and threads still follow.
#[expect(unused_variables, reason = "the default methods ignore everything")]
pub trait Observer {
    /// The selection that this observer applies, which becomes the [`Tracker::selection`] of the
    /// replay. Only [`crate::Selected`] has one.
    fn selection(&self) -> Option<&Selection> {
        None
    }

    /// Called before the tracker applies an event of that time.
    fn advance(&mut self, now: Time, tracker: &Tracker) -> Flow {
        Ok(())
    }

    /// Called after the tracker has applied `event`, and before a thread that it ends is dropped.
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        Ok(())
    }

    /// A span has ended. The thread's call is still the one that it was in.
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        Ok(())
    }

    /// The thread got a CPU after a wait that the trace has in full.
    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        Ok(())
    }

    /// The thread has entered a syscall, or is found in one.
    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        Ok(())
    }

    /// Follows each `call_began` exactly once.
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        Ok(())
    }

    /// A call that ended with a restart code has turned out to give the program EINTR.
    fn call_interrupted(&mut self, thread: &Thread, syscall: Syscall, at: Time) -> Flow {
        Ok(())
    }

    /// Called once for each futex wait that began or was found.
    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        Ok(())
    }

    /// No event is still to come. The threads that are alive end next.
    fn input_ended(&mut self, integrity: &Integrity, tracker: &Tracker) -> Flow {
        Ok(())
    }

    /// The thread, traced or not, has gone, or the trace has ended. Its slot will be reused.
    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        Ok(())
    }

    /// Called after each batch of events, and at the end.
    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        Ok(())
    }
}

impl Observer for () {}

/// Implements every method by calling it on each of some members. Each is given as an option.
macro_rules! forward {
    (|$this:ident| $($member:expr),+) => {
        forward!(@ $this [$($member),+] advance(now: Time, tracker: &Tracker));
        forward!(@ $this [$($member),+] event(event: &Event, tracker: &Tracker));
        forward!(@ $this [$($member),+] span(thread: &Thread, span: &Span));
        forward!(@ $this [$($member),+] waited(thread: &Thread, from: Time, to: Time));
        forward!(@ $this [$($member),+] call_began(thread: &Thread, call: &Call));
        forward!(@ $this [$($member),+] call_ended(thread: &Thread, call: &Call, outcome: &Outcome));
        forward!(@ $this [$($member),+] call_interrupted(thread: &Thread, call: Syscall, at: Time));
        forward!(@ $this [$($member),+] lock_wait_ended(thread: &Thread, wait: &LockWait, end: &WaitEnd));
        forward!(@ $this [$($member),+] input_ended(integrity: &Integrity, tracker: &Tracker));
        forward!(@ $this [$($member),+] thread_ended(thread: &Thread, at: Time));
        forward!(@ $this [$($member),+] batch_ended(tracker: &Tracker));
    };
    (@ $this:ident $members:tt $method:ident($($arg:ident: $type:ty),*)) => {
        #[inline(always)]
        fn $method(&mut self, $($arg: $type),*) -> Flow {
            let $this = self;
            forward!(@call $members $method ($($arg),*))
        }
    };
    (@call [$($member:expr),+] $method:ident $args:tt) => {{
        let flow = Ok(());
        $(let flow = then(flow, || $member.map_or(Ok(()), |member| member.$method $args));)+
        flow
    }};
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    fn selection(&self) -> Option<&Selection> {
        self.0.selection().or(self.1.selection())
    }

    forward!(|pair| Some(&mut pair.0), Some(&mut pair.1));
}

impl<O: Observer + ?Sized> Observer for &mut O {
    fn selection(&self) -> Option<&Selection> {
        (**self).selection()
    }

    forward!(|reference| Some(&mut **reference));
}

impl<O: Observer> Observer for Option<O> {
    fn selection(&self) -> Option<&Selection> {
        self.as_ref()?.selection()
    }

    forward!(|option| option.as_mut());
}

/// An observer's own state for each live thread.
#[derive(Debug)]
pub struct PerThread<T>(Vec<Option<T>>);

impl<T> Default for PerThread<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerThread<T> {
    /// The place for the state of the thread in this slot.
    #[inline]
    pub fn slot(&mut self, Slot(index): Slot) -> &mut Option<T> {
        if index >= self.0.len() {
            self.0.resize_with(index + 1, || None);
        }
        &mut self.0[index]
    }

    /// The thread's state, which is created if need be.
    #[inline]
    pub fn entry(&mut self, thread: &Thread) -> &mut T
    where
        T: Default,
    {
        self.slot(thread.slot).get_or_insert_default()
    }

    /// The thread's state, if it has any.
    pub fn get(&self, thread: &Thread) -> Option<&T> {
        self.0.get(thread.slot.0)?.as_ref()
    }

    /// Call this from [`Observer::thread_ended`].
    pub fn take(&mut self, thread: &Thread) -> Option<T> {
        self.0.get_mut(thread.slot.0)?.take()
    }

    /// Every state, in no particular order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }
}
