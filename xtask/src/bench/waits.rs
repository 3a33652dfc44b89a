//! What `-e waits` costs a syscall that does not block, and a server.
//!
//! The programs run throughout, and a tracer is attached to them for each of its short turns.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    Bench,
    capture::EVENTS,
    daemon::lost,
    measure::{at_most, cpu_s, measure, median},
    real::{Owned, REDIS_PACKAGES, Redis},
    turns::Turns,
};
use crate::setup;

const UNTRACED: usize = 0;
const KTRAIL: usize = 1;
const PERF: usize = 2;
const NAMES: [&str; 3] = ["untraced", "ktrail -e waits", "perf record"];

/// A process that makes `getppid` calls on request.
struct Caller {
    process: Owned,
    output: BufReader<ChildStdout>,
}

impl Caller {
    fn start(bench: &Bench) -> Result<Self> {
        let mut command = bench.command("workload on-request");
        let mut process = Owned(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let mut output = BufReader::new(process.0.stdout.take().context("no pipe")?);
        output.read_line(&mut String::new())?;
        Ok(Self { process, output })
    }

    /// The median of several batches, so that one which is preempted does not count.
    fn ns_a_call(&mut self) -> Result<f64> {
        const CALLS: u32 = 30_000;
        let batch = |_| {
            let start = Instant::now();
            writeln!(self.process.0.stdin.as_mut().context("no pipe")?, "{CALLS}")?;
            ensure!(self.output.read_line(&mut String::new())? > 0, "the workload has ended");
            Ok(start.elapsed().as_nanos() as f64 / f64::from(CALLS))
        };
        Ok(median((0..7).map(batch).collect::<Result<Vec<_>>>()?))
    }
}

/// The server's CPU time and the elapsed time for each request, in microseconds.
fn serve(bench: &Bench, redis: &Redis, connections: u32, requests: u32) -> Result<[f64; 2]> {
    let mut load = redis.load_apart(bench, &format!("-t get -c {connections} -n {requests}"))?;
    let before = cpu_s(redis.pid())?;
    let wall_s = measure(&mut load)?.wall_s;
    Ok([cpu_s(redis.pid())? - before, wall_s].map(|seconds| 1e6 * seconds / f64::from(requests)))
}

/// Waits until a tracer has read the symbols that it needs at its start, for two seconds at most.
fn await_calm(pid: u32) -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(50);
    for _ in 0..40 {
        let before = cpu_s(pid)?;
        thread::sleep(WINDOW);
        if cpu_s(pid)? - before < WINDOW.as_secs_f64() / 10.0 {
            break;
        }
    }
    Ok(())
}

/// Runs `work` while ktrail records `pids`. Returns its result, and how many events were lost.
fn under_ktrail<T>(
    bench: &Bench,
    pids: &str,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, f64)> {
    let mut agent = bench.command(&format!("ktrail record -e waits -o waits.ktr -p {pids}"));
    let mut agent = Owned(agent.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?);
    let said = agent.0.stderr.take().context("no pipe")?;
    while bench.path("waits.ktr").metadata().map_or(0, |file| file.len()) == 0 {
        ensure!(agent.0.try_wait()?.is_none(), "{}", std::io::read_to_string(said)?);
        thread::sleep(Duration::from_millis(5));
    }
    await_calm(agent.0.id())?;
    let result = work()?;
    kill_process(Pid::from_child(&agent.0), Signal::INT)?;
    let said = std::io::read_to_string(said)?;
    ensure!(agent.0.wait()?.success(), "{said}");
    fs::remove_file(bench.path("waits.ktr"))?;
    Ok((result, lost(&said)?))
}

