//! Where in their code the subject, and the thread that held it up most, ran and waited.

use ktrail_trace::{
    Activity, Event, Flow, Kind, Name, Observer, SECOND, Serial, Span, StackId, Symbols, Thread,
    Tracker,
};

use super::{Step, Subject};
use crate::tally::Tally;

const MOST_STACKS: usize = 1 << 14;
const DEPTH: usize = 8;

pub struct Site {
    pub thread: Serial,
    pub is_waiting: bool,
    /// Innermost first.
    pub functions: Vec<Name>,
    pub ns: u64,
}

pub struct Sites {
    subject: Subject,
    threads: [Serial; 2],
    stacks: Tally<(Serial, bool, StackId), MOST_STACKS>,
}

impl Sites {
    pub fn new(subject: Subject, largest: Option<&Step>) -> Self {
        Self {
            subject,
            threads: [subject.thread, largest.map_or(subject.thread, |step| step.thread)],
            stacks: Tally::default(),
        }
    }

    /// For each thread, the chain of functions in which it spent the most time.
    pub fn commonest(&self, symbols: &Symbols) -> Vec<Site> {
        let mut chains = Tally::<_, MOST_STACKS>::default();
        for ((thread, is_waiting, stack), sum) in self.stacks.ranked() {
            chains.add((thread, is_waiting, symbols.outline(stack, DEPTH)), sum.ns);
        }
        let chains = chains.ranked();
        let mut threads = self.threads.to_vec();
        threads.dedup();
        let largest = threads
            .into_iter()
            .filter_map(|thread| chains.iter().find(|chain| chain.0.0 == thread).cloned());
        largest
            .map(|((thread, is_waiting, functions), sum)| Site {
                thread,
                is_waiting,
                functions,
                ns: sum.ns,
            })
            .collect()
    }
}

impl Observer for Sites {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Kind::Sample { stack } = event.kind
            && (self.subject.from..self.subject.to).contains(&event.ts)
            && let Some(thread) =
                tracker.thread(event.tid).filter(|thread| self.threads.contains(&thread.serial))
        {
            self.stacks.add(
                (thread.serial, false, stack),
                SECOND / u64::from(tracker.meta.features.frequency.max(1)),
            );
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        if let (Activity::Blocked(..), Some(stack)) = (span.activity, thread.stack)
            && self.threads.contains(&thread.serial)
            && let ns @ 1.. = self.subject.overlap(span.from, span.to)
        {
            self.stacks.add((thread.serial, true, stack), ns);
        }
        Ok(())
    }
}
