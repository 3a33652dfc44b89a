//! `ktrail daemon`.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use ktrail_analysis::triggers::Rule;

use super::{Usage, target, values};
use crate::daemon::{self, LEAST_MEMORY, Settings};

/// Keep the latest events in memory, and write them out when something stalls
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo ktrail daemon --dir /var/lib/ktrail --trigger 'runq>20ms' --trigger 'syscall:fsync>500ms'
  sudo ktrail daemon --dir snapshots --listen 9464 --unit redis

SIGUSR1 writes a snapshot too. Explain one with: ktrail why SNAPSHOT")]
pub struct Args {
    /// The folder for snapshots; created if need be
    #[arg(long)]
    dir: PathBuf,
    /// Write a snapshot on 'runq>20ms', 'syscall:NAME>500ms', 'lock>100ms', 'request>100ms' or 'deadlock'; may be repeated
    #[arg(long, value_name = "RULE")]
    trigger: Vec<Rule>,
    /// Write what `why` finds in each snapshot beside it, as NAME.findings.json
    #[arg(long)]
    findings: bool,
    /// How far back a snapshot reaches
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    window: Duration,
    /// The memory for the window, stacks and symbol tables; the window is shorter if it does not fit; at least 1M
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = values::size)]
    memory: u64,
    /// How long a snapshot goes on after the wait that fired it
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::duration)]
    aftermath: Duration,
    /// How long no rule fires after one has had its snapshot
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = values::duration)]
    cooldown: Duration,
    /// Remove the oldest snapshots to keep all within this size
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = values::size)]
    max_size: u64,
    /// Serve OpenMetrics at /metrics: a port on loopback, or IP:PORT
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    listen: Option<SocketAddr>,
    /// The most series that name a thread; the rest is summed up as (other)
    #[arg(long, value_name = "COUNT", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    max_series: u32,
    /// Stop after this long; a command then gets SIGTERM
    #[arg(short, long, value_parser = values::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    probes: target::ProbeArgs,
    #[command(flatten)]
    pub target: target::Args,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let features = args.probes.features()?;
    ensure!(args.memory >= LEAST_MEMORY, Usage("--memory is at least 1M"));
    let settings = Settings {
        dir: args.dir,
        rules: args.trigger,
        findings: args.findings,
        window: args.window,
        memory: args.memory,
        aftermath: args.aftermath,
        cooldown: args.cooldown,
        max_size: args.max_size,
        listen: args.listen,
        max_series: args.max_series,
        duration: args.duration,
    };
    daemon::run(settings, &args.target.wanted(), |options| args.probes.apply(features, options))
}
