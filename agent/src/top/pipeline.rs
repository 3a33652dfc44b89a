//! Takes `top`'s events to its display, its log and its recording.

use std::{
    io::{self, Write},
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use ktrail_analysis::intervals::{Frame, Intervals, Sink};
use ktrail_formats::legacy::ktop;
use ktrail_live::capture::Gate;
use ktrail_trace::{
    Flow, Halt, Integrity, Meta, Observer, Reach, Selected, Selection, Source, Tracker,
    replay_window,
};

use super::recorder::Recorder;
use crate::{
    output::{Output, Outputs, Publisher},
    render::{clock::Clock, dump},
    session::recording::{cpu_ns, heap_bytes},
    top::{Controls, Cost, Update, View, batch, terminal::Remote},
};

/// How often a replay that is waiting looks at the controls.
pub const POLL: Duration = Duration::from_millis(20);

pub enum Display {
    Screens(Remote),
    Batch(Output, View, Clock),
    Dump(Output, Clock),
    Nothing,
}

pub struct Pipeline {
    pub controls: Arc<Controls>,
    pub display: Display,
    pub log: Option<Output>,
    /// The set that holds the log.
    pub outputs: Outputs,
    pub selection: Selection,
    pub count: Option<u64>,
}

pub struct Finished {
    pub last: Arc<Update>,
    pub integrity: Integrity,
    /// The log, which is yet to be committed.
    pub outputs: Outputs,
}

impl Pipeline {
    /// Returns the last frame, and the log to commit. Only a live source has a `gate`.
    pub fn run(self, source: &mut dyn Source, gate: Option<&Gate>) -> Result<Finished> {
        let Self { controls, display, log, outputs, mut selection, count } = self;
        let written = log.as_ref().map(|log| log.written.clone()).unwrap_or_default();
        let mut publisher = Publisher::new(outputs, written);
        let meta = source.meta().clone();
        let (display, dump) = match display {
            Display::Dump(output, clock) => {
                (Display::Nothing, Some(dump::Text::new(output, clock.starting(&meta))))
            }
            Display::Batch(output, view, clock) => {
                (Display::Batch(output, view, clock.starting(&meta)), None)
            }
            other => (other, None),
        };
        let mut recorder = match &display {
            Display::Screens(remote) if gate.is_some() => {
                Some(Recorder::new(controls.clone(), remote.clone()))
            }
            _ => None,
        };

        // A live source has no past to skip, and its recorder and log follow it to its end.
        let reach = if gate.is_some() { Reach::Whole } else { Reach::Waits };
        let start = selection.from.max(meta.start);
        if let (Some(count), Some(_)) = (count, &dump) {
            let length = count.saturating_mul(controls.interval_ns.load(Relaxed));
            selection.to = selection.to.min(start.plus(length).plus(1));
        }
        let frames = Frames {
            controls: &controls,
            gate,
            log: log.map(|output| ktop::Log { output, interval_ns: 0 }),
            display,
            meta,
            left: count.unwrap_or(u64::MAX),
            last: Arc::default(),
            cpu_ns: cpu_ns(),
        };
        let mut intervals = Intervals::new(start, frames);
        // A live log is a recording. That of a replay takes its name only at the end.
        let live_log = gate.map(|_| &mut publisher);
        let mut observers = (
            Selected::new(selection.clone(), (&mut intervals, dump)),
            (&mut recorder, (live_log, Quit(&controls))),
        );
        let replayed = replay_window(source, (selection.from, selection.to), reach, &mut observers);
        let replayed = replayed.map(|tracker| (observers.0.integrity(&tracker), tracker));
        recorder.iter_mut().for_each(Recorder::stop);
        let (integrity, tracker) = replayed?;
        let last = intervals.finish(tracker.now.min(selection.to), &tracker)?.last;
        Ok(Finished { last, integrity, outputs: publisher.outputs })
    }
}

/// Ends the replay when the user quits, or the last interval has been shown.
struct Quit<'a>(&'a Controls);

impl Observer for Quit<'_> {
    fn batch_ended(&mut self, _: &Tracker) -> Flow {
        if self.0.stop.load(Relaxed) { Err(Halt::Done) } else { Ok(()) }
    }
}

struct Frames<'a> {
    controls: &'a Controls,
    gate: Option<&'a Gate>,
    log: Option<ktop::Log<Output>>,
    display: Display,
    meta: Meta,
    left: u64,
    last: Arc<Update>,
    cpu_ns: u64,
}

impl Frames<'_> {
    fn cost(&mut self) -> Option<Cost> {
        let health = self.gate?.health();
        let before = std::mem::replace(&mut self.cpu_ns, cpu_ns());
        Some(Cost { health, cpu_ns: self.cpu_ns - before, memory: heap_bytes().unwrap_or(0) })
    }

    /// Lets a replay take as long as the recording did.
    fn pace(&self, ns: u64) {
        let start = Instant::now();
        let is_due = || start.elapsed() >= Duration::from_nanos(ns.min(self.interval_ns()));
        while !self.controls.stop.load(Relaxed) && (!is_due() || self.controls.paused.load(Relaxed))
        {
            thread::sleep(POLL.min(Duration::from_nanos(ns)));
        }
    }
}

impl Sink for Frames<'_> {
    fn frame(&mut self, frame: Frame) -> io::Result<()> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(()) };
        self.left = left;
        if let Some(log) = &mut self.log {
            log.write(&frame)?;
        }
        let update = Arc::new(Update { frame, cost: self.cost() });
        match &mut self.display {
            Display::Screens(_) if update.cost.is_none() && update.frame.number > 1 => {
                self.pace(self.last.frame.ns())
            }
            Display::Batch(output, view, clock) => {
                output.write_all(
                    batch::interval(&update.frame, &self.meta, view, clock).as_bytes(),
                )?;
            }
            _ => {}
        }
        if let Display::Screens(remote) = &self.display {
            remote.update(update.clone());
        }
        self.last = update;
        self.controls.stop.fetch_or(left == 0, Relaxed);
        Ok(())
    }

    fn interval_ns(&self) -> u64 {
        self.controls.interval_ns.load(Relaxed)
    }
}
