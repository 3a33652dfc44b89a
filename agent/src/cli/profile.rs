//! `ktrail profile`.

use std::{
    env, ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf, process::ExitCode, time::Duration,
};

use anyhow::{Result, ensure};
use ktrail_trace::{Feature, Features};

use super::{profile_flags::HistogramArgs, report::ProfileView, target, values};
use crate::{
    output::{is_standard, profile_files},
    render::{integrity, report::profile::heading},
    say,
    session::{Session, profiling},
};

/// OZONE took a sample every 100 ms.
const OZONE_FREQUENCY: u32 = 10;

/// Sample stacks, and print where the time went
///
/// OZ_PROFILE=file,low,high,step in the environment writes OZONE's wall-clock profile to that
/// file, unless -o or --format is given.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo ktrail profile -o prog.svg -- ./prog
  sudo ktrail profile --wall -p 812 -d 10s")]
pub struct Args {
    /// Also write this file: a trace, unless --format or an ending of .svg, .folded or .pb.gz says otherwise
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format of that file; without -o it goes to standard output
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Stop after this long, such as 10s; a command then gets SIGTERM
    #[arg(short, long, value_parser = values::duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// Samples a second on each CPU [default: 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency)]
    frequency: Option<u32>,
    /// Weigh waiting too, not only time on a CPU
    #[arg(long)]
    wall: bool,
    /// Each CPU's ring [default: 32M, and 256M in all]
    #[arg(long, value_name = "SIZE", value_parser = values::ring_size)]
    buffer_size: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    view: ProfileView,
    #[command(flatten)]
    histogram: HistogramArgs,
    #[command(flatten)]
    pub target: target::Args,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Ktr,
    Ozone,
    Gmon,
    Pprof,
    Folded,
    Flamegraph,
}

#[derive(Debug, thiserror::Error)]
#[error("OZ_PROFILE: {0}")]
pub struct BadSetting(&'static str);

impl Args {
    pub(super) fn apply_ozone_setting(&mut self, setting: &OsStr) -> Result<(), BadSetting> {
        let mut fields = setting
            .as_bytes()
            .rsplitn(4, |&byte| byte == b',')
            .map(|field| OsStr::from_bytes(field.trim_ascii()));
        let (Some(step), Some(high), Some(low), Some(file)) =
            (fields.next(), fields.next(), fields.next(), fields.next())
        else {
            return Err(BadSetting("it takes four values: file,low,high,step"));
        };
        self.histogram.range = Some(
            values::range(&format!("{}:{}", low.display(), high.display())).map_err(BadSetting)?,
        );
        self.histogram.step = Some(values::step(&step.to_string_lossy()).map_err(BadSetting)?);
        (self.output, self.format, self.wall) = (Some(file.into()), Some(Format::Ozone), true);
        self.frequency.get_or_insert(OZONE_FREQUENCY);
        Ok(())
    }

    /// None for a trace.
    fn file_format(&self) -> Option<profile_files::Format> {
        let endings =
            [(".svg", Format::Flamegraph), (".folded", Format::Folded), (".pb.gz", Format::Pprof)];
        let by_ending = self.output.as_ref().and_then(|path| values::by_ending(path, &endings));
        Some(match self.format.or(by_ending)? {
            Format::Ktr => return None,
            Format::Ozone => profile_files::Format::Ozone,
            Format::Gmon => profile_files::Format::Gmon,
            Format::Pprof => profile_files::Format::Pprof,
            Format::Folded => profile_files::Format::Folded,
            Format::Flamegraph => profile_files::Format::Flamegraph,
        })
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    if let Some(setting) = env::var_os("OZ_PROFILE")
        .filter(|setting| !setting.is_empty() && args.output.is_none() && args.format.is_none())
    {
        args.apply_ozone_setting(&setting)?;
    }
    let format = args.file_format();
    let histogram = args.histogram.for_format(format)?;
    let path = args.output.clone().or(args.format.map(|_| "-".into()));
    let takes_stdout = path.as_deref().is_some_and(is_standard);
    ensure!(
        !(takes_stdout && args.json),
        super::Usage("--json and the file cannot both go to standard output")
    );
    let mut session = Session::prepare(&args.target.wanted(), |options| {
        let frequency = args.frequency.unwrap_or(Features::USUAL_FREQUENCY);
        let waits = Features::from_iter(args.wall.then_some(Feature::Stacks));
        options.features = Features { frequency, wall: args.wall, ..waits };
        options.ring_size = args.buffer_size;
    })?;
    session.duration = args.duration;
    if takes_stdout || args.json {
        session.take_standard_output();
    }
    let file = path.map(|path| profiling::File { path, format, histogram });
    profiling::run(session, file, |stacks| {
        if takes_stdout {
            say!("ktrail: {} {}", heading(&stacks.summary()), integrity::text(&stacks.integrity));
            Ok(())
        } else {
            args.view.print(&stacks.report(args.view.options()), args.json)
        }
    })
}
