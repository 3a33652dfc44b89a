//! `ktrail dump`.

use anyhow::Result;
use ktrail_trace::SyscallSet;

use super::input;
use crate::{
    output::Output,
    render::dump::{Json, Text},
};

/// Print every event; syscalls read as in strace
#[derive(clap::Args)]
#[command(after_help = "Example:
  ktrail dump --comm cc1 --syscalls %file trace.ktr")]
pub struct Args {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Of the syscalls, only these: names, or classes such as %file
    #[arg(long, value_name = "LIST")]
    syscalls: Option<SyscallSet>,
    #[command(flatten)]
    clock: input::ClockArgs,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(args: Args) -> Result<()> {
    let mut trace = args.input.open()?;
    trace.selection.syscalls = args.syscalls;
    let (output, clock) = (Output::standard()?, args.clock.clock(trace.meta())?);
    if args.json {
        trace.replay_events(&mut Json::new(output))?;
    } else {
        trace.replay_events(&mut Text::new(output, clock))?;
    }
    Ok(())
}
