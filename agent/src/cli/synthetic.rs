//! The hidden command with which `cargo xtask bench` times the draining and the writer alone.

use std::{io, time::Duration};

use anyhow::Result;
use ktrail_live::capture::Synthetic;
use ktrail_trace::{Source, replay, store::Writer};

use crate::session::recording::cpu_ns;

/// The made-up CPUs are busy for this long in all.
const BUSY: Duration = Duration::from_secs(32);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    cpus: u16,
    /// One call in this many sleeps
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    sleeps_every: u64,
}

/// Prints the nanoseconds of CPU time for each event, and the share of them that the tracker saw.
pub fn run(&Args { cpus, sleeps_every }: &Args) -> Result<()> {
    let mut source = Synthetic::new(cpus, BUSY / cpus.into(), sleeps_every)?;
    let calls = source.divert_calls()?;
    let (mut writer, before) = (Writer::with_calls(io::sink(), source.meta(), &calls)?, cpu_ns());
    let tracked = replay(&mut source, &mut writer)?.events as f64;
    let ns = (cpu_ns() - before) as f64 - source.filling.as_nanos() as f64;
    let events = tracked + calls.iter().map(|it| it.lock().events as f64).sum::<f64>();
    super::print_json(&[ns / events, tracked / events])
}
