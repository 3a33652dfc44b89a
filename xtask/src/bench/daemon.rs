//! What the daemon costs a real server and a real build, beside `perf record -z`.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    Bench,
    capture::EVENTS,
    measure::{at_most, measure, median},
};
use crate::{
    setup,
    shell::{Run, root},
};

/// With metrics and rules, so that all of its work for each event is counted.
const DAEMON: &str =
    "ktrail daemon --dir snapshots --listen 0 --trigger runq>5s --trigger syscall>60s";
const LOAD: &str = "-t set,get -n 50000 -q";
/// The machine's speed drifts, so many short turns say more than a few long ones.
const REDIS_TURNS_A_ROUND: usize = 8;

/// Runs under a tracer's words. Returns the seconds that the work took, and what the tracer said.
type Workload = fn(&Bench, &str) -> Result<(f64, String)>;

fn redis(bench: &Bench, tracer: &str) -> Result<(f64, String)> {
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
    let load = measure(&mut bench.command(&format!("redis-benchmark -p {port} {LOAD}")));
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

fn compare(bench: &Bench, title: &str, workload: Workload, turns: usize) -> Result<()> {
    let tracers = [
        String::new(),
        format!("{DAEMON} --"),
        format!("perf record -z -N -e {} --", EVENTS.join(",")),
    ];
    let (mut rounds, mut most_lost) = (Vec::new(), 0f64);
    for round in 0..turns {
        let mut seconds = [0.0; 3];
        // Each round starts with another contender, so that none always follows perf's writes.
        for turn in (0..3).map(|turn| (turn + round) % 3) {
            let said;
            (seconds[turn], said) = workload(bench, &tracers[turn])?;
            if turn == 1 {
                most_lost = most_lost.max(lost(&said)?);
            }
        }
        rounds.push(seconds);
    }
    println!(
        "\n{title}, {turns} turns\n  {:<16}{:>9}{:>12}{:>22}",
        "", "seconds", "speed lost", "middle half of turns"
    );
    let [_, ours, perfs] =
        [(0, "untraced"), (1, "ktrail daemon"), (2, "perf record -z")].map(|(turn, name)| {
            let losses = || rounds.iter().map(move |round| 100.0 - 100.0 * round[0] / round[turn]);
            let (seconds, loss) =
                (median(rounds.iter().map(|round| round[turn])), median(losses()));
            let least = median(losses().filter(|&other| other <= loss));
            let most = median(losses().filter(|&other| other >= loss));
            println!(
                "  {name:<16}{seconds:>9.2}{loss:>11.1}%{:>22}",
                format!("{least:.1} to {most:.1}%")
            );
            loss
        });
    if perfs > 0.0 {
        at_most("speed lost, as a share of perf's", ours / perfs, 0.33);
    } else {
        println!("  perf's cost is below the noise, so there is no share to give");
    }
    at_most("events lost", most_lost, 0.0);
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&["redis-server", "redis-tools"])?;
    let rounds = usize::from(bench.rounds);
    let title = format!("A traced redis-server (redis-benchmark {LOAD})");
    compare(bench, &title, redis, rounds * REDIS_TURNS_A_ROUND)?;
    compare(bench, "A traced build (cargo build -p ktrail-tests, from clean)", build, rounds)
}
