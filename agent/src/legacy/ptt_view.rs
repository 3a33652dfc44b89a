//! `ktrail legacy ptt-view`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use ktrail_formats::legacy::ptt::{self, Event, Fault, Field, Problem, Reader, Stats};
use ktrail_trace::Name;

use crate::{
    cli::{aliases, standard_output},
    input::open_file,
    render::{self, units::counted},
    say,
};

/// Print the events of a PTT file that ktrail exported, or their statistics
#[derive(clap::Args)]
#[command(
    alias = "ptt_view",
    after_help = "Examples:
  ktrail legacy ptt-view -e MUTEX,COND -a app.ptt.aliases app.ptt
  ktrail legacy ptt-view --stat -Z 1000:250000 app-0001.bin

Files from the original tracer cannot be decoded."
)]
pub struct Args {
    /// A whole trace, or the part to start at; - is standard input
    file: PathBuf,
    /// Only events whose names start with one of these
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',', value_parser = prefix)]
    events: Vec<String>,
    /// Skip START events, and stop after END; either may be left out
    #[arg(short = 'z', long, value_name = "START:END", value_parser = bounds)]
    numbers: Option<(u64, u64)>,
    /// Only events from START to END microseconds; either may be left out
    #[arg(short = 'Z', long, value_name = "START:END", value_parser = bounds)]
    times: Option<(u64, u64)>,
    /// Names for addresses: `[PID:]ADDRESS NAME` on each line
    #[arg(short, long, value_name = "FILE")]
    aliases: Option<PathBuf>,
    /// Print tab-separated fields, for programs
    #[arg(short, long)]
    raw: bool,
    /// Count the events and list the objects, as ptt_stat did
    #[arg(short, long, alias = "stats", conflicts_with = "raw")]
    stat: bool,
}

const UNBOUNDED: (u64, u64) = (0, u64::MAX);

fn prefix(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_uppercase())
        .filter(|text| !text.is_empty() && Event::all().any(|event| event.name().starts_with(text)))
        .ok_or("no event's name starts so; try THREAD, MUTEX, COND, BARRIER, SEM, RWLOCK or FUTEX")
}

fn bounds(text: &str) -> Result<(u64, u64), &'static str> {
    let bound = |text: &str, default| match text.trim() {
        "" => Some(default),
        text => text.parse().ok(),
    };
    let bounds = text
        .split_once(':')
        .and_then(|(start, end)| bound(start, UNBOUNDED.0).zip(bound(end, UNBOUNDED.1)));
    Some(bounds.ok_or("an interval is START:END in whole numbers, such as 100:200 or 100:")?)
        .filter(|(start, end)| start <= end)
        .ok_or("the interval ends before it starts")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let aliases = aliases::read(args.aliases.as_deref())?;
    let (file, name) = open_file(&args.file)?;
    let mut reader = match Reader::open(file, name, &args.file) {
        Err(Fault { file, problem: problem @ (Problem::Other(_) | Problem::Io(_)), .. }) => {
            bail!("{file}: {problem}")
        }
        opened => opened?,
    };
    let [(skipped, last), (from, to)] = [args.numbers, args.times].map(|b| b.unwrap_or(UNBOUNDED));
    let is_wanted = |event: Event| {
        args.events.is_empty() || args.events.iter().any(|start| event.name().starts_with(start))
    };
    let (mut output, mut stats, mut lost, mut fault) =
        (standard_output()?, Stats::default(), 0u64, None);
    for number in 0..last {
        let read = reader.read().unwrap_or_else(|found| fault.replace(found).and(None));
        let Some(record) = read.filter(|record| record.ns / 1000 <= to) else { break };
        lost = lost.saturating_add(record.get(Field::Lost).unwrap_or_default());
        if number < skipped || record.ns / 1000 < from || !is_wanted(record.event) {
            continue;
        }
        if args.stat {
            stats.add(&record);
        } else if args.raw {
            ptt::raw(&mut output, &record, &aliases)?;
        } else {
            render::ptt::readable(&mut output, &record, &aliases)?;
        }
    }
    if args.stat {
        render::ptt::stats(&mut output, &stats, &aliases)?;
    }
    output.flush()?;
    if lost > 0 {
        say!("ktrail: warning: the recording lost {}", counted(lost, "event"));
    }
    let damage = fault.take_if(|fault| fault.problem.is_damage());
    for warning in reader.other_minor.into_iter().chain(damage) {
        say!("ktrail: warning: {}", Name::new(warning.to_string()));
    }
    fault.map_or(Ok(ExitCode::SUCCESS), |fault| Err(fault.into()))
}
