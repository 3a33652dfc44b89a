//! What the daemon costs a real server and a real build, beside `perf record -z`.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    Bench, SHORT_TURNS_A_ROUND,
    capture::EVENTS,
    floor,
    measure::{at_most, measure},
    turns::Turns,
};
use crate::{
    setup,
    shell::{Run, root},
};

/// With metrics and rules, so that all of its work for each event is counted.
const DAEMON: &str =
    "ktrail daemon --dir snapshots --listen 0 --trigger runq>5s --trigger syscall>60s";
/// With its usual 50 connections redis-benchmark is the bottleneck, and hides what the server loses.
/// With one, each request waits for the server.
const LOADS: [&str; 2] = ["-t set,get -n 30000", "-t set,get -n 8000 -c 1"];

/// Runs under a tracer's words. Returns the seconds that the work took, and what the tracer said.
type Workload<'a> = &'a dyn Fn(&str) -> Result<(f64, String)>;

fn redis(bench: &Bench, tracer: &str, load: &str) -> Result<(f64, String)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let (port, log) = (address.port(), fs::File::create(bench.path("log"))?);
    let mut server =
        bench.command(&format!("{tracer} redis-server --bind 127.0.0.1 --port {port} --save"));
    let mut server = server.arg("").stdout(log.try_clone()?).stderr(log).spawn()?;
    let said = || fs::read_to_string(bench.path("log"));
    while TcpStream::connect(address).is_err() {
        ensure!(server.try_wait()?.is_none(), "redis did not start:\n{}", said()?);
        thread::sleep(Duration::from_millis(20));
    }
    let load = measure(&mut bench.command(&format!("redis-benchmark -p {port} -q {load}")));
    bench.command(&format!("redis-cli -p {port} shutdown nosave")).run()?;
    ensure!(server.wait()?.success(), "{tracer} redis-server failed:\n{}", said()?);
    Ok((load?.wall_s, said()?))
}

/// Timed from within, so that neither tracer's start and end count.
fn build(bench: &Bench, tracer: &str) -> Result<(f64, String)> {
    let script = "TIMEFORMAT='took %R'; time cargo build -q --offline -p ktrail-tests --manifest-path \"$0\" --target-dir target";
    let mut build = bench.command(&format!("{tracer} bash -c"));
    let said = measure(build.arg(script).arg(root().join("Cargo.toml")).env("LC_ALL", "C"))?.output;
    fs::remove_dir_all(bench.path("target"))?;
    let seconds = said.lines().find_map(|line| line.strip_prefix("took "));
    Ok((seconds.context("the build was not timed")?.parse()?, said))
}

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
    setup::packages(&["redis-server", "redis-tools"])?;
    let rounds = usize::from(bench.rounds);
    for load in LOADS {
        let title = format!("A traced redis-server (redis-benchmark {load})");
        compare(&title, &|tracer| redis(bench, tracer, load), rounds * SHORT_TURNS_A_ROUND)?;
    }
    let title = "A traced build (cargo build -p ktrail-tests, from clean)";
    compare(title, &|tracer| build(bench, tracer), 2 * rounds)
}
