//! What an event of a real server and a real build takes in a file, beside `perf record -z`.

use anyhow::Result;

use super::{
    Bench,
    capture::{EVENTS, perf_counts},
    measure::median,
    number,
    real::{LOADS, REDIS_PACKAGES, Workload, build, redis},
};
use crate::setup;

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&REDIS_PACKAGES)?;
    println!("\n{:<48}{:>10}{:>13}{:>8}", "File sizes", "events", "bytes/event", "perf's");
    for load in LOADS {
        compare(bench, &format!("redis-benchmark {load}"), &|tracer| redis(bench, tracer, load))?;
    }
    compare(bench, "cargo build -p ktrail-tests", &|tracer| build(bench, tracer))
}

fn compare(bench: &Bench, title: &str, workload: Workload) -> Result<()> {
    let size = |name| anyhow::Ok(bench.path(name).metadata()?.len() as f64);
    let round = |_| {
        workload("ktrail record --")?;
        let events = number(&bench.info("trace.ktr")?, "events")?;
        workload(&format!("perf record -z -N -e {} --", EVENTS.join(",")))?;
        let (samples, _) = perf_counts(bench)?;
        Ok([events, size("trace.ktr")? / events, size("perf.data")? / samples])
    };
    let rounds = (0..bench.rounds).map(round).collect::<Result<Vec<_>>>()?;
    let [events, ours, perfs] = [0, 1, 2].map(|at| median(rounds.iter().map(|round| round[at])));
    println!("  {title:<46}{events:>10.0}{ours:>13.2}{perfs:>8.2}");
    Ok(())
}
