//! Writes a ring by the probes' rules, in memory that stands in for the kernel's maps.

use std::{
    fs::File,
    io,
    mem::offset_of,
    sync::atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use ktrail_common::{
    config::CpuState,
    record::{Head, RecordType},
    ring::place,
};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::capture::{mapping::Mapping, ring::Ring};

pub struct Probe {
    pub cpu: usize,
    data: Mapping,
    states: Mapping,
    size: u64,
}

impl Probe {
    /// Each CPU's probe, and the ring that it writes.
    pub fn with_rings(cpus: usize, size: u32) -> io::Result<Vec<(Self, Ring)>> {
        let map = |each: usize| {
            let file = File::from(memfd_create("rings", MemfdFlags::CLOEXEC)?);
            file.set_len((cpus * each) as u64).map(|()| file)
        };
        let (rings, all_states) = (map(size as usize)?, map(size_of::<CpuState>())?);
        let pair = |cpu| {
            let data = Mapping::new(&rings, cpu * size as usize, size as usize)?;
            let states = Mapping::new(&all_states, 0, cpus * size_of::<CpuState>())?;
            let probe = Self { cpu, data, states, size: size.into() };
            Ok((probe, Ring::new(&rings, &all_states, cpu, size)?))
        };
        (0..cpus).map(pair).collect()
    }

    fn state(&self, offset: usize) -> &AtomicU64 {
        self.states.word(self.cpu * size_of::<CpuState>() + offset)
    }

    /// The position of `size` bytes, if there is room for them.
    pub fn reserve(&mut self, size: usize) -> Option<u64> {
        let from = self.state(offset_of!(CpuState, reserved)).load(Relaxed);
        let start = place(from, size as u64, self.size);
        if start + size as u64 > self.state(offset_of!(CpuState, limit)).load(Acquire) {
            return None;
        }
        if start != from {
            let hole = Head::new(0, 0, (start - from) as usize, RecordType::Nothing, 0);
            self.write(from, &bytemuck::cast::<_, [u64; 2]>(hole));
        }
        self.state(offset_of!(CpuState, reserved)).store(start + size as u64, Release);
        Some(start)
    }

    pub fn write(&mut self, position: u64, words: &[u64]) {
        for (offset, &word) in ((position % self.size) as usize..).step_by(8).zip(words) {
            self.data.word(offset).store(word, Relaxed);
        }
    }
}
