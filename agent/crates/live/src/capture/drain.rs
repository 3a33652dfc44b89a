//! Drains all rings into one order, without copying their records.
//!
//! A probe reserves first and reads the clock second. So if the reader notes the time and then
//! each ring's reserved position, every record beyond those positions is later than that time.
//! That time is the round's horizon, and idle CPUs need no heartbeat.
//!
//! A round goes in steps. In each, every [`Group`] first lists its own records, on a thread of its own
//! if there is enough to do. The caller's thread then merges the lists, and hands the records on.

#[cfg(test)]
mod tests;

use std::io;

use ktrail_trace::{Cpu, MILLISECOND, Time, store::CallStreams};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::{
    group::{Group, Listed, Step},
    resources::Tickets,
    ring::{Front, Ring},
};

/// The agent has at most one draining thread for this many CPUs.
pub const CPUS_PER_GROUP: usize = 16;
/// A step covers this much time. That bounds the lists, and keeps the records in the cache.
const STEP: u64 = 4 * MILLISECOND;
/// With fewer bytes than this, a group takes less time than waking a thread for it does.
const WORTH_A_THREAD: u64 = 32 << 10;

pub struct Drain {
    groups: Vec<Group>,
    /// In time order. Those before `taken` have been handed on.
    listed: Vec<Listed>,
    taken: usize,
    /// Everything up to this time has been handed on.
    now: Time,
    /// How far the groups have gone, and how far all of them have: an unfinished record holds one back.
    until: Time,
    reached: Time,
    /// The round's.
    horizon: Time,
    /// When the recording ended, if it has. Only a record takes the time past that.
    end: Time,
    /// Started when they are first needed, with the priority of the thread that drains.
    helpers: Option<ThreadPool>,
}

impl Drain {
    pub fn new(rings: Vec<Ring>, start: Time) -> Self {
        let (count, mut rings) = (rings.len(), rings.into_iter());
        let group = |first| Group::new(rings.by_ref().take(CPUS_PER_GROUP).collect(), first);
        Self {
            groups: (0..count).step_by(CPUS_PER_GROUP).map(group).collect(),
            listed: Vec::new(),
            taken: 0,
            now: start,
            until: start,
            reached: start,
            horizon: start,
            end: Time::MAX,
            helpers: None,
        }
    }

    /// From now on [quiet calls](super::calls) go to these streams, and are not handed on.
    pub fn divert_calls(&mut self) -> io::Result<Vec<CallStreams>> {
        let all = self.rings().count();
        let cpus = |group: &Group| group.first_cpu..group.first_cpu + group.rings.len();
        let groups = self.groups.iter_mut().filter(|it| cpus(it).end <= CallStreams::MAX_CPUS);
        groups.map(|it| Ok(it.calls.insert(CallStreams::new(cpus(it), all)?).clone())).collect()
    }

    pub fn diverts_calls(&self) -> bool {
        self.groups.iter().any(|group| group.calls.is_some())
    }

    pub fn rings(&mut self) -> impl Iterator<Item = &mut Ring> {
        self.groups.iter_mut().flat_map(|group| &mut group.rings)
    }

    /// The time up to which everything has been handed on.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves that time on, for something from outside the rings. Returns it.
    pub fn pass(&mut self, ts: Time) -> Time {
        self.now = self.now.max(ts);
        self.now
    }

    /// The step has every record up to this time.
    pub fn reached(&self) -> Time {
        self.reached
    }

    /// See [`Group::late`].
    pub fn late(&self) -> u64 {
        self.groups.iter().map(|group| group.late).sum()
    }

    /// The rings have been [refreshed](Ring::refresh) since `horizon`.
    pub fn begin_round(&mut self, horizon: Time, end: Option<Time>) {
        (self.horizon, self.end) = (horizon.max(self.horizon), end.unwrap_or(Time::MAX));
    }

