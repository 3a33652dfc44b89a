//! What the draining thread does: it fills the window, and hands out snapshots and readings.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use ktrail_analysis::{metrics::Metrics, triggers::Triggers};
use ktrail_live::capture::Gate;
use ktrail_trace::{Meta, Observer, Time, Tracker, ignore_done, store::Window};

use super::{memory::Memory, reading::Reading, server::Scrapes, snapshots::Snapshots};
use crate::session::feed::Capture;

/// The aftermath may take this fraction of the window's memory, so that the lead-up stays.
const AFTERMATH_SHARE: u64 = 4;

pub struct Recorder {
    pub window: Window,
    pub memory: Memory,
    pub triggers: Triggers,
    pub metrics: Option<(Metrics, Scrapes)>,
    pub snapshots: Snapshots,
    pub gate: Arc<Gate>,
    /// SIGUSR1 has come.
    pub signalled: Arc<AtomicBool>,
}

impl Recorder {
    /// Runs until the source ends. A snapshot that is under way then has a shorter aftermath.
    pub fn run(&mut self, source: &mut dyn Capture) -> io::Result<Tracker> {
        let (mut tracker, mut batch) = (Tracker::new(source.meta().clone()), Vec::new());
        // The bytes packed when the pending snapshot fired, and when a waiting scrape came.
        let (mut packed, mut asked) = (None, None);
        while source.read(&mut batch)? {
            let metrics = self.metrics.as_mut().map(|(metrics, _)| metrics);
            let mut observers = (&mut self.window, (&mut self.triggers, metrics));
            ignore_done(batch.iter().try_for_each(|event| tracker.apply(event, &mut observers)))?;
            ignore_done(self.memory.forget_threads(&mut tracker, &self.gate, &mut observers))?;
            self.memory.forget_definitions(&mut tracker, source, observers.0);
            ignore_done(observers.batch_ended(&tracker))?;
            if self.is_snapshot_due(tracker.now, &mut packed) {
                self.take_snapshot(&tracker)?;
            }
            self.answer_scrapes(&tracker, &mut asked);
        }
        self.take_snapshot(&tracker)?;
        Ok(tracker)
    }

    fn is_snapshot_due(&mut self, now: Time, packed: &mut Option<u64>) -> bool {
        if self.signalled.swap(false, Relaxed) {
            self.triggers.request(self.gate.now());
        }
        let pending = self.triggers.pending();
        // A wait that has yet to break its rule needs its lead-up too.
        let limits = self.triggers.rules.iter().map(|(rule, _)| rule.limit_ns);
        let unbroken = Time(now.0.saturating_sub(limits.max().unwrap_or(0)));
        self.window.anchor = Some(pending.map_or(unbroken, |(moment, _)| moment));
        *packed = pending.and(packed.or(Some(self.window.packed_bytes)));
        let Some(((_, due), before)) = pending.zip(*packed) else { return false };
        let is_crowding = self.window.packed_bytes - before > self.window.memory / AFTERMATH_SHARE;
        if is_crowding && self.snapshots.is_busy() {
            self.triggers.take(now);
            self.snapshots.give_up();
        }
        let is_due = is_crowding || now >= due && !self.snapshots.is_busy();
        packed.take_if(|_| is_due).is_some()
    }

    fn take_snapshot(&mut self, tracker: &Tracker) -> io::Result<()> {
        let Some(trigger) = self.triggers.take(tracker.now) else { return Ok(()) };
        let excerpt = self.window.excerpt()?;
        // The wall clock may have been set since the daemon started.
        let wall_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let wall_start_ns = wall_ns.saturating_sub(self.gate.now().since(excerpt.start));
        let meta = Meta { wall_start_ns, ..tracker.meta.starting_at(excerpt.start) };
        self.snapshots.write(excerpt, meta, trigger);
        Ok(())
    }

    /// A reading has all that happened before it was asked for, so there is at most one a round.
    fn answer_scrapes(&self, tracker: &Tracker, asked: &mut Option<Time>) {
        let Some((metrics, scrapes)) = &self.metrics else { return };
        if asked.is_none() && scrapes.take_request() {
            *asked = Some(self.gate.now());
        }
        if asked.take_if(|asked| *asked <= tracker.now).is_some() {
            let health = self.gate.health();
            scrapes.answer(Reading {
                rows: metrics.rows.clone(),
                requests: metrics.requests.rows(),
                events: tracker.events,
                lost: tracker.lost.total(),
                unreported: tracker.unreported,
                window_ns: tracker.now.since(self.window.start()),
                window_bytes: self.window.bytes(),
                ring_bytes: health.rings as u64 * u64::from(health.ring_size),
                rules: self
                    .triggers
                    .rules
                    .iter()
                    .map(|(rule, waits)| (rule.text.clone(), *waits))
                    .collect(),
                snapshots: self.snapshots.tally.read(),
            });
        }
    }
}
