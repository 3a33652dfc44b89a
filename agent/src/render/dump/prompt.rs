//! Shows, in a live dump, the calls that have not returned.

use std::io::Write;

use ktrail_trace::{
    Call, Entry, Event, Flow, MILLISECOND, Observer, Outcome, PerThread, Thread, Time, Tracker,
};

use super::Text;

/// A call that takes longer gets a line before it returns.
const PATIENCE: u64 = 200 * MILLISECOND;
/// How often the threads are searched for such calls.
const SEARCH_INTERVAL: u64 = 50 * MILLISECOND;

pub struct Prompt<W> {
    text: Text<W>,
    /// The threads whose open call has had no line.
    unshown: PerThread<()>,
    searched: Time,
}

impl<W> Prompt<W> {
    pub fn new(text: Text<W>) -> Self {
        Self { text, unshown: PerThread::default(), searched: Time(0) }
    }
}

impl<W: Write> Observer for Prompt<W> {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.text.event(event, tracker)
    }

    fn call_began(&mut self, thread: &Thread, _: &Call) -> Flow {
        self.unshown.entry(thread);
        Ok(())
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.unshown.take(thread);
        self.text.call_ended(thread, call, outcome)
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        let now = tracker.now;
        if now.since(self.searched) >= SEARCH_INTERVAL {
            self.searched = now;
            let is_due =
                |call: &Call| call.entry == Entry::BeforeTrace || now.since(call.since) >= PATIENCE;
            let calls = tracker.threads().filter_map(|thread| Some((thread, thread.call()?)));
            let mut due = Vec::from_iter(
                calls.filter(|&(thread, call)| is_due(call) && self.unshown.take(thread).is_some()),
            );
            due.sort_by_key(|(thread, call)| (call.since, thread.serial));
            for (thread, call) in due {
                self.text.unfinished(thread, call, now)?;
            }
        }
        self.text.batch_ended(tracker)
    }
}
