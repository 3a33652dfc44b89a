//! The slowest single calls.

use ktrail_trace::{Call, Elapsed, Flow, Observer, Outcome, Thread, ThreadLabel};

pub struct SlowCall {
    pub ns: u64,
    pub thread: ThreadLabel,
    pub call: Call,
    pub outcome: Outcome,
}

pub struct Slowest {
    /// Slowest first.
    pub calls: Vec<SlowCall>,
    most: usize,
}

impl Slowest {
    pub fn new(most: usize) -> Self {
        Self { calls: Vec::new(), most }
    }
}

impl Observer for Slowest {
    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        if let Elapsed::Exactly(ns) | Elapsed::AtLeast(ns) = outcome.elapsed
            && (self.calls.len() < self.most || self.calls.last().is_some_and(|last| ns > last.ns))
        {
            let slow =
                SlowCall { ns, thread: thread.label(), call: call.clone(), outcome: *outcome };
            self.calls.insert(self.calls.partition_point(|known| known.ns >= ns), slow);
            self.calls.truncate(self.most);
        }
        Ok(())
    }
}
