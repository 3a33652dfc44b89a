//! How fast a trace is read, and in how much memory.

use anyhow::Result;

use super::{
    Bench,
    measure::{at_least, at_most, measure, median, peak_memory_mb, quietly},
    number,
};

const WORKLOAD: &str = "workload ping-pong 500000";

pub fn run(bench: &Bench) -> Result<()> {
    measure(&mut bench.command(&format!("ktrail record -e sched -- {WORKLOAD}")))?;
    let events = "-e sched:sched_switch -e sched:sched_waking -e sched:sched_wakeup_new -e sched:sched_migrate_task";
    // `perf sched record` would trace the whole system.
    measure(&mut bench.command(&format!("perf record -N -R -c 1 -m 8192 {events} -- {WORKLOAD}")))?;
    let events = number(&bench.info("trace.ktr")?, "events")?;
    let seconds = |words| anyhow::Ok(measure(&mut bench.command(words))?.wall_s);
    let round = |_| Ok([seconds("ktrail report sched trace.ktr")?, seconds("perf sched latency")?]);
    let rounds = (0..bench.rounds).map(round).collect::<Result<Vec<_>>>()?;
    let [ours, perfs] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
    println!(
        "\nReports ({WORKLOAD}, {events} events): report sched {ours:.2} s, perf sched latency {perfs:.2} s"
    );
    at_least("report sched, million events a second", events / ours / 1e6, 5.0);
    at_most(
        "its time, as a share of perf sched latency's",
        median(rounds.iter().map(|round| round[0] / round[1])),
        1.0,
    );
    for words in ["report sched", "why", "export --format perfetto -o /dev/null"] {
        let reader = quietly(&mut bench.command(&format!("ktrail {words} trace.ktr")))?;
        at_most(
            &format!("peak RssAnon of {}, MB", words.split(" -").next().unwrap_or(words)),
            peak_memory_mb(reader)?,
            64.0,
        );
    }
    Ok(())
}
