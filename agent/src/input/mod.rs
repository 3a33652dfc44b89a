//! Opens a trace, and the flags that every command which reads one shares.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, Read, Seek},
    ops::RangeInclusive,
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

use crate::{
    cli::values::{self, List},
    error::Usage,
    output::{is_standard, protect},
    render::{
        clock::{Clock, Moment},
        integrity,
    },
    say,
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A .ktr file or a kmon log; - is standard input
    pub file: PathBuf,
    /// The pid file that names the threads of a kmon log
    #[arg(long, value_name = "FILE")]
    pub pids: Option<PathBuf>,
    /// Only these processes
    #[arg(long, value_parser = values::ids, help_heading = "Filters")]
    pid: Vec<List<Tid>>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// `top` shares its flag for this with the target.
    #[arg(skip)]
    pub pid: Vec<Tid>,
    #[arg(skip)]
    pid_file: Option<PidFile>,
    /// Only these threads
    #[arg(long, value_parser = values::ids)]
    pub tid: Vec<List<Tid>>,
    /// Only threads with this name; may be repeated
    #[arg(long, value_name = "NAME")]
    pub comm: Vec<OsString>,
    /// Only these CPUs, such as 0-3,8
    #[arg(long, value_parser = values::cpus)]
    pub cpu: Vec<List<RangeInclusive<u16>>>,
    /// Start at this offset (1.5s) or wall-clock time (14:03:27.5)
    #[arg(long, value_name = "TIME")]
    pub from: Option<Moment>,
    /// End at this offset or wall-clock time
    #[arg(long, value_name = "TIME")]
    pub to: Option<Moment>,
}

/// It is read once however often the trace is, because it may be a pipe.
#[derive(Clone)]
struct PidFile {
    path: PathBuf,
    names: OnceLock<Arc<kmon::Names>>,
}

impl PidFile {
    fn names(&self) -> Result<Arc<kmon::Names>> {
        if let Some(names) = self.names.get() {
            return Ok(names.clone());
        }
        let (file, name) = open_file(&self.path)?;
        let names = kmon::Names::read(file).context(name)?;
        Ok(self.names.get_or_init(|| names.into()).clone())
    }
}

#[derive(clap::Args)]
pub struct ClockArgs {
    /// Show local times of day, not seconds from the start
    #[arg(long)]
    wall_clock: bool,
}

impl ClockArgs {
    pub fn clock(&self, meta: &Meta) -> Result<Clock> {
        if self.wall_clock {
            Clock::wall(meta).map_err(|cause| anyhow!(cause))
        } else {
            Ok(Clock::offsets(meta))
        }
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
        let (pids, tids) = (self.pid.clone(), List::all(&self.tid));
        let cpus = List::all(&self.cpu).into_iter().flatten().map(Cpu).collect();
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
}

impl Args {
    pub fn filters(&self) -> Filters {
        let pid_file = self.pids.clone().map(|path| PidFile { path, names: OnceLock::new() });
        Filters { pid: List::all(&self.pid), pid_file, ..self.filters.clone() }
    }

    pub fn open(&self) -> Result<Trace> {
        Trace::open(&self.file, &self.filters())
    }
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
