//! Where in their code the subject, and the thread that held it up most, ran and waited.

use ktrail_trace::{
    Activity, Event, Flow, Kind, Observer, SECOND, Serial, Span, StackId, Symbols, Thread, Tracker,
};

use super::{StackRow, StackState, Step, Subject};
use crate::{directory::Directory, tally::Tally};

const MAX_STACKS: usize = 1 << 14;
const DEPTH: usize = 8;

/// `S` is a stack, or its functions.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Site<S> {
    thread: Serial,
    state: StackState,
    stack: S,
}

pub struct Sites {
    subject: Subject,
    threads: [Serial; 2],
    stacks: Tally<Site<StackId>, MAX_STACKS>,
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
    pub fn commonest(&self, symbols: &Symbols, directory: &Directory) -> Vec<StackRow> {
        let mut chains = Tally::<_, MAX_STACKS>::default();
        for (Site { thread, state, stack }, sum) in self.stacks.ranked() {
            chains.add(Site { thread, state, stack: symbols.outline(stack, DEPTH) }, sum.ns);
        }
        let chains = chains.ranked();
        let mut threads = self.threads.to_vec();
        threads.dedup();
        let largest = threads
            .into_iter()
            .filter_map(|thread| chains.iter().find(|chain| chain.0.thread == thread).cloned());
        largest
            .map(|(Site { thread, state, stack }, sum)| StackRow {
                thread: directory.thread(thread),
                state,
                ns: sum.ns,
                functions: stack,
            })
            .collect()
    }
}

impl Observer for Sites {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Kind::Sample { stack, .. } = event.kind
            && (self.subject.from..self.subject.to).contains(&event.ts)
            && let Some(thread) =
                tracker.thread(event.tid).filter(|thread| self.threads.contains(&thread.serial))
        {
            self.stacks.add(
                Site { thread: thread.serial, state: StackState::Running, stack },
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
            self.stacks.add(Site { thread: thread.serial, state: StackState::Blocked, stack }, ns);
        }
        Ok(())
    }
}
