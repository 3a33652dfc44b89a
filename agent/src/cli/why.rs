//! `ktrail why`.

use anyhow::{Context, Result, ensure};
use ktrail_analysis::why::{Options, explain};

use super::{
    Usage,
    report::{Common, print_result},
};
use crate::{
    input::{Rewindable, SpillFile},
    render,
};

/// Explain where a thread's time went, and follow its wakers to the cause
///
/// By default the thread is the traced command's main one. In a trace with no command, it is the
/// one with the worst stall. A daemon's snapshot opens at the thread and the wait that fired it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ktrail why trace.ktr
  ktrail why --tid 815 --from 1.5s --to 2s trace.ktr")]
pub struct Args {
    /// Explain the worst stall, of any thread or of those that the filters choose
    #[arg(long)]
    worst: bool,
    /// Print every row, not only what fits a screen
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    aliases: super::aliases::AliasArgs,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> Result<()> {
    let filters = args.common.input.filters();
    ensure!(
        args.worst || filters.tid.len() <= 1,
        Usage("why explains one thread; give one --tid, or add --worst")
    );
    ensure!(
        filters.cpu.is_empty(),
        Usage("why follows a thread across CPUs, so it takes no --cpu")
    );
    let aliases = args.aliases.read()?;
    let mut input = Rewindable::open(&args.common.input.files, filters)?;
    input.trace.require_sched()?;
    let clock = args.common.clock.clock(input.trace.meta())?;
    let options = Options { worst: args.worst, name_lock: &|pid, lock| aliases.name(pid, lock) };
    let why = explain(&mut input, SpillFile::create, &options)?.with_context(|| {
        format!("{} has no traced thread that the filters choose", input.trace.name)
    })?;
    print_result(&why, &why.integrity, args.common.json, || {
        render::why::text(&why, args.all, &clock) + "\n"
    })
}
