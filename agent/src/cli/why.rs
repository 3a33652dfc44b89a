//! `ktrail why`.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use ktrail_analysis::why::Options;
use ktrail_formats::aliases::Aliases;

use super::{
    Usage,
    input::ClockArgs,
    report::print_result,
    source::{self, Source},
};
use crate::{input::Rewindable, render, session::diagnosing};

/// Say why a command, a running service or a trace is slow
///
/// Given a target, it records what it needs and then explains that: a command until it ends, and
/// anything else for 5 s. Ctrl-C ends the recording early.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo ktrail why -p postgres
  sudo ktrail why -o make.ktr -- make
  ktrail why --tid 815 --from 1.5s --to 2s trace.ktr")]
// Here `--all` is for the rows, so the whole system is only `-a`.
#[command(mut_arg("all", |all| all.long(None)))]
pub struct Args {
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    pub source: source::Args,
}

#[derive(clap::Args)]
struct View {
    /// Explain the worst stall, of any thread or of those that the filters choose
    #[arg(long)]
    worst: bool,
    /// Print every row, not only what fits a screen
    #[arg(id = "all_rows", long = "all")]
    all: bool,
    /// Print JSON; a command's output then goes to standard error
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    aliases: super::aliases::AliasArgs,
    #[command(flatten)]
    clock: ClockArgs,
}

pub fn run(Args { view, source }: Args) -> Result<ExitCode> {
    let (source, filters) = source.resolve()?;
    ensure!(
        view.worst || filters.tid.len() <= 1,
        Usage("why explains one thread; give one --tid, or add --worst")
    );
    ensure!(
        filters.cpu.is_empty(),
        Usage("why follows a thread across CPUs, so it takes no --cpu")
    );
    let aliases = view.aliases.read()?;
    match source {
        Source::Files(paths) => {
            answer(Rewindable::open(&paths, filters)?, &view, &aliases).map(|()| ExitCode::SUCCESS)
        }
        Source::Live(live) => {
            let mut session = diagnosing::prepare(&live.target, live.duration)?;
            if view.json {
                session.take_standard_output();
            }
            diagnosing::run(session, live.output, |trace| {
                answer(Rewindable::of(vec![trace], filters)?, &view, &aliases)
            })
        }
    }
}

/// Explains a trace, whether it was given or has just been recorded.
fn answer(mut input: Rewindable, view: &View, aliases: &Aliases) -> Result<()> {
    let clock = view.clock.clock(input.trace.meta())?;
    let why = input.explain(aliases, Options { worst: view.worst, ..Options::default() })?;
    let why = why.ok_or_else(|| input.trace.no_thread_chosen())?;
    print_result(&why, &why.integrity, view.json, || {
        render::why::text(&why, view.all, &clock) + "\n"
    })
}
