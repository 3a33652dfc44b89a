//! Each thread's use of the CPUs in one interval, for `top`.

use std::sync::Arc;

use ktrail_trace::{
    Activity, Event, Flow, Identity, Kind, Observer, PerThread, RunState, Selection, Span, Thread,
    Time, Tracker,
};

use crate::histogram::Histogram;

/// Threads that end beyond this many in an interval share an "other" row.
const MOST_ENDED: usize = 4096;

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
    /// The traced thread whose switch or migration `event` is.
    #[inline]
    pub fn subject<'a>(event: &Event, tracker: &'a Tracker) -> Option<&'a Thread> {
        let counts = matches!(event.kind, Kind::Switch(_) | Kind::Migrate { .. });
        counts.then(|| tracker.thread(event.tid))?.filter(|thread| thread.info.traced)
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
    /// Applies to the spans that are still open, which no selection has seen yet.
    selection: Selection,
}

impl Load {
    pub fn new(from: Time, selection: Selection) -> Self {
        Self { from, live: PerThread::default(), ended: Vec::new(), selection }
    }

    /// Ends the interval at `now`. Gives the threads that used or waited for a CPU.
    pub fn close(&mut self, now: Time, tracker: &Tracker) -> Vec<ThreadLoad> {
        let mut rows = std::mem::take(&mut self.ended);
        for thread in tracker.threads() {
            let mut figures = self.live.take(thread).unwrap_or_default();
            let open = now.since(thread.since.max(self.from));
            match thread
                .state
                .filter(|_| self.selection.thread(thread) && self.selection.cpu(thread.cpu))
            {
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
        if let Some(thread) =
            Figures::subject(event, tracker).filter(|thread| self.selection.thread(thread))
        {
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
            ..MOST_ENDED => {
                self.ended.push(ThreadLoad { who: Arc::new(thread.identity()), figures })
            }
            MOST_ENDED => {
                self.ended.push(ThreadLoad { who: Arc::new(Identity::others()), figures })
            }
            _ => self.ended[MOST_ENDED].figures.merge(&figures),
        }
        Ok(())
    }
}
