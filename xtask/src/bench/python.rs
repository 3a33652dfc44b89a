//! What profiling a Python program costs, beside `py-spy record --native`.

use anyhow::{Context, Result};

use super::{
    Bench,
    measure::{Measured, at_most, measure, median},
};
use crate::{
    python::{DEBIAN, fetch_py_spy},
    setup,
    shell::root,
};

const WORKLOAD: &str = "service.py 30000";

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&["python3"])?;
    std::os::unix::fs::symlink(fetch_py_spy()?, bench.path("py-spy"))?;
    std::fs::copy(root().join("tests/workload/python/service.py"), bench.path("service.py"))?;
    let run = |words: &str| measure(&mut bench.command(&format!("{words} {DEBIAN} {WORKLOAD}")));
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let (before, ours, after) = (run("")?, run("ktrail profile -F 99 --")?, run("")?);
        let theirs = run("env ./py-spy record --native -r 99 -f raw -o stacks.txt --")?;
        let alone = (before.ns_each()? + after.ns_each()?) / 2.0;
        let slowdown = |run: &Measured| anyhow::Ok(100.0 * run.ns_each()? / alone - 100.0);
        rounds.push([slowdown(&ours)?, slowdown(&theirs)?, own_cpu_s(&ours)?, own_cpu_s(&theirs)?]);
    }
    let [slowdown, their_slowdown, cpu, their_cpu] =
        std::array::from_fn(|index| median(rounds.iter().map(|round| round[index])));
    println!(
        "\nPython ({WORKLOAD}): at 99 Hz, {cpu:.2} s of CPU; py-spy {their_cpu:.2} s, and {their_slowdown:.1}% slower"
    );
    at_most("percent slower at 99 Hz", slowdown, 1.0);
    at_most("CPU, as a share of py-spy's", cpu / their_cpu, 1.0);
    Ok(())
}

/// The profiler's CPU time, without that of the workload that it has waited for.
fn own_cpu_s(run: &Measured) -> Result<f64> {
    let line = run.output.lines().find_map(|line| line.strip_prefix("cpu_ns "));
    Ok(run.cpu_s - line.context("the workload printed no CPU time")?.parse::<f64>()? / 1e9)
}
