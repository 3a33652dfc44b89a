//! What `top` remembers from one frame to the next.

use std::{cmp::Reverse, collections::VecDeque, sync::Arc};

use foldhash::HashMap;
use ktrail_trace::{Identity, Serial, Syscall};

use crate::{
    intervals::Frame,
    syscalls::{Row, Stats},
};

const TOP: usize = 10;
/// Enough for the widest window.
pub const PLOT_LENGTH: usize = 1024;

/// A pair's busiest interval.
#[derive(Clone)]
pub struct Record {
    pub who: Arc<Identity>,
    pub syscall: Syscall,
    pub calls: u64,
    pub mean_ns: Option<u64>,
    pub interval: u64,
}

#[derive(Clone, Default)]
pub struct Ledger {
    /// Most calls first, and the newer of equals.
    pub top_ten: Vec<Record>,
    /// Only the calls that have names.
    pub by_syscall: HashMap<Syscall, Stats>,
    by_thread: HashMap<Serial, u64>,
    /// The thread with the most calls.
    pub busiest: Option<(Arc<Identity>, u64)>,
    /// Each interval's calls and length, the latest last.
    pub plot: VecDeque<(u64, u64)>,
}

impl Ledger {
    pub fn absorb(&mut self, frame: &Frame) {
        let mut active: Vec<_> = frame.rows.iter().filter(|row| !row.interval.is_empty()).collect();
        for row in active.iter().filter(|row| row.syscall.known_name().is_some()) {
            self.by_syscall.entry(row.syscall).or_default().merge(&row.interval);
        }
        active.retain(|row| row.interval.calls > 0 && !row.who.is_others());
        active.sort_by_key(|row| Reverse(row.interval.calls));
        active.iter().take(TOP).for_each(|row| self.offer(row, frame.number));
        for row in active {
            let calls = self.by_thread.entry(row.who.serial).or_default();
            *calls += row.interval.calls;
            if self.busiest.as_ref().is_none_or(|busiest| *calls > busiest.1) {
                self.busiest = Some((row.who.clone(), *calls));
            }
        }
        if self.by_thread.len() > 2 * frame.rows.len() {
            let kept =
                frame.rows.iter().filter_map(|row| self.by_thread.remove_entry(&row.who.serial));
            self.by_thread = kept.collect();
        }
        if self.plot.len() == PLOT_LENGTH {
            self.plot.pop_front();
        }
        self.plot.push_back((frame.calls(), frame.ns()));
    }

    fn offer(&mut self, row: &Row, interval: u64) {
        let (calls, mean_ns) = (row.interval.calls, row.interval.mean_ns());
        let is_same =
            |record: &Record| (record.who.serial, record.syscall) == (row.who.serial, row.syscall);
        if !self.top_ten.iter().any(|record| is_same(record) && record.calls >= calls) {
            self.top_ten.retain(|record| !is_same(record));
            let record =
                Record { who: row.who.clone(), syscall: row.syscall, calls, mean_ns, interval };
            self.top_ten
                .insert(self.top_ten.partition_point(|record| record.calls > calls), record);
            self.top_ten.truncate(TOP);
        }
    }

    /// Forgets all but the plot.
    pub fn clear(&mut self) {
        *self = Self { plot: std::mem::take(&mut self.plot), ..Self::default() };
    }
}
