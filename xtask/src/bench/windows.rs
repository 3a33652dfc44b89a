//! What `why` on 50 ms of a long trace costs, as a share of `why` on all of it.

use anyhow::Result;

use super::{
    Bench,
    measure::{at_most, measure},
    number,
};

const WINDOW_NS: u64 = 50_000_000;

pub fn run(bench: &Bench) -> Result<()> {
    println!("\nWindows: why on 50 ms, as a share of why on the whole trace");
    for (workload, repeats) in [("ping-pong", 1_000_000), ("loop", 6_000_000)] {
        let short = shares(bench, &format!("workload {workload} {repeats}"))?;
        let long = shares(bench, &format!("workload {workload} {}", 3 * repeats))?;
        at_most("the larger share, over that of the shorter trace", long / short, 1.0);
    }
    Ok(())
}

/// Returns the larger of the shares at the start and at the end.
fn shares(bench: &Bench, workload: &str) -> Result<f64> {
    measure(&mut bench.command(&format!("ktrail record -- {workload}")))?;
    let info = bench.info("trace.ktr")?;
    let (events, length_ns) = (number(&info, "events")?, number(&info, "duration_ns")? as u64);
    println!("  {workload}: {:.1} million events in {:.1} s", events / 1e6, length_ns as f64 / 1e9);
    let mut largest = 0f64;
    for (place, from) in [("start", 0), ("end", length_ns.saturating_sub(WINDOW_NS))] {
        let window = format!("ktrail why --from {from}ns --to {}ns trace.ktr", from + WINDOW_NS);
        let (_, share) = bench.race(&window, "ktrail why trace.ktr")?;
        at_most(&format!("at the {place}"), share, 0.2);
        largest = largest.max(share);
    }
    Ok(largest)
}
