//! What an observer is told after its window: how the spans and lock waits that cross its end turn out.

use foldhash::{HashMap, HashSet};

use crate::{
    Activity, Call, Checkpoint, Elapsed, Event, Flow, Halt, Integrity, LockWait, Observer, Outcome,
    Peer, Serial, Slot, Span, Thread, Time, Tracker, WaitEnd,
};

/// A thread whose time in the window has not all been handed on.
struct Pending {
    slot: Slot,
    /// It has neither entered nor left a call since the window ended. The first time that it does
    /// is passed on, since that tells where it spent the end of the window.
    is_in_same_place: bool,
}

pub(super) struct Aftermath<O> {
    inner: O,
    window_end: Time,
    pending: HashMap<Serial, Pending>,
    /// The pending threads that the present event may have settled.
    touched: Vec<Serial>,
    /// The threads that ended those spans, or held those locks.
    causes: Vec<Peer>,
    /// The threads that the observer has been told of, each with whether it was given their spans.
    known: HashMap<Serial, bool>,
    /// See [`Tracker::is_unfollowed`].
    pub unfollowed: HashSet<Serial>,
}

impl<O: Observer> Aftermath<O> {
    pub fn new(window_end: Time, inner: O) -> Self {
        let (pending, touched, causes, known, unfollowed) = Default::default();
        Self { inner, window_end, pending, touched, causes, known, unfollowed }
    }

    /// Ends the threads that have nothing pending, at the time `now`.
    pub fn begin(&mut self, now: Time, tracker: &Tracker) -> Flow {
        for thread in tracker.threads_in_order() {
            self.known.insert(thread.serial, thread.info.traced);
            self.pending
                .insert(thread.serial, Pending { slot: thread.slot, is_in_same_place: true });
            self.touched.push(thread.serial);
        }
        self.end_settled(now, tracker)
    }

    fn is_settled(&self, thread: &Thread) -> bool {
        (!thread.info.traced || thread.since >= self.window_end)
            && thread.lock_wait.as_ref().is_none_or(|wait| wait.since >= self.window_end)
    }

    fn end_settled(&mut self, now: Time, tracker: &Tracker) -> Flow {
        for peer in std::mem::take(&mut self.causes) {
            let Some(thread) = tracker.thread(peer.tid).filter(|it| it.serial == peer.serial)
            else {
                continue;
            };
            if !self.known.contains_key(&peer.serial) {
                self.inner.thread_ended(thread, now)?;
            }
            if !*self.known.entry(peer.serial).or_default() && thread.info.traced {
                self.unfollowed.insert(peer.serial);
            }
        }
        for serial in std::mem::take(&mut self.touched) {
            let thread = self.pending.get(&serial).map(|pending| tracker.thread_in(pending.slot));
            let Some(thread) = thread.filter(|thread| self.is_settled(thread)) else { continue };
            if let Some(call) = thread.open_call() {
                self.call_ended(thread, call, &Outcome::unfinished(now, call.elapsed(now, false)))?;
            }
            if let Some(wait) = thread.lock_wait.as_ref().filter(|it| it.since <= self.window_end) {
                self.lock_wait_ended(
                    thread,
                    wait,
                    &WaitEnd { at: now, result: None, waker: None },
                )?;
            }
            self.thread_ended(thread, now)?;
        }
        if self.pending.is_empty() { Err(Halt::Done) } else { Ok(()) }
    }

    /// Whether the observer would be told nothing between the present and `later`.
    pub fn is_unchanged(&self, tracker: &Tracker, later: &Checkpoint) -> bool {
        let began = |it: &Thread| (it.tid, it.since, it.lock_wait.as_ref().map(|wait| wait.since));
        self.pending.iter().all(|(&serial, pending)| {
            let now = tracker.thread_in(pending.slot);
            later.thread(serial).is_some_and(|then| {
                began(now) == began(then)
                    && (!pending.is_in_same_place || now.alive_at == then.alive_at)
            })
        })
    }

    fn leaves_its_place(&mut self, thread: &Thread) -> bool {
        let pending = self.pending.get_mut(&thread.serial);
        pending.is_some_and(|pending| std::mem::take(&mut pending.is_in_same_place))
    }
}

impl<O: Observer> Observer for Aftermath<O> {
    #[inline]
    fn event(&mut self, _: &Event, tracker: &Tracker) -> Flow {
        if self.touched.is_empty() { Ok(()) } else { self.end_settled(tracker.now, tracker) }
    }

    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        if span.from < self.window_end && self.pending.contains_key(&thread.serial) {
            self.touched.push(thread.serial);
            if let Activity::Blocked(_, waker) = span.activity {
                self.causes.extend(waker.and_then(|waker| waker.thread));
                self.causes.extend(thread.lock_wait.as_ref().and_then(|wait| wait.holder));
            }
            self.inner.span(thread, span)?;
        }
        Ok(())
    }

    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        if self.leaves_its_place(thread) {
            self.inner.call_began(thread, call)?;
            let outcome = Outcome::unfinished(call.since, Elapsed::Unknown);
            self.inner.call_ended(thread, call, &outcome)?;
        }
        Ok(())
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        if self.leaves_its_place(thread) {
            self.inner.call_ended(thread, call, outcome)?;
        }
        Ok(())
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        if wait.since <= self.window_end && self.pending.contains_key(&thread.serial) {
            self.touched.push(thread.serial);
            self.inner.lock_wait_ended(thread, wait, end)?;
        }
        Ok(())
    }

    fn input_ended(&mut self, integrity: &Integrity, tracker: &Tracker) -> Flow {
        self.inner.input_ended(integrity, tracker)
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        if self.pending.remove(&thread.serial).is_some() {
            self.touched.push(thread.serial);
            self.inner.thread_ended(thread, at)?;
        }
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        self.inner.batch_ended(tracker)
    }
}
