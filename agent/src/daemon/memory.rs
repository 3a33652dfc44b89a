//! Keeps the daemon within `--memory`: it forgets what is dead, and gives the window what is left.

use ktrail_live::{capture::Gate, enrich::LostExits};
use ktrail_trace::{Flow, Observer, SECOND, Time, Tracker, store::Window};

use crate::session::{feed::Capture, release_free_heap};

/// However large the symbol tables in use are, the window keeps this fraction of the budget.
const MIN_WINDOW_SHARE: u64 = 2;
const SHARING_INTERVAL: u64 = SECOND;

pub struct Memory {
    budget: u64,
    /// The most that the window may take, since a snapshot must fit in `--max-size`.
    window_limit: u64,
    lost_exits: LostExits,
    /// The events that had been lost at the last look.
    lost: u64,
    /// When the window was last given its share.
    shared_out: Time,
}

impl Memory {
    pub fn new(budget: u64, window_limit: u64) -> Self {
        let (lost_exits, lost, shared_out) = Default::default();
        Self { budget, window_limit, lost_exits, lost, shared_out }
    }

    /// Call this between batches, and before the window makes a checkpoint.
    pub fn forget_definitions(
        &mut self,
        tracker: &mut Tracker,
        source: &mut dyn Capture,
        window: &mut Window,
    ) {
        if window.is_segment_full() || source.is_over_budget() {
            tracker.forget_unused_definitions();
            source.forget_all_but(&tracker.symbols);
        }
        if tracker.now.since(self.shared_out) >= SHARING_INTERVAL {
            self.shared_out = tracker.now;
            let left = self.budget.saturating_sub(source.kept_bytes());
            window.memory = left.max(self.budget / MIN_WINDOW_SHARE).min(self.window_limit);
            release_free_heap();
        }
    }

    /// Ends the threads whose exits were lost.
    pub fn forget_threads(
        &mut self,
        tracker: &mut Tracker,
        gate: &Gate,
        observer: &mut impl Observer,
    ) -> Flow {
        if std::mem::replace(&mut self.lost, tracker.lost.total()) != self.lost {
            self.lost_exits.events_were_lost();
        }
        let known = tracker.threads().map(|thread| thread.tid);
        for tid in self.lost_exits.find(known, tracker.now, || gate.now()) {
            tracker.give_up_on(tid, observer)?;
        }
        Ok(())
    }
}
