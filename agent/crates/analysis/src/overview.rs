//! A trace at a glance: how many events of each kind, its gaps, and its busiest threads.

use std::cmp::Reverse;

use foldhash::HashSet;
use ktrail_trace::{
    Call, Event, Flow, Kind, LossCause, Meta, Observer, PerThread, Serial, Span, Thread,
    ThreadLabel, Time, Tracker,
};
use serde::Serialize;

use crate::load::Figures;

const MAX_BUSIEST: usize = 5;
/// Ended processes are forgotten in batches of this many, so a long recording does not grow.
const SWEEP_EVERY: usize = 1024;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Work {
    running_ns: u64,
    syscalls: u64,
    switches: u64,
}

struct Busy {
    thread: ThreadLabel,
    work: Work,
}

/// A figure is None if the trace did not record it.
#[derive(Debug, Serialize)]
pub struct BusyThread {
    #[serde(flatten)]
    pub thread: ThreadLabel,
    pub running_ns: Option<u64>,
    pub syscalls: Option<u64>,
    pub switches: Option<u64>,
}

/// Each kind's name and count, by its number.
struct Kinds([(&'static str, u64); Kind::COUNT]);

impl Default for Kinds {
    fn default() -> Self {
        Self([("", 0); Kind::COUNT])
    }
}

#[derive(Default)]
pub struct Overview {
    kinds: Kinds,
    pub gaps: u64,
    pub rings_overflowed: bool,
    pub threads: u64,
    pub processes: u64,
    /// Those of `processes` that may have threads left.
    counted: HashSet<Serial>,
    sweep_above: usize,
    /// Of the threads that have ended, most CPU time first.
    busiest: Vec<Busy>,
    pub unprobed: crate::unprobed::Unprobed,
    live: PerThread<Work>,
}

impl Overview {
    /// The kinds that occur, each with its count.
    pub fn kinds(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.kinds.0.into_iter().skip(1).filter(|kind| kind.1 > 0)
    }

    pub fn events(&self) -> u64 {
        self.kinds().map(|kind| kind.1).sum()
    }

    /// The threads with the most CPU time, or else the most syscalls.
    pub fn busiest(&self, meta: &Meta) -> Vec<BusyThread> {
        let row = |Busy { thread, work }: &Busy| BusyThread {
            thread: thread.clone(),
            running_ns: meta.features.sched.then_some(work.running_ns),
            syscalls: (meta.features.syscalls && !meta.partial_syscalls).then_some(work.syscalls),
            switches: meta.features.sched.then_some(work.switches),
        };
        self.busiest.iter().map(row).collect()
    }

    /// Counts calls of a live thread that came as no events.
    pub fn add_calls(&mut self, thread: &Thread, calls: u64) {
        if calls > 0 {
            self.live.entry(thread).syscalls += calls;
        }
    }

    fn follow(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.unprobed.event(event, tracker)?;
        match &event.kind {
            Kind::Switch(_) => {
                if let Some(thread) = Figures::subject(event, tracker) {
                    self.live.entry(thread).switches += 1;
                }
            }
            Kind::Exit { .. } if self.counted.len() > self.sweep_above => {
                let alive: HashSet<_> = tracker.threads().map(|thread| thread.process).collect();
                self.counted.retain(|process| alive.contains(process));
                self.sweep_above = alive.len() + SWEEP_EVERY;
            }
            Kind::Loss(loss) => {
                self.gaps += 1;
                self.rings_overflowed |= loss.cause == LossCause::RingFull;
            }
            _ => {}
        }
        Ok(())
    }
}

impl Observer for Overview {
    #[inline(always)]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let (name, count) = &mut self.kinds.0[usize::from(event.kind.number())];
        if *count == 0 {
            *name = event.kind.name();
        }
        *count += 1;
        if !matches!(event.kind, Kind::SysEnter { .. } | Kind::SysExit { .. }) {
            self.follow(event, tracker)?;
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let work = self.live.entry(thread);
        if span.is_cpu_time() {
            work.running_ns += span.ns();
        }
        Ok(())
    }

    #[inline]
    fn call_began(&mut self, thread: &Thread, _: &Call) -> Flow {
        self.live.entry(thread).syscalls += 1;
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        self.unprobed.thread_ended(thread, at)?;
        let Some(work) = self.live.take(thread) else { return Ok(()) };
        self.threads += 1;
        self.processes += u64::from(self.counted.insert(thread.process));
        if work != Work::default() {
            self.busiest.push(Busy { thread: thread.label(), work });
            self.busiest.sort_by_key(|busy| Reverse(busy.work));
            self.busiest.truncate(MAX_BUSIEST);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::{RunState, testing::Script};

    use super::*;

    #[test]
    fn each_process_counts_once_and_ended_ones_are_forgotten() {
        let mut script = Script::new();
        script.thread(1, 1, "lasting").enter(1, "getpid", &[]);
        for (tid, pid) in [(2, 1)].into_iter().chain((3..5002).map(|id| (id, id))) {
            script.thread(tid, pid, "brief").enter(tid, "exit", &[]);
            script.add(tid, Kind::Exit { status: 0 }).switch(tid, RunState::Dead, 0);
        }
        let mut overview = Overview::default();
        script.replay(&mut overview);
        assert_eq!((overview.threads, overview.processes), (5001, 5000));
        assert!(overview.counted.len() < 2 * SWEEP_EVERY);
    }
}
