//! `ktrail export`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ktrail_formats::legacy::{ptt::LAST_PART, ti_perf::WordSize};

use super::{
    Usage,
    aliases::AliasArgs,
    input,
    profile_flags::{HistogramArgs, WeightArgs},
    values,
};
use crate::{
    export::{self, Split},
    input::Rewindable,
    output::{is_standard, profile_files},
};

const PIDS_HELP: &str = "With --format kmon, where the new pid file goes [default: LOG.pids, with a copy as pids.dat]; else the pid file that names a kmon log's threads";

/// The format that each ending of the output's name stands for.
const ENDINGS: [(&str, Format); 13] = [
    (".html", Format::Html),
    (".htm", Format::Html),
    (".pftrace", Format::Perfetto),
    (".perfetto-trace", Format::Perfetto),
    (".svg", Format::Flamegraph),
    (".folded", Format::Folded),
    (".pb.gz", Format::Pprof),
    (".pprof", Format::Pprof),
    (".parquet", Format::Parquet),
    (".kmon", Format::Kmon),
    (".ktop", Format::Ktop),
    (".paje", Format::Paje),
    ("gmon.out", Format::Gmon),
];

/// Write a trace as a report for a browser, or in another program's format
#[derive(clap::Args)]
#[command(mut_arg("pids", |arg| arg.help(PIDS_HELP)))]
#[command(after_help = "Examples:
  ktrail export trace.ktr -o report.html
  ktrail export trace.ktr -o trace.pftrace
  sudo ktrail record -e pthread -- ./app
  ktrail export trace.ktr --format ptt -o app --split 10M --max-parts 5")]
pub struct Args {
    /// The format to write [default: by the ending of -o]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// The length of an interval in ktop's log
    #[arg(long, default_value = "1s", value_parser = values::interval)]
    interval: Duration,
    /// Keep every event in the kmon log, not only the four original types
    #[arg(long)]
    kmon_extended: bool,
    /// Write the PTT trace as PATH-0001.bin and so on, each of at most this size
    #[arg(long, value_name = "SIZE", value_parser = values::size_from::<1024>)]
    split: Option<u64>,
    /// Keep only the last N parts
    #[arg(long, value_name = "N", requires = "split")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(LAST_PART)))]
    max_parts: Option<u32>,
    /// Bytes in a TI PERF word: 4 for a 32-bit build of TI's reader, 8 for a 64-bit one [default: 4]
    #[arg(long, value_name = "BYTES", value_parser = values::word_size)]
    word_size: Option<WordSize>,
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
    /// One page with the answer and its evidence, which loads nothing from the network
    Html,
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
            Self::Ozone => profile_files::Format::Ozone,
            Self::Gmon => profile_files::Format::Gmon,
            Self::Pprof => profile_files::Format::Pprof,
            Self::Folded => profile_files::Format::Folded,
            Self::Flamegraph => profile_files::Format::Flamegraph,
            _ => return None,
        })
    }
}

impl Args {
    /// The format, if it has a use for all the flags.
    fn checked_format(&self) -> Result<Format> {
        let chosen = self.format.or_else(|| values::by_ending(&self.output, &ENDINGS)).ok_or(Usage(
            "give --format, or end the name after -o with .html, .pftrace, .svg, .folded, .pb.gz, .parquet, .kmon, .ktop or .paje",
        ))?;
        let is = |format| chosen == format;
        ensure!(
            is(Format::Kmon) || !self.kmon_extended,
            Usage("--kmon-extended needs --format kmon")
        );
        ensure!(
            is(Format::Paje)
                || is(Format::Perfetto)
                || is(Format::Html)
                || self.aliases.aliases.is_none(),
            Usage("--aliases needs --format html, paje or perfetto")
        );
        ensure!(is(Format::Ptt) || self.split.is_none(), Usage("--split needs --format ptt"));
        let is_folder = self.output.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(
            self.split.is_none() || !is_standard(&self.output) && !is_folder,
            Usage("with --split, -o is the start of the parts' names, such as out/app")
        );
        ensure!(
            is(Format::TiPerf) || self.word_size.is_none(),
            Usage("--word-size needs --format ti-perf")
        );
        ensure!(
            !is(Format::Html) || self.input.filters().cpu.is_empty(),
            Usage("the report follows a thread across CPUs, so it takes no --cpu")
        );
        Ok(chosen)
    }
}

pub fn run(mut args: Args) -> Result<()> {
    let chosen = args.checked_format()?;
    let pids = args.input.pids.take_if(|_| chosen == Format::Kmon);
    let histogram = args.histogram.for_format(chosen.of_profile())?;
    let aliases = args.aliases.read()?;
    let explained = |format| {
        let input = Rewindable::open(&args.input.files, args.input.filters())?;
        export::run_explained(input, format, &args.output)
    };
    let mut opened = None;
    let format = match chosen {
        Format::Html => return explained(export::Explained::Html(aliases)),
        Format::Parquet => return explained(export::Explained::Parquet),
        Format::Kmon => export::Format::Kmon { extended: args.kmon_extended, pids },
        Format::Ktop => export::Format::Ktop { interval: args.interval },
        Format::TiPerf => export::Format::TiPerf(args.word_size.unwrap_or(WordSize::Four)),
        Format::Perfetto => export::Format::Perfetto(aliases),
        Format::Ptt => {
            export::Format::Ptt(args.split.map(|size| Split { size, max_parts: args.max_parts }))
        }
        Format::Paje => export::Format::Paje(aliases),
        Format::Ozone | Format::Gmon | Format::Pprof | Format::Folded | Format::Flamegraph => {
            let format = chosen.of_profile().context("that format holds no profile")?;
            let trace = opened.insert(args.input.open()?);
            export::Format::Profile(format, args.weight.profile(trace.meta())?.into(), histogram)
        }
    };
    export::run(opened.map_or_else(|| args.input.open(), Ok)?, format, &args.output)
}
