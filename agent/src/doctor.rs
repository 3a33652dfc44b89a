//! `ktrail doctor`.

use std::{fmt::Display, process::ExitCode};

use anyhow::Result;
use ktrail_live::capture::{
    self, Options, Probes, SMALLEST_RING, Target,
    preflight::{self, Ability, Finding, Problem},
};
use ktrail_live::enrich::host;
use ktrail_trace::{Feature, Features};
use rustix::thread::CapabilitySet as Caps;

use crate::output::print;

/// Options with nothing to trace.
fn idle() -> Options {
    Options { ring_size: Some(SMALLEST_RING), ..Options::new(Target::Command(Vec::new())) }
}

/// What ktrail can do without.
fn advice(name: &str, cause: impl Display, fix: &str) -> String {
    format!("no    {name:<12}{cause}\n{:18}fix: {fix}\n", "")
}

/// Adds a line to `limits` for each fact that this kernel keeps from the probes.
fn probes(limits: &mut String) -> Finding {
    let features = Features::from_iter([Feature::Syscalls, Feature::Sockets]);
    match Probes::load(Options { features, ..idle() }) {
        Ok(probes) => {
            limits.extend(probes.lacks.iter().map(|lack| format!("no    limit       {lack}\n")));
            *limits += &match &probes.preemption {
                Some(Problem { cause, fix }) => advice("exactness", cause, fix),
                None => "ok    exactness   nothing preempts the busiest probes\n".into(),
            };
            Ok("the kernel accepts them all".into())
        }
        Err(capture::Error::Unfit(problem)) => Err(problem),
        Err(error) => {
            Err(Problem { cause: error.to_string(), fix: "run `ktrail -v doctor` for details" })
        }
    }
}

/// Recording works without stacks, so this is only advice.
fn stacks() -> String {
    let features = Features { frequency: 1, stacks: true, ..Features::usual() };
    let (cause, fix) = match Probes::load(Options { features, ..idle() }) {
        Ok(_) => return "ok    stacks      the kernel allows them\n".into(),
        Err(error @ capture::Error::Kernel(..)) => {
            (error, "without CAP_SYS_ADMIN, kernel.perf_event_paranoid must be 2 or less")
        }
        Err(error) => (error, "run `ktrail -v doctor` for details"),
    };
    advice("stacks", cause, fix)
}

/// A line for each part of the host that ktrail cannot see from a container.
fn view_of_the_host() -> String {
    let parts = [
        (
            host::shares_pids(),
            "processes",
            "other pid namespaces' processes have no ids here",
            "run it with --pid=host",
        ),
        (
            host::has_all_cgroups() || host::cgroups().is_none() && host::has_files(),
            "cgroups",
            "the host's cgroups are out of sight: no --unit, --container or containers in results",
            "run it with --pid=host and CAP_SYS_PTRACE, or with --cgroupns=host",
        ),
        (
            host::has_files(),
            "containers",
            "the runtimes' files are out of reach, so containers have ids and no names",
            "run it with --pid=host and CAP_SYS_PTRACE",
        ),
    ];
    let hidden = parts.into_iter().filter(|part| !part.0);
    hidden.map(|(_, name, cause, fix)| advice(name, cause, fix)).collect()
}

/// A line for each ability, with what it needs and which of that is missing.
fn abilities() -> String {
    let names = |set: Caps| {
        let mut names: Vec<_> = set.iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
        names.sort();
        names.join(" ")
    };
    let (held, base) = (preflight::capabilities_held(), Caps::BPF | Caps::PERFMON);
    let line = |&Ability { name, needs }: &Ability| {
        let listed = if needs.is_empty() { names(base) } else { format!("+ {}", names(needs)) };
        match (needs | base) - held {
            lacking if lacking.is_empty() => format!("ok    {name:<37}{listed}\n"),
            lacking => format!("no    {name:<37}{listed} (lacks {})\n", names(lacking)),
        }
    };
    preflight::ABILITIES.iter().map(line).collect()
}

pub fn run() -> Result<ExitCode> {
    let mut findings = vec![
        ("privileges", preflight::privileges()),
        ("kernel", Ok(preflight::kernel())),
        ("BTF", preflight::btf()),
        ("lockdown", preflight::lockdown()),
    ];
    let mut limits = String::new();
    if findings.iter().all(|(_, finding)| finding.is_ok()) {
        findings.push(("probes", probes(&mut limits)));
    }
    for (name, finding) in &findings {
        print(match finding {
            Ok(found) => format!("ok    {name:<12}{found}\n"),
            Err(Problem { cause, fix }) => {
                format!("FAIL  {name:<12}{cause}\n{:18}fix: {fix}\n", "")
            }
        })?;
    }
    if matches!(findings.last(), Some(("probes", Ok(_)))) {
        print(stacks() + &limits)?;
    }
    print(format_args!("{}\nCapabilities\n{}", view_of_the_host(), abilities()))?;
    Ok(if findings.iter().all(|finding| finding.1.is_ok()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
