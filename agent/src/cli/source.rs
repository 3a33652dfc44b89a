//! The flags of a command that either reads a trace or watches a target.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{Usage, input::FilterArgs, target, values};
use crate::{
    input::{Filters, PidFile},
    output::is_standard,
    session::Wanted,
};

const DEFAULT_FILE: &str = "trace.ktr";

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("all", |all| all.help("Trace the whole system")))]
#[command(mut_arg("pid", |pid| pid.help(
    "Trace these processes, given by id or name, and their descendants; with FILE, keep only these ids"
)))]
pub struct Args {
    /// A .ktr file, parts of one recording, or a kmon log; - is standard input [default: trace.ktr]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The pid file that names the threads of a kmon log
    #[arg(long, value_name = "FILE")]
    pids: Option<PathBuf>,
    /// With a target, stop after this long, such as 10s; a command then gets SIGTERM
    #[arg(short, long, value_parser = values::duration, allow_hyphen_values = true)]
    duration: Option<Duration>,
    /// With a target, keep the trace in this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    pub target: target::Args,
    #[command(flatten)]
    filters: FilterArgs,
}

pub enum Source {
    Files(Vec<PathBuf>),
    Live(Live),
}

pub struct Live {
    pub target: Wanted,
    pub duration: Option<Duration>,
    /// Where the trace is kept.
    pub output: Option<PathBuf>,
}

impl Args {
    pub fn resolve(mut self) -> Result<(Source, Filters)> {
        // `-p` takes many values, so in `--pid 812 trace.ktr` it has taken the file too.
        let first = self.target.pid.len().min(1);
        let taken = self.target.pid.extract_if(first.., |value| is_trace(value.text.as_ref()));
        self.files.extend(taken.map(|value| value.text.into()));
        if self.files.is_empty() && self.target.is_given() {
            ensure!(self.pids.is_none(), Usage("--pids is for a kmon log, not for a target"));
            ensure!(
                !self.output.as_deref().is_some_and(is_standard),
                Usage("the result goes to standard output, so -o must name a file")
            );
            let Self { duration, output, .. } = self;
            let live = Live { target: self.target.wanted(), duration, output };
            return Ok((Source::Live(live), self.filters.with(Vec::new())));
        }
        ensure!(
            self.files.is_empty() || !self.target.are_for_capture(),
            Usage("give either a FILE to read or a target to trace, not both")
        );
        ensure!(
            self.duration.is_none() && self.output.is_none() && !self.target.are_for_capture(),
            Usage(
                "-d, -o and --raw-args need a target and no FILE: -p, --unit, --container, --cgroup, -a or -- COMMAND"
            )
        );
        if self.files.is_empty() {
            ensure!(
                Path::new(DEFAULT_FILE).exists(),
                Usage(
                    "there is no trace.ktr here; give a FILE, or -p, --unit, --container, --cgroup, -a or -- COMMAND"
                )
            );
            self.files.push(DEFAULT_FILE.into());
        }
        let pid_file = self.pids.map(PidFile::new);
        let filters = Filters { pid_file, ..self.filters.with(self.target.pids()?) };
        Ok((Source::Files(self.files), filters))
    }
}

/// Whether a further word after `-p` names a trace, and no process. A program or a folder often has
/// the name of a process.
fn is_trace(word: &Path) -> bool {
    let text = word.to_string_lossy();
    let is_data = |found: std::fs::Metadata| {
        !found.is_dir() && (!found.is_file() || found.permissions().mode() & 0o111 == 0)
    };
    is_standard(word)
        || word.extension().is_some_and(|ending| ending == "ktr" || ending == "kmon")
        || text.parse::<u32>().is_err() && word.metadata().map_or(text.contains('/'), is_data)
}
