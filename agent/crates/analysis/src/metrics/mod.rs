//! Running totals by thread name and cgroup, with a cap on how many there are.

mod requests;

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{
    Abi, Call, Entry, Event, Flow, Kind, Name, Observer, Outcome, PerThread, RunState, SECOND,
    Syscall, Thread, Time, Tracker,
};
pub use requests::{RequestMetrics, RequestRow};

/// The upper bounds of a histogram's buckets, in nanoseconds. One more takes the rest.
pub const BOUNDS: [u64; 7] =
    [10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, SECOND, 10 * SECOND];
/// A row's two counters, its buckets, and their sum and count.
const SERIES_PER_ROW: usize = 2 + BOUNDS.len() + 1 + 2;
/// When there is no room, rows that have not changed for this long make way.
const STALE_AFTER: u64 = 300 * SECOND;
const SWEEP_INTERVAL: u64 = 60 * SECOND;
/// Stands for all numbers that have no name, of which a program can make up any amount.
const NAMELESS: Syscall = Syscall { abi: Abi::X86_64, nr: -1 };

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels {
    pub comm: String,
    pub cgroup: String,
    /// Each is empty for none.
    pub container: String,
    pub pod: String,
}

#[derive(Clone)]
pub struct Row {
    pub labels: Arc<Labels>,
    /// None in a row about the scheduler.
    pub syscall: Option<Syscall>,
    /// Calls and errors; or voluntary and involuntary switches.
    pub counts: [u64; 2],
    /// Of calls, or of waits for a CPU.
    pub durations: Durations,
    changed: Time,
}

#[derive(Clone, Default)]
pub struct Durations {
    /// Not cumulative.
    pub buckets: [u64; BOUNDS.len() + 1],
    pub sum_ns: u64,
}

impl Durations {
    #[inline]
    fn observe(&mut self, ns: u64) {
        self.buckets[BOUNDS.iter().position(|&bound| ns <= bound).unwrap_or(BOUNDS.len())] += 1;
        self.sum_ns = self.sum_ns.saturating_add(ns);
    }
}

/// Where one thread's figures go, for as long as it has these very names.
struct Places {
    comm: Name,
    cgroup: Option<Name>,
    labels: Arc<Labels>,
    sched: Option<usize>,
    calls: HashMap<Syscall, usize>,
}

impl Places {
    fn new(thread: &Thread) -> Self {
        // The format has an escape for a newline, and none for other control characters.
        let text = |name: &Name| name.multiline().into_owned();
        let (comm, cgroup) = (thread.info.comm.clone(), thread.cgroup.clone());
        let container = thread.container.as_ref();
        let labels = Labels {
            comm: text(&comm),
            cgroup: cgroup.as_ref().map(text).unwrap_or_default(),
            container: container.map(|it| text(&it.name)).unwrap_or_default(),
            pod: container.and_then(|it| it.pod.as_ref()).map(text).unwrap_or_default(),
        };
        Self { comm, cgroup, labels: Arc::new(labels), sched: None, calls: HashMap::default() }
    }

    /// Names are shared and never changed, so their addresses tell.
    #[inline]
    fn suit(&self, thread: &Thread) -> bool {
        let address = |name: &Name| name.bytes().as_ptr();
        address(&self.comm) == address(&thread.info.comm)
            && self.cgroup.as_ref().map(address) == thread.cgroup.as_ref().map(address)
    }
}

pub struct Metrics {
    pub rows: Vec<Row>,
    pub requests: RequestMetrics,
    index: HashMap<(Arc<Labels>, Option<Syscall>), usize>,
    places: PerThread<Places>,
    others: Arc<Labels>,
    /// For more rows with names. Those of `others` are bounded by the table of syscalls.
    room: usize,
    swept: Time,
}

impl Metrics {
    pub fn new(most_series: usize) -> Self {
        Self {
            rows: Vec::new(),
            requests: RequestMetrics::default(),
            index: HashMap::default(),
            places: PerThread::default(),
            others: Arc::new(Labels {
                comm: "(other)".into(),
                cgroup: "(other)".into(),
                ..Labels::default()
            }),
            room: most_series / SERIES_PER_ROW,
            swept: Time(0),
        }
    }

