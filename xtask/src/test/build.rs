//! Builds the tests, and the programs that they run.

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::runner::{self, Test};
use crate::{
    arch::Arch,
    setup,
    shell::{Run, cargo, root, target_dir, unoptimised},
};

const MESSAGES: &str = "--message-format=json-render-diagnostics";
pub const ARM64_PACKAGES: [&str; 5] = [
    "gcc-aarch64-linux-gnu",
    "libc6-dev-arm64-cross",
    "linux-libc-dev-armhf-cross",
    "golang-1.19-go",
    "qemu-user",
];

pub struct Built {
    pub tests: Vec<Test>,
    /// The programs that the tests run.
    pub tools: Vec<PathBuf>,
    /// The xtask that runs them in a VM.
    pub runner: PathBuf,
}

/// How much time goes into optimising a build for arm64.
#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// Enough for a few tests with no flood.
    Least,
    Full,
}

pub fn all() -> Result<Built> {
    setup::packages(&["gcc", "libc6-dev"])?;
    let mut tests = tests_of(cargo_test().args(["--test", "*"]), &[])?;
    let units = ["--lib", "--examples", "--bin", "xtask"];
    tests.extend(tests_of(cargo_test().args(units).args(unoptimised()), &[])?);
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    let folder = target_dir().join("debug");
    let mut tools = vec![folder.join("ktrail"), folder.join("workload")];
    if let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") {
        tools.push(kmonparse(Path::new(&reference), &folder)?);
    }
    Ok(Built { tests, tools, runner: env::current_exe()? })
}

/// Only the tests that a VM can run.
pub fn for_arm64(effort: Effort) -> Result<Built> {
    const ARCH: Arch = Arch::Arm64;
    setup::packages(&ARM64_PACKAGES)?;
    let folder = target_dir().join(ARCH.triple()).join("debug");
    let mut build = cargo();
    build.args(["build", "--locked", MESSAGES, "--bins"]);
    if effort == Effort::Least {
        // Within one profile the macros and build scripts are shared. Only BTF is slow to read.
        let levels = ["opt-level=0", "package.aya-obj.opt-level=1", "package.zstd-sys.opt-level=0"];
        build.args(levels.map(|level| format!("--config=profile.dev.{level}")));
    }
    ARCH.aim(build.args(["--test", "suite", "--test", "files"]))?;
    let mut tests = tests_of(
        &mut build,
        &["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"].map(OsString::from),
    )?;
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    let mut tools = vec![folder.join("ktrail"), folder.join("workload")];
    tools.extend(arm64_programs(&folder)?);
    Ok(Built { tests, tools, runner: folder.join("xtask") })
}

/// The programs of tests/suite/arm64.rs, since the VM has no compiler.
fn arm64_programs(folder: &Path) -> Result<Vec<PathBuf>> {
    let folder = folder.join("native");
    fs::create_dir_all(&folder)?;
    let sources = root().join("tests/workload/native");
    Command::new("sh")
        .arg("-e")
        .arg(sources.join("arm64.sh"))
        .arg(sources)
        .current_dir(&folder)
        .run()?;
    fs::read_dir(folder)?.map(|file| Ok(file?.path())).collect()
}

fn cargo_test() -> Command {
    let mut cargo = cargo();
    cargo.args(["test", "--locked", "--no-run", MESSAGES]);
    cargo
}

/// Runs Cargo, and lists the tests in each program that it has built.
fn tests_of(cargo: &mut Command, emulator: &[OsString]) -> Result<Vec<Test>> {
    let mut tests = Vec::new();
    for line in cargo.read()?.lines() {
        let message: Value = serde_json::from_str(line)?;
        if message["profile"]["test"] == true {
            let text = |pointer| {
                message.pointer(pointer).and_then(Value::as_str).context("Cargo left out a field")
            };
            let folder = Path::new(text("/manifest_path")?).with_file_name("");
            let program = Path::new(text("/executable")?);
            tests.extend(runner::list(text("/target/name")?, program, &folder, emulator)?);
        }
    }
    ensure!(!tests.is_empty(), "{cargo:?} built no tests");
    Ok(tests)
}

/// Builds the original decoder, with stand-ins for the headers of kmon's kernel patch.
pub fn kmonparse(reference: &Path, folder: &Path) -> Result<PathBuf> {
    let source = reference.join("originals/kmonparse.c");
    ensure!(source.exists(), "KTRAIL_REFERENCE_DIR has no {}", source.display());
    let headers = tempfile::tempdir()?;
    fs::create_dir(headers.path().join("linux"))?;
    fs::write(headers.path().join("linux/kmon.h"), "")?;
    let types =
        "enum { KMON_DT_TSKQUEUE = 1, KMON_DT_TSKDEQUEUE, KMON_DT_TSKSWITCH, KMON_DT_TSKWAKEUP };";
    fs::write(headers.path().join("linux/kmon-stats.h"), types)?;
    let program = folder.join("original-kmonparse");
    Command::new("gcc")
        .args(["-O2", "-w", "-I"])
        .arg(headers.path())
        .arg(source)
        .arg("-o")
        .arg(&program)
        .run()?;
    Ok(program)
}
