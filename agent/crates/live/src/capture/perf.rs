//! A perf event on each CPU. It drives the sampling probe, and its buffer reports executable
//! mappings, including those that exec makes, which no syscall shows.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::{AsRawFd, BorrowedFd, FromRawFd},
    sync::atomic::Ordering::{Acquire, Release},
};

use aya_obj::generated::perf_event_attr;
use ktrail_trace::{Name, SECOND, Tid, Time};

use super::{Mapping, Raw, mapping};

const DATA_SIZE: usize = 256 << 10;
/// Offsets in the buffer's first page.
const HEAD: usize = 1024;
const TAIL: usize = 1032;

pub struct PerfEvent {
    descriptor: File,
    buffer: mapping::Mapping,
}

impl PerfEvent {
    /// None if the CPU is offline. `sampler` is a probe and how often it runs each second.
    pub fn open(cpu: usize, sampler: Option<(BorrowedFd, u32)>) -> io::Result<Option<Self>> {
        const SOFTWARE: u32 = 1;
        const CPU_CLOCK: u64 = 0;
        const DUMMY: u64 = 9;
        const SAMPLE_TIME: u64 = 1 << 2;
        const TOTAL_TIME_ENABLED: u64 = 1;
        const CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;
        const SET_BPF: libc::Ioctl = 0x4004_2408;
        const ENABLE: libc::Ioctl = 0x2400;
        // SAFETY: the struct is plain integers.
        let mut attr: perf_event_attr = unsafe { std::mem::zeroed() };
        (attr.type_, attr.size) = (SOFTWARE, size_of_val(&attr) as u32);
        (attr.config, attr.__bindgen_anon_1.sample_period) =
            sampler.map_or((DUMMY, 0), |(_, hz)| (CPU_CLOCK, SECOND / u64::from(hz)));
        (attr.sample_type, attr.clockid) = (SAMPLE_TIME, libc::CLOCK_MONOTONIC);
        attr.read_format = TOTAL_TIME_ENABLED;
        type Set = fn(&mut perf_event_attr, u64);
        use perf_event_attr as A;
        let flags: [Set; _] = [
            A::set_disabled,
            A::set_mmap,
            A::set_mmap2,
            A::set_comm,
            A::set_comm_exec,
            A::set_task,
            A::set_sample_id_all,
            A::set_use_clockid,
        ];
        flags.iter().for_each(|set| set(&mut attr, 1));
        // SAFETY: the attributes state their own size, and the result is a new descriptor.
        let descriptor = match unsafe {
            libc::syscall(
                libc::SYS_perf_event_open,
                &raw const attr,
                -1,
                cpu as i32,
                -1,
                CLOSE_ON_EXEC,
            )
        } {
            -1 if io::Error::last_os_error().raw_os_error() == Some(libc::ENODEV) => {
                return Ok(None);
            }
            -1 => return Err(io::Error::last_os_error()),
            // SAFETY: nothing else owns it.
            descriptor => unsafe { File::from_raw_fd(descriptor as i32) },
        };
        let buffer = mapping::Mapping::new(&descriptor, 0, rustix::param::page_size() + DATA_SIZE)?;
        for (request, value) in
            sampler.map(|(probe, _)| (SET_BPF, probe.as_raw_fd())).into_iter().chain([(ENABLE, 0)])
        {
            // SAFETY: both requests take a number.
            if unsafe { libc::ioctl(descriptor.as_raw_fd(), request, value) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(Some(Self { descriptor, buffer }))
    }

    /// `perf_event_exit_cpu` switches an event off for good when its CPU goes offline. The only
    /// sign is that its time stands still.
    pub fn is_running(&self) -> bool {
        let time_enabled = || {
            let mut count_and_time = [0u64; 2];
            let read = (&self.descriptor).read_exact(bytemuck::bytes_of_mut(&mut count_and_time));
            read.ok().map(|()| count_and_time[1])
        };
        let before = time_enabled();
        time_enabled() > before
    }

    pub fn drain(&mut self, mut take: impl FnMut(Time, Raw)) {
        let (head, tail) =
            (self.buffer.word(HEAD).load(Acquire), self.buffer.word(TAIL).load(Acquire));
        let (start, len) = (tail as usize % DATA_SIZE, (head - tail) as usize);
        let (page, first) = (rustix::param::page_size(), len.min(DATA_SIZE - start));
        // SAFETY: the kernel does not write between the tail and the head.
        let bytes = unsafe {
            [self.buffer.bytes(page + start, first), self.buffer.bytes(page, len - first)].concat()
        };
        self.buffer.word(TAIL).store(head, Release);
        let mut rest = &bytes[..];
        while let Some(&[.., low, high]) = rest.first_chunk::<8>()
            && let Some(record) =
                rest.split_off(..usize::from(u16::from_ne_bytes([low, high])).max(8))
        {
            if let (Some(raw), Some(time)) = (decode(record), record.last_chunk()) {
                take(Time(u64::from_ne_bytes(*time)), raw);
            }
        }
    }
}

pub fn decode(record: &[u8]) -> Option<Raw> {
    const LOST: u32 = 2;
    const COMM: u32 = 3;
    const EXIT: u32 = 4;
    const FORK: u32 = 7;
    const MMAP2: u32 = 10;
    const BY_EXEC: u32 = 1 << 13;
    let word = |at: usize| Some(u32::from_ne_bytes(*record.get(at..)?.first_chunk()?));
    let long = |at: usize| Some(u64::from_ne_bytes(*record.get(at..)?.first_chunk()?));
    let pid = Tid(word(8)?);
    match word(0)? {
        LOST => Some(Raw::Gap),
        COMM if word(4)? & BY_EXEC != 0 => Some(Raw::Execed(pid)),
        EXIT if pid.0 == word(16)? => Some(Raw::Exited(pid)),
        FORK if pid.0 == word(16)? => Some(Raw::Forked { parent: Tid(word(12)?), child: pid }),
        MMAP2 => {
            let (start, path) = (long(16)?, Name::terminated(record.get(72..)?));
            let (end, offset, device, inode) =
                (start + long(24)?, long(32)?, (word(40)?, word(44)?), long(48)?);
            Some(Raw::Mapped(pid, Mapping { start, end, offset, device, inode, path }))
        }
        _ => None,
    }
}
