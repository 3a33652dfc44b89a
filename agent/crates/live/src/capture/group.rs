//! A few CPUs' rings, which one thread drains. It shares nothing that is written with other groups.

use ktrail_common::record::RecordType;
use ktrail_trace::{Cpu, Time, store::CallStreams};

use super::{
    calls::QuietCalls,
    resources::Tickets,
    ring::{Front, Place, Ring},
};

/// A record that waits in its ring for the decoder.
#[derive(Clone, Copy)]
pub struct Listed {
    pub ts: Time,
    pub cpu: Cpu,
    pub place: Place,
}

pub struct Group {
    pub rings: Vec<Ring>,
    pub first_cpu: usize,
    /// The records of the latest step, in time order.
    pub listed: Vec<Listed>,
    /// That step has every record up to this time.
    pub reached: Time,
    /// Where its quiet calls go. Without these, they are listed too.
    pub calls: Option<CallStreams>,
    /// The time of each ring's latest listed record.
    latest: Vec<Time>,
    /// Records that came after later ones, and were given their time.
    pub late: u64,
}

/// What all groups are to do.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// Everything up to this time has been handed on.
    pub now: Time,
    pub until: Time,
    /// No record that was listed earlier is still needed.
    pub may_release: bool,
    pub tickets: &'a Tickets,
}

impl Group {
    pub fn new(rings: Vec<Ring>, first_cpu: usize) -> Self {
        let (latest, listed) = (vec![Time(0); rings.len()], Vec::new());
        Self { rings, first_cpu, listed, reached: Time(0), calls: None, latest, late: 0 }
    }

    pub fn backlog(&self) -> u64 {
        self.rings.iter().map(Ring::backlog).sum()
    }

    /// Lists or packs each record of the step. It reads one ring after another, which the CPU can prefetch.
    pub fn advance(&mut self, Step { now, until, may_release, tickets }: Step) {
        let mut packer = self.calls.as_ref().map(CallStreams::lock);
        let mut quiet = packer.as_deref_mut().map(|packer| QuietCalls { packer, tickets, until });
        self.reached = until;
        for ((ring, latest), cpu) in
            self.rings.iter_mut().zip(&mut self.latest).zip(self.first_cpu..)
        {
            if may_release {
                ring.release(false);
            }
            *latest = now.max(*latest);
            loop {
                let (ts, head) = match ring.front() {
                    Front::Record(ts, head) if ts <= until => (ts, head),
                    Front::Busy => break self.reached = self.reached.min(*latest),
                    Front::Record(..) | Front::Empty => break,
                };
                self.late += u64::from(ts < *latest);
                *latest = ts.max(*latest);
                let (cpu, place) = (Cpu(cpu as u16), ring.pop(&head));
                self.listed.push(Listed { ts: *latest, cpu, place });
                if let (Some(quiet), RecordType::SysExit) = (&mut quiet, head.kind()) {
                    quiet.pack_after(cpu, ring, place, *latest);
                }
            }
        }
        // The sort is stable, and merges the rings' runs.
        self.listed.sort_by_key(|listed| listed.ts);
    }
}
