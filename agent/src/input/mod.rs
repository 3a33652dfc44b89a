//! Opens a trace, and replays the part of it that was asked for.

mod replay;

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Read, Seek},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow, ensure};
use ktrail_formats::{known::Known, legacy::kmon};
use ktrail_trace::{
    Cpu, Integrity, Meta, Name, Observer, Selected, Selection, Source, Tid, Time, Tracker, replay,
    store::{self, OpenError},
};
use memmap2::Mmap;
pub use replay::{Rewindable, SpillFile};

use crate::{
    error::Usage,
    output::{is_standard, protect},
    render::{clock::Moment, integrity},
    say,
};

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
        let comms = self
            .comm
            .iter()
            .map(|name| Name::new(&name.as_encoded_bytes()[..name.len().min(Name::COMM_LEN)]));
        let (pids, tids, cpus) = (self.pid.clone(), self.tid.clone(), self.cpu.clone());
        Ok(Selection { pids, tids, comms: comms.collect(), cpus, from, to, syscalls: None })
    }
}

pub struct Trace {
    pub name: String,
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
}

pub fn open_file(path: &Path) -> Result<(File, String)> {
    let (file, name) = if is_standard(path) {
        ensure!(!io::stdin().is_terminal(), Usage("standard input is a terminal, not a trace"));
        (io::stdin().as_fd().try_clone_to_owned()?.into(), "standard input".into())
    } else {
        let name = path.display().to_string();
        (File::open(path).with_context(|| format!("cannot open {name}"))?, name)
    };
    protect(&file)?;
    Ok((file, name))
}

impl Trace {
    pub fn open(path: &Path, filters: &Filters) -> Result<Self> {
        let (file, name) = open_file(path)?;
        Self::read(file, name, filters)
    }

    pub fn read(file: File, name: String, filters: &Filters) -> Result<Self> {
        let names = filters.pid_file.as_ref().map(PidFile::names).transpose()?;
        let (source, format, version) = recognise(file, names).with_context(|| name.clone())?;
        Ok(Self {
            selection: filters.resolve(source.meta())?,
            name,
            source,
            format,
            version,
            integrity: Integrity::UNKNOWN,
            edges: [filters.from, filters.to],
            must_match: false,
        })
    }

    pub fn meta(&self) -> &Meta {
        self.source.meta()
    }

    /// Feeds the selected part to `observer`, and warns if the file is not whole.
    pub fn replay(&mut self, observer: &mut dyn Observer) -> Result<Tracker> {
        self.replay_beside(observer, &mut ())
    }

    /// As `replay`, and feeds the whole trace to `unfiltered`. With `dyn`, all commands share one
    /// compiled copy of the tracker.
    pub fn replay_beside(
        &mut self,
        observer: &mut dyn Observer,
        unfiltered: &mut dyn Observer,
    ) -> Result<Tracker> {
        let mut selected = Selected::new(self.selection.clone(), observer);
        let tracker = replay(&mut *self.source, &mut (&mut selected, unfiltered))?;
        for edge in self.edges.into_iter().flatten() {
            edge.require_plausible(&tracker.meta, tracker.now).map_err(|cause| anyhow!(cause))?;
        }
        if !selected.matched() {
            ensure!(!self.must_match, "nothing in {} passes the filters", self.name);
            say!("ktrail: warning: nothing in {} passes the filters", Name::new(&self.name));
        }
        self.integrity = selected.integrity(&tracker);
        self.warn();
        Ok(tracker)
    }

    pub fn require_sched(&self) -> Result<()> {
        ensure!(self.meta().features.sched, "{} has no scheduler events", self.name);
        Ok(())
    }

    pub fn require_syscalls(&self) -> Result<()> {
        ensure!(self.meta().features.syscalls, "{} has no syscalls", self.name);
        Ok(())
    }

    /// For an export: most formats have no room to say it themselves.
    pub fn warn_of_integrity(&self) {
        if !self.integrity.is_flawless() {
            say!("ktrail: warning: {}", integrity::text(&self.integrity));
        }
    }

    pub fn warn(&self) {
        for fault in self.source.faults() {
            say!("ktrail: warning: {}: {fault}", Name::new(&self.name));
        }
    }
}

fn recognise(
    mut file: File,
    names: Option<Arc<kmon::Names>>,
) -> Result<(Box<dyn Source + Send>, &'static str, Option<u16>)> {
    let mut start = Vec::new();
    (&mut file).take(store::RECOGNISABLE_WITHIN as u64).read_to_end(&mut start)?;
    ensure!(!start.is_empty(), "the file is empty");
    if store::recognises(&start) {
        ensure!(names.is_none(), Usage("it has its own names; --pids is for kmon logs"));
        let reader = store::Reader::open(io::Cursor::new(start).chain(file))?;
        let version = reader.version;
        return Ok((Box::new(reader), "ktr", Some(version)));
    }
    Known::Kmon.or_unknown(&start)?;
    if !file.metadata()?.is_file() {
        // A kmon log has to be sorted, so it cannot be read as a stream.
        file = spool(&mut start.chain(file))?;
    }
    // SAFETY: the reader checks every access, so bytes that change give at worst wrong events.
    let log = unsafe { Mmap::map(&file)? };
    ensure!(kmon::recognises(&log), OpenError::NotATrace);
    let reader = kmon::Reader::open(log, names.unwrap_or_default())?;
    let format = if reader.extended { "kmon-extended" } else { "kmon" };
    Ok((Box::new(reader), format, None))
}

/// Copies a stream to a temporary file, unless its start shows that it is no trace.
pub fn spool(input: &mut impl Read) -> Result<File> {
    let mut start = Vec::new();
    input.take(kmon::RECOGNISABLE_WITHIN).read_to_end(&mut start)?;
    if !store::recognises(&start) {
        Known::Kmon.or_unknown(&start)?;
        ensure!(kmon::recognises(&start), OpenError::NotATrace);
    }
    let mut copy = tempfile::tempfile().context("cannot create a temporary file")?;
    io::copy(&mut start.chain(input), &mut copy).context("cannot copy it to a temporary file")?;
    copy.rewind()?;
    Ok(copy)
}
