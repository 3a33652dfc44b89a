//! How the agent's cost for each event grows with the number of CPUs.

use anyhow::Result;

use super::{
    Bench,
    measure::{at_most, median},
};
use crate::shell::Run;

pub fn run(bench: &Bench) -> Result<()> {
    println!("\nMade-up rings\n  CPUs  merge ns  with the writer  million events a second");
    let mut costs = Vec::new();
    for cpus in [4, 64, 256] {
        let round = |_| {
            Ok(serde_json::from_str(&bench.command(&format!("ktrail synthetic {cpus}")).read()?)?)
        };
        let rounds: Vec<[f64; 2]> = (0..bench.rounds).map(round).collect::<Result<_>>()?;
        let [merge, whole] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
        println!("  {cpus:>4}{merge:>10.1}{whole:>17.1}{:>25.1}", 1000.0 / whole);
        costs.push(whole / f64::from(cpus).log2());
    }
    at_most("cost over log(CPUs) at 256, as a share of that at 64", costs[2] / costs[1], 1.0);
    Ok(())
}
