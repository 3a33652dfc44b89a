//! Runs the probes' census of sockets, on a thread of its own, since it takes as long as the
//! machine has open files. It also decides whether the probe on TCP segments is worth its cost.

use std::{
    io::{self, Read},
    mem::offset_of,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    sync::{
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

use aya_obj::generated::bpf_cmd;
use ktrail_common::socket::Census;
use rustix::time::{ClockId, clock_gettime};

use crate::capture::{
    mapping::Mapping,
    programs::{create, link_iterator, open_iterator},
};

const SHORTEST_PERIOD: Duration = Duration::from_millis(200);
/// The census takes at most one part in this many of a CPU.
const DUTY: u32 = 100;

pub struct CensusTaker {
    /// The link of the iterator.
    iterator: OwnedFd,
    segment_probe: OwnedFd,
    /// The link of that probe, while it is attached.
    segment_link: Option<OwnedFd>,
    shared: Mapping,
    has_transfers: bool,
}

impl CensusTaker {
    /// Takes the two programs, which are loaded, and the map of their [`Census`].
    pub fn new(
        iterator: impl AsFd,
        segment_probe: impl AsFd,
        map: impl AsFd,
        has_transfers: bool,
    ) -> io::Result<Self> {
        let iterator = link_iterator(iterator.as_fd())?;
        let (segment_probe, shared) = (
            segment_probe.as_fd().try_clone_to_owned()?,
            Mapping::new(map, 0, size_of::<Census>())?,
        );
        let mut taker = Self { iterator, segment_probe, segment_link: None, shared, has_transfers };
        taker.word(offset_of!(Census, has_transfers)).store(has_transfers.into(), SeqCst);
        taker.probe_segments(has_transfers)?;
        Ok(taker)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        self.shared.word(offset)
    }

    /// The census goes on until the result is dropped.
    pub fn start(mut self) -> io::Result<Sender<()>> {
        let (stop, stopped) = mpsc::channel();
        thread::Builder::new().name("ktrail-census".into()).spawn(move || {
            let cpu_time =
                || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
            let mut earlier_cost = Duration::ZERO;
            loop {
                let before = cpu_time();
                if let Err(error) = self.round() {
                    return log::warn!(
                        "cannot look at sockets, so hold-ups may be missed: {error}"
                    );
                }
                // One slow round, as the first is with cold caches, does not put off the next.
                let cost = cpu_time().saturating_sub(before);
                let period = SHORTEST_PERIOD.max(cost.min(earlier_cost) * DUTY);
                earlier_cost = cost;
                if stopped.recv_timeout(period) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        })?;
        Ok(stop)
    }

    fn round(&mut self) -> io::Result<()> {
        let mut run = open_iterator(self.iterator.as_fd())?;
        // The program writes to the rings, and nothing here. The kernel answers EAGAIN after many files.
        while let Err(error) = run.read_to_end(&mut Vec::new()) {
            if error.kind() != io::ErrorKind::WouldBlock {
                return Err(error);
            }
        }
        self.word(offset_of!(Census, rounds)).fetch_add(1, SeqCst);
        let take = |offset| self.word(offset).swap(0, SeqCst);
        let connections = take(offset_of!(Census, connections));
        let with_nagle = take(offset_of!(Census, with_nagle));
        let has_held = self.word(offset_of!(Census, has_held)).load(SeqCst) != 0;
        // Times of requests must include the first hold. Otherwise the probe waits for a sign of one.
        let may_hold = if connections == 0 { self.segment_link.is_some() } else { with_nagle > 0 };
        self.probe_segments(has_held || self.has_transfers && may_hold)
    }

    fn probe_segments(&mut self, is_wanted: bool) -> io::Result<()> {
        if !is_wanted {
            self.segment_link = None;
        } else if self.segment_link.is_none() {
            // SAFETY: the command reads this member, and a name that may be null.
            self.segment_link = Some(unsafe {
                create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |request| {
                    request.raw_tracepoint.prog_fd = self.segment_probe.as_raw_fd() as u32;
                })?
            });
        }
        Ok(())
    }
}
