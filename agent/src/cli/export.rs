//! `ktrail export`.

use std::{path::PathBuf, sync::atomic::Ordering::Relaxed};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{Usage, input, output::Output, recording::create_pids};
use crate::{
    formats::kmon,
    model::Name,
    ui::{overview, say, units::bytes},
};

/// Write a trace in another program's format
#[derive(clap::Args)]
pub struct Args {
    /// The format to write
    #[arg(long, ignore_case = true)]
    format: Format,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    #[command(flatten)]
    kmon: KmonArgs,
    #[command(flatten)]
    input: input::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// The log that kmonparse reads, with its pid file
    Kmon,
}

#[derive(clap::Args)]
pub struct KmonArgs {
    /// Keep every event in the kmon log, not only the four original types
    #[arg(long)]
    pub kmon_extended: bool,
    /// Where the kmon log's pid file goes [default: pids.dat beside the log]
    #[arg(long, value_name = "FILE")]
    pub pids: Option<PathBuf>,
}

impl KmonArgs {
    pub fn require(&self, is_kmon: bool) -> Result<()> {
        let given = self.kmon_extended || self.pids.is_some();
        ensure!(is_kmon || !given, Usage("--kmon-extended and --pids need --format kmon"));
        Ok(())
    }
}

pub fn run(args: Args) -> Result<()> {
    args.kmon.require(args.format == Format::Kmon)?;
    let mut trace = args.input.open()?;
    let meta = trace.meta().clone();
    if args.format == Format::Kmon && !args.kmon.kmon_extended {
        ensure!(
            meta.sched,
            "{} has no scheduler events; only --kmon-extended holds the others",
            trace.name
        );
    }
    let output = Output::create_binary(&args.output)?;
    let (name, written) = (Name::new(&output.name), output.written.clone());
    let tracker = match args.format {
        Format::Kmon => {
            let pids = create_pids(&output, args.kmon.pids.as_deref())?;
            let mut writer = kmon::Writer::new(output, &meta, args.kmon.kmon_extended)?;
            let replayed = trace.replay(&mut writer);
            let finished = writer.finish(pids);
            replayed.and_then(|tracker| Ok(finished.map(|()| tracker)?))?
        }
    };
    say!("ktrail: wrote {} to {name}", bytes(written.load(Relaxed)));
    if tracker.lost.total() > 0 {
        say!("ktrail: warning: the recording lost {}", overview::loss(tracker.lost));
    }
    Ok(())
}
