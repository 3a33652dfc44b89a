//! Each CPU's busy and idle time, in a trace of the whole system.

use ktrail_trace::{
    Cpu, Event, Flow, Kind, Meta, Observer, RunState, Selection, Tid, Time, Tracker,
};
use serde::Serialize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CpuTime {
    pub cpu: Cpu,
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub unknown_ns: u64,
    pub switches: u64,
    #[serde(skip)]
    since: Time,
    /// None after a gap, until a switch or a running thread tells.
    #[serde(skip)]
    busy: Option<bool>,
}

impl CpuTime {
    fn close(&mut self, at: Time, window: &Selection) {
        let ns = window.clip(self.since, at).map_or(0, |(from, to)| to.since(from));
        match self.busy {
            Some(true) => self.busy_ns += ns,
            Some(false) => self.idle_ns += ns,
            None => self.unknown_ns += ns,
        }
        self.since = self.since.max(at);
    }
}

/// It needs the switches of every thread, so it goes beside [`ktrail_trace::Selected`].
pub struct Cpus {
    cpus: Vec<CpuTime>,
}

impl Cpus {
    pub fn new(meta: &Meta) -> Self {
        // A CPU that never switches is idle, unless a thread is found running on it.
        let cpu = |cpu| CpuTime {
            cpu: Cpu(cpu),
            since: meta.start,
            busy: Some(false),
            ..CpuTime::default()
        };
        Self { cpus: (0..meta.cpus.min(u16::MAX.into()) as u16).map(cpu).collect() }
    }

    pub fn finish(mut self, tracker: &Tracker) -> Vec<CpuTime> {
        let selection = tracker.selection();
        self.cpus.iter_mut().for_each(|cpu| cpu.close(tracker.now, selection));
        self.cpus.retain(|cpu| selection.cpu(cpu.cpu));
        self.cpus
    }
}

impl Observer for Cpus {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let selection = tracker.selection();
        match &event.kind {
            Kind::Loss(loss) if loss.counts.breaks_states() => {
                for cpu in &mut self.cpus {
                    cpu.close(tracker.now, selection);
                    cpu.busy = None;
                    cpu.close(loss.until, selection);
                }
            }
            Kind::Switch(switch) => {
                // A CPU that was hot-added is not among those that the trace began with.
                for added in self.cpus.len()..=event.cpu.0.into() {
                    let (cpu, since) = (Cpu(added as u16), tracker.meta.start);
                    self.cpus.push(CpuTime { cpu, since, ..CpuTime::default() });
                }
                let cpu = &mut self.cpus[usize::from(event.cpu.0)];
                cpu.switches += u64::from((selection.from..=selection.to).contains(&event.ts));
                if !tracker.in_state_gap() {
                    cpu.busy = Some(event.tid != Tid::IDLE);
                    cpu.close(tracker.now, selection);
                    cpu.busy = Some(switch.next != Tid::IDLE);
                }
            }
            Kind::Status(_) => {
                if let Some(thread) = tracker
                    .thread(event.tid)
                    .filter(|thread| thread.state == Some(RunState::Running))
                    && let Some(cpu) = self.cpus.get_mut(usize::from(thread.cpu.0))
                {
                    cpu.busy = Some(true);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::testing::*;

    use super::*;

    #[test]
    fn a_gap_is_neither_busy_nor_idle() {
        let mut script = Script::new();
        script.at(10).switch(1, ASLEEP, 0).at(30).switch(0, RunState::Runnable, 1).at(35).gap(50);
        script.at(70).switch(2, ASLEEP, 0).at(100).tick();
        let mut cpus = Cpus::new(&script.meta);
        let tracker = script.replay(&mut cpus);
        let times =
            cpus.finish(&tracker).into_iter().map(|cpu| [cpu.busy_ns, cpu.idle_ns, cpu.unknown_ns]);
        assert_eq!(times.collect::<Vec<_>>(), [[35, 50, 15], [0, 35, 65]]);
    }
}
