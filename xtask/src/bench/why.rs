//! What `why` costs a saturated server, and how its own time and memory grow with a trace.
//! `diff` and the HTML report are timed on the same trace.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};

use super::{
    Bench,
    measure::{at_most, cpu_s, measure, median, quietly},
    number,
    real::{Owned, REDIS_PACKAGES, Redis},
    turns::Percent,
};
use crate::setup;

const RECORDING_S: u32 = 5;
/// The server is timed for this long before each recording, and after the answer.
const BASELINE_S: f64 = 1.5;
const TICK: Duration = Duration::from_millis(20);

/// The clock of traces, in seconds.
fn now_s() -> f64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

/// Readings of the server's own count of requests.
struct Counter {
    connection: BufReader<TcpStream>,
    /// The time, and the count.
    readings: Vec<(f64, f64)>,
}

impl Counter {
    fn read(&mut self) -> Result<()> {
        self.connection.get_mut().write_all(b"INFO stats\r\n")?;
        let mut header = String::new();
        self.connection.read_line(&mut header)?;
        let mut reply = vec![0; header.trim_start_matches('$').trim().parse::<usize>()? + 2];
        self.connection.read_exact(&mut reply)?;
        let mut lines = str::from_utf8(&reply)?.lines();
        let count = lines.find_map(|line| line.strip_prefix("total_commands_processed:"));
        self.readings.push((now_s(), count.context("redis gave no count")?.parse()?));
        Ok(())
    }

    /// Returns when it began and ended.
    fn read_for(&mut self, seconds: f64) -> Result<(f64, f64)> {
        let start = now_s();
        while now_s() < start + seconds {
            self.read()?;
            thread::sleep(TICK);
        }
        Ok((start, now_s()))
    }

    /// Requests a second, between the first and the last reading in this time.
    fn rate(&self, (from, to): (f64, f64)) -> Result<f64> {
        let mut within = self.readings.iter().filter(|reading| (from..to).contains(&reading.0));
        let (first, last) = within.next().zip(within.next_back()).context("too few readings")?;
        Ok((last.1 - first.1) / (last.0 - first.0))
    }
}

/// Runs a command with its output dropped, and calls `meanwhile` until it ends. Returns when that
/// was, and its peak resident memory in MB, which includes the rings.
pub fn run_watched(
    bench: &Bench,
    words: &str,
    mut meanwhile: impl FnMut() -> Result<()>,
) -> Result<(f64, f64)> {
    let pid = quietly(&mut bench.command(words))?.id() as i32;
    let reaper = thread::spawn(move || {
        // SAFETY: the struct is plain integers, and the call fills in it and the status.
        unsafe {
            let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
            libc::wait4(pid, &mut status, 0, &mut usage);
            (status, now_s(), usage.ru_maxrss as f64 / 1024.0)
        }
    });
    while !reaper.is_finished() {
        meanwhile()?;
        thread::sleep(TICK);
    }
    let (status, ended, memory_mb) = reaper.join().ok().context("cannot wait for a command")?;
    ensure!(status == 0, "{words} failed");
    Ok((ended, memory_mb))
}

struct Turn {
    untraced_rate: f64,
    share_lost: f64,
    answer_s: f64,
    memory_mb: f64,
    events_lost: f64,
}

fn live_turn(bench: &Bench, redis: &Redis) -> Result<Turn> {
    let connection = BufReader::new(TcpStream::connect(redis.address)?);
    let mut counter = Counter { connection, readings: Vec::new() };
    let before = counter.read_for(BASELINE_S)?;
    let why = format!("ktrail why -d {RECORDING_S}s -o short.ktr -p {}", redis.pid());
    let (answered, memory_mb) = run_watched(bench, &why, || counter.read())?;
    let after = counter.read_for(BASELINE_S)?;
    let info = bench.info("short.ktr")?;
    let start = number(&info["recording"], "start_ns")? / 1e9;
    let end = start + number(&info, "duration_ns")? / 1e9;
    let untraced_rate = (counter.rate(before)? + counter.rate(after)?) / 2.0;
    ensure!(untraced_rate > 1000.0, "the load has stopped");
    Ok(Turn {
        untraced_rate,
        share_lost: 1.0 - counter.rate((start, end))? / untraced_rate,
        answer_s: answered - end,
        memory_mb,
        events_lost: number(&info, "lost")?,
    })
}

