//! Runs tests, each in a process of its own under [`supervise`](super::supervise), on this machine
//! and inside the VMs.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::shell::{Run, root};

/// Only a hang takes this long, even in an emulator on a busy machine.
const DEADLINE: &str = "10m";

#[derive(Clone, Serialize, Deserialize)]
pub struct Test {
    /// The name of Cargo's target, and then the test's path in it: `suite::sched::a_test`.
    pub name: String,
    pub program: PathBuf,
    /// Cargo runs a test in the folder of its package.
    pub folder: PathBuf,
    /// It traces or changes the whole system, so it runs in a VM and plain `cargo test` leaves it out.
    pub needs_vm: bool,
}

/// The tests in one program that Cargo has built. `emulator` runs one of another architecture.
pub fn list(
    target: &str,
    program: &Path,
    folder: &Path,
    emulator: &[OsString],
) -> Result<Vec<Test>> {
    let list = || {
        let words = [emulator, &[program.into()]].concat();
        let mut list = Command::new(&words[0]);
        list.args(&words[1..]).args(["--list", "--format=terse"]);
        list
    };
    let (all, ignored) = (list().read()?, list().arg("--ignored").read()?);
    let test = |line: &str| {
        Some(Test {
            name: format!("{target}::{}", line.strip_suffix(": test")?),
            program: program.into(),
            folder: folder.into(),
            needs_vm: ignored.lines().any(|ignored| ignored == line),
        })
    };
    Ok(all.lines().filter_map(test).collect())
}

/// A command that runs the program given as its next argument within the deadline.
pub fn supervised() -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["supervise", DEADLINE]).stdin(Stdio::null());
    Ok(command)
}

/// Runs `jobs` tests at a time, in order, and fails if any does.
pub fn run(tests: &[&Test], jobs: usize) -> Result<()> {
    let (queue, failed) = (Mutex::new(tests.iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().unwrap().next();
    thread::scope(|threads| {
        for _ in 0..jobs {
            threads.spawn(|| {
                while let Some(test) = next() {
                    if let Err(error) = run_one(test) {
                        println!("FAILED {}\n{error:#}", test.name);
                        failed.lock().unwrap().push(test.name.as_str());
                    }
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    println!("{} passed, {} failed", tests.len() - failed.len(), failed.len());
    ensure!(failed.is_empty(), "these tests failed: {}", failed.join(" "));
    Ok(())
}

/// Runs the tests that a file lists in JSON, one at a time.
pub fn run_listed(list: &Path) -> Result<()> {
    let tests: Vec<Test> = serde_json::from_slice(&fs::read(list)?)?;
    run(&Vec::from_iter(&tests), 1)
}

/// The error of a test that fails is its output.
fn run_one(test: &Test) -> Result<()> {
    let (_, path) = test.name.split_once("::").context("a test's name lacks its target")?;
    let log = tempfile::NamedTempFile::new()?;
    let start = Instant::now();
    let status = supervised()?
        .arg(&test.program)
        .args(["--exact", path, "--include-ignored", "--nocapture", "--color=never"])
        .current_dir(&test.folder)
        // Each test with a snapshot would otherwise ask Cargo for it.
        .env("INSTA_WORKSPACE_ROOT", root())
        .stdout(log.as_file().try_clone()?)
        .stderr(log.as_file().try_clone()?)
        .status()?;
    let output = fs::read(&log)?;
    let output = String::from_utf8_lossy(&output);
    ensure!(status.success(), "{output}");
    println!("ok {:6.1} s  {}", start.elapsed().as_secs_f64(), test.name);
    output.lines().filter(|line| line.contains("SKIPPED")).for_each(|line| println!("{line}"));
    Ok(())
}
