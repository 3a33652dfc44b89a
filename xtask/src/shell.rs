//! Running other programs, and the places that tasks work in.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// The top of the checkout.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    cargo
}

/// Cargo's arguments that leave the workspace's own crates unoptimised, for code that runs for less time
/// than optimising it would take. The dependencies are shared with other builds.
pub fn unoptimised() -> [String; 7] {
    [
        "ktrail",
        "ktrail-analysis",
        "ktrail-formats",
        "ktrail-live",
        "ktrail-tests",
        "ktrail-trace",
        "xtask",
    ]
    .map(|package| format!("--config=profile.dev.package.{package}.opt-level=0"))
}

/// Says that a check cannot run here, which in CI is a failure.
pub fn skipped(reason: &str) -> Result<()> {
    ensure!(env::var_os("CI").is_none(), "no check may be skipped in CI: {reason}");
    eprintln!("SKIPPED {reason}");
    Ok(())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs as root, through sudo only if it must.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

pub trait Run {
    /// Runs the command and fails if it does.
    fn run(&mut self) -> Result<()>;
    /// As `run`, and returns what it printed, trimmed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run {self:?}"))?;
        ensure!(status.success(), "{self:?} failed: {status}");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {self:?}"))?;
        ensure!(output.status.success(), "{self:?} failed: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

/// Builds the agent and the workloads with optimisation, and returns the folder that holds them.
pub fn build_release() -> Result<PathBuf> {
    cargo().args(["build", "--release", "--locked", "-p", "ktrail", "-p", "ktrail-tests"]).run()?;
    Ok(target_dir().join("release"))
}