/// Leaves the last recording in short.ktr.
fn live(bench: &Bench, redis: &Redis) -> Result<()> {
    let (start, cpu_before) = (now_s(), cpu_s(redis.pid())?);
    let turns = (0..2 * bench.rounds).map(|_| live_turn(bench, redis));
    let turns = turns.collect::<Result<Vec<_>>>()?;
    let busy = 100.0 * (cpu_s(redis.pid())? - cpu_before) / (now_s() - start);
    let all = |figure: fn(&Turn) -> f64| turns.iter().map(figure);
    let lost = Percent::of(all(|turn| turn.share_lost));
    println!("\nwhy -d {RECORDING_S}s on Redis with 50 connections, {} turns", turns.len());
    let rate = median(all(|turn| turn.untraced_rate));
    println!("  the server is {busy:.0}% busy, and answers {rate:.0} requests a second untraced");
    println!("  while why records, it loses {lost} of them (95% interval)");
    at_most("throughput lost, percent", lost.median, 5.0);
    at_most("seconds from the recording's end to the answer", median(all(|it| it.answer_s)), 2.0);
    at_most("the most memory, MB", all(|turn| turn.memory_mb).fold(0.0, f64::max), 256.0);
    at_most("events lost", all(|turn| turn.events_lost).fold(0.0, f64::max), 0.0);
    Ok(())
}

/// Returns the seconds and the MB that `why` takes on a trace.
fn on_file(bench: &Bench, trace: &str) -> Result<[f64; 2]> {
    let round = |_| {
        let start = now_s();
        let (end, memory_mb) = run_watched(bench, &format!("ktrail why {trace}"), || Ok(()))?;
        Ok([end - start, memory_mb])
    };
    let rounds = (0..bench.rounds).map(round).collect::<Result<Vec<_>>>()?;
    let [seconds, memory_mb] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at])));
    let millions = number(&bench.info(trace)?, "events")? / 1e6;
    println!("  {trace}: {millions:.2} million events in {seconds:.2} s and {memory_mb:.0} MB");
    Ok([seconds, memory_mb])
}

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&REDIS_PACKAGES)?;
    let redis = Redis::start_apart(bench)?;
    // It outlasts the recordings at a million requests a second, and ends with the server.
    let requests = 1_000_000 * (60 + 20 * u64::from(bench.rounds));
    let flags = format!("-t get -c 50 -n {}", requests.min(i32::MAX as u64));
    let load = Owned(quietly(&mut redis.load_apart(bench, &flags)?)?);
    live(bench, &redis)?;
    let why = format!("ktrail why -d {}s -o long.ktr -p {}", 10 * RECORDING_S, redis.pid());
    measure(&mut bench.command(&why))?;
    drop((load, redis));
    println!("\nwhy on that trace, and on one that is ten times as long");
    let (short, long) = (on_file(bench, "short.ktr")?, on_file(bench, "long.ktr")?);
    at_most("time, as a multiple of the short trace's", long[0] / short[0], 12.0);
    at_most("memory, MB", long[1], 256.0);
    println!("  memory: {:.2} times the short trace's", long[1] / short[1]);
    println!("\ndiff and the HTML report on the longer trace, as multiples of why");
    let (_, diff) = bench.race("ktrail diff long.ktr long.ktr", "ktrail why long.ktr")?;
    at_most("diff, over why on both traces", diff / 2.0, 1.3);
    let (_, report) = bench.race("ktrail export long.ktr -o report.html", "ktrail why long.ktr")?;
    at_most("the report", report, 1.3);
    at_most("its size, MB", bench.path("report.html").metadata()?.len() as f64 / 1e6, 2.0);
    Ok(())
}
