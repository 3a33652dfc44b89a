//! What profiling costs, beside `perf record --call-graph dwarf` and `perf report`.

use anyhow::Result;

use super::{
    Bench,
    measure::{at_most, measure, median, peak_memory_mb, quietly},
};
use crate::shell::root;

const WORKLOAD: &str = "workload compute 20000";

pub fn run(bench: &Bench) -> Result<()> {
    let run = |words: &str| measure(&mut bench.command(&format!("{words} {WORKLOAD}")));
    let size = |name| anyhow::Ok(bench.path(name).metadata()?.len() as f64);
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let (before, sampled, after) = (run("")?, run("ktrail profile --")?, run("")?);
        let ours = run("ktrail profile -F 997 -o trace.ktr --")?;
        let recorded = run("perf record -N -e cpu-clock -F 997 --call-graph dwarf --")?;
        let perf_cpu = recorded.cpu_s + measure(&mut bench.command("perf report --stdio"))?.cpu_s;
        let slowdown = 200.0 * sampled.ns_each()? / (before.ns_each()? + after.ns_each()?) - 100.0;
        rounds.push([
            slowdown,
            size("trace.ktr")? / size("perf.data")?,
            ours.cpu_s / perf_cpu,
            ours.cpu_s,
            perf_cpu,
            size("trace.ktr")?,
            size("perf.data")?,
        ]);
    }
    let [slowdown, size, cpu, our_cpu, perf_cpu, our_size, perf_size] =
        std::array::from_fn(|index| median(rounds.iter().map(|round| round[index])));
    println!(
        "\nProfile ({WORKLOAD}): at 997 Hz, {our_cpu:.2} s and {our_size} bytes; perf {perf_cpu:.2} s and {perf_size} bytes"
    );
    at_most("percent slower at 99 Hz", slowdown, 1.0);
    at_most("file size, as a percentage of perf's", 100.0 * size, 5.0);
    at_most("CPU from record to report, as a share of perf's", cpu, 1.0);
    let mut build = bench.command("ktrail profile -- cargo build --offline -p xtask --target-dir");
    build.arg(bench.path("target")).current_dir(root());
    at_most(
        "peak RssAnon while profiling a cargo build, MB",
        peak_memory_mb(quietly(&mut build)?)?,
        256.0,
    );
    Ok(())
}
