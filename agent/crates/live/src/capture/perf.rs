//! A perf event on each CPU. It drives the sampling probe, and its buffer reports executable
//! mappings, including those that exec makes, which no syscall shows.

use std::{
    fs::File,
    io::{self, Read},
    mem::offset_of,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd},
    sync::{
        LazyLock,
        atomic::Ordering::{Acquire, Release},
    },
};

use aya_obj::generated::{perf_event_attr, perf_event_mmap_page};
use byteorder::NativeEndian;
use ktrail_trace::{Name, SECOND, Tid, Time};
use linux_perf_event_reader::{
    Endianness, EventRecord, Mmap2FileId, PerfEventAttr, PerfEventHeader, RawEventRecord,
    ReadFormat, RecordParseInfo, RecordType, SampleFormat,
    constants::{
        PERF_COUNT_SW_CPU_CLOCK, PERF_COUNT_SW_DUMMY, PERF_RECORD_MISC_MMAP_BUILD_ID,
        PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT,
    },
};

use super::{Mapping, SpaceChange, mapping};

const DATA_SIZE: usize = 256 << 10;
/// Offsets in the buffer's first page.
const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

/// The layout of the records, which is the same whether or not the event samples.
static LAYOUT: LazyLock<RecordParseInfo> = LazyLock::new(|| {
    let attr = attributes(None);
    // SAFETY: the struct began as zeroes, and the kernel's ABI leaves no padding in it.
    let bytes = unsafe { std::slice::from_raw_parts((&raw const attr).cast(), size_of_val(&attr)) };
    let (attr, _) = PerfEventAttr::parse::<&[u8], NativeEndian>(bytes).expect("valid attributes");
    RecordParseInfo::new(&attr, Endianness::NATIVE)
});

/// The event samples `hz` times a second, or else only reports mappings.
fn attributes(hz: Option<u32>) -> perf_event_attr {
    // SAFETY: the struct is plain integers.
    let mut attr: perf_event_attr = unsafe { std::mem::zeroed() };
    (attr.type_, attr.size) = (PERF_TYPE_SOFTWARE, size_of_val(&attr) as u32);
    (attr.config, attr.__bindgen_anon_1.sample_period) =
        hz.map_or((PERF_COUNT_SW_DUMMY, 0), |hz| (PERF_COUNT_SW_CPU_CLOCK, SECOND / u64::from(hz)));
    (attr.sample_type, attr.clockid) = (SampleFormat::TIME.bits(), libc::CLOCK_MONOTONIC);
    attr.read_format = ReadFormat::TOTAL_TIME_ENABLED.bits();
    attr.set_disabled(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_task(1);
    attr.set_sample_id_all(1);
    attr.set_use_clockid(1);
    attr
}

fn open(attr: &perf_event_attr, cpu: usize) -> io::Result<File> {
    const CLOSE_ON_EXEC: libc::c_ulong = 1 << 3;
    // SAFETY: the attributes state their own size, and the result is a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_perf_event_open, attr, -1, cpu as i32, -1, CLOSE_ON_EXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor as i32)),
        }
    }
}

/// An event on a tracepoint, or on nothing, that is never enabled. A probe on it runs all the same.
pub fn open_idle(tracepoint: Option<u64>) -> io::Result<File> {
    // SAFETY: the struct is plain integers.
    let mut attr: perf_event_attr = unsafe { std::mem::zeroed() };
    (attr.type_, attr.config) = tracepoint
        .map_or((PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY), |id| (PERF_TYPE_TRACEPOINT, id));
    attr.size = size_of_val(&attr) as u32;
    attr.set_disabled(1);
    open(&attr, rustix::thread::sched_getcpu())
}

pub struct PerfEvent {
    descriptor: File,
    buffer: mapping::Mapping,
}