/// perf records the process for as long as its command runs, and starts that once it is recording.
fn under_perf<T>(bench: &Bench, pid: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut perf = bench
        .command(&format!("perf record -q -B -N -o perf.data -e {} -p {pid}", EVENTS.join(",")));
    perf.args(["--", "sh", "-c", "echo started; cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut perf = Owned(perf.spawn()?);
    let mut output = BufReader::new(perf.0.stdout.take().context("no pipe")?);
    ensure!(output.read_line(&mut String::new())? > 0, "perf record did not start");
    let result = work()?;
    ensure!(perf.0.wait()?.success(), "perf record failed");
    fs::remove_file(bench.path("perf.data"))?;
    Ok(result)
}

/// Fills the caches, and lets a CPU that was idle come up to speed.
fn warm_up(bench: &Bench, redis: &Redis) -> Result<()> {
    serve(bench, redis, 50, 5000).map(drop)
}

fn print_server<const N: usize>(title: &str, cpu: &Turns<N>, wall: &Turns<N>) {
    println!("\n{title}");
    println!("  {:<18}{:>15}   {:<26}throughput lost", "", "server CPU, us", "CPU added");
    for (index, name) in NAMES.iter().enumerate().take(N) {
        let (added, lost) = (cpu.time_added(index).to_string(), wall.speed_lost(index));
        println!("  {name:<18}{:>15.2}   {added:<26}{lost}", cpu.time(index));
    }
}

/// The effects are far smaller than the machine's drift, so this takes many turns.
fn syscalls_and_a_busy_server(bench: &Bench, redis: &Redis, turns: usize) -> Result<()> {
    let (mut target, mut bystander) = (Caller::start(bench)?, Caller::start(bench)?);
    let (pids, mut most_lost) = (format!("{},{}", redis.pid(), target.process.0.id()), 0f64);
    let [in_target, in_bystander, cpu, wall] = Turns::<2>::take_several(turns, |contender| {
        let mut work = || {
            warm_up(bench, redis)?;
            let [cpu, wall] = serve(bench, redis, 50, 15_000)?;
            Ok([target.ns_a_call()?, bystander.ns_a_call()?, cpu, wall])
        };
        if contender == UNTRACED {
            return work();
        }
        let (times, lost) = under_ktrail(bench, &pids, work)?;
        most_lost = most_lost.max(lost);
        Ok(times)
    })?;
    println!("\nA syscall that does not block, under -e waits, {turns} turns (95% intervals)");
    for (place, times) in [("a target", in_target), ("a bystander", in_bystander)] {
        let added = times.time_added(KTRAIL);
        println!("  in {place}: {:.0} ns untraced, and {added} added", times.time(UNTRACED));
        at_most("its time, as a multiple of the untraced", 1.0 + added.median / 100.0, 1.02);
    }
    print_server(&format!("Each request to Redis with 50 connections, {turns} turns"), &cpu, &wall);
    at_most("requests lost for each second of CPU, percent", cpu.speed_lost(KTRAIL).median, 3.0);
    at_most("events lost", most_lost, 0.0);
    Ok(())
}

/// With one connection the server sleeps for every request.
fn a_sleepy_server(bench: &Bench, redis: &Redis, turns: usize) -> Result<()> {
    let work = || warm_up(bench, redis).and_then(|()| serve(bench, redis, 1, 4000));
    let mut most_lost = 0f64;
    let [cpu, wall] = Turns::<3>::take_several(turns, |contender| match contender {
        UNTRACED => work(),
        PERF => under_perf(bench, redis.pid(), work),
        _ => {
            let (times, lost) = under_ktrail(bench, &redis.pid().to_string(), work)?;
            most_lost = most_lost.max(lost);
            Ok(times)
        }
    })?;
    print_server(&format!("Each request to Redis with one connection, {turns} turns"), &cpu, &wall);
    if cpu.speed_lost(PERF).least > 0.0 {
        let share = cpu.share_of_loss(KTRAIL, PERF);
        println!("  for each second of CPU, ktrail loses {share} of the requests that perf does");
        at_most("requests lost, as a share of perf's", share.median / 100.0, 0.33);
    } else {
        println!("  perf's cost is within the noise, so there is no share to give");
    }
    at_most("events lost", most_lost, 0.0);
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&REDIS_PACKAGES)?;
    let (redis, rounds) = (Redis::start_apart(bench)?, usize::from(bench.rounds));
    syscalls_and_a_busy_server(bench, &redis, 16 * rounds)?;
    a_sleepy_server(bench, &redis, 4 * rounds)
}
