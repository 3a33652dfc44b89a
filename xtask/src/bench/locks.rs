//! What `-e locks` and `-e pthread` cost, the second beside bpftrace's uprobes.

use anyhow::{Result, ensure};

use super::{
    Bench,
    measure::{at_most, measure, median},
};
use crate::setup;

const FREE: &str = "workload uncontended 50000000";
const FOUGHT: &str = "workload contended 40000";
const PROBED: &str = "workload uncontended 50000";

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&["bpftrace"])?;
    let time = |words: &str| measure(&mut bench.command(words))?.ns_each();
    // Between two untraced runs, so that drift cancels.
    let slowdown = |workload: &str| {
        let (before, traced, after) = (
            time(workload)?,
            time(&format!("ktrail record -e locks -- {workload}"))?,
            time(workload)?,
        );
        let info = bench.info("trace.ktr")?;
        ensure!(info["lost"] == 0, "-e locks lost events");
        anyhow::Ok((
            200.0 * traced / (before + after) - 100.0,
            before,
            super::number(&info, "events")? * 1e9 / traced,
        ))
    };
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
        let ((free, pair_ns, _), (fought, _, rate)) = (slowdown(FREE)?, slowdown(FOUGHT)?);
        let ours = time(&format!("ktrail record -e pthread -- {PROBED}"))?;
        let command = format!("/usr/bin/env LD_LIBRARY_PATH=. {}/{PROBED}", bench.built.display());
        let theirs = measure(bench.command("bpftrace -e").args([
            &(probe("lock") + &probe("unlock")),
            "-c",
            &command,
        ]))?
        .ns_each()?;
        rounds.push([free, pair_ns, fought, rate, ours, theirs, ours / theirs]);
    }
    let [free, pair_ns, fought, rate, ours, theirs, ratio] =
        std::array::from_fn(|index| median(rounds.iter().map(|round| round[index])));
    println!(
        "\nLocks: an uncontended lock and unlock take {pair_ns:.1} ns; {FOUGHT} makes {rate:.0} events a second"
    );
    at_most("percent that -e locks adds when uncontended", free, 2.0);
    at_most("percent that -e locks adds when contended", fought, 10.0);
    println!(
        "  with -e pthread they take {ours:.0} ns, {ratio:.2} of the {theirs:.0} ns with bpftrace's uprobes"
    );
    Ok(())
}
