//! Writes a recording as one .ktr file, or as numbered parts that can each be read alone.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use ktrail_trace::{
    Event, Flow, Meta, Observer, Time, Tracker,
    store::{CallStreams, Writer},
};

use super::{Folder, Output, Outputs, Publisher, is_standard};
use crate::error::Usage;

/// When a recording begins its next part. With neither limit it is one file.
#[derive(Clone, Copy, Default)]
pub struct Rotation {
    pub size: Option<u64>,
    pub time: Option<Duration>,
}

impl Rotation {
    pub fn is_wanted(self) -> bool {
        self.size.is_some() || self.time.is_some()
    }

    pub fn create_first(self, path: &Path, outputs: &mut Outputs) -> Result<Output> {
        if !self.is_wanted() {
            return outputs.create_binary(path);
        }
        let is_other = is_standard(path)
            || path.as_os_str().as_encoded_bytes().ends_with(b"/")
            || path.metadata().is_ok_and(|found| !found.is_file());
        ensure!(!is_other, Usage("rotation writes numbered files, so -o must name a file"));
        let first = outputs.create_binary(&numbered(path, 1))?;
        outputs.retire_parts(&Folder::containing(path)?, |name| part_number(name, path))?;
        Ok(first)
    }
}

/// `trace.ktr` becomes `trace.0001.ktr`.
fn numbered(path: &Path, number: u64) -> PathBuf {
    let mut part = path.with_extension(format!("{number:04}"));
    part.add_extension(path.extension().unwrap_or_default());
    part
}

/// The number of the part of the recording `path` that would have this name.
fn part_number(name: &OsStr, path: &Path) -> Option<u64> {
    let text = name.to_string_lossy();
    let mut numbers = text.split('.').filter_map(|word| word.parse().ok());
    numbers.find(|&number| number > 0 && numbered(path, number).file_name() == Some(name))
}

pub struct Parts {
    publisher: Publisher,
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
}

impl Parts {
    pub fn new(
        first: Output,
        outputs: Outputs,
        path: PathBuf,
        rotation: Rotation,
        meta: &Meta,
        calls: &[CallStreams],
    ) -> io::Result<Self> {
        let (written, writer) = (first.written.clone(), Writer::with_calls(first, meta, calls)?);
        let mut parts = Self {
            publisher: Publisher::new(outputs, written.clone()),
            writer,
            path,
            rotation,
            count: 1,
            written,
            ends: Time::MAX,
            full: u64::MAX,
        };
        parts.set_limits(meta.start, 0);
        Ok(parts)
    }

    /// Returns how many parts there are, and the files that have no name yet.
    pub fn finish(self) -> io::Result<(u64, Outputs)> {
        self.writer.finish()?;
        Ok((self.count, self.publisher.outputs))
    }

    /// However small the size, a part gets one block of events.
    fn set_limits(&mut self, start: Time, written_before: u64) {
        let Rotation { size: rotate_size, time: rotate_time } = self.rotation;
        self.ends = rotate_time.map_or(Time::MAX, |time| start.plus(time.as_nanos() as u64));
        self.full = written_before
            .saturating_add(rotate_size.unwrap_or(u64::MAX))
            .max(self.written.load(Relaxed) + 1);
    }

    #[cold]
    fn rotate(&mut self, tracker: &Tracker) -> io::Result<()> {
        self.count += 1;
        let mut written_before = 0;
        let next = || {
            let created = self.publisher.outputs.create_binary(&numbered(&self.path, self.count));
            let mut output = created.map_err(|error| io::Error::other(format!("{error:#}")))?;
            (output.written, written_before) = (self.written.clone(), self.written.load(Relaxed));
            Ok(output)
        };
        let continued = self.writer.continue_in(next, tracker);
        continued.and_then(|()| self.publisher.outputs.commit())?;
        self.set_limits(tracker.now, written_before);
        Ok(())
    }
}

impl Observer for Parts {
    /// A part begins only when there is something to put in it.
    #[inline]
    fn advance(&mut self, _: Time, tracker: &Tracker) -> Flow {
        if tracker.now >= self.ends && self.writer.can_continue() {
            self.rotate(tracker)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.writer.event(event, tracker)?;
        self.publisher.event(event, tracker)?;
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        if self.written.load(Relaxed) >= self.full {
            self.ends = tracker.now;
        }
        if tracker.now >= self.ends {
            self.writer.prepare_to_continue()?;
        }
        self.writer.batch_ended(tracker)?;
        self.publisher.batch_ended(tracker)
    }
}
