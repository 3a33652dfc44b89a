//! Writes a recording as one .ktr file, or as numbered parts that can each be read alone.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    Usage,
    output::{Output, Placed, is_standard},
    values,
};
use crate::{
    model::{Event, Meta, Observer, Time, Tracker},
    store::Writer,
};

#[derive(clap::Args, Clone, Copy, Default)]
pub struct Rotation {
    /// Write trace.0001.ktr and so on, and begin the next part once one has this size
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    rotate_size: Option<u64>,
    /// Write trace.0001.ktr and so on, and begin the next part once one is this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    rotate_time: Option<Duration>,
}

impl Rotation {
    pub fn is_wanted(self) -> bool {
        self.rotate_size.is_some() || self.rotate_time.is_some()
    }

    pub fn create_first(self, path: &Path) -> Result<Output> {
        if !self.is_wanted() {
            return Output::create_binary(path);
        }
        let is_other = is_standard(path)
            || path.as_os_str().as_encoded_bytes().ends_with(b"/")
            || path.metadata().is_ok_and(|found| !found.is_file());
        ensure!(!is_other, Usage("rotation writes numbered files, so -o must name a file"));
        Output::create_binary(&numbered(path, 1))
    }
}

/// `trace.ktr` becomes `trace.0001.ktr`.
fn numbered(path: &Path, number: u64) -> PathBuf {
    let mut part = path.with_extension(format!("{number:04}"));
    part.add_extension(path.extension().unwrap_or_default());
    part
}

pub struct Parts {
    writer: Writer<Output>,
    path: PathBuf,
    rotation: Rotation,
    count: u64,
    /// By all parts.
    written: Arc<AtomicU64>,
    /// The open part ends before the first event after this.
    ends: Time,
    /// Or once this much has been written.
    full: u64,
    failure: Option<io::Error>,
}

impl Parts {
    pub fn new(first: Output, path: PathBuf, rotation: Rotation, meta: &Meta) -> io::Result<Self> {
        let (written, writer) = (first.written.clone(), Writer::new(first, meta)?);
        let mut parts = Self {
            writer,
            path,
            rotation,
            count: 1,
            written,
            ends: Time::MAX,
            full: u64::MAX,
            failure: None,
        };
        parts.set_limits(meta.start, 0);
        Ok(parts)
    }

    /// Returns how many parts there are.
    pub fn finish(self) -> io::Result<u64> {
        self.writer.finish()?;
        // Like the parts that were replaced, the rest of an earlier recording becomes `.old`.
        let later = (self.count + 1..).map(|number| numbered(&self.path, number));
        for stale in later.take_while(|part| self.rotation.is_wanted() && part.is_file()) {
            let placed = Output::create_binary(&stale).ok().and_then(|mut new| new.placed.take());
            placed.into_iter().for_each(Placed::remove);
        }
        Ok(self.count)
    }

    /// However small the size, a part gets one block of events.
    fn set_limits(&mut self, start: Time, written_before: u64) {
        let Rotation { rotate_size, rotate_time } = self.rotation;
        self.ends = rotate_time.map_or(Time::MAX, |time| start.plus(time.as_nanos() as u64));
        self.full = written_before
            .saturating_add(rotate_size.unwrap_or(u64::MAX))
            .max(self.written.load(Relaxed) + 1);
    }

    #[cold]
    fn rotate(&mut self, tracker: &Tracker) {
        self.count += 1;
        let mut written_before = 0;
        let next = || {
            let created = Output::create_binary(&numbered(&self.path, self.count));
            let mut output = created.map_err(|error| io::Error::other(format!("{error:#}")))?;
            (output.written, written_before) = (self.written.clone(), self.written.load(Relaxed));
            Ok(output)
        };
        self.failure = self.writer.continue_in(next, tracker).err();
        self.set_limits(tracker.now, written_before);
    }
}

impl Observer for Parts {
    /// A part begins only when there is something to put in it.
    #[inline]
    fn advance(&mut self, _: Time, tracker: &Tracker) {
        if tracker.now >= self.ends && self.failure.is_none() {
            self.rotate(tracker);
        }
    }

    #[inline(always)]
    fn event(&mut self, event: &Event, tracker: &Tracker) {
        if self.failure.is_none() {
            self.writer.event(event, tracker);
        }
    }

    fn checkpoint(&mut self, tracker: &Tracker) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.written.load(Relaxed) >= self.full {
            self.ends = tracker.now;
        }
        self.writer.checkpoint(tracker)
    }
}
