//! `ktrail info`.

use anyhow::Result;
use ktrail_analysis::report::info::{self, FileFormat};

use super::{input, print, print_json};
use crate::render;

/// Say what a trace holds, and whether anything is missing
#[derive(clap::Args)]
#[command(after_help = "Example:
  ktrail info trace.ktr")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(args: Args) -> Result<()> {
    let mut trace = args.input.open()?;
    let format = FileFormat { name: trace.format, version: trace.version };
    let report = info::run(&mut trace, format)?;
    if args.json { print_json(&report) } else { print(render::report::info::text(&report)) }
}
