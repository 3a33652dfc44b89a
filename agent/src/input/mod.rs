//! Opens a trace, and replays the part of it that was asked for.

mod formats;
mod replay;

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ktrail_formats::legacy::kmon;
use ktrail_trace::{
    Cpu, Integrity, Meta, Name, NamePattern, Observer, Reach, Selected, Selection, Source, Tid,
    Time, Tracker, read_ahead, replay_window,
};
pub use replay::{Rewindable, SpillFile};

use crate::{
    error::Usage,
    output::{is_standard, protect},
    render::{clock::Moment, integrity},
    say,
};

/// Smaller files are read before a second thread would have started.
const WORTH_A_THREAD: u64 = 64 << 10;

/// What the user has asked to see of a trace. An empty list selects everything.
#[derive(Clone, Default)]
pub struct Filters {
    pub pid: Vec<Tid>,
    pub tid: Vec<Tid>,
    pub comm: Vec<OsString>,
    pub cpu: Vec<Cpu>,
    pub from: Option<Moment>,
    pub to: Option<Moment>,
    pub pid_file: Option<PidFile>,
}

/// The names of a kmon log's threads. It is read once however often the trace is, because it may be a pipe.
#[derive(Clone)]
pub struct PidFile {
    path: PathBuf,
    names: OnceLock<Arc<kmon::Names>>,
}

impl PidFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, names: OnceLock::new() }
    }

    fn names(&self) -> Result<Arc<kmon::Names>> {
        if let Some(names) = self.names.get() {
            return Ok(names.clone());
        }
        let (file, name) = open_file(&self.path)?;
        let names = kmon::Names::read(file).context(name)?;
        Ok(self.names.get_or_init(|| names.into()).clone())
    }
}

impl Filters {
    pub fn resolve(&self, meta: &Meta) -> Result<Selection> {
        let time = |moment: Option<Moment>, default| {
            moment
                .map_or(Ok(default), |moment| moment.resolve(meta))
                .map_err(|cause| anyhow!(cause))
        };
        let (from, to) = (time(self.from, Time(0))?, time(self.to, Time::MAX)?);
        ensure!(from <= to, Usage("--from is later than --to"));
        let comms = self.comm.iter().map(|name| NamePattern::new(name.as_encoded_bytes()));
        let (pids, tids, cpus) = (self.pid.clone(), self.tid.clone(), self.cpu.clone());
        Ok(Selection { pids, tids, comms: comms.collect(), cpus, from, to, syscalls: None })
    }
}

pub struct Trace {
    pub name: Name,
    pub source: Box<dyn Source + Send>,
    pub format: &'static str,
    pub version: Option<u16>,
    pub selection: Selection,
    /// Of the selected time, once the trace has been replayed.
    pub integrity: Integrity,
    /// `--from` and `--to`, which can be checked only once the trace's end is known.
    edges: [Option<Moment>; 2],
    /// A replay in which nothing passes the filters is a failure, and not only worth a warning.
    pub must_match: bool,
    /// Another reader of the same files gives the warnings.
    is_quiet: bool,
    /// It is in large files. A pipe has no size.
    is_large: bool,
}

pub fn open_file(path: &Path) -> Result<(File, Name)> {
    let (file, name) = if is_standard(path) {
        ensure!(!io::stdin().is_terminal(), Usage("standard input is a terminal, not a trace"));
        (io::stdin().as_fd().try_clone_to_owned()?.into(), Name::new("standard input"))
    } else {
        let name = Name::from_os(path);
        (File::open(path).with_context(|| format!("cannot open {name}"))?, name)
    };
    protect(&file)?;
    Ok((file, name))
}

fn open_files(paths: &[PathBuf]) -> Result<Vec<(File, Name)>> {
    paths.iter().map(|path| open_file(path)).collect()
}

impl Trace {
    /// Opens one file, or several parts of one recording.
    pub fn open(paths: &[PathBuf], filters: &Filters) -> Result<Self> {
        Self::read(open_files(paths)?, filters)
    }

