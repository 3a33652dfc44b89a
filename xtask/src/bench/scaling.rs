//! How the agent's cost for each event grows with the number of CPUs.

use anyhow::Result;

use super::{
    Bench,
    measure::{at_least, median},
};
use crate::shell::Run;

const NEVER: u64 = u64::MAX;

pub fn run(bench: &Bench) -> Result<()> {
    println!("\nMade-up rings\n  CPUs  calls that sleep  events tracked  CPU ns an event");
    let mut slowest = 0f64;
    for (sleeps_every, words) in [(NEVER, "none"), (10, "one in 10"), (1, "all")] {
        for cpus in [4, 64, 256] {
            let command = format!("ktrail synthetic {cpus} {sleeps_every}");
            let round = |_| Ok(serde_json::from_str(&bench.command(&command).read()?)?);
            let rounds: Vec<[f64; 2]> = (0..bench.rounds).map(round).collect::<Result<_>>()?;
            let [ns, share] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
            println!("  {cpus:>4}{words:>18}{:>15.1}%{ns:>17.1}", 100.0 * share);
            slowest = slowest.max(if sleeps_every == NEVER { ns } else { 0.0 });
        }
    }
    at_least("million events a second for each thread, no sleeps", 1000.0 / slowest, 25.0);
    Ok(())
}
