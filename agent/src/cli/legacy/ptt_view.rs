//! `ktrail legacy ptt-view`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use ktrail_formats::legacy::ptt::Event;

use crate::{
    cli::aliases,
    legacy::ptt_view::{self, Settings, UNBOUNDED},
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
    let Args { file, events, numbers, times, aliases, raw, stat } = args;
    let settings = Settings { file, events, numbers, times, raw, stat };
    ptt_view::run(&settings, &aliases::read(aliases.as_deref())?)
}