    pub fn begin_step(&mut self, tickets: &Tickets) -> io::Result<()> {
        let first = self.rings().map(|ring| match ring.front() {
            Front::Record(ts, _) => ts,
            Front::Busy | Front::Empty => Time::MAX,
        });
        let first = first.fold(Time::MAX, Time::min);
        self.until = first.max(self.until).plus(STEP).min(self.horizon);
        self.listed.drain(..std::mem::take(&mut self.taken));
        let may_release = self.listed.is_empty();
        self.advance(Step { now: self.now, until: self.until, may_release, tickets })?;
        let runs = self.groups.iter().filter(|group| !group.listed.is_empty()).count();
        self.groups.iter_mut().for_each(|group| self.listed.append(&mut group.listed));
        if runs > 1 || !may_release {
            self.listed.sort_by_key(|listed| listed.ts);
        }
        self.reached = self.groups.iter().map(|group| group.reached).fold(self.until, Time::min);
        let level = (self.reached == self.until).then_some(self.until);
        self.groups
            .iter()
            .flat_map(|group| &group.calls)
            .for_each(|calls| calls.lock().level = level);
        Ok(())
    }

    fn advance(&mut self, step: Step) -> io::Result<()> {
        let count = self.groups.len();
        let (mut busy, idle): (Vec<_>, Vec<_>) =
            self.groups.iter_mut().partition(|group| group.backlog() >= WORTH_A_THREAD);
        let own = busy.pop().into_iter().chain(idle);
        let work = || own.for_each(|group| group.advance(step));
        if busy.is_empty() {
            work();
            return Ok(());
        }
        let helpers = match &mut self.helpers {
            Some(helpers) => helpers,
            none => none.insert(start_threads(count - 1)?),
        };
        helpers.in_place_scope(|scope| {
            busy.into_iter().for_each(|group| scope.spawn(move |_| group.advance(step)));
            work();
        });
        Ok(())
    }

    #[inline(always)]
    fn record(&self, &Listed { cpu, place, .. }: &Listed) -> &[u8] {
        let cpu = usize::from(cpu.0);
        self.groups[cpu / CPUS_PER_GROUP].rings[cpu % CPUS_PER_GROUP].record(place)
    }

    /// Hands over at most `most` of the step's records up to `until`. Returns whether that was all.
    #[inline(always)]
    pub fn run(
        &mut self,
        until: Time,
        most: usize,
        mut take: impl FnMut(Cpu, Time, &[u8]),
    ) -> bool {
        let waiting = &self.listed[self.taken..];
        let due = waiting.partition_point(|listed| listed.ts <= until.min(self.reached));
        for listed in &waiting[..due.min(most)] {
            self.now = self.now.max(listed.ts);
            take(listed.cpu, self.now, self.record(listed));
        }
        self.taken += due.min(most);
        due <= most
    }

    /// Call this once the step has been handed on. Returns whether the round is over too.
    pub fn end_step(&mut self) -> bool {
        self.pass(self.reached.min(self.end));
        let is_over = self.until == self.horizon || self.reached < self.until;
        if is_over && self.taken == self.listed.len() {
            self.rings().for_each(|ring| ring.release(true));
        }
        is_over
    }

    pub fn is_empty(&mut self) -> bool {
        self.taken == self.listed.len()
            && self.rings().all(|ring| matches!(ring.front(), Front::Empty))
    }

    /// Hands over every whole record that is left, in no order.
    pub fn abandon(&mut self, mut take: impl FnMut(&[u8])) {
        let taken = std::mem::replace(&mut self.taken, self.listed.len());
        self.listed[taken..].iter().for_each(|listed| take(self.record(listed)));
        for ring in self.rings() {
            ring.refresh();
            while let Front::Record(_, head) = ring.front() {
                let place = ring.pop(&head);
                take(ring.record(place));
            }
        }
    }
}

fn start_threads(count: usize) -> io::Result<ThreadPool> {
    let name = |index| format!("ktrail-drain{}", index + 2);
    ThreadPoolBuilder::new().num_threads(count).thread_name(name).build().map_err(io::Error::other)
}
