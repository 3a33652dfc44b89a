//! `ktrail dump`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use ktrail_trace::{Feature, Features, Observer};

use super::{
    Usage, input,
    source::{self, Source},
    target,
};
use crate::{
    input::Trace,
    output::Output,
    render::{
        clock::Clock,
        dump::{Failed, Json, Prompt, Text},
    },
    session::{Session, streaming},
};

/// Print every event of a trace, or a target's syscalls as they happen, as strace does
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo ktrail dump --failed -- ./prog
  sudo ktrail dump -p nginx --syscalls %net
  ktrail dump --comm cc1 --syscalls %file trace.ktr")]
#[command(mut_arg("events", |events| events.long_help(None).help(
    "With a target, what to record, as for record [default: syscalls]"
)))]
#[command(mut_arg("syscalls", |syscalls| syscalls.help(
    "Of the syscalls, only these: names, or classes such as %file"
)))]
pub struct Args {
    /// Print one JSON object a line; a command's output then goes to standard error
    #[arg(long)]
    json: bool,
    /// Print only the syscalls that failed, and any loss
    #[arg(long)]
    failed: bool,
    #[command(flatten)]
    clock: input::ClockArgs,
    #[command(flatten)]
    probes: target::ProbeArgs,
    #[command(flatten)]
    pub source: source::Args,
}

pub fn run(Args { json, failed, clock, probes, source }: Args) -> Result<ExitCode> {
    let (source, filters) = source.resolve()?;
    let live = match source {
        Source::Live(live) => live,
        Source::Files(paths) => {
            ensure!(
                !probes.are_for_capture(),
                Usage("-e, -F, --pthread and --buffer-size need a target and no FILE")
            );
            let mut trace = Trace::open(&paths, &filters)?;
            if failed {
                trace.require_syscalls()?;
                trace.warn_of_partial_syscalls();
            }
            trace.selection.syscalls = probes.syscalls;
            let clock = clock.clock(trace.meta())?;
            trace.replay_events(&mut *printer(Output::standard()?, clock, json, failed, false))?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    ensure!(filters.from.or(filters.to).is_none(), Usage("--from and --to need a FILE"));
    let features = probes.features_or(Features::from_iter([Feature::Syscalls]))?;
    ensure!(features.syscalls || !failed, Usage("--failed needs syscalls in the list of -e"));
    let mut session = Session::prepare(&live.target, |options| probes.apply(features, options))?;
    session.duration = live.duration;
    if json {
        session.take_standard_output();
    }
    let (meta, output) = (session.preview(), Output::standard()?);
    let (selection, clock) = (filters.resolve(&meta)?, clock.clock(&meta)?);
    streaming::run(session, live.output.as_deref(), selection, move |meta| {
        printer(output, clock.starting(meta), json, failed, true)
    })
}

fn printer(
    output: Output,
    clock: Clock,
    json: bool,
    failed: bool,
    is_live: bool,
) -> Box<dyn Observer> {
    match (json, failed) {
        (true, true) => Box::new(Failed::new(Json::new(output))),
        (true, false) => Box::new(Json::new(output)),
        (false, true) => Box::new(Failed::new(Text::new(output, clock))),
        (false, false) if is_live => Box::new(Prompt::new(Text::new(output, clock))),
        (false, false) => Box::new(Text::new(output, clock)),
    }
}
