//! Counts the waits on some paths. One wait may lie on the paths of all the requests that queued
//! behind it, and only a sample of those paths is walked.

use foldhash::HashMap;
use ktrail_trace::{Serial, Time};

/// Further waits are counted each time that a path meets them.
const MAX_KNOWN: usize = 1 << 16;

/// A thread, and when its wait began.
pub type WaitId = (Serial, Time);

#[derive(Clone, Copy)]
pub struct Sighting {
    /// The whole length of the wait, of which the path may have only a part.
    pub ns: u64,
    /// How many waits like it this one stands for.
    pub weight: f64,
}

#[derive(Clone, Default)]
pub struct Waits {
    /// Those that another path may meet too.
    known: HashMap<WaitId, Sighting>,
    /// The number and the total length of the rest.
    count: f64,
    ns: f64,
    /// A path meets the pieces of one wait in a row. This is the latest, with the path's number.
    last: Option<(u64, WaitId)>,
}

impl Waits {
    /// Waits of unknown length.
    pub fn numbering(count: u64) -> Self {
        Self { count: count as f64, ..Self::default() }
    }

    pub fn add(&mut self, path: u64, id: WaitId, sighting: Sighting, may_be_shared: bool) {
        if self.last.replace((path, id)) != Some((path, id)) {
            self.see(id, sighting, may_be_shared);
        }
    }

    fn see(&mut self, id: WaitId, sighting: Sighting, may_be_shared: bool) {
        if let Some(known) = self.known.get_mut(&id) {
            // The sample can hardly miss a wait that so many paths share.
            known.weight = 1.0;
        } else if may_be_shared && self.known.len() < MAX_KNOWN {
            self.known.insert(id, sighting);
        } else {
            self.count += sighting.weight;
            self.ns += sighting.weight * sighting.ns as f64;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.known.iter().for_each(|(&id, &sighting)| self.see(id, sighting, true));
        (self.count, self.ns) = (self.count + other.count, self.ns + other.ns);
    }

    fn total(&self, each: fn(&Sighting) -> f64) -> f64 {
        // In whole thousandths, so that the order of the table cannot change the result.
        self.known.values().map(|it| (each(it) * 1000.0) as u128).sum::<u128>() as f64 / 1000.0
    }

    fn exact_count(&self) -> f64 {
        self.count + self.total(|it| it.weight)
    }

    pub fn count(&self) -> u64 {
        self.exact_count().round() as u64
    }

    pub fn mean_ns(&self) -> u64 {
        ((self.ns + self.total(|it| it.weight * it.ns as f64)) / self.exact_count().max(1.0)) as u64
    }
}
