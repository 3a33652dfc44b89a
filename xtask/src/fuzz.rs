//! `cargo xtask fuzz`.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use crate::{
    setup,
    shell::{Run, cargo, root, target_dir},
};

/// Past any of these an input is a finding. The commands' own output is discarded.
const LIMITS: [&str; 4] =
    ["-rss_limit_mb=1024", "-malloc_limit_mb=256", "-timeout=25", "-close_fd_mask=3"];

#[derive(clap::Args)]
pub struct Args {
    /// Those in agent/fuzz/targets [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// How long each target runs
    #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
    time: Duration,
    /// How many targets run at once
    #[arg(short, long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// Run the target on this input alone
    #[arg(long, value_name = "FILE", requires = "targets", conflicts_with = "time")]
    replay: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    setup::cargo_fuzz()?;
    let all = cargo().args(["fuzz", "list", "--fuzz-dir", "agent/fuzz"]).read()?;
    let all: Vec<_> = all.lines().map(String::from).collect();
    for target in &args.targets {
        ensure!(all.contains(target), "{target} is none of the targets: {}", all.join(" "));
    }
    let targets = if args.targets.is_empty() { &all } else { &args.targets };
    if let Some(input) = &args.replay {
        let input = std::path::absolute(input)?;
        return targets.iter().try_for_each(|target| fuzzer(target, input.clone()).run());
    }
    cargo_fuzz("build").run()?;
    let mut failed = Vec::new();
    for batch in targets.chunks(args.jobs.into()) {
        thread::scope(|threads| {
            let start = |target| threads.spawn(move || fuzz(target, args.time));
            let running: Vec<_> = batch.iter().map(String::as_str).map(start).collect();
            for (target, thread) in batch.iter().zip(running) {
                if !thread.join().ok().context("a fuzzer's thread panicked")?? {
                    failed.push(target.as_str());
                }
            }
            anyhow::Ok(())
        })?;
    }
    ensure!(failed.is_empty(), "these targets failed: {}", failed.join(" "));
    Ok(())
}

/// Sanitizers need nightly Rust. The development profile has assertions and overflow checks.
fn cargo_fuzz(verb: &str) -> Command {
    let mut command = cargo();
    command.args(["fuzz", verb, "--dev", "--sanitizer", "none", "--fuzz-dir", "."]);
    command.current_dir(root().join("agent/fuzz")).env("CARGO_TARGET_DIR", target_dir());
    command
}

fn folder(target: &str) -> PathBuf {
    target_dir().join("fuzz").join(target)
}

/// `inputs` is a corpus or one file.
fn fuzzer(target: &str, inputs: PathBuf) -> Command {
    let mut command = cargo_fuzz("run");
    command.arg(target).arg(inputs).arg("--").args(LIMITS);
    command.arg(format!("-artifact_prefix={}/", folder(target).display()));
    command.env("KTRAIL_FUZZ_DIR", folder(target)).env("RUST_BACKTRACE", "0");
    command
}

/// Returns whether it found nothing.
fn fuzz(target: &str, time: Duration) -> Result<bool> {
    let [corpus, path] = ["corpus", "log"].map(|name| folder(target).join(name));
    fs::create_dir_all(&corpus)?;
    let log = File::create(&path)?;
    let mut fuzzer = fuzzer(target, corpus);
    // To libFuzzer, 0 is no limit.
    fuzzer.arg(format!("-max_total_time={}", time.as_secs().max(1)));
    let passed = fuzzer.stdout(log.try_clone()?).stderr(log).status()?.success();
    let log = fs::read(&path)?;
    match String::from_utf8_lossy(&log).lines().rfind(|line| line.starts_with("Done ")) {
        Some(total) if passed => println!("{target}: {total}"),
        _ => println!("{target}: FAILED; see {}", path.display()),
    }
    Ok(passed)
}

/// The targets are compiled only with `--cfg fuzzing`. Given to clippy, it spares the dependencies.
pub fn clippy() -> Result<()> {
    let mut clippy = cargo();
    clippy.args(["clippy", "--locked", "-p", "ktrail-fuzz"]);
    for package in ["ktrail", "ktrail-live", "ktrail-trace"] {
        clippy.args(["-p", package]);
    }
    // Clippy links nothing, so libFuzzer's C++ need not be compiled.
    clippy.env("CUSTOM_LIBFUZZER_PATH", "/dev/null");
    clippy.args(["--", "--cfg", "fuzzing", "-D", "warnings"]).run()
}