    fn read(files: Vec<(File, Name)>, filters: &Filters) -> Result<Self> {
        let names = filters.pid_file.as_ref().map(PidFile::names).transpose()?;
        let name = match &files[..] {
            [(_, only)] => only.clone(),
            [(_, first), .., (_, last)] => {
                Name::new([first.bytes(), b" to ", last.bytes()].concat())
            }
            [] => bail!(Usage("no trace is given")),
        };
        let sizes = files.iter().map(|(file, _)| file.metadata().map(|it| it.len()));
        let sizes = sizes.collect::<io::Result<Vec<_>>>()?;
        let (source, format, version) = formats::open(files, names)?;
        Ok(Self {
            selection: filters.resolve(source.meta())?,
            name,
            source,
            format,
            version,
            integrity: Integrity::UNKNOWN,
            edges: [filters.from, filters.to],
            must_match: false,
            is_quiet: false,
            is_large: sizes.iter().all(|&size| size >= WORTH_A_THREAD),
        })
    }

    /// Feeds a window to `observer`. Only a source that has nothing to skip is read ahead.
    fn feed_window(
        &mut self,
        window: (Time, Time),
        reach: Reach,
        observer: &mut impl Observer,
    ) -> io::Result<Tracker> {
        let is_whole = window.0 <= self.meta().start && window.1 == Time::MAX;
        let mut feed = |source: &mut dyn Source| replay_window(source, window, reach, observer);
        if self.is_large && (is_whole || reach == Reach::Whole) {
            read_ahead(&mut *self.source, feed)
        } else {
            feed(&mut *self.source)
        }
    }

    pub fn meta(&self) -> &Meta {
        self.source.meta()
    }

    /// Feeds the selected part to `observer`, and warns if the file is not whole.
    pub fn replay(&mut self, observer: &mut dyn Observer) -> Result<Tracker> {
        self.replay_beside(Reach::Waits, observer, &mut ())
    }

    /// As `replay`, for an observer that has no use for spans and lock waits.
    pub fn replay_events(&mut self, observer: &mut dyn Observer) -> Result<Tracker> {
        self.replay_beside(Reach::Events, observer, &mut ())
    }

    /// As `replay`, and feeds every thread to `unfiltered`, as far as `reach` says. With `dyn`, all
    /// commands share one compiled copy of the tracker.
    pub fn replay_beside(
        &mut self,
        reach: Reach,
        observer: &mut dyn Observer,
        unfiltered: &mut dyn Observer,
    ) -> Result<Tracker> {
        let mut selected = Selected::new(self.selection.clone(), observer);
        let window = (self.selection.from, self.selection.to);
        let tracker = self.feed_window(window, reach, &mut (&mut selected, unfiltered))?;
        for edge in self.edges.into_iter().flatten() {
            edge.require_plausible(&tracker.meta, tracker.now).map_err(|cause| anyhow!(cause))?;
        }
        if !selected.matched() && !self.is_quiet {
            ensure!(!self.must_match, "nothing in {} passes the filters", self.name);
            say!("ktrail: warning: nothing in {} passes the filters", self.name);
        }
        self.integrity = selected.integrity(&tracker);
        self.warn();
        Ok(tracker)
    }

    pub fn no_thread_chosen(&self) -> anyhow::Error {
        let whole = Selection::default();
        let has_window = (self.selection.from, self.selection.to) != (whole.from, whole.to);
        let by = if has_window || self.selection.names_threads() {
            " that the filters choose"
        } else {
            ""
        };
        anyhow!("{} has no traced thread{by}", self.name)
    }

    pub fn require_sched(&self) -> Result<()> {
        ensure!(self.meta().features.sched, "{} has no scheduler events", self.name);
        Ok(())
    }

    pub fn require_syscalls(&self) -> Result<()> {
        let features = &self.meta().features;
        let waits = ", only the calls that slept, which report sched and report files show";
        ensure!(
            features.syscalls,
            "{} has no syscalls{}; record with -e syscalls",
            self.name,
            if features.waits { waits } else { "" }
        );
        Ok(())
    }

    /// For an output that has no room to say it.
    pub fn warn_of_partial_syscalls(&self) {
        if self.meta().partial_syscalls {
            say!(
                "ktrail: warning: {} may have syscalls for only part of its time; see ktrail info",
                self.name
            );
        }
    }

    /// For an export: most formats have no room to say it themselves.
    pub fn warn_of_integrity(&self) {
        if !self.integrity.is_flawless() {
            say!("ktrail: warning: {}", integrity::text(&self.integrity));
        }
    }

    pub fn warn(&self) {
        for fault in self.source.faults().iter().filter(|_| !self.is_quiet) {
            say!("ktrail: warning: {}: {fault}", self.name);
        }
    }
}
