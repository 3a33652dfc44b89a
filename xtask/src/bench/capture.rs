//! What recording costs the workload and the machine.

use std::process::Stdio;

use anyhow::Result;

use super::{
    Bench, ftrace,
    measure::{Measured, at_most, measure, median},
    number,
};
use crate::shell::Run;

/// The peers record the events that ktrail does.
pub const EVENTS: [&str; 10] = [
    "raw_syscalls:sys_enter",
    "raw_syscalls:sys_exit",
    "sched:sched_switch",
    "sched:sched_waking",
    "sched:sched_wakeup",
    "sched:sched_wakeup_new",
    "sched:sched_migrate_task",
    "sched:sched_process_fork",
    "sched:sched_process_exec",
    "sched:sched_process_exit",
];

#[derive(Clone, Copy)]
struct Turn {
    ns_each: f64,
    cpu_s: f64,
    bytes: f64,
    events: f64,
    lost: f64,
}

impl Turn {
    fn new(run: &Measured, bytes: f64, events: f64, lost: f64) -> Result<Self> {
        Ok(Self { ns_each: run.ns_each()?, cpu_s: run.cpu_s, bytes, events, lost })
    }
}

type Contender = fn(&Bench, &str) -> Result<Turn>;

const CONTENDERS: [(&str, Contender); 4] =
    [("untraced", untraced), ("ktrail", ktrail), ("perf record -z", perf), ("ftrace", ftrace)];

fn untraced(bench: &Bench, workload: &str) -> Result<Turn> {
    Turn::new(&measure(&mut bench.command(workload))?, 0.0, 1.0, 0.0)
}

fn ktrail(bench: &Bench, workload: &str) -> Result<Turn> {
    let run = measure(&mut bench.command(&format!("ktrail record -- {workload}")))?;
    let (info, size) = (bench.info("trace.ktr")?, bench.path("trace.ktr").metadata()?.len());
    Turn::new(&run, size as f64, number(&info, "events")?, number(&info, "lost")?)
}

fn perf(bench: &Bench, workload: &str) -> Result<Turn> {
    let events = EVENTS.join(",");
    let run = measure(&mut bench.command(&format!("perf record -z -N -e {events} -- {workload}")))?;
    let (samples, lost) = perf_counts(bench)?;
    Turn::new(&run, bench.path("perf.data").metadata()?.len() as f64, samples, lost)
}

/// The samples in `perf.data`, and those that perf lost.
pub fn perf_counts(bench: &Bench) -> Result<(f64, f64)> {
    let report = bench.command("perf report --stats").stdin(Stdio::null()).read()?;
    // After the totals, each event has a section of its own, with its lost samples.
    let (totals, sections) =
        report.split_once(&format!("{} stats", EVENTS[0])).unwrap_or((&report, ""));
    let sum = |text: &str, name: &str| -> f64 {
        let figures = text
            .lines()
            .filter_map(|line| line.trim().strip_prefix(name)?.split_whitespace().next());
        figures.flat_map(str::parse::<f64>).fold(0.0, |sum, figure| sum + figure)
    };
    Ok((sum(totals, "SAMPLE events:"), sum(sections, "LOST_SAMPLES events:")))
}

fn ftrace(bench: &Bench, workload: &str) -> Result<Turn> {
    let instance = ftrace::Instance::new()?;
    let run = measure(&mut instance.tracing(&EVENTS, &bench.command(workload)))?;
    Turn::new(
        &run,
        instance.total("bytes")?,
        instance.total("entries")?,
        instance.total("overrun")?,
    )
}

/// Prints a table. `targets` are for ktrail's added time, as shares of ftrace's and of perf's.
fn compare(bench: &Bench, title: &str, workload: &str, targets: [f64; 2]) -> Result<()> {
    let round =
        |_| CONTENDERS.iter().map(|(_, turn)| turn(bench, workload)).collect::<Result<Vec<_>>>();
    let rounds = (0..bench.rounds).map(round).collect::<Result<Vec<_>>>()?;
    let added = |round: &[Turn], index: usize| round[index].ns_each - round[0].ns_each;
    let most_lost = |index: usize| rounds.iter().map(|round| round[index].lost).fold(0.0, f64::max);
    println!("\n{title} ({workload})");
    println!(
        "  {:<16}{:>9}{:>10}{:>13}{:>13}{:>11}",
        "", "ns each", "added ns", "total CPU s", "bytes/event", "most lost"
    );
    for (index, (name, _)) in CONTENDERS.iter().enumerate() {
        let middle =
            |figure: fn(&Turn) -> f64| median(rounds.iter().map(|round| figure(&round[index])));
        println!(
            "  {name:<16}{:>9.0}{:>10.0}{:>13.2}{:>13.2}{:>11}",
            middle(|turn| turn.ns_each),
            median(rounds.iter().map(|round| added(round, index))),
            middle(|turn| turn.cpu_s),
            middle(|turn| turn.bytes / turn.events),
            most_lost(index),
        );
    }
    let share = |peer| median(rounds.iter().map(|round| added(round, 1) / added(round, peer)));
    let of_perf = |figure: fn(&Turn) -> f64| {
        median(rounds.iter().map(|round| figure(&round[1]) / figure(&round[2])))
    };
    at_most("added time, as a share of ftrace's", share(3), targets[0]);
    at_most("added time, as a share of perf's", share(2), targets[1]);
    at_most("CPU, as a share of perf's", of_perf(|turn| turn.cpu_s), 0.35);
    at_most("file size, as a share of perf's", of_perf(|turn| turn.bytes), 0.6);
    at_most("events lost", most_lost(1), 0.0);
    Ok(())
}

fn start_up(bench: &Bench) -> Result<()> {
    let ([ours, perfs], share) = bench.race("ktrail record -- true", "perf record -N -- true")?;
    println!("\nRecording `true`: {ours:.2} s, and perf record {perfs:.2} s");
    at_most("time, as a share of perf's", share, 0.5);
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    compare(bench, "Syscall loop", "workload loop 2000000", [0.45, 0.22])?;
    compare(bench, "Pipe round trip", "workload ping-pong 150000", [0.6, 0.25])?;
    start_up(bench)
}
