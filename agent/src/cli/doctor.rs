//! `ktrail doctor`.

use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::capture::{
    self, Options, Probes, SMALLEST_RING, Target,
    preflight::{self, Finding, Problem},
};

/// Attaches every probe, with nothing to trace.
fn probes() -> Finding {
    let options =
        Options { ring_size: Some(SMALLEST_RING), ..Options::new(Target::Command(Vec::new())) };
    match Probes::load(options) {
        Ok(_) => Ok("the kernel accepts them all".into()),
        Err(capture::Error::Unfit(problem)) => Err(problem),
        Err(error) => {
            Err(Problem { cause: error.to_string(), fix: "run `ktrail -v doctor` for details" })
        }
    }
}

pub fn run() -> Result<ExitCode> {
    let mut findings = vec![
        ("privileges", preflight::privileges()),
        ("kernel", preflight::kernel()),
        ("BTF", preflight::btf()),
        ("lockdown", preflight::lockdown()),
    ];
    if findings.iter().all(|(name, finding)| finding.is_ok() || *name == "kernel") {
        findings.push(("probes", probes()));
    }
    for (name, finding) in &findings {
        print(match finding {
            Ok(found) => format!("ok    {name:<12}{found}\n"),
            Err(Problem { cause, fix }) => {
                format!("FAIL  {name:<12}{cause}\n{:18}fix: {fix}\n", "")
            }
        })?;
    }
    Ok(if findings.iter().all(|finding| finding.1.is_ok()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
