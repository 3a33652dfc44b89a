//! How fast a trace is read, and in how much memory.

use anyhow::Result;

use super::{
    Bench,
    measure::{at_least, at_most, measure, peak_memory_mb, quietly},
    number,
};

const WORKLOAD: &str = "workload ping-pong 500000";

pub fn run(bench: &Bench) -> Result<()> {
    measure(&mut bench.command(&format!("ktrail record -e sched -- {WORKLOAD}")))?;
    let events = "-e sched:sched_switch -e sched:sched_waking -e sched:sched_wakeup_new -e sched:sched_migrate_task";
    // `perf sched record` would trace the whole system.
    measure(&mut bench.command(&format!("perf record -N -R -c 1 -m 8192 {events} -- {WORKLOAD}")))?;
    let events = number(&bench.info("trace.ktr")?, "events")?;
    let ([ours, perfs], share) =
        bench.race("ktrail report sched trace.ktr", "perf sched latency")?;
    println!(
        "\nReports ({WORKLOAD}, {events} events): report sched {ours:.2} s, perf sched latency {perfs:.2} s"
    );
    at_least("report sched, million events a second", events / ours / 1e6, 5.0);
    at_most("its time, as a share of perf sched latency's", share, 1.0);
    let (seconds, share) = bench.race("ktrail why trace.ktr", "perf sched timehist")?;
    println!("  why {:.2} s, perf sched timehist {:.2} s", seconds[0], seconds[1]);
    at_least("times as fast", 1.0 / share, 2.0);
    for words in ["report sched", "why", "export --format perfetto -o /dev/null"] {
        let reader = quietly(&mut bench.command(&format!("ktrail {words} trace.ktr")))?;
        at_most(
            &format!("peak RssAnon of {}, MB", words.split(" -").next().unwrap_or(words)),
            peak_memory_mb(reader)?,
            64.0,
        );
    }
    syscalls(bench)
}

fn syscalls(bench: &Bench) -> Result<()> {
    const CALLS: &str = "workload loop 1000000";
    measure(&mut bench.command(&format!("ktrail record -e syscalls -- {CALLS}")))?;
    measure(&mut bench.command(&format!(
        "perf record -N -R -c 1 -m 16384 -e raw_syscalls:sys_enter,raw_syscalls:sys_exit -- {CALLS}"
    )))?;
    for (ours, theirs, target) in
        [("report syscalls", "perf trace -s -i perf.data", 5.0), ("dump", "perf script", 15.0)]
    {
        let (seconds, share) = bench.race(&format!("ktrail {ours} trace.ktr"), theirs)?;
        println!("  {CALLS}: {ours} {:.2} s, {theirs} {:.2} s", seconds[0], seconds[1]);
        at_least("times as fast", 1.0 / share, target);
    }
    measure(&mut bench.command("ktrail record -- workload loop 10000000"))?;
    let report = quietly(&mut bench.command("ktrail report syscalls trace.ktr"))?;
    at_most("peak RssAnon of report syscalls at 20M events, MB", peak_memory_mb(report)?, 64.0);
    Ok(())
}
