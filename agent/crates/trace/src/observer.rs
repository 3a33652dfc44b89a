//! How consumers follow a trace.

use std::io;

use crate::{
    Call, Event, Integrity, LockWait, Outcome, Slot, Source, Span, Syscall, Thread, Time, Tracker,
    WaitEnd,
};

/// Receives what the [`Tracker`] makes of the events. Only traced threads have spans and calls.
#[expect(unused_variables, reason = "the default methods ignore everything")]
pub trait Observer {
    /// Called before the tracker applies an event of that time.
    fn advance(&mut self, now: Time, tracker: &Tracker) {}

    /// Called after the tracker has applied `event`, and before a thread that it ends is dropped.
    fn event(&mut self, event: &Event, tracker: &Tracker) {}

    /// A span has ended. The thread's call is still the one that it was in.
    fn span(&mut self, thread: &Thread, span: &Span) {}

    /// The thread got a CPU after a wait that the trace has in full.
    fn waited(&mut self, thread: &Thread, from: Time, to: Time) {}

    fn call_began(&mut self, thread: &Thread, call: &Call) {}

    /// Follows each `call_began` exactly once.
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) {}

    /// A call that ended with a restart code has turned out to give the program EINTR.
    fn call_interrupted(&mut self, thread: &Thread, syscall: Syscall, at: Time) {}

    /// Called once for each futex wait that began or was found.
    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) {}

    /// No event is still to come. The threads that are alive end next.
    fn input_ended(&mut self, integrity: &Integrity, tracker: &Tracker) {}

    /// The thread, traced or not, has gone, or the trace has ended. Its slot will be reused.
    fn thread_ended(&mut self, thread: &Thread, at: Time) {}

    /// Called after each batch of events, and at the end. An observer that writes reports its failure here.
    fn checkpoint(&mut self, tracker: &Tracker) -> io::Result<()> {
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

        fn checkpoint(&mut self, tracker: &Tracker) -> io::Result<()> {
            let $this = self;
            $($member.into_iter().try_for_each(|member| member.checkpoint(tracker))?;)+
            Ok(())
        }
    };
    (@ $this:ident $members:tt $method:ident($($arg:ident: $type:ty),*)) => {
        #[inline(always)]
        fn $method(&mut self, $($arg: $type),*) {
            let $this = self;
            forward!(@call $members $method ($($arg),*));
        }
    };
    (@call [$($member:expr),+] $method:ident $args:tt) => {
        $(if let Some(member) = $member { member.$method $args; })+
    };
}

impl<A: Observer, B: Observer> Observer for (A, B) {
    forward!(|pair| Some(&mut pair.0), Some(&mut pair.1));
}

impl<O: Observer + ?Sized> Observer for &mut O {
    forward!(|reference| Some(&mut **reference));
}

impl<O: Observer> Observer for Option<O> {
    forward!(|option| option.as_mut());
}

/// Feeds all of `source` to `observer`. Returns the tracker, for its totals.
pub fn replay(source: &mut dyn Source, observer: &mut impl Observer) -> io::Result<Tracker> {
    let mut tracker = Tracker::new(source.meta().clone());
    let mut batch = Vec::new();
    let mut feed = || {
        while source.read(&mut batch)? {
            for event in &batch {
                tracker.apply(event, observer);
            }
            observer.checkpoint(&tracker)?;
        }
        io::Result::Ok(())
    };
    let fed = feed();
    tracker.is_incomplete |= fed.is_err() || !source.faults().is_empty();
    // Even after a failure, so that what was written can be completed.
    tracker.finish(observer);
    fed.and_then(|()| observer.checkpoint(&tracker)).map(|()| tracker)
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
    #[inline]
    pub fn slot(&mut self, Slot(index): Slot) -> &mut Option<T> {
        if index >= self.0.len() {
            self.0.resize_with(index + 1, || None);
        }
        &mut self.0[index]
    }

    #[inline]
    pub fn entry(&mut self, thread: &Thread) -> &mut T
    where
        T: Default,
    {
        self.slot(thread.slot).get_or_insert_default()
    }

    pub fn get(&self, thread: &Thread) -> Option<&T> {
        self.0.get(thread.slot.0)?.as_ref()
    }

    /// Call this from [`Observer::thread_ended`].
    pub fn take(&mut self, thread: &Thread) -> Option<T> {
        self.0.get_mut(thread.slot.0)?.take()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }
}
