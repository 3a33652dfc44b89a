//! Made-up rings of any number of CPUs, to test and measure the draining on a machine that has few.

mod probe;
#[cfg(test)]
mod tests;

use std::{
    io,
    time::{Duration, Instant},
};

use bytemuck::{Pod, Zeroable};
use ktrail_common::{
    record::{self, Head, RecordType, flag},
    resource::FileDefinition,
};
use ktrail_trace::{
    Event, Feature, Features, Kind, MILLISECOND, Meta, Source, Time, store::CallStreams,
};

pub use self::probe::Probe;
use super::{Options, Target, decode::Decoder, drain::Drain, live::BATCH, ring::Ring};

const RING_SIZE: u32 = 1 << 20;
const ROUND: u64 = 4 * MILLISECOND;

/// A thread that makes one call after another on a file of its own, a million events a second at
/// uneven times.
struct Busy {
    probe: Probe,
    now: u64,
    calls: u64,
    noise: u64,
}

impl Busy {
    fn tid(&self) -> u32 {
        1000 + self.probe.cpu as u32
    }

    /// `record` has room for a head.
    fn emit<T: Pod>(&mut self, kind: RecordType, mut record: T) {
        self.noise = self.noise.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        self.now += 488 + (self.noise >> 54);
        let words: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut record));
        let head = Head::new(self.probe.cpu as u32, self.now, size_of::<T>(), kind, self.tid());
        [words[0], words[1]] = bytemuck::cast(head);
        let position = self.probe.reserve(size_of::<T>()).expect("a round fits in its ring");
        self.probe.write(position, words);
    }

    fn switch(&mut self, prev: u32, next: u32) {
        let switch = record::Switch { prev, next, state: 1, ..Zeroable::zeroed() };
        self.emit(RecordType::Switch, switch);
    }

    fn call(&mut self, sleeps_every: u64) {
        let (tid, ticket) = (self.tid(), 1 << 63 | self.probe.cpu as u64);
        if self.calls == 0 {
            let file = FileDefinition { ticket, inode: tid.into(), ..Zeroable::zeroed() };
            self.emit(RecordType::FileDefinition, file);
        }
        self.calls += 1;
        let (flags, buffer) =
            (u64::from(flag::TICKET) << 32, 0x7f00_0000_0000 | u64::from(tid) << 20);
        self.emit(RecordType::SysEnter, [0, 0, flags, ticket, 3, buffer, 4096]);
        if self.calls.is_multiple_of(sleeps_every) {
            self.switch(tid, 0);
            self.switch(0, tid);
        }
        self.emit(RecordType::SysExit, [0, 0, 0, self.noise >> 56]);
    }
}

/// The events of all CPUs alternate, which is the merge's worst case.
pub struct Synthetic {
    meta: Meta,
    threads: Vec<Busy>,
    sleeps_every: u64,
    rounds_left: u64,
    horizon: Time,
    drain: Drain,
    decoder: Decoder,
    in_round: bool,
    in_step: bool,
    /// The time that has gone on making records up.
    pub filling: Duration,
}

impl Synthetic {
    /// One call in `sleeps_every` has two switches within it.
    pub fn new(cpus: u16, length: Duration, sleeps_every: u64) -> io::Result<Self> {
        let (probes, rings): (Vec<_>, _) =
            Probe::with_rings(cpus.into(), RING_SIZE)?.into_iter().unzip();
        let busy = |probe: Probe| Busy { noise: probe.cpu as u64, probe, now: 0, calls: 0 };
        let features = Features::from_iter([Feature::Sched, Feature::Syscalls]);
        Ok(Self {
            meta: Meta { features, cpus: cpus.into(), resources: true, ..Meta::default() },
            threads: probes.into_iter().map(busy).collect(),
            sleeps_every,
            rounds_left: length.as_nanos() as u64 / ROUND,
            horizon: Time(0),
            drain: Drain::new(rings, Time(0)),
            decoder: Decoder::new(false, cpus.into(), Options::new(Target::System)),
            in_round: false,
            in_step: false,
            filling: Duration::ZERO,
        })
    }

    /// See [`super::Live::divert_calls`].
    pub fn divert_calls(&mut self) -> io::Result<Vec<CallStreams>> {
        self.drain.divert_calls()
    }

    fn begin_round(&mut self) {
        let start = Instant::now();
        self.horizon = self.horizon.plus(ROUND);
        for thread in self.threads.iter_mut().filter(|_| self.rounds_left > 0) {
            while thread.now <= self.horizon.0 {
                thread.call(self.sleeps_every);
            }
        }
        self.rounds_left = self.rounds_left.saturating_sub(1);
        self.filling += start.elapsed();
        self.drain.rings().for_each(Ring::refresh);
        self.drain.begin_round(self.horizon, None);
    }
}

impl Source for Synthetic {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        batch.clear();
        if !self.in_round {
            if self.rounds_left == 0 && self.drain.is_empty() {
                return Ok(false);
            }
            self.begin_round();
        }
        if !self.in_step {
            self.drain.begin_step(&self.decoder.resources.tickets)?;
        }
        let decode = |cpu, ts, record: &[u8]| self.decoder.decode(cpu, ts, record, batch);
        self.in_step = !self.drain.run(Time::MAX, BATCH, decode);
        self.in_round = self.in_step || !self.drain.end_step();
        batch.extend((!self.in_step).then(|| Event::global(self.drain.now(), Kind::Tick)));
        Ok(true)
    }
}
