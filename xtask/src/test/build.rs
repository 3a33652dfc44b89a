//! Builds the tests, and the programs that they run.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::runner::{self, Test};
use crate::{
    setup,
    shell::{Run, cargo, target_dir, unoptimised},
};

pub struct Built {
    pub tests: Vec<Test>,
    /// The programs that the tests run.
    pub tools: Vec<PathBuf>,
}

pub fn all() -> Result<Built> {
    setup::packages(&["gcc", "libc6-dev"])?;
    let mut tests = tests_of(cargo_test().args(["--test", "*"]))?;
    let units = ["--lib", "--examples", "--bin", "xtask"];
    tests.extend(tests_of(cargo_test().args(units).args(unoptimised()))?);
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    let folder = target_dir().join("debug");
    let mut tools = vec![folder.join("ktrail"), folder.join("workload")];
    if let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") {
        tools.push(kmonparse(Path::new(&reference), &folder)?);
    }
    Ok(Built { tests, tools })
}

fn cargo_test() -> Command {
    let mut cargo = cargo();
    cargo.args(["test", "--locked", "--no-run", "--message-format=json-render-diagnostics"]);
    cargo
}

/// Runs Cargo, and lists the tests in each program that it has built.
fn tests_of(cargo: &mut Command) -> Result<Vec<Test>> {
    let mut tests = Vec::new();
    for line in cargo.read()?.lines() {
        let message: Value = serde_json::from_str(line)?;
        if message["profile"]["test"] == true {
            let text = |pointer| {
                message.pointer(pointer).and_then(Value::as_str).context("Cargo left out a field")
            };
            let folder = Path::new(text("/manifest_path")?).with_file_name("");
            let program = Path::new(text("/executable")?);
            tests.extend(runner::list(text("/target/name")?, program, &folder)?);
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
