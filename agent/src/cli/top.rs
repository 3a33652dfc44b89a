//! `ktrail top`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use ktrail_analysis::syscalls::Grouping;

use super::{
    Usage,
    input::{ClockArgs, FilterArgs},
    target, values,
};
use crate::{input::Trace, session::Session, top::Settings};

/// Show which threads make which syscalls, and which use the CPUs, live or from a file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo ktrail top -p 812
  ktrail top -b -i trace.ktr")]
pub struct Args {
    /// Print plain text each interval; the default if the output is no terminal
    #[arg(short, long)]
    batch: bool,
    /// Stop after this many intervals
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The length of an interval
    #[arg(long, default_value = "1s", value_parser = values::interval)]
    interval: Duration,
    /// Write ktop's log
    #[arg(short, long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Include ktrail itself
    #[arg(short = 's', long = "self", conflicts_with_all = ["input", "cgroup", "container", "unit"])]
    trace_self: bool,
    /// Print each event as it happens, in place of the screens
    #[arg(short, long)]
    dump: bool,
    /// Whose calls share a row
    #[arg(long, default_value = "thread", value_parser = super::choices::grouping(), ignore_case = true)]
    by: Grouping,
    /// Replay a recording, or its parts
    #[arg(short, long, num_args = 1.., value_name = "FILE", conflicts_with_all = ["all", "cgroup", "container", "unit", "command", "no_children", "events", "frequency", "buffer_size"])]
    input: Option<Vec<PathBuf>>,
    #[command(flatten)]
    clock: ClockArgs,
    #[command(flatten)]
    probes: target::ProbeArgs,
    #[command(flatten)]
    pub target: target::Args,
    #[command(flatten)]
    filters: FilterArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let settings = Settings {
        batch: args.batch,
        dump: args.dump,
        by: args.by,
        interval: args.interval,
        count: args.count,
        log: args.log,
    };
    if let Some(paths) = &args.input {
        let mut trace = Trace::open(paths, &args.filters.with(args.target.pids()?))?;
        trace.selection.syscalls = args.probes.syscalls;
        let clock = args.clock.clock(trace.meta())?;
        return settings.replay(trace, clock).map(|()| ExitCode::SUCCESS);
    }
    let filters = args.filters.with(Vec::new());
    ensure!(filters.from.or(filters.to).is_none(), Usage("--from and --to need -i FILE"));
    let mut features = args.probes.features()?;
    // Plain text shows only syscalls, if there are any.
    features.sched &= settings.has_screens() || args.dump || !features.syscalls || features.stacks;
    let session = Session::prepare(&args.target.wanted(), |options| {
        args.probes.apply(features, options);
        options.trace_self = args.trace_self;
    })?;
    let meta = session.preview();
    settings.watch(session, filters.resolve(&meta)?, args.clock.clock(&meta)?)
}
