//! Drains all rings into one order, in steps.
//!
//! In each step every [`Group`] first goes through its own rings, on a thread of its own if there is
//! enough to do. The caller's thread then merges and decodes what the groups have listed.

use std::io;

use ktrail_trace::{Cpu, MILLISECOND, Time, store::CallStream};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::{
    group::{Group, Step},
    merge::{Front, Merge, Stream},
    resources::Tickets,
    ring::Ring,
};

/// The agent has at most one draining thread for this many CPUs.
pub const CPUS_PER_GROUP: usize = 16;
/// A step covers this much time. That bounds the lists, and keeps the records in the cache.
const STEP: u64 = 4 * MILLISECOND;
/// With fewer bytes than this, a group takes less time than waking a thread for it does.
const WORTH_A_THREAD: u64 = 32 << 10;

pub struct Drain {
    merge: Merge<Group>,
    /// The round's horizon.
    horizon: Time,
    /// When the recording ended, if it has.
    end: Time,
    is_last_step: bool,
    /// Started when they are first needed, with the priority of the thread that drains.
    helpers: Option<ThreadPool>,
}

impl Drain {
    pub fn new(rings: Vec<Ring>, start: Time) -> Self {
        let (count, mut rings) = (rings.len(), rings.into_iter());
        let group = |first| Group::new(rings.by_ref().take(CPUS_PER_GROUP).collect(), first, start);
        let merge = Merge::new((0..count).step_by(CPUS_PER_GROUP).map(group).collect(), start);
        Self { merge, horizon: start, end: Time::MAX, is_last_step: true, helpers: None }
    }

    /// From now on [quiet calls](super::calls) go to these streams, and are not handed on.
    pub fn divert_calls(&mut self) -> io::Result<Vec<CallStream>> {
        let start = self.merge.now;
        let divert = |group: &mut Group| Ok(group.calls.insert(CallStream::new(start)?).clone());
        self.merge.streams.iter_mut().map(divert).collect()
    }

    pub fn diverts_calls(&self) -> bool {
        self.merge.streams.iter().any(|group| group.calls.is_some())
    }

    pub fn rings(&mut self) -> impl Iterator<Item = &mut Ring> {
        self.merge.streams.iter_mut().flat_map(|group| &mut group.merge.streams)
    }

    /// The time up to which everything has been handed on.
    pub fn now(&self) -> Time {
        self.merge.now
    }

    /// Moves that time on, for something from outside the rings. Returns it.
    pub fn pass(&mut self, ts: Time) -> Time {
        self.merge.now = self.merge.now.max(ts);
        self.merge.now
    }

    /// The step has every record up to this time.
    pub fn step_horizon(&self) -> Time {
        self.merge.horizon
    }

    /// See [`Merge::late`].
    pub fn late(&self) -> u64 {
        self.merge.late + self.merge.streams.iter().map(|group| group.merge.late).sum::<u64>()
    }

    /// The rings have been [refreshed](Ring::refresh) since `horizon`.
    pub fn begin_round(&mut self, horizon: Time, end: Option<Time>) {
        (self.horizon, self.end) = (horizon, end.unwrap_or(Time::MAX));
        self.merge.streams.iter_mut().for_each(|group| group.merge.begin_round(horizon));
    }

    pub fn begin_step(&mut self, tickets: &Tickets) -> io::Result<()> {
        let groups = &mut self.merge.streams;
        let first = groups.iter().filter_map(|group| group.merge.next_time()).min();
        let until =
            first.map_or(Time::MAX, |ts| ts.max(self.merge.now).plus(STEP)).min(self.horizon);
        let step = Step { until, end: self.end, tickets };
        let (mut busy, idle): (Vec<_>, Vec<_>) =
            groups.iter_mut().partition(|group| group.backlog() >= WORTH_A_THREAD);
        let own = busy.pop().into_iter().chain(idle);
        let count = own.size_hint().0 + busy.len();
        let work = || own.for_each(|group| group.advance(step));
        if busy.is_empty() {
            work();
        } else {
            let helpers = match &mut self.helpers {
                Some(helpers) => helpers,
                none => none.insert(start_threads(count - 1)?),
            };
            helpers.in_place_scope(|scope| {
                busy.into_iter().for_each(|group| scope.spawn(move |_| group.advance(step)));
                work();
            });
        }
        let reached = groups.iter().map(|group| group.merge.horizon).fold(until, Time::min);
        self.is_last_step = until == self.horizon || reached < until;
        self.merge.begin_round(reached);
        Ok(())
    }

    /// Hands over at most `most` of the step's records up to `until`. Returns whether that was all.
    #[inline(always)]
    pub fn run(
        &mut self,
        until: Time,
        most: usize,
        mut take: impl FnMut(Cpu, Time, &[u8]),
    ) -> bool {
        self.merge.run(
            until,
            most,
            #[inline(always)]
            |group, _, ts| {
                let (cpu, record) = group.pop();
                take(cpu, ts, record);
            },
        )
    }

    /// Call this once the step has been handed on. Returns whether the round is over too.
    pub fn end_step(&mut self) -> bool {
        self.pass(self.merge.horizon.min(self.end));
        if self.is_last_step {
            self.merge.streams.iter_mut().for_each(|group| group.release(true));
        }
        self.is_last_step
    }

    pub fn is_empty(&mut self) -> bool {
        self.merge.streams.iter_mut().all(|group| matches!(group.front(), Front::Empty))
            && self.rings().all(|ring| matches!(ring.front(), Front::Empty))
    }

    /// Hands over every whole record that is left, in no order.
    pub fn abandon(&mut self, mut take: impl FnMut(&[u8])) {
        for group in &mut self.merge.streams {
            while let Front::At(_) = group.front() {
                take(group.pop().1);
            }
        }
        for ring in self.rings() {
            ring.refresh();
            while let Front::At(_) = ring.front() {
                let place = ring.pop();
                take(ring.record(place));
            }
        }
    }
}

fn start_threads(count: usize) -> io::Result<ThreadPool> {
    let name = |index| format!("ktrail-drain{}", index + 2);
    ThreadPoolBuilder::new().num_threads(count).thread_name(name).build().map_err(io::Error::other)
}
