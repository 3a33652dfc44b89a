//! `cargo xtask bench`: ktrail beside its peers, in turns, in one run.

mod capture;
mod daemon;
mod debug_info;
mod floor;
mod ftrace;
mod least;
mod legacy;
mod limits;
mod locks;
mod measure;
mod profile;
mod python;
mod real;
mod reports;
mod scaling;
mod sizes;
pub mod soak;
mod top;
mod turns;
mod waits;
mod why;
mod windows;

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde_json::Value;

use crate::{
    setup,
    shell::{Run, as_root, build_release, cargo, is_root, root, target_dir},
};

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: everything]
    parts: Vec<Part>,
    /// Turns for each contender; figures are medians
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The folder with ktrail and its workloads, if they are built already
    #[arg(long, hide = true)]
    built: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Time and CPU that recording adds, beside perf and ftrace
    Capture,
    /// What a syscall costs, beside probes that do nothing and beside the first release
    Least,
    /// What -e waits costs a syscall and a server, beside perf
    Waits,
    /// What why costs a saturated server, and how soon it answers
    Why,
    /// Bytes an event of a real server and a real build, beside perf
    Sizes,
    /// Memory over a short and a long run, and the time to stop
    Limits,
    /// The draining and the writer alone, on made-up rings of up to 256 CPUs
    Scaling,
    /// What the daemon costs a server and a build, beside perf
    Daemon,
    /// What live top costs, beside bpftrace
    Top,
    /// How fast traces are read, beside perf
    Reports,
    /// What a short window of a long trace costs, beside all of it
    Windows,
    /// What profiling costs, beside perf with DWARF call graphs
    Profile,
    /// The memory for the first profile of a program with 500 MB of debug information
    DebugInfo,
    /// What profiling a Python program costs, beside py-spy
    Python,
    /// What lock tracing costs, beside bpftrace's uprobes
    Locks,
    /// How fast kmonparse is, beside the original
    Legacy,
}

/// The machine's speed drifts, so many short turns say more than a few long ones.
const SHORT_TURNS_A_ROUND: usize = 8;

/// What every part works with.
pub struct Bench {
    built: PathBuf,
    folder: tempfile::TempDir,
    rounds: u16,
}

pub fn run(args: &Args) -> Result<()> {
    let built = std::path::absolute(args.built.clone().map_or_else(build_release, Ok)?)?;
    setup::packages(&["linux-perf"])?;
    if args.built.is_none() && (args.parts.is_empty() || args.parts.contains(&Part::Least)) {
        build_first_release(&built.join("released"))?;
    }
    if !is_root() {
        return again_as_root(&built);
    }
    ftrace::mount_privately()?;
    let bench = Bench { built, folder: tempfile::tempdir()?, rounds: args.rounds };
    let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    println!(
        "{} CPUs, {}, Linux {}; medians of {} rounds",
        std::thread::available_parallelism()?,
        model.map_or("unknown", |model| model.1),
        rustix::system::uname().release().to_string_lossy(),
        args.rounds
    );
    for &part in Part::value_variants() {
        if args.parts.is_empty() || args.parts.contains(&part) {
            match part {
                Part::Capture => capture::run(&bench),
                Part::Least => least::run(&bench),
                Part::Waits => waits::run(&bench),
                Part::Why => why::run(&bench),
                Part::Sizes => sizes::run(&bench),
                Part::Limits => limits::run(&bench),
                Part::Scaling => scaling::run(&bench),
                Part::Daemon => daemon::run(&bench),
                Part::Top => top::run(&bench),
                Part::Reports => reports::run(&bench),
                Part::Windows => windows::run(&bench),
                Part::Profile => profile::run(&bench),
                Part::DebugInfo => debug_info::run(&bench),
                Part::Python => python::run(&bench),
                Part::Locks => locks::run(&bench),
                Part::Legacy => legacy::run(&bench),
            }?;
        }
    }
    Ok(())
}

fn build_first_release(program: &Path) -> Result<()> {
    const COMMIT: &str = "6e8b52d";
    if program.exists() {
        return Ok(());
    }
    let (source, target) = (tempfile::tempdir()?, target_dir().join(COMMIT));
    let mut unpack = Command::new("sh");
    unpack.args(["-c", "git archive $0 | tar xC \"$1\"", COMMIT]).arg(source.path());
    unpack.current_dir(root()).run()?;
    let mut build = cargo();
    build.args(["build", "--release", "--locked", "-p", "ktrail", "--target-dir"]).arg(&target);
    build.current_dir(&source).run()?;
    Ok(std::fs::copy(target.join("release/ktrail"), program).map(drop)?)
}

fn again_as_root(built: &Path) -> Result<()> {
    as_root(env::current_exe()?).args(env::args_os().skip(1)).arg("--built").arg(built).run()
}

impl Bench {
    /// A command that runs in the scratch folder. `ktrail`, `released` and `workload` are the built programs.
    fn command(&self, words: &str) -> Command {
        let mut words = words.split_whitespace().map(|word| match word {
            "ktrail" | "released" | "workload" => self.built.join(word),
            _ => word.into(),
        });
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(&self.folder).env_remove("SUDO_UID");
        command
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The seconds that two commands take with their output dropped, and the ratio of those.
    fn race(&self, ours: &str, theirs: &str) -> Result<([f64; 2], f64)> {
        let seconds = |words| {
            let start = std::time::Instant::now();
            anyhow::ensure!(
                measure::quietly(&mut self.command(words))?.wait()?.success(),
                "{words} failed"
            );
            Ok(start.elapsed().as_secs_f64())
        };
        let rounds = (0..self.rounds)
            .map(|_| Ok([seconds(ours)?, seconds(theirs)?]))
            .collect::<Result<Vec<_>>>()?;
        let middle = |figure: fn(&[f64; 2]) -> f64| measure::median(rounds.iter().map(figure));
        Ok((
            [middle(|round| round[0]), middle(|round| round[1])],
            middle(|round| round[0] / round[1]),
        ))
    }

    fn info(&self, trace: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.command(&format!("ktrail info --json {trace}")).read()?)?)
    }
}

fn number(object: &Value, key: &str) -> Result<f64> {
    object[key].as_f64().with_context(|| format!("no {key} in {object}"))
}