impl PerfEvent {
    /// None if the CPU is offline. `sampler` is a probe and how often it runs each second.
    pub fn open(cpu: usize, sampler: Option<(BorrowedFd, u32)>) -> io::Result<Option<Self>> {
        const SET_BPF: libc::Ioctl = 0x4004_2408;
        const ENABLE: libc::Ioctl = 0x2400;
        let descriptor = match open(&attributes(sampler.map(|(_, hz)| hz)), cpu) {
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(None),
            opened => opened?,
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

    pub fn drain(&mut self, take: impl FnMut(Time, SpaceChange)) {
        let (head, tail) =
            (self.buffer.word(HEAD).load(Acquire), self.buffer.word(TAIL).load(Acquire));
        let (start, len) = (tail as usize % DATA_SIZE, (head - tail) as usize);
        let (page, first) = (rustix::param::page_size(), len.min(DATA_SIZE - start));
        // SAFETY: the kernel does not write between the tail and the head.
        let bytes = unsafe {
            [self.buffer.bytes(page + start, first), self.buffer.bytes(page, len - first)].concat()
        };
        self.buffer.word(TAIL).store(head, Release);
        decode(&bytes, take);
    }
}

/// Hands on what a run of records says of address spaces.
pub fn decode(mut records: &[u8], mut take: impl FnMut(Time, SpaceChange)) {
    while let Ok(header) = PerfEventHeader::parse::<_, NativeEndian>(&mut records)
        && let Some(len) = usize::from(header.size).checked_sub(PerfEventHeader::STRUCT_SIZE)
        && let Some(body) = records.split_off(..len)
    {
        let record =
            RawEventRecord::new(RecordType(header.type_), header.misc, body.into(), *LAYOUT);
        if let Some((ns, change)) = record.timestamp().zip(change(&record)) {
            take(Time(ns), change);
        }
    }
}

fn change(record: &RawEventRecord) -> Option<SpaceChange> {
    // Another tool that asks for build ids makes some kernels set this flag in our records too,
    // though they hold the inode that we asked for (`perf_event_mmap_output`).
    let misc = match record.record_type {
        RecordType::MMAP2 => record.misc & !PERF_RECORD_MISC_MMAP_BUILD_ID,
        _ => record.misc,
    };
    let tid = |id: i32| Tid(id as u32);
    Some(match (RawEventRecord { misc, ..*record }).parse().ok()? {
        EventRecord::Lost(_) => SpaceChange::Gap,
        EventRecord::Comm(comm) if comm.is_execve => SpaceChange::Execed(tid(comm.pid)),
        EventRecord::Exit(task) if task.pid == task.tid => SpaceChange::Exited(tid(task.pid)),
        EventRecord::Fork(task) if task.pid == task.tid => {
            SpaceChange::Forked { parent: tid(task.ppid), child: tid(task.pid) }
        }
        EventRecord::Mmap2(map) => {
            let Mmap2FileId::InodeAndVersion(file) = map.file_id else { return None };
            let mapping = Mapping {
                start: map.address,
                end: map.address.checked_add(map.length)?,
                offset: map.page_offset,
                device: (file.major, file.minor),
                inode: file.inode,
                path: Name::new(map.path.as_slice()),
            };
            SpaceChange::Mapped(tid(map.pid), mapping)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A record as perf_event_open(2) lays it out on a little-endian machine, with its time last.
    fn record(kind: u32, misc: u32, body: &[u32], ns: u32) -> Vec<u32> {
        let size = 16 + size_of_val(body) as u32;
        [&[kind, size << 16 | misc], body, &[ns, 0]].concat()
    }

    #[test]
    fn records_give_the_changes_of_processes_and_not_of_threads() {
        let path = u32::from_ne_bytes(*b"/so\0");
        let mmap2 = [7, 8, 0x1000, 0, 0x2000, 0, 0x3000, 0, 254, 1, 99, 0, 0, 0, 5, 2, path, 0];
        let records = [
            record(7, 0, &[7, 1, 7, 1, 0, 0], 10),
            record(7, 0, &[7, 7, 8, 7, 0, 0], 11),
            record(3, 1 << 13, &[7, 7, path, 0], 12),
            record(3, 0, &[7, 7, path, 0], 13),
            record(10, PERF_RECORD_MISC_MMAP_BUILD_ID.into(), &mmap2, 14),
            record(4, 0, &[7, 1, 8, 1, 0, 0], 15),
            record(4, 0, &[7, 1, 7, 1, 0, 0], 16),
            record(2, 0, &[0, 0, 3, 0], 17),
        ];
        let mut changes = Vec::new();
        decode(bytemuck::cast_slice(&records.concat()), |ts, change| changes.push((ts.0, change)));
        let mapping = Mapping {
            start: 0x1000,
            end: 0x3000,
            offset: 0x3000,
            device: (254, 1),
            inode: 99,
            path: Name::new("/so"),
        };
        let expected = [
            (10, SpaceChange::Forked { parent: Tid(1), child: Tid(7) }),
            (12, SpaceChange::Execed(Tid(7))),
            (14, SpaceChange::Mapped(Tid(7), mapping)),
            (16, SpaceChange::Exited(Tid(7))),
            (17, SpaceChange::Gap),
        ];
        assert_eq!(changes, expected);
    }
}
