//! `ktrail export`.

mod parquet;
mod ptt;
mod ti_perf;

use std::{
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ktrail_analysis::intervals::Intervals;
use ktrail_formats::{legacy::ktop, perfetto};
use ktrail_trace::Name;

use super::{Usage, aliases::AliasArgs, values};
use crate::{
    input::{self, Trace},
    output::{
        Output, Outputs, is_standard,
        kmon_files::{KmonFiles, PidsPlace, pids_notice},
        profile_files::{self, HistogramArgs, WeightArgs},
    },
    render::{report::profile::Report, units::bytes},
    say,
};

const PIDS_HELP: &str = "With --format kmon, where the new pid file goes [default: LOG.pids, with a copy as pids.dat]; else the pid file that names a kmon log's threads";

/// Write a trace in another program's format
#[derive(clap::Args)]
#[command(mut_arg("pids", |arg| arg.help(PIDS_HELP)))]
#[command(after_help = "Examples:
  ktrail export trace.ktr --format perfetto -o trace.pftrace
  sudo ktrail record -e pthread -- ./app
  ktrail export trace.ktr --format ptt -o app --split 10M --max-parts 5")]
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
    ti_perf: ti_perf::Args,
    #[command(flatten)]
    aliases: AliasArgs,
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

pub fn run(mut args: Args) -> Result<()> {
    let is_kmon = args.format == Format::Kmon;
    ensure!(is_kmon || !args.kmon_extended, Usage("--kmon-extended needs --format kmon"));
    ensure!(
        matches!(args.format, Format::Paje | Format::Perfetto) || args.aliases.aliases.is_none(),
        Usage("--aliases needs --format paje or perfetto")
    );
    let new_pids = args.input.pids.take_if(|_| is_kmon);
    args.histogram.require(args.format.of_profile())?;
    args.ptt.require(args.format, &args.output)?;
    args.ti_perf.require(args.format)?;
    let (aliases, mut trace) = (args.aliases.read()?, args.input.open()?);
    let (mut outputs, mut notice) = (Outputs::default(), None);
    let written = match args.format {
        Format::TiPerf => return ti_perf::run(trace, &args.ti_perf, &args.output),
        Format::Ptt | Format::Paje => {
            return ptt::run(trace, args.format, &args.ptt, aliases, &args.output);
        }
        Format::Parquet => parquet::write(&mut trace, &args.output, &mut outputs),
        Format::Kmon => {
            let (log, pids) = create_kmon(&trace, &args, new_pids.as_deref(), &mut outputs)?;
            notice = pids_notice(&pids);
            kmon(&mut trace, &args, log, pids)
        }
        Format::Ktop => ktop(&mut trace, &args, &mut outputs),
        Format::Perfetto => counting(outputs.create_binary(&args.output)?, |output| {
            let mut timeline =
                perfetto::Writer::new(output, trace.meta(), trace.selection.clone(), aliases);
            trace.replay(&mut timeline).map(drop)
        }),
        Format::Ozone | Format::Gmon | Format::Pprof | Format::Folded | Format::Flamegraph => {
            profile(&mut trace, &args, &mut outputs)
        }
    }?;
    outputs.commit()?;
    let name = if is_standard(&args.output) {
        Name::new("standard output")
    } else {
        Name::new(args.output.as_os_str().as_encoded_bytes())
    };
    say!("ktrail: wrote {} to {name}", bytes(written));
    notice.iter().for_each(|notice| say!("{notice}"));
    trace.warn_of_integrity();
    Ok(())
}

impl Format {
    fn of_profile(self) -> Option<profile_files::Format> {
        Some(match self {
            Self::Ozone => profile_files::Format::Ozone,
            Self::Gmon => profile_files::Format::Gmon,
            Self::Pprof => profile_files::Format::Pprof,
            Self::Folded => profile_files::Format::Folded,
            Self::Flamegraph => profile_files::Format::Flamegraph,
            _ => return None,
        })
    }
}

/// Returns how many bytes `write` wrote.
fn counting(output: Output, write: impl FnOnce(Output) -> Result<()>) -> Result<u64> {
    let written = output.written.clone();
    write(output).map(|()| written.load(Relaxed))
}

/// Returns the log and its pid files.
fn create_kmon(
    trace: &Trace,
    args: &Args,
    pids: Option<&Path>,
    outputs: &mut Outputs,
) -> Result<(Output, Vec<Output>)> {
    ensure!(
        trace.meta().features.sched || args.kmon_extended,
        "{} has no scheduler events; only --kmon-extended holds the others",
        trace.name
    );
    if let Some(pids) = pids {
        ensure!(
            trace.format != "kmon" || !pids.is_file(),
            "a pid file with no names would displace {}; give --pids a new file",
            pids.display()
        );
    }
    let log = outputs.create_binary(&args.output)?;
    let usual = if trace.meta().plain_kmon { PidsPlace::OwnOnly } else { PidsPlace::BesideLog };
    let pids = pids.map_or(usual, PidsPlace::Given).create(&log, outputs)?;
    Ok((log, pids))
}

fn kmon(trace: &mut Trace, args: &Args, log: Output, pids: Vec<Output>) -> Result<u64> {
    counting(log, |output| {
        let mut files = KmonFiles::new(output, pids, trace.meta(), args.kmon_extended, None)?;
        trace.replay(&mut files)?;
        Ok(files.finish()?)
    })
}

fn ktop(trace: &mut Trace, args: &Args, outputs: &mut Outputs) -> Result<u64> {
    trace.require_syscalls()?;
    counting(outputs.create(&args.output)?, |output| {
        let log = ktop::Log { output, interval_ns: args.interval.as_nanos() as u64 };
        let mut intervals = Intervals::new(
            trace.selection.from.max(trace.meta().start),
            log,
            trace.selection.clone(),
        );
        let tracker = trace.replay(&mut intervals)?;
        intervals.finish(tracker.now.min(trace.selection.to), &tracker)?;
        Ok(())
    })
}

fn profile(trace: &mut Trace, args: &Args, outputs: &mut Outputs) -> Result<u64> {
    let format = args.format.of_profile().context("that format holds no profile")?;
    let mut profile = args.weight.profile(trace.meta())?;
    let create = if format.is_text() { Outputs::create } else { Outputs::create_binary };
    counting(create(outputs, &args.output)?, |output| {
        let tracker = trace.replay(&mut profile)?;
        let report =
            Report { profile: &profile, symbols: &tracker.symbols, integrity: trace.integrity };
        profile_files::write(output, format, &args.histogram, &report, &tracker)?;
        say!("ktrail: {}", report.heading());
        Ok(())
    })
}
