//! Writes a trace in another program's format, and says what it wrote.

mod html;
mod parquet;
mod ptt;
mod ti_perf;

use std::{
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use anyhow::{Result, ensure};
use ktrail_analysis::{intervals::Intervals, profile::Profile, report::profile::Stacks};
use ktrail_formats::{
    aliases::Aliases,
    legacy::{ktop, ti_perf::WordSize},
    perfetto,
};
use ktrail_trace::Name;

use crate::{
    input::{Rewindable, Trace},
    output::{
        Output, Outputs, is_standard,
        kmon_files::{KmonFiles, PidsPlace, pids_notice},
        profile_files::{self, Histogram},
    },
    render::{report::profile::heading, units::bytes},
    say,
};
pub use ptt::Split;

/// A format, with the settings that it takes.
pub enum Format {
    Kmon {
        extended: bool,
        pids: Option<PathBuf>,
    },
    Ktop {
        interval: Duration,
    },
    TiPerf(WordSize),
    Perfetto(Aliases),
    /// With an empty profile, which has the weights to use.
    Profile(profile_files::Format, Box<Profile>, Histogram),
    Ptt(Option<Split>),
    Paje(Aliases),
}

/// A format that has the answer of `why`, and so reads the trace more than once.
pub enum Explained {
    Html(Aliases),
    Parquet,
}

/// An empty export must not take the place of an earlier one.
fn guard_earlier(trace: &mut Trace, path: &Path) {
    trace.must_match = path.is_file() || path.is_dir();
}

pub fn run_explained(mut input: Rewindable, format: Explained, path: &Path) -> Result<()> {
    guard_earlier(&mut input.trace, path);
    let mut outputs = Outputs::default();
    let written = match format {
        Explained::Html(aliases) => html::write(&mut input, &aliases, path, &mut outputs),
        Explained::Parquet => parquet::write(&mut input, path, &mut outputs),
    }?;
    outputs.commit()?;
    say_written(written, path);
    input.trace.warn_of_integrity();
    Ok(())
}

pub fn say_written(written: u64, path: &Path) {
    let name = if is_standard(path) { Name::new("standard output") } else { Name::from_os(path) };
    say!("ktrail: wrote {} to {name}", bytes(written));
}

pub fn run(mut trace: Trace, format: Format, path: &Path) -> Result<()> {
    guard_earlier(&mut trace, path);
    let (mut outputs, mut notice) = (Outputs::default(), None);
    let written = match format {
        Format::TiPerf(word_size) => return ti_perf::run(trace, word_size, path),
        Format::Ptt(split) => return ptt::run(trace, |trace| ptt::write_ptt(trace, split, path)),
        Format::Paje(aliases) => {
            return ptt::run(trace, |trace| ptt::write_paje(trace, aliases, path));
        }
        Format::Kmon { extended, pids } => {
            let place = pids_place(&trace, extended, pids.as_deref())?;
            let log = outputs.create_binary(path)?;
            let pids = place.create(&log, &mut outputs)?;
            notice = pids_notice(&pids);
            counting(log, |log| {
                let mut files = KmonFiles::new(log, pids, trace.meta(), extended, None)?;
                trace.replay_events(&mut files)?;
                Ok(files.finish()?)
            })
        }
        Format::Ktop { interval } => {
            trace.require_syscalls()?;
            trace.warn_of_partial_syscalls();
            counting(outputs.create(path)?, |output| ktop(&mut trace, interval, output))
        }
        Format::Perfetto(aliases) => counting(outputs.create_binary(path)?, |output| {
            let mut timeline =
                perfetto::Writer::new(output, trace.meta(), trace.selection.clone(), aliases);
            trace.replay(&mut timeline).map(drop)
        }),
        Format::Profile(format, mut profile, histogram) => {
            let create = if format.is_text() { Outputs::create } else { Outputs::create_binary };
            counting(create(&mut outputs, path)?, |output| {
                let tracker = trace.replay(&mut *profile)?;
                let stacks = Stacks {
                    profile: &profile,
                    symbols: &tracker.symbols,
                    integrity: trace.integrity,
                };
                profile_files::write(output, format, &histogram, &stacks, &tracker)?;
                say!("ktrail: {}", heading(&stacks.summary()));
                Ok(())
            })
        }
    }?;
    outputs.commit()?;
    say_written(written, path);
    notice.iter().for_each(|notice| say!("{notice}"));
    trace.warn_of_integrity();
    Ok(())
}

/// Returns how many bytes `write` wrote.
fn counting(output: Output, write: impl FnOnce(Output) -> Result<()>) -> Result<u64> {
    let written = output.written.clone();
    write(output).map(|()| written.load(Relaxed))
}

fn pids_place<'a>(trace: &Trace, extended: bool, given: Option<&'a Path>) -> Result<PidsPlace<'a>> {
    ensure!(
        trace.meta().features.sched || extended,
        "{} has no scheduler events; only --kmon-extended holds the others",
        trace.name
    );
    let has_names = !trace.meta().plain_kmon;
    let Some(given) = given else {
        return Ok(if has_names { PidsPlace::BesideLog } else { PidsPlace::OwnOnly });
    };
    ensure!(
        has_names || !given.is_file(),
        "a pid file with no names would displace {}; give --pids a new file",
        Name::from_os(given)
    );
    Ok(PidsPlace::Given(given))
}

fn ktop(trace: &mut Trace, interval: Duration, output: Output) -> Result<()> {
    let log = ktop::Log { output, interval_ns: interval.as_nanos() as u64 };
    let start = trace.selection.from.max(trace.meta().start);
    let mut intervals = Intervals::new(start, log);
    let tracker = trace.replay(&mut intervals)?;
    intervals.finish(tracker.now.min(trace.selection.to), &tracker)?;
    Ok(())
}
