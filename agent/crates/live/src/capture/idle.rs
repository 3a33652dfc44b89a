//! How long the machine's CPUs are idle, by the kernel's own account.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use ktrail_trace::{Kind, MILLISECOND, SECOND, Time};

const INTERVAL: u64 = 250 * MILLISECOND;

pub struct IdleCpus {
    /// The time of the latest reading, and its total.
    read_at: Time,
    total_ns: u64,
}

impl IdleCpus {
    /// None if /proc/stat cannot be read.
    pub fn start(now: Time) -> Option<Self> {
        Some(Self { read_at: now, total_ns: read()? })
    }

    /// The event for the time up to `now` if one is due, or up to the recording's `end`.
    pub fn poll(&mut self, now: Time, end: Option<Time>) -> Option<Kind> {
        if !end.map_or(now.since(self.read_at) >= INTERVAL, |end| end > self.read_at) {
            return None;
        }
        let total_ns = read()?;
        // The agent may notice the end late. The time since then is left out in proportion.
        let share = end.unwrap_or(now).since(self.read_at) as f64 / now.since(self.read_at) as f64;
        let ns = (total_ns.saturating_sub(self.total_ns) as f64 * share) as u64;
        *self = Self { read_at: now, total_ns };
        Some(Kind::CpuIdle { ns })
    }
}

/// The first line has `user nice system idle iowait` for all CPUs. One in I/O wait is idle too.
fn read() -> Option<u64> {
    let line = BufReader::new(File::open("/proc/stat").ok()?).lines().next()?.ok()?;
    let columns = line.strip_prefix("cpu ")?.split_whitespace().skip(3).take(2);
    let ticks: u64 = columns.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(ticks * (SECOND / rustix::param::clock_ticks_per_second()))
}
