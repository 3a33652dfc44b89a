//! `ktrail legacy ptt-view`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Result, bail};
use ktrail_formats::{
    aliases::Aliases,
    legacy::ptt::{self, Event, Fault, Field, Problem, Reader, Stats},
};
use ktrail_trace::Name;

use crate::{
    input::open_file,
    output::standard_output,
    render::{self, units::counted},
    say,
};

/// The limits that keep everything.
pub const UNBOUNDED: (u64, u64) = (0, u64::MAX);

/// docs/ptt.md describes each, under its flag.
pub struct Settings {
    pub file: PathBuf,
    pub events: Vec<String>,
    pub numbers: Option<(u64, u64)>,
    pub times: Option<(u64, u64)>,
    pub raw: bool,
    pub stat: bool,
}

pub fn run(settings: &Settings, aliases: &Aliases) -> Result<ExitCode> {
    let (file, name) = open_file(&settings.file)?;
    let mut reader = match Reader::open(file, name.to_string(), &settings.file) {
        Err(Fault { file, problem: problem @ (Problem::Other(_) | Problem::Io(_)), .. }) => {
            bail!("{file}: {problem}")
        }
        opened => opened?,
    };
    let [(skipped, last), (from, to)] =
        [settings.numbers, settings.times].map(|b| b.unwrap_or(UNBOUNDED));
    let is_wanted = |event: Event| {
        settings.events.is_empty()
            || settings.events.iter().any(|start| event.name().starts_with(start))
    };
    let (mut output, mut stats, mut lost, mut fault) =
        (standard_output()?, Stats::default(), 0u64, None);
    let mut is_cut = false;
    for number in 0..last {
        let read = reader.read().unwrap_or_else(|found| fault.replace(found).and(None));
        let Some(record) = read.filter(|record| record.ns / 1000 <= to) else { break };
        is_cut |= record.get(Field::Lost) == Some(0);
        lost = lost.saturating_add(record.get(Field::Lost).unwrap_or_default());
        if number < skipped || record.ns / 1000 < from || !is_wanted(record.event) {
            continue;
        }
        if settings.stat {
            stats.add(&record);
        } else if settings.raw {
            ptt::raw(&mut output, &record, aliases)?;
        } else {
            render::ptt::readable(&mut output, &record, aliases)?;
        }
    }
    if settings.stat {
        render::ptt::stats(&mut output, &stats, aliases)?;
    }
    output.flush()?;
    if lost > 0 {
        say!("ktrail: warning: the recording lost {}", counted(lost, "event"));
    }
    if is_cut {
        say!("ktrail: warning: INCOMPLETE: this was exported from a cut or damaged trace");
    }
    let damage = fault.take_if(|fault| fault.problem.is_damage());
    for warning in reader.other_minor.into_iter().chain(damage) {
        say!("ktrail: warning: {}", Name::new(warning.to_string()).printable());
    }
    fault.map_or(Ok(ExitCode::SUCCESS), |fault| Err(fault.into()))
}
