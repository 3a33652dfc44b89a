//! What recording costs the workload and the machine.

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
    let report = bench.command("perf report --stats").stdin(std::process::Stdio::null()).read()?;
    // After the totals, each event has a section of its own, with its lost samples.
    let (totals, sections) =
        report.split_once(&format!("{} stats", EVENTS[0])).unwrap_or((&report, ""));
    let sum = |text: &str, name: &str| -> f64 {
        let figures = text
            .lines()
            .filter_map(|line| line.trim().strip_prefix(name)?.split_whitespace().next());
        figures.flat_map(str::parse::<f64>).fold(0.0, |sum, figure| sum + figure)
    };
    let size = bench.path("perf.data").metadata()?.len();
    Turn::new(
        &run,
        size as f64,
        sum(totals, "SAMPLE events:"),
        sum(sections, "LOST_SAMPLES events:"),
    )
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

/// Prints a table. Returns ktrail's added time as a share of perf's and ftrace's, and its loss.
fn compare(bench: &Bench, title: &str, workload: &str) -> Result<[f64; 3]> {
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
    Ok([share(2), share(3), most_lost(1)])
}

pub fn run(bench: &Bench) -> Result<()> {
    let [of_perf, of_ftrace, lost] = compare(bench, "Syscall loop", "workload loop 2000000")?;
    at_most("added time, as a share of ftrace's", of_ftrace, 0.7);
    at_most("added time, as a share of perf's", of_perf, 0.35);
    at_most("events lost", lost, 0.0);
    let [of_perf, of_ftrace, _] = compare(bench, "Pipe round trip", "workload ping-pong 150000")?;
    println!("  added time: {of_ftrace:.2} of ftrace's, {of_perf:.2} of perf's");
    Ok(())
}
