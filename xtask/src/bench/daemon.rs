//! What the daemon costs a real server and a real build, beside `perf record -z`.

use anyhow::{Context, Result};

use super::{
    Bench, SHORT_TURNS_A_ROUND,
    capture::EVENTS,
    floor,
    measure::at_most,
    real::{LOADS, REDIS_PACKAGES, Workload, build, redis},
    turns::Turns,
};
use crate::setup;

/// With metrics and rules, so that all of its work for each event is counted.
const DAEMON: &str =
    "ktrail daemon --dir snapshots --listen 0 --trigger runq>5s --trigger syscall>60s";

/// From the daemon's closing line.
pub fn lost(said: &str) -> Result<f64> {
    let count = said.split_once(" lost;").and_then(|(before, _)| before.rsplit(' ').next());
    Ok(count
        .with_context(|| format!("the daemon gave no summary:\n{said}"))?
        .replace(',', "")
        .parse()?)
}

fn compare(title: &str, workload: Workload, turns: usize) -> Result<()> {
    const FILTER: &str = "a filter alone";
    let contenders = [
        ("untraced", String::new()),
        ("ktrail daemon", format!("{DAEMON} --")),
        ("perf record -z", format!("perf record -z -N -e {} --", EVENTS.join(","))),
        (FILTER, String::new()),
    ];
    let mut most_lost = 0f64;
    let times = Turns::<4>::take(turns, |contender| {
        let (name, tracer) = &contenders[contender];
        let _probes = (*name == FILTER).then(|| floor::attach(u32::MAX)).transpose()?;
        let (seconds, said) = workload(tracer)?;
        if tracer.starts_with(DAEMON) {
            most_lost = most_lost.max(lost(&said)?);
        }
        Ok(seconds)
    })?;
    println!("\n{title}, {turns} turns\n  {:<16}{:>9}   speed lost (95% interval)", "", "seconds");
    for (index, (name, _)) in contenders.iter().enumerate() {
        println!("  {name:<16}{:>9.2}   {}", times.time(index), times.speed_lost(index));
    }
    let (ours, perfs) = (times.speed_lost(1), times.speed_lost(2));
    if perfs.least > 0.0 {
        at_most("speed lost, as a share of perf's", ours.median / perfs.median, 0.33);
    } else {
        println!("  perf's cost is within the noise, so there is no share to give");
    }
    at_most("events lost", most_lost, 0.0);
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&REDIS_PACKAGES)?;
    let rounds = usize::from(bench.rounds);
    for load in LOADS {
        let title = format!("A traced redis-server (redis-benchmark {load})");
        compare(&title, &|tracer| redis(bench, tracer, load), rounds * SHORT_TURNS_A_ROUND)?;
    }
    let title = "A traced build (cargo build -p ktrail-tests, from clean)";
    compare(title, &|tracer| build(bench, tracer), 2 * rounds)
}
