//! Made-up rings of any number of CPUs, to measure the merge on a machine that has few.

use std::io;

use ktrail_common::record::{Head, RecordType};
use ktrail_trace::{Cpu, Event, Feature, Features, Meta, Source, Time};

use super::{
    Options, Target,
    decode::Decoder,
    merge::{Front, Merge, Stream},
};

/// A thread that makes one call after another, at uneven times.
struct Busy {
    /// A head, the call's number, and three arguments or a result.
    record: [u64; 6],
    cpu: u32,
    now: u64,
    left: u64,
    noise: u64,
}

impl Stream for Busy {
    fn front(&mut self) -> Front {
        if self.left == 0 { Front::Empty } else { Front::At(Time(self.now)) }
    }

    fn pop(&mut self, take: impl FnOnce(&[u8])) {
        let kind =
            if self.left.is_multiple_of(2) { RecordType::SysEnter } else { RecordType::SysExit };
        let head = Head::new(self.cpu, self.now, size_of_val(&self.record), kind, 1000 + self.cpu);
        [self.record[0], self.record[1]] = bytemuck::cast(head);
        take(bytemuck::bytes_of(&self.record));
        self.noise = self.noise.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (self.now, self.left) = (self.now + 200 + (self.noise >> 52), self.left - 1);
    }
}

/// The events of all CPUs alternate, which is the merge's worst case.
pub struct Synthetic {
    meta: Meta,
    merge: Merge<Busy>,
    decoder: Decoder,
}

impl Synthetic {
    pub fn new(cpus: u16, events: u64) -> Self {
        let left = (events / u64::from(cpus)) & !1;
        let busy = |cpu: u16| Busy {
            record: [0, 0, 0, 3, 0x7f00_0000_1000 + (u64::from(cpu) << 20), 4096],
            cpu: cpu.into(),
            now: 0,
            left,
            noise: cpu.into(),
        };
        let mut merge = Merge::new((0..cpus).map(busy).collect(), Time(0));
        merge.begin_round(Time::MAX);
        let meta = Meta {
            features: Features::from_iter([Feature::Syscalls]),
            cpus: cpus.into(),
            ..Meta::default()
        };
        Self {
            meta,
            merge,
            decoder: Decoder::new(false, cpus.into(), Options::new(Target::System)),
        }
    }
}

impl Source for Synthetic {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        batch.clear();
        self.merge.run(Time::MAX, super::live::BATCH, |cpu, ts, record| {
            self.decoder.decode(Cpu(cpu as u16), ts, record, batch)
        });
        Ok(!batch.is_empty())
    }
}
