//! `ktrail export`.

mod parquet;
pub mod ptt;
mod ti_perf;

use std::{path::PathBuf, sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::{
    Usage, input,
    kmon_files::{KmonFiles, create_pids},
    output::{Output, Placed},
    profile_files::{self, HistogramArgs, WeightArgs},
    values,
};
use crate::{
    analysis::intervals::Intervals,
    formats::{ktop, perfetto},
    model::Name,
    ui::{overview, report::profile::Report, say, units::bytes},
};

const PIDS_HELP: &str = "With --format kmon, where the new pid file goes [default: pids.dat beside the log]; else the pid file that names a kmon log's threads";

/// Write a trace in another program's format
#[derive(clap::Args)]
#[command(mut_arg("pids", |arg| arg.help(PIDS_HELP)))]
pub struct Args {
    /// The format to write
    #[arg(long, ignore_case = true)]
    format: Format,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// The length of an interval in ktop's log
    #[arg(long, default_value = "1s", value_parser = values::interval)]
    interval: Duration,
    /// Keep every event in the kmon log, not only the four original types
    #[arg(long)]
    kmon_extended: bool,
    #[command(flatten)]
    ptt: ptt::Args,
    #[command(flatten)]
    weight: WeightArgs,
    #[command(flatten)]
    histogram: HistogramArgs,
    #[command(flatten)]
    input: input::Args,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// The log that kmonparse reads, with its pid file
    Kmon,
    /// ktop's log: calls and time for each interval, thread and syscall
    Ktop,
    /// A folder with a TI PERF log for each thread
    TiPerf,
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// The histogram of OZONE's profiler
    Ozone,
    /// A histogram for gprof
    Gmon,
    /// A profile for pprof
    Pprof,
    /// A line for each stack, for flame graph tools
    Folded,
    /// An interactive SVG
    Flamegraph,
    /// A folder of tables, for SQL over many machines
    Parquet,
    /// PTT's binary trace of threads and locks
    Ptt,
    /// PTT's timeline, for Paje viewers
    Paje,
}

impl Format {
    fn of_profile(self) -> Option<profile_files::Format> {
        Some(match self {
            Self::Kmon | Self::Ktop | Self::TiPerf | Self::Perfetto | Self::Parquet => return None,
            Self::Ptt | Self::Paje => return None,
            Self::Ozone => profile_files::Format::Ozone,
            Self::Gmon => profile_files::Format::Gmon,
            Self::Pprof => profile_files::Format::Pprof,
            Self::Folded => profile_files::Format::Folded,
            Self::Flamegraph => profile_files::Format::Flamegraph,
        })
    }
}

pub fn run(mut args: Args) -> Result<()> {
    let is_kmon = args.format == Format::Kmon;
    ensure!(is_kmon || !args.kmon_extended, Usage("--kmon-extended needs --format kmon"));
    let new_pids = args.input.pids.take_if(|_| is_kmon);
    let profile_format = args.format.of_profile();
    args.histogram.require(profile_format)?;
    args.ptt.require(args.format, &args.output)?;
    let mut trace = args.input.open()?;
    if args.format == Format::TiPerf {
        return ti_perf::run(trace, &args.output);
    }
    if matches!(args.format, Format::Ptt | Format::Paje) {
        return ptt::run(trace, args.format, &args.ptt, &args.output);
    }
    let meta = trace.meta().clone();
    if args.format == Format::Kmon && !args.kmon_extended {
        ensure!(
            meta.sched,
            "{} has no scheduler events; only --kmon-extended holds the others",
            trace.name
        );
    }
    if args.format == Format::Ktop {
        trace.require_syscalls()?;
    }
    if args.format == Format::Parquet {
        let written = parquet::write(&mut trace, &args.output)?;
        conclude(&trace, written, &Name::new(args.output.as_os_str().as_encoded_bytes()));
        return Ok(());
    }
    let profile = profile_format.map(|_| args.weight.profile(&meta)).transpose()?;
    let is_text =
        args.format == Format::Ktop || profile_format.is_some_and(profile_files::Format::is_text);
    let create = if is_text { Output::create } else { Output::create_binary };
    let mut output = create(&args.output)?;
    let (name, written) = (Name::new(&output.name), output.written.clone());
    match args.format {
        Format::Kmon => {
            let pids = create_pids(&mut output, new_pids.as_deref())?;
            let mut files = KmonFiles::new(output, pids, &meta, args.kmon_extended, None)?;
            let replayed = trace.replay(&mut files);
            let finished = files.finish();
            replayed.and(finished.map_err(Into::into))?;
        }
        Format::TiPerf => unreachable!("it writes a folder"),
        Format::Perfetto => {
            trace.replay(&mut perfetto::Writer::new(output, &meta, trace.selection.clone()))?;
        }
        Format::Ozone | Format::Gmon | Format::Pprof | Format::Folded | Format::Flamegraph => {
            if let Some((format, mut profile)) = profile_format.zip(profile) {
                let (placed, tracker) = (output.placed.take(), trace.replay(&mut profile)?);
                let report =
                    Report { profile: &profile, symbols: &tracker.symbols, lost: trace.lost };
                profile_files::write(output, format, &args.histogram, &report, &tracker)
                    .inspect_err(|_| _ = placed.map(Placed::undo))?;
                say!("ktrail: {}", report.heading());
            }
        }
        Format::Parquet | Format::Ptt | Format::Paje => unreachable!("they create their own files"),
        Format::Ktop => {
            let log = ktop::Log { output, interval_ns: args.interval.as_nanos() as u64 };
            let mut intervals =
                Intervals::new(trace.selection.from.max(meta.start), log, trace.selection.clone());
            let tracker = trace.replay(&mut intervals)?;
            intervals.finish(tracker.now.min(trace.selection.to), &tracker)?;
        }
    }
    conclude(&trace, written.load(Relaxed), &name);
    Ok(())
}

fn conclude(trace: &input::Trace, written: u64, name: &Name) {
    say!("ktrail: wrote {} to {name}", bytes(written));
    if trace.lost.total() > 0 {
        say!("ktrail: warning: the recording lost {}", overview::loss(trace.lost));
    }
}
