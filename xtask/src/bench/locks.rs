//! What `-e locks` and `-e pthread` cost, the second beside bpftrace's uprobes.

use anyhow::{Result, ensure};

use super::{
    Bench, SHORT_TURNS_A_ROUND,
    measure::{at_most, measure, median},
    number,
    turns::Turns,
};
use crate::setup;

const FREE: &str = "workload uncontended 50000000";
const FOUGHT: &str = "workload contended 40000";
const PROBED: &str = "workload uncontended 50000";

fn slowdown(bench: &Bench, workload: &str, target: f64) -> Result<()> {
    let (turns, mut events) = (usize::from(bench.rounds) * SHORT_TURNS_A_ROUND, Vec::new());
    let times = Turns::<2>::take(turns, |contender| {
        let tracer = ["", "ktrail record -e locks --"][contender];
        let ns = measure(&mut bench.command(&format!("{tracer} {workload}")))?.ns_each()?;
        if !tracer.is_empty() {
            let info = bench.info("trace.ktr")?;
            ensure!(info["lost"] == 0, "-e locks lost events");
            events.push(number(&info, "events")?);
        }
        Ok(ns)
    })?;
    let added = times.time_added(1);
    println!(
        "\n-e locks on {workload}, {turns} turns: {:.1} ns untraced, {:.0} events, {added} added",
        times.time(0),
        median(events)
    );
    at_most("percent added", added.median, target);
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&["bpftrace"])?;
    slowdown(bench, FREE, 2.0)?;
    slowdown(bench, FOUGHT, 10.0)?;
    let time = |words: &str| measure(&mut bench.command(words))?.ns_each();
    // Its probes are on a copy of the C library, so that they stop no other process.
    std::fs::copy("/lib/x86_64-linux-gnu/libc.so.6", bench.path("libc.so.6"))?;
    let probe = |function| {
        let site = format!("{}:pthread_mutex_{function}", bench.path("libc.so.6").display());
        format!(
            "uprobe:{site} /pid == cpid/ {{ @entries = count(); }} uretprobe:{site} /pid == cpid/ {{ @returns = count(); }}"
        )
    };
    let mut rounds = Vec::new();
    for _ in 0..bench.rounds {
        let ours = time(&format!("ktrail record -e pthread -- {PROBED}"))?;
        let command = format!("/usr/bin/env LD_LIBRARY_PATH=. {}/{PROBED}", bench.built.display());
        let theirs = measure(bench.command("bpftrace -e").args([
            &(probe("lock") + &probe("unlock")),
            "-c",
            &command,
        ]))?
        .ns_each()?;
        rounds.push([ours, theirs, ours / theirs]);
    }
    let [ours, theirs, ratio] =
        std::array::from_fn(|index| median(rounds.iter().map(|round| round[index])));
    println!(
        "\nWith -e pthread a lock and unlock take {ours:.0} ns, {ratio:.2} of the {theirs:.0} ns with bpftrace's uprobes"
    );
    Ok(())
}
