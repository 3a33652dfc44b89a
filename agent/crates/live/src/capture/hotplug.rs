//! Keeps a working perf event on every CPU that is online, as CPUs come and go.

use std::{
    io,
    mem::offset_of,
    os::fd::{AsFd, OwnedFd},
    sync::atomic::Ordering::Acquire,
};

use ktrail_common::config::CpuState;
use ktrail_trace::{Cpu, Event, LossCause, LossCounts, SECOND, Time};

use super::{Error, Gate, SpaceChange, losses, mapping::Mapping, perf::PerfEvent};

/// The sampling probe, and how often it runs each second.
pub struct Sampler {
    pub probe: OwnedFd,
    pub frequency: u32,
}

pub struct PerfEvents {
    sampler: Option<Sampler>,
    /// The probes' [`CpuState`] for each CPU.
    states: Mapping,
    cpus: Vec<Watch>,
}

#[derive(Default)]
struct Watch {
    /// None while the CPU is offline.
    event: Option<PerfEvent>,
    /// The latest hotplug step that has been acted on.
    last_hotplug: u64,
    /// The time of the last attempt to open the event, if that failed though the CPU is online.
    failed_at: Option<Time>,
}

/// A stretch in which a CPU was online and had no perf event.
pub struct Outage {
    pub from: Time,
    pub until: Time,
    /// Declares the samples that were due, if the recording takes any.
    pub loss: Option<Event>,
}

impl PerfEvents {
    /// `states` is the probes' map with an entry for each of the `cpus` that are possible.
    pub fn open(states: impl AsFd, cpus: usize, sampler: Option<Sampler>) -> Result<Self, Error> {
        let states = Mapping::new(states, 0, cpus * size_of::<CpuState>())
            .map_err(Error::doing("map the counters"))?;
        let mut all = Self { sampler, states, cpus: Vec::new() };
        for cpu in 0..cpus {
            let last_hotplug = all.last_hotplug(cpu);
            let event = all
                .open_on(cpu)
                .map_err(Error::doing(format!("open a perf event on CPU {cpu}")))?;
            all.cpus.push(Watch { event, last_hotplug, failed_at: None });
        }
        Ok(all)
    }

    fn open_on(&self, cpu: usize) -> io::Result<Option<PerfEvent>> {
        let sampler = self.sampler.as_ref();
        PerfEvent::open(cpu, sampler.map(|sampler| (sampler.probe.as_fd(), sampler.frequency)))
    }

    fn last_hotplug(&self, cpu: usize) -> u64 {
        let offset = cpu * size_of::<CpuState>() + offset_of!(CpuState, last_hotplug);
        self.states.word(offset).load(Acquire)
    }

    /// Hands over what the events have reported, and replaces those that hotplug has ended.
    pub fn drain(&mut self, gate: &Gate, mut take: impl FnMut(Time, SpaceChange)) -> Vec<Outage> {
        let mut outages = Vec::new();
        for cpu in 0..self.cpus.len() {
            let (step, watch) = (self.last_hotplug(cpu), &mut self.cpus[cpu]);
            let has_changed = std::mem::replace(&mut watch.last_hotplug, step) != step;
            let needs_event = watch.failed_at.is_some()
                || has_changed && !watch.event.as_ref().is_some_and(PerfEvent::is_running);
            if let Some(event) = &mut watch.event {
                event.drain(&mut take);
            }
            if needs_event {
                // Threads can move to a CPU only once its last step has made it active.
                let from = watch.failed_at.unwrap_or(Time(step));
                outages.extend(self.reopen(cpu, from, gate));
            }
        }
        outages
    }

    /// None if the CPU is offline, and so misses nothing.
    fn reopen(&mut self, cpu: usize, from: Time, gate: &Gate) -> Option<Outage> {
        let (opened, until, watch) = (self.open_on(cpu), gate.now(), &mut self.cpus[cpu]);
        let is_offline = matches!(opened, Ok(None));
        watch.failed_at = opened.is_err().then_some(until);
        watch.event = opened.unwrap_or(None);
        let loss = self.sampler.as_ref().map(|sampler| {
            let period = SECOND / u64::from(sampler.frequency);
            let lost =
                LossCounts { stack: until.since(from).div_ceil(period), ..LossCounts::default() };
            losses::event(LossCause::ProbeSkipped, Some(Cpu(cpu as u16)), from, until, lost)
        });
        (!is_offline).then_some(Outage { from, until, loss })
    }
}
