//! Reads a source on a thread of its own, so that decoding overlaps with analysis.

use std::{io, sync::mpsc, thread};

use crate::{Event, Meta, Restated, Source};

/// What one [`Source::read`] gave.
struct Reading {
    has_more: io::Result<bool>,
    batch: Vec<Event>,
    restated: Option<Restated>,
    faults: Vec<String>,
}

struct Ahead {
    meta: Meta,
    readings: mpsc::Receiver<Reading>,
    /// Batches go back to be dropped and refilled.
    used: mpsc::Sender<Vec<Event>>,
    restated: Option<Restated>,
    faults: Vec<String>,
}

/// Gives `consume` the events of `source` through a source that cannot skip. It returns only once a
/// read that has begun is over, so `source` should be a file and no pipe.
pub fn read_ahead<T>(
    source: &mut (dyn Source + Send),
    consume: impl FnOnce(&mut dyn Source) -> io::Result<T>,
) -> io::Result<T> {
    let ((sender, readings), (used, spare)) = (mpsc::sync_channel(1), mpsc::channel());
    let meta = source.meta().clone();
    let read = move || {
        loop {
            let mut batch = spare.try_recv().unwrap_or_default();
            let has_more = source.read(&mut batch);
            let goes_on = matches!(has_more, Ok(true));
            let reading =
                Reading { has_more, batch, restated: source.restated(), faults: source.faults() };
            if sender.send(reading).is_err() || !goes_on {
                break;
            }
        }
    };
    thread::scope(|threads| {
        thread::Builder::new().name("ktrail-read".into()).spawn_scoped(threads, read)?;
        consume(&mut Ahead { meta, readings, used, restated: None, faults: Vec::new() })
    })
}

impl Source for Ahead {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        _ = self.used.send(std::mem::take(batch));
        let Ok(reading) = self.readings.recv() else { return Ok(false) };
        (*batch, self.restated, self.faults) = (reading.batch, reading.restated, reading.faults);
        reading.has_more
    }

    fn restated(&mut self) -> Option<Restated> {
        self.restated.take()
    }

    fn faults(&self) -> Vec<String> {
        self.faults.clone()
    }
}
