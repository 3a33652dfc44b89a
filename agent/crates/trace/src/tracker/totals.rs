//! The tracker's counts, which for a window or a part of a recording cover only that.

use super::Tracker;
use crate::{Event, Kind, LossCounts, Serial, Unreported};

/// Each CPU has one gap open at most, so only a crafted trace has more than this.
const MAX_OPEN_GAPS: usize = 1 << 12;

#[derive(Default)]
pub(crate) struct Totals {
    events: u64,
    lost: LossCounts,
    orphan_exits: u64,
    unreported: Unreported,
    idle_cpu_ns: Option<u64>,
}

impl Tracker {
    pub(crate) fn totals(&self) -> Totals {
        let Self { events, lost, orphan_exits, unreported, idle_cpu_ns, .. } = *self;
        Totals { events, lost, orphan_exits, unreported, idle_cpu_ns }
    }

    /// How long the machine's CPUs have been idle so far, all added up. A recording with waits notes
    /// this four times a second and at its end, so the edges of a window are that coarse. None if
    /// the trace does not tell.
    pub fn idle_cpu_ns(&self) -> Option<u64> {
        self.idle_cpu_ns
    }

    pub(crate) fn set_totals(&mut self, totals: Totals) {
        (self.events, self.lost) = (totals.events, totals.lost);
        (self.orphan_exits, self.unreported) = (totals.orphan_exits, totals.unreported);
        self.idle_cpu_ns = totals.idle_cpu_ns;
    }

    /// Counts from here on. A gap that is still open counts too.
    pub(super) fn begin_totals(&mut self) {
        let mut totals = Totals::default();
        for gap in self.open_gaps() {
            if let Kind::Loss(loss) = &gap.kind {
                totals.lost.add(loss.counts);
            }
        }
        self.lost_earlier = self.ever_lost();
        self.set_totals(totals);
    }

    /// At least the loss since the start of the recording.
    pub(super) fn ever_lost(&self) -> LossCounts {
        let mut lost = self.lost_earlier;
        lost.add(self.lost);
        lost
    }

    pub(super) fn keep_gap(&mut self, gap: &Event) {
        let now = self.now;
        self.gaps.retain(|gap| matches!(&gap.kind, Kind::Loss(loss) if loss.until > now));
        if self.gaps.len() < MAX_OPEN_GAPS {
            self.gaps.push(gap.clone());
        }
    }

    pub(super) fn open_gaps(&self) -> impl Iterator<Item = &Event> {
        self.gaps
            .iter()
            .filter(|gap| matches!(&gap.kind, Kind::Loss(loss) if loss.until > self.now))
    }

    /// Whether this traced thread ended a wait that crosses the end of a window, and was itself not
    /// traced until after that end. With [`crate::Reach::Waits`] the observer was only told its name.
    pub fn is_unfollowed(&self, thread: Serial) -> bool {
        self.unfollowed.contains(&thread)
    }
}
