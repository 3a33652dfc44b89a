//! Decides when to list the machine's descriptors, and spreads a long listing over many rounds.
//!
//! It runs on the draining thread, since a peer must be known before the event that names it is
//! made. An allowance of CPU time keeps it from holding up the draining.

use std::{
    fs::File,
    io::{ErrorKind, Read},
    os::fd::{AsFd, OwnedFd},
    time::{Duration, Instant},
};

use ktrail_common::resource::{Holding, Process};
use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
    time::{ClockId, clock_gettime},
};

use super::holders::{Holders, Link};
use crate::capture::programs::open_iterator;

/// The allowance grows by one part in this many of the time that passes.
const SHARE: u32 = 50;
/// The most that is spent at once.
const MAX_ALLOWANCE: Duration = Duration::from_millis(5);
/// The most that the first listing takes, while there is nothing to drain yet.
const FIRST_ALLOWANCE: Duration = Duration::from_millis(200);
/// A new pipe or connection often changes hands at once, by fork, exec or accept.
const SECOND_LOOK: Duration = Duration::from_millis(200);
/// The least time between listings when nothing new needs one, and how many times its cost.
const ROUTINE: Duration = Duration::from_secs(2);
const ROUTINE_SHARE: u32 = 1000;
/// Another process may have come to listen where a listing says that one does. So a listener is
/// believed only while the listing is recent, and then for a while if its process is still there.
const RECENT: Duration = Duration::from_secs(1);
const MAX_AGE: Duration = Duration::from_secs(60);

struct Listing {
    file: File,
    holders: Holders,
    /// What has been read of the next entry.
    rest: Vec<u8>,
    cost: Duration,
    was_wanted: bool,
}

pub struct Lister {
    link: OwnedFd,
    pub holders: Holders,
    finished: Instant,
    listing: Option<Listing>,
    /// Something is newer than the latest listing.
    is_wanted: bool,
    due: Option<Instant>,
    /// A listing has begun since the records that are being decoded were written.
    is_current: bool,
    /// The allowance is what has accrued since this time. Spending moves it forward.
    paid_until: Instant,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Lister {
    /// With `at_once`, it makes the first listing now.
    pub fn new(link: OwnedFd, at_once: bool) -> Self {
        let now = Instant::now();
        let mut lister = Self {
            link,
            holders: Holders::default(),
            finished: now,
            listing: None,
            is_wanted: at_once,
            due: None,
            is_current: false,
            paid_until: now.checked_sub(MAX_ALLOWANCE * SHARE).unwrap_or(now),
        };
        lister.spend(FIRST_ALLOWANCE);
        lister
    }

    /// The owner of the listener that a client has connected to.
    pub fn listener(&mut self, link: &Link) -> Option<Process> {
        let (owner, age) = (self.holders.listener(link)?, self.finished.elapsed());
        let is_there = |pid| test_kill_process(pid) != Err(Errno::SRCH);
        let is_there = || Pid::from_raw(owner.local_pid as i32).is_some_and(is_there);
        (age < RECENT || age < MAX_AGE && is_there()).then_some(owner)
    }

    /// This and [`Self::want`] return whether a listing has finished.
    pub fn begin_round(&mut self) -> bool {
        self.is_current = false;
        self.advance()
    }

    /// Asks for a listing that has what the latest record defines.
    pub fn want(&mut self) -> bool {
        // If one is wanted already, this round's allowance has been spent.
        !self.is_current && !std::mem::replace(&mut self.is_wanted, true) && self.advance()
    }

    /// No further listing is made until one is wanted.
    pub fn rest(&mut self) {
        self.due = None;
    }

    fn advance(&mut self) -> bool {
        let now = Instant::now();
        if self.listing.is_none() && !self.is_wanted && self.due.is_none_or(|due| now < due) {
            return false;
        }
        self.paid_until =
            self.paid_until.max(now.checked_sub(MAX_ALLOWANCE * SHARE).unwrap_or(now));
        let (before, allowance) = (cpu_time(), (now - self.paid_until) / SHARE);
        let has_finished = !allowance.is_zero() && self.spend(allowance);
        self.paid_until += (cpu_time() - before) * SHARE;
        has_finished
    }

    fn spend(&mut self, allowance: Duration) -> bool {
        let before = cpu_time();
        let Some(mut listing) = self.listing.take().or_else(|| self.begin()) else { return false };
        let is_whole = loop {
            match listing.read() {
                Ok(0) => break true,
                Err(error)
                    if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    log::debug!("cannot list the pipes and sockets: {error}");
                    return false;
                }
                _ if cpu_time() - before >= allowance => break false,
                _ => {}
            }
        };
        listing.cost += cpu_time() - before;
        if !is_whole {
            self.listing = Some(listing);
            return false;
        }
        (self.holders, self.finished) = (listing.holders, Instant::now());
        self.holders.sort();
        let pause = if listing.was_wanted {
            SECOND_LOOK
        } else {
            ROUTINE.max(listing.cost * ROUTINE_SHARE)
        };
        self.due = Some(self.finished + pause);
        true
    }

    fn begin(&mut self) -> Option<Listing> {
        let was_wanted = std::mem::take(&mut self.is_wanted);
        if !was_wanted && self.due.take().is_none() {
            return None;
        }
        self.is_current = true;
        let file = open_iterator(self.link.as_fd());
        let file = file
            .inspect_err(|error| log::debug!("cannot list the pipes and sockets: {error}"))
            .ok()?;
        Some(Listing {
            file,
            holders: Holders::default(),
            rest: Vec::new(),
            cost: Duration::ZERO,
            was_wanted,
        })
    }
}

impl Listing {
    /// Takes in some entries, and returns how many bytes it read.
    fn read(&mut self) -> std::io::Result<usize> {
        let mut buffer = [0; 64 * size_of::<Holding>()];
        let len = self.file.read(&mut buffer)?;
        self.rest.extend_from_slice(&buffer[..len]);
        let (entries, rest) = self.rest.as_chunks::<{ size_of::<Holding>() }>();
        entries.iter().for_each(|entry| self.holders.add(&bytemuck::pod_read_unaligned(entry)));
        self.rest.drain(..self.rest.len() - rest.len());
        Ok(len)
    }
}
