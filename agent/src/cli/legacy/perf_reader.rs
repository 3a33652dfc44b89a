//! `ktrail legacy perf-reader`.

use std::{path::PathBuf, process::ExitCode};

const HELP: &str = "\
perf.ini in the current folder chooses the form, and turns on the realtime analysis.

Example:
  printf 'csv = 0\\nrealtime = 1\\n' > perf.ini
  ktrail legacy perf-reader logs/*.trace";

/// Print TI PERF logs and their rates, as TI's reader did
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Args {
    /// TI PERF logs; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    crate::legacy::perf_reader::run(&args.files)
}
