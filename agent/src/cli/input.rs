//! The flags that every command which reads a trace shares.

use std::{ffi::OsString, ops::RangeInclusive, path::PathBuf};

use anyhow::{Result, anyhow};
use ktrail_trace::{Cpu, Meta, Tid};

use super::values::{self, List};
use crate::{
    input::{Filters, PidFile, Trace},
    render::clock::{Clock, Moment},
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A .ktr file, parts of one recording, or a kmon log; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The pid file that names the threads of a kmon log
    #[arg(long, value_name = "FILE")]
    pub pids: Option<PathBuf>,
    /// Only these processes
    #[arg(long, value_parser = values::ids, help_heading = "Filters")]
    pid: Vec<List<Tid>>,
    #[command(flatten)]
    filters: FilterArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterArgs {
    /// Only these threads
    #[arg(long, value_parser = values::ids)]
    tid: Vec<List<Tid>>,
    /// Only threads with this name, or a glob such as 'worker-*'; may be repeated
    #[arg(long, value_name = "NAME")]
    comm: Vec<OsString>,
    /// Only these CPUs, such as 0-3,8
    #[arg(long, value_parser = values::cpus)]
    cpu: Vec<List<RangeInclusive<u16>>>,
    /// Start at this offset (1.5s) or wall-clock time (14:03:27.5)
    #[arg(long, value_name = "TIME")]
    from: Option<Moment>,
    /// End at this offset or wall-clock time
    #[arg(long, value_name = "TIME")]
    to: Option<Moment>,
}

impl FilterArgs {
    /// The processes come apart from the other flags, because `top` shares `--pid` with its target.
    pub fn with(&self, pid: Vec<Tid>) -> Filters {
        Filters {
            pid,
            tid: List::all(&self.tid),
            comm: self.comm.clone(),
            cpu: List::all(&self.cpu).into_iter().flatten().map(Cpu).collect(),
            from: self.from,
            to: self.to,
            pid_file: None,
        }
    }
}

impl Args {
    pub fn filters(&self) -> Filters {
        let pid_file = self.pids.clone().map(PidFile::new);
        Filters { pid_file, ..self.filters.with(List::all(&self.pid)) }
    }

    pub fn open(&self) -> Result<Trace> {
        Trace::open(&self.files, &self.filters())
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
