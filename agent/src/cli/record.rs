//! `ktrail record`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{Usage, export::KmonArgs, recording, session::Session, target, values};
use crate::model::SyscallSet;

/// Record scheduler and syscall events to a file
#[derive(clap::Args)]
pub struct Args {
    /// Where to write; - is standard output [default: trace.ktr, or trace.kmon]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop after this long, such as 10s; a command then gets SIGTERM
    #[arg(short, long, value_parser = values::duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// What to record [default: sched,syscalls]
    #[arg(short, long, value_name = "LIST", value_delimiter = ',', ignore_case = true)]
    events: Vec<Events>,
    /// Record only these syscalls: names, or %file %desc %net %process %signal %memory %ipc
    #[arg(long, value_name = "LIST")]
    syscalls: Option<SyscallSet>,
    /// Each CPU's ring, rounded up to a power of two from 64K [default: 32M, and 256M in all]
    #[arg(long, value_name = "SIZE", value_parser = values::ring_size)]
    buffer_size: Option<u32>,
    /// The format of the output
    #[arg(long, default_value = "ktr", ignore_case = true)]
    format: Format,
    #[command(flatten)]
    kmon: KmonArgs,
    #[command(flatten)]
    pub target: target::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Events {
    Sched,
    Syscalls,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Ktr,
    Kmon,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let KmonArgs { kmon_extended: extended, ref pids } = args.kmon;
    let (format, default_name) = match args.format {
        Format::Ktr => (recording::Format::Ktr, "trace.ktr"),
        Format::Kmon => {
            (recording::Format::Kmon { extended, pids: pids.as_deref(), limit: None }, "trace.kmon")
        }
    };
    args.kmon.require(args.format == Format::Kmon)?;
    let wants = |events| args.events.is_empty() || args.events.contains(&events);
    // A plain kmon log has no record for a syscall, so probing them would only cost time.
    let holds_syscalls = args.format == Format::Ktr || extended;
    let (sched, syscalls) = (wants(Events::Sched), wants(Events::Syscalls) && holds_syscalls);
    let needs_syscalls = !sched || args.syscalls.is_some();
    ensure!(
        holds_syscalls || !needs_syscalls,
        Usage("a kmon log holds syscalls only with --kmon-extended")
    );
    ensure!(syscalls || !needs_syscalls, Usage("--syscalls needs syscalls in the list of -e"));
    let mut session = Session::prepare(&args.target, |options| {
        (options.sched, options.syscalls) = (sched, syscalls);
        options.syscall_filter = args.syscalls;
        options.ring_size = args.buffer_size;
    })?;
    session.duration = args.duration;
    recording::run(session, &args.output.unwrap_or(default_name.into()), format)
}
