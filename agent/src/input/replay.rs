//! Gives the analyses their way to replay a trace.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, Write},
    os::fd::AsRawFd,
    path::PathBuf,
};

use anyhow::{Context, Result};
use ktrail_analysis::{
    Replay, Replayed, Rewind,
    why::{Explanation, Options, Spill, explain},
};
use ktrail_formats::aliases::Aliases;
use ktrail_trace::{Meta, Name, Observer, Reach, Selection, Time};
use memmap2::Mmap;

use super::{Filters, Trace, formats::spool, open_files};

impl Replay for Trace {
    type Error = anyhow::Error;

    fn meta(&self) -> &Meta {
        self.source.meta()
    }

    fn selection(&self) -> &Selection {
        &self.selection
    }

    fn feed(
        &mut self,
        reach: Reach,
        selected: &mut dyn Observer,
        whole: &mut dyn Observer,
    ) -> Result<Replayed> {
        let tracker = self.replay_beside(reach, selected, whole)?;
        Ok(Replayed { tracker, integrity: self.integrity })
    }
}

/// A trace that can be read twice. One that comes from a pipe is first copied to a file.
pub struct Rewindable {
    pub trace: Trace,
    files: Vec<(File, Name)>,
    filters: Filters,
}

impl Rewindable {
    pub fn open(paths: &[PathBuf], filters: Filters) -> Result<Self> {
        Self::of(open_files(paths)?, filters)
    }

    /// Each file is read from its present position.
    pub fn of(mut files: Vec<(File, Name)>, filters: Filters) -> Result<Self> {
        for (file, name) in &mut files {
            if !file.metadata()?.is_file() {
                *file = spool(file).with_context(|| name.clone())?;
            }
        }
        Ok(Self { trace: Trace::read(duplicates(&files)?, &filters)?, files, filters })
    }

    /// A second reader with a position of its own, which can run beside the first.
    pub fn quiet_twin(&self) -> Result<Self> {
        let reopen = |(file, name): &(File, Name)| {
            let twin = File::open(format!("/proc/self/fd/{}", file.as_raw_fd()));
            Ok((twin.with_context(|| format!("cannot open {name} again"))?, name.clone()))
        };
        let files = self.files.iter().map(reopen).collect::<Result<_>>()?;
        let mut twin = Self::of(files, self.filters.clone())?;
        twin.trace.is_quiet = true;
        Ok(twin)
    }

    /// What `why` says. None if the filters choose no traced thread.
    pub fn explain(&mut self, aliases: &Aliases, options: Options) -> Result<Option<Explanation>> {
        explain(self, SpillFile::create, options, &|pid, lock| aliases.name(pid, lock))
    }
}

fn duplicates(files: &[(File, Name)]) -> io::Result<Vec<(File, Name)>> {
    files.iter().map(|(file, name)| Ok((file.try_clone()?, name.clone()))).collect()
}

impl Rewind for Rewindable {
    type Trace = Trace;

    fn first_pass(&mut self) -> &mut Trace {
        &mut self.trace
    }

    fn select(&mut self, selection: Selection) {
        self.trace.selection = selection;
    }

    fn feed_again(
        &mut self,
        window: (Time, Time),
        reach: Reach,
        mut observer: &mut dyn Observer,
    ) -> Result<()> {
        self.files.iter_mut().try_for_each(|(file, _)| file.rewind())?;
        let mut again = Trace::read(duplicates(&self.files)?, &self.filters)?;
        again.feed_window(window, reach, &mut observer)?;
        Ok(())
    }
}

/// A temporary file with no name.
pub struct SpillFile(BufWriter<File>);

impl SpillFile {
    pub fn create() -> io::Result<Self> {
        let file = tempfile::tempfile().map_err(spill_error)?;
        Ok(Self(BufWriter::with_capacity(1 << 20, file)))
    }
}

fn spill_error(error: io::Error) -> io::Error {
    let folder = Name::from_os(std::env::temp_dir());
    io::Error::other(format!("cannot write a temporary file in {folder} (see TMPDIR): {error}"))
}

impl Write for SpillFile {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).map_err(spill_error)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush().map_err(spill_error)
    }
}

impl Spill for SpillFile {
    type Bytes = Mmap;

    fn into_bytes(self) -> io::Result<Mmap> {
        let file = self.0.into_inner().map_err(|error| spill_error(error.into()))?;
        // SAFETY: the file has no name, so nothing else can change it.
        unsafe { Mmap::map(&file) }
    }
}
