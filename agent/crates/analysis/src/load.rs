//! Each thread's use of the CPUs in one interval, for `top`.

use std::sync::Arc;

use ktrail_trace::{
    Activity, Event, Flow, Identity, Kind, Observer, PerThread, RunState, Span, Thread, Time,
    Tracker,
};

use crate::histogram::Histogram;

/// Threads that end beyond this many in an interval share an "other" row.
const MAX_ENDED: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub voluntary: u64,
    pub forced: u64,
    pub migrations: u64,
    /// The waits for a CPU that ended.
    pub waits: Histogram,
}

impl Figures {
    /// The chosen thread whose switch or migration `event` is. A switch to a chosen thread is passed
    /// on too, but it belongs to the thread that leaves the CPU.
    #[inline]
    pub fn subject<'a>(event: &Event, tracker: &'a Tracker) -> Option<&'a Thread> {
        let counts = matches!(event.kind, Kind::Switch(_) | Kind::Migrate { .. });
        counts
            .then(|| tracker.thread(event.tid))?
            .filter(|thread| thread.info.traced && tracker.selection().thread(thread))
    }

    #[inline]
    pub fn count(&mut self, event: &Event) {
        match event.kind {
            Kind::Switch(switch) if switch.voluntary => self.voluntary += 1,
            Kind::Switch(_) => self.forced += 1,
            _ => self.migrations += 1,
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.running_ns = self.running_ns.saturating_add(other.running_ns);
        self.runnable_ns = self.runnable_ns.saturating_add(other.runnable_ns);
        self.voluntary += other.voluntary;
        self.forced += other.forced;
        self.migrations += other.migrations;
        self.waits.merge(&other.waits);
    }
}

#[derive(Clone, Debug)]
pub struct ThreadLoad {
    pub who: Arc<Identity>,
    pub figures: Figures,
}

pub struct Load {
    /// The start of the interval.
    from: Time,
    live: PerThread<Figures>,
    ended: Vec<ThreadLoad>,
}

impl Load {
    pub fn new(from: Time) -> Self {
        Self { from, live: PerThread::default(), ended: Vec::new() }
    }

    /// Ends the interval at `now`. Gives the threads that used or waited for a CPU.
    pub fn close(&mut self, now: Time, tracker: &Tracker) -> Vec<ThreadLoad> {
        let (mut rows, selection) = (std::mem::take(&mut self.ended), tracker.selection());
        for thread in tracker.threads() {
            let mut figures = self.live.take(thread).unwrap_or_default();
            let open = now.since(thread.since.max(self.from));
            match thread.state.filter(|_| selection.thread(thread) && selection.cpu(thread.cpu)) {
                Some(RunState::Running) => figures.running_ns += open,
                Some(RunState::Runnable) => figures.runnable_ns += open,
                _ => {}
            }
            if figures != Figures::default() {
                rows.push(ThreadLoad { who: Arc::new(thread.identity()), figures });
            }
        }
        self.from = now;
        rows
    }
}

impl Observer for Load {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Some(thread) = Figures::subject(event, tracker) {
            self.live.entry(thread).count(event);
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let ns = span.to.since(span.from.max(self.from));
        match span.activity {
            _ if span.is_cpu_time() => self.live.entry(thread).running_ns += ns,
            Activity::Runnable(_) => self.live.entry(thread).runnable_ns += ns,
            _ => {}
        }
        Ok(())
    }

    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        self.live.entry(thread).waits.add(to.since(from));
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        let Some(figures) = self.live.take(thread) else { return Ok(()) };
        match self.ended.len() {
            ..MAX_ENDED => {
                self.ended.push(ThreadLoad { who: Arc::new(thread.identity()), figures })
            }
            MAX_ENDED => self.ended.push(ThreadLoad { who: Arc::new(Identity::others()), figures }),
            _ => self.ended[MAX_ENDED].figures.merge(&figures),
        }
        Ok(())
    }
}
