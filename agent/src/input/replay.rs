//! Gives the analyses their way to replay a trace.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result};
use ktrail_analysis::{Replay, Replayed, Rewind, why::Spill};
use ktrail_trace::{Meta, Observer, Selection, Time, replay};
use memmap2::Mmap;

use super::{Filters, Trace, open_file, spool};

impl Replay for Trace {
    type Error = anyhow::Error;

    fn meta(&self) -> &Meta {
        self.source.meta()
    }

    fn selection(&self) -> &Selection {
        &self.selection
    }

    fn feed(&mut self, selected: &mut dyn Observer, whole: &mut dyn Observer) -> Result<Replayed> {
        let tracker = self.replay_beside(selected, whole)?;
        Ok(Replayed { tracker, integrity: self.integrity })
    }
}

/// A trace that can be read twice. One that comes from a pipe is first copied to a file.
pub struct Rewindable {
    pub trace: Trace,
    file: File,
    filters: Filters,
}

impl Rewindable {
    pub fn open(path: &Path, filters: Filters) -> Result<Self> {
        let (mut file, name) = open_file(path)?;
        if !file.metadata()?.is_file() {
            file = spool(&mut &file).with_context(|| name.clone())?;
        }
        Ok(Self { trace: Trace::read(file.try_clone()?, name, &filters)?, file, filters })
    }
}

impl Replay for Rewindable {
    type Error = anyhow::Error;

    fn meta(&self) -> &Meta {
        self.trace.meta()
    }

    fn selection(&self) -> &Selection {
        &self.trace.selection
    }

    fn feed(&mut self, selected: &mut dyn Observer, whole: &mut dyn Observer) -> Result<Replayed> {
        self.trace.feed(selected, whole)
    }
}

impl Rewind for Rewindable {
    fn select(&mut self, selection: Selection) {
        self.trace.selection = selection;
    }

    fn feed_again(&mut self, _: Time, _: Time, mut observer: &mut dyn Observer) -> Result<()> {
        self.file.rewind()?;
        let mut again =
            Trace::read(self.file.try_clone()?, self.trace.name.clone(), &self.filters)?;
        replay(&mut *again.source, &mut observer)?;
        Ok(())
    }
}

/// A temporary file with no name.
pub struct SpillFile(BufWriter<File>);

impl SpillFile {
    pub fn create() -> Result<Self> {
        let file = tempfile::tempfile().context("cannot create a temporary file")?;
        Ok(Self(BufWriter::with_capacity(1 << 20, file)))
    }
}

impl Write for SpillFile {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Spill for SpillFile {
    type Bytes = Mmap;

    fn into_bytes(self) -> io::Result<Mmap> {
        // SAFETY: the file has no name, so nothing else can change it.
        unsafe { Mmap::map(&self.0.into_inner()?) }
    }
}
