//! The hidden command with which `cargo xtask bench` times the merge and the writer alone.

use std::{io, time::Instant};

use anyhow::Result;
use ktrail_live::capture::Synthetic;
use ktrail_trace::{Source, replay, store::Writer};

const EVENTS: u64 = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    cpus: u16,
}

/// Prints the nanoseconds for each event: merged and decoded, and tracked and written as well.
pub fn run(args: &Args) -> Result<()> {
    let (mut source, mut batch, start) =
        (Synthetic::new(args.cpus, EVENTS), Vec::new(), Instant::now());
    while source.read(&mut batch)? {}
    let merged = start.elapsed();
    let (mut source, start) = (Synthetic::new(args.cpus, EVENTS), Instant::now());
    let mut writer = Writer::new(io::sink(), source.meta())?;
    let events = replay(&mut source, &mut writer)?.events as f64;
    super::print_json(&[merged, start.elapsed()].map(|time| time.as_nanos() as f64 / events))
}