    #[inline]
    fn row(&mut self, thread: &Thread, syscall: Option<Syscall>, now: Time) -> &mut Row {
        let places = self.places.get(thread).filter(|places| places.suit(thread));
        let known = places.and_then(|places| {
            syscall.map_or(places.sched, |call| places.calls.get(&call).copied())
        });
        let index = known.unwrap_or_else(|| self.place(thread, syscall));
        let row = &mut self.rows[index];
        row.changed = now;
        row
    }

    #[cold]
    fn place(&mut self, thread: &Thread, syscall: Option<Syscall>) -> usize {
        let syscall = syscall.map(|call| if call.known_name().is_some() { call } else { NAMELESS });
        let places = self.places.slot(thread.slot);
        places.take_if(|places| !places.suit(thread));
        let places = places.get_or_insert_with(|| Places::new(thread));
        let mut key = (places.labels.clone(), syscall);
        if !self.index.contains_key(&key) {
            match self.room.checked_sub(1) {
                Some(room) => self.room = room,
                None => key.0 = self.others.clone(),
            }
        }
        let index = *self.index.entry(key).or_insert_with_key(|(labels, _)| {
            let (counts, durations, changed) = Default::default();
            self.rows.push(Row { labels: labels.clone(), syscall, counts, durations, changed });
            self.rows.len() - 1
        });
        match syscall {
            Some(call) => _ = places.calls.insert(call, index),
            None => places.sched = Some(index),
        }
        index
    }
}

impl Observer for Metrics {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.requests.event(event, tracker);
        if let Kind::Switch(switch) = &event.kind
            && switch.state != RunState::Dead
            && let Some(thread) = tracker.thread(event.tid).filter(|thread| thread.info.traced)
        {
            self.row(thread, None, event.ts).counts[usize::from(!switch.voluntary)] += 1;
        }
        Ok(())
    }

    #[inline]
    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        self.row(thread, None, to).durations.observe(to.since(from));
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.requests.call_ended(thread, call, outcome);
        let row = self.row(thread, Some(call.syscall), outcome.at);
        row.counts[0] += u64::from(call.entry != Entry::AfterGap);
        row.counts[1] += u64::from(!call.broken && outcome.error(call).is_some());
        if let Some(ns) = outcome.elapsed.exact() {
            row.durations.observe(ns);
        }
        Ok(())
    }

    fn call_interrupted(&mut self, thread: &Thread, syscall: Syscall, at: Time) -> Flow {
        self.row(thread, Some(syscall), at).counts[1] += 1;
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.places.take(thread);
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        self.requests.batch_ended(tracker.now);
        if self.room == 0 && tracker.now.since(self.swept) >= SWEEP_INTERVAL {
            let before = self.rows.len();
            self.rows.retain(|row| {
                row.labels == self.others || tracker.now.since(row.changed) < STALE_AFTER
            });
            let keys = self.rows.iter().map(|row| (row.labels.clone(), row.syscall));
            (self.index, self.places) = (keys.zip(0..).collect(), PerThread::default());
            (self.room, self.swept) = (before - self.rows.len(), tracker.now);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::testing::*;

    use super::*;

    #[test]
    fn past_the_cap_calls_go_to_others_until_a_stale_row_makes_way() {
        let (mut metrics, mut script) = (Metrics::new(2 * SERIES_PER_ROW), Script::new());
        let mut calls = |seconds: u64, names: &[&str]| {
            script.events.clear();
            for name in names {
                script
                    .at(seconds * SECOND)
                    .thread(1, 1, name)
                    .enter(1, "sync", &[])
                    .leave(1, "sync", 0);
            }
            script.replay(&mut metrics);
            metrics
                .rows
                .iter()
                .map(|row| format!("{} {}", row.labels.comm, row.counts[0]))
                .collect::<Vec<_>>()
        };
        assert_eq!(calls(1, &["a", "b", "c", "a", "d"]), ["a 2", "b 1", "(other) 2"]);
        assert_eq!(calls(400, &["b", "c"]), ["b 2", "(other) 3"]);
        assert_eq!(calls(401, &["c", "d"]), ["b 2", "(other) 4", "c 1"]);
    }
}
