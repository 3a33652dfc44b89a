//! Turns the kernel's counts of what it could not record into loss events.

use std::{
    io,
    mem::{self, offset_of},
    os::fd::{AsFd, OwnedFd},
    sync::atomic::Ordering::SeqCst,
};

use aya::maps::{Array, MapData};
use ktrail_common::{config::CpuState, record::RecordType};
use ktrail_trace::{Cpu, Event, Kind, Loss, LossCause, LossCounts, Time};

use super::{
    catalog::{Probe, loss_class},
    mapping::Mapping,
    programs::recursion_misses,
};

pub fn event(
    cause: LossCause,
    cpu: Option<Cpu>,
    from: Time,
    until: Time,
    counts: LossCounts,
) -> Event {
    let loss = Loss { cause, until: until.max(from), all_cpus: cpu.is_none(), counts };
    Event { cpu: cpu.unwrap_or_default(), ..Event::global(from, Kind::Loss(Box::new(loss))) }
}

/// Records that found no room in a ring.
pub struct Overflows {
    states: Mapping,
    declared: Vec<LossCounts>,
    /// The CPUs from this number up have no ring.
    rings: usize,
}

impl Overflows {
    pub fn new(map: impl AsFd, cpus: usize, rings: usize) -> io::Result<Self> {
        let states = Mapping::new(map, 0, cpus * size_of::<CpuState>())?;
        Ok(Self { states, declared: vec![LossCounts::default(); cpus], rings })
    }

    /// The agent's own events, which the same counters hold. They are no loss.
    pub fn own_events(&self) -> u64 {
        let offset = |cpu| cpu * size_of::<CpuState>() + offset_of!(CpuState, own_events);
        (0..self.declared.len()).map(|cpu| self.states.word(offset(cpu)).load(SeqCst)).sum()
    }

    /// A probe writes the times before the count, so the times that are read after a count cover it.
    pub fn poll(&mut self, mut declare: impl FnMut(Event)) {
        for (cpu, declared) in self.declared.iter_mut().enumerate() {
            let word = |offset| self.states.word(cpu * size_of::<CpuState>() + offset);
            let lost = LossCounts::from_iter(RecordType::ALL.iter().map(|&record| {
                let count = word(offset_of!(CpuState, lost) + 8 * record as usize).load(SeqCst);
                (loss_class(record), count)
            }));
            if lost != *declared {
                let first = word(offset_of!(CpuState, first_loss)).swap(0, SeqCst);
                let last = word(offset_of!(CpuState, last_loss)).load(SeqCst);
                let from = Time(if first == 0 { last } else { first });
                let new =
                    lost.iter().map(|(class, count)| (class, count - declared[class])).collect();
                let has_ring = cpu < self.rings;
                if !has_ring && *declared == LossCounts::default() {
                    log::warn!("CPU {cpu} was added and has no ring; restart to trace it");
                }
                let cause = if has_ring { LossCause::RingFull } else { LossCause::ProbeSkipped };
                declare(event(cause, Some(Cpu(cpu as u16)), from, Time(last), new));
                *declared = lost;
            }
        }
    }
}

/// Runs that the kernel left out, because the same probe was already running on the CPU.
pub struct Skips {
    probes: Vec<Watched>,
    /// By record type, the runs that a spare has made up for.
    rescues: Array<MapData, u64>,
}

pub struct Watched {
    probe: Probe,
    program: OwnedFd,
    /// Its loss at the latest poll.
    declared: u64,
}

impl Watched {
    pub fn new(probe: Probe, program: OwnedFd) -> Self {
        Self { probe, program, declared: 0 }
    }

    /// Never too few. It is one too many while a spare has yet to make up for a skip.
    fn lost(&self, record: RecordType, rescues: &Array<MapData, u64>) -> io::Result<u64> {
        let rescued = self.probe.has_spare.then(|| rescues.get(&(record as u32), 0));
        let rescued = rescued.transpose().map_err(io::Error::other)?.unwrap_or(0);
        Ok(recursion_misses(self.program.as_fd())?.saturating_sub(rescued))
    }
}

impl Skips {
    pub fn new(probes: Vec<Watched>, rescues: Array<MapData, u64>) -> Self {
        Self { probes, rescues }
    }

    /// The kernel keeps no time or CPU for these, so the gap is all of `from..=until`.
    pub fn poll(&mut self, from: Time, until: Time) -> io::Result<Option<Event>> {
        let mut new = LossCounts::default();
        for watched in &mut self.probes {
            let Some(record) = watched.probe.writes else { continue };
            let mut lost = watched.lost(record, &self.rescues)?;
            if lost > watched.declared {
                lost = lost.min(watched.lost(record, &self.rescues)?);
            }
            if let count @ 1.. = lost.saturating_sub(mem::replace(&mut watched.declared, lost)) {
                log::debug!("{count} skipped runs of the probe {} are lost", watched.probe.name);
                new[loss_class(record)] += count;
            }
        }
        Ok((new != LossCounts::default())
            .then(|| event(LossCause::ProbeSkipped, None, from, until, new)))
    }
}
