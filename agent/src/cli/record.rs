//! `ktrail record`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use ktrail_trace::{Feature, Features};

use super::{Usage, target, values};
use crate::{
    output::rotation::Rotation,
    session::{Session, recording},
};

/// Record scheduler and syscall events to a file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo ktrail record -- make
  sudo ktrail record -e sched,syscalls,locks -p 812 -d 10s -o server.ktr")]
pub struct Args {
    /// Where to write; - is standard output [default: trace.ktr, or trace.kmon]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop after this long, such as 10s; a command then gets SIGTERM
    #[arg(short, long, value_parser = values::duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// Write trace.0001.ktr and so on, and begin the next part once one has this size
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    rotate_size: Option<u64>,
    /// Write trace.0001.ktr and so on, and begin the next part once one is this long
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    rotate_time: Option<Duration>,
    #[command(flatten)]
    probes: target::ProbeArgs,
    /// The format of the output
    #[arg(long, default_value = "ktr", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    kmon: KmonArgs,
    #[command(flatten)]
    pub target: target::Args,
}

#[derive(clap::Args)]
struct KmonArgs {
    /// Keep every event in the kmon log, not only the four original types
    #[arg(long)]
    kmon_extended: bool,
    /// Where the kmon log's pid file goes [default: LOG.pids, with a copy as pids.dat]
    #[arg(long, value_name = "FILE")]
    pids: Option<PathBuf>,
}

impl KmonArgs {
    fn require(&self, is_kmon: bool) -> Result<()> {
        let given = self.kmon_extended || self.pids.is_some();
        ensure!(is_kmon || !given, Usage("--kmon-extended and --pids need --format kmon"));
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Ktr,
    Kmon,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let rotation = Rotation { size: args.rotate_size, time: args.rotate_time };
    let KmonArgs { kmon_extended: extended, ref pids } = args.kmon;
    let (format, default_name) = match args.format {
        Format::Ktr => (recording::Format::Ktr(rotation), "trace.ktr"),
        Format::Kmon => (recording::Format::Kmon { extended, pids: pids.as_deref() }, "trace.kmon"),
    };
    args.kmon.require(args.format == Format::Kmon)?;
    ensure!(
        args.format == Format::Ktr || !rotation.is_wanted(),
        Usage("only a .ktr file can be rotated")
    );
    let features = args.probes.features()?;
    // A plain kmon log has no record for a syscall, so probing them would only cost time.
    let holds_syscalls = args.format == Format::Ktr || extended;
    let needs_syscalls = !features.sched || args.probes.syscalls.is_some();
    ensure!(
        holds_syscalls || !needs_syscalls,
        Usage("a kmon log holds more than the scheduler's events only with --kmon-extended")
    );
    let mut session = Session::prepare(&args.target.wanted(), |options| {
        args.probes.apply(features, options);
        if !holds_syscalls {
            options.features = Features::from_iter([Feature::Sched]);
        }
    })?;
    session.duration = args.duration;
    recording::run(session, &args.output.unwrap_or(default_name.into()), format)
}
