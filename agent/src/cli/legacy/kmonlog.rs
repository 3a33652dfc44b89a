//! `ktrail legacy kmonlog`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Result;

use crate::{
    cli::values,
    session::{Session, Wanted, recording},
};

/// Log the whole system's scheduler events, as kmon's collector did
#[derive(clap::Args)]
#[command(after_help = "Example:
  sudo ktrail legacy kmonlog -o trace.kmon")]
pub struct Args {
    /// Ignored: there is no device
    #[arg(short = 'd', value_name = "KDEV")]
    _device: Option<PathBuf>,
    /// Bytes in each CPU's buffer
    #[arg(short = 'b', value_name = "BUFSIZ", value_parser = values::ring_bytes)]
    buffer_size: Option<u32>,
    /// The log; - is standard output
    #[arg(short = 'o', value_name = "OUTFIL", default_value = "-")]
    output: PathBuf,
    /// Milliseconds to run [default: until a signal]
    #[arg(short = 't', value_name = "MSTEST", value_parser = clap::value_parser!(u32).range(1..))]
    milliseconds: Option<u32>,
    /// The most bytes to log [default: no limit]
    #[arg(short = 'm', value_name = "BMAX", value_parser = values::bytes)]
    limit: Option<u64>,
    /// The pid file [default: OUTFIL.pids, and pids.dat unless that is another log's]
    #[arg(short = 'p', value_name = "PIDFIL")]
    pids: Option<PathBuf>,
    /// Keep passwords and tokens in the pid file's command lines
    #[arg(long)]
    raw_args: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut session =
        Session::prepare(&Wanted { raw_args: args.raw_args, ..Wanted::default() }, |options| {
            options.features.syscalls = false;
            options.ring_size = args.buffer_size;
        })?;
    session.duration = args.milliseconds.map(|ms| Duration::from_millis(ms.into()));
    let format = recording::Format::Kmonlog { pids: args.pids.as_deref(), limit: args.limit };
    recording::run(session, &args.output, format)
}
