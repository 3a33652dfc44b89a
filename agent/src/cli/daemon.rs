//! `ktrail daemon`.

use std::{
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Result, ensure};
use ktrail_analysis::{
    metrics::Metrics,
    triggers::{Rule, Triggers, Wait},
};
use ktrail_live::capture::Options;
use ktrail_trace::{Name, Tracker, store::Window};

use super::{Usage, target, values};
use crate::{
    daemon::{folder::Folder, memory::Memory, recorder::Recorder, server, snapshots::Snapshots},
    render::{
        overview,
        units::{count, counted, duration},
    },
    say,
    session::{Feed, Session},
};

const LEAST_MEMORY: u64 = 1_000_000;

/// Keep the latest events in memory, and write them out when something stalls
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo ktrail daemon --dir /var/lib/ktrail --trigger 'runq>20ms' --trigger 'syscall:fsync>500ms'
  sudo ktrail daemon --dir snapshots --listen 9464 --cgroup /system.slice/redis.service

SIGUSR1 writes a snapshot too. Explain one with: ktrail why SNAPSHOT")]
pub struct Args {
    /// The folder for snapshots; created if need be
    #[arg(long)]
    dir: PathBuf,
    /// Write a snapshot on 'runq>20ms', 'syscall:NAME>500ms', 'lock>100ms' or 'deadlock'; may be repeated
    #[arg(long, value_name = "RULE")]
    trigger: Vec<Rule>,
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

/// Adds what a rule needs in order to fire, and what `why` needs to explain it.
fn provide_for(rule: &Rule, options: &mut Options) {
    options.features.sched = true;
    options.features.locks |= matches!(rule.wait, Wait::Lock | Wait::Deadlock);
    if let Wait::Syscall(calls) = &rule.wait {
        options.features.syscalls = true;
        let lists = options.syscall_filter.as_ref().zip(calls.set.as_ref());
        options.syscall_filter =
            lists.and_then(|(a, b)| format!("{},{},restart_syscall", a.list, b.list).parse().ok());
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    let features = args.probes.features()?;
    ensure!(args.memory >= LEAST_MEMORY, Usage("--memory is at least 1M"));
    let mut rules = std::mem::take(&mut args.trigger);
    rules.sort_by(|a, b| a.text.cmp(&b.text));
    rules.dedup_by(|a, b| a.text == b.text);
    // Until it has a handler, this signal would end the process.
    let signalled = Arc::<AtomicBool>::default();
    signal_hook::flag::register(libc::SIGUSR1, signalled.clone())?;
    let mut session = Session::prepare(&args.target, |options| {
        args.probes.apply(features, options);
        rules.iter().for_each(|rule| provide_for(rule, options));
    })?;
    (session.duration, session.budget) = (args.duration, Some(args.memory));
    let (address, scrapes) = args.listen.map(server::start).transpose()?.unzip();
    let (snapshots, writer) = Snapshots::start(Folder::open(&args.dir, args.max_size)?)?;
    let (tally, folder) =
        (snapshots.tally.clone(), Name::new(args.dir.as_os_str().as_encoded_bytes()));

    let consume = move |feed: &mut Feed| {
        let ns = |duration: Duration| duration.as_nanos() as u64;
        let (meta, window_limit) =
            (feed.source.meta(), args.memory.min(args.max_size).max(LEAST_MEMORY));
        let memory = Memory::new(args.memory, window_limit);
        let window = Window::new(meta.start, ns(args.window), window_limit)?;
        let triggers = Triggers::new(rules, ns(args.aftermath), ns(args.cooldown), meta.agent_pid);
        let metrics = scrapes.map(|scrapes| (Metrics::new(args.max_series as usize), scrapes));
        let (length, pid) = (humantime::format_duration(args.window), std::process::id());
        say!(
            "ktrail: keeping the last {length}; snapshots go to {folder}, also on kill -USR1 {pid}"
        );
        if let Some(address) = address {
            say!("ktrail: metrics are at http://{address}/metrics");
        }
        let gate = feed.gate.clone();
        let mut recorder =
            Recorder { window, memory, triggers, metrics, snapshots, gate, signalled };
        Ok((recorder.run(&mut *feed.source)?, recorder.triggers.rules))
    };
    session.run(consume, |(tracker, rules)| {
        _ = writer.join();
        summarise(&tracker, &rules, tally.read());
        Ok(())
    })
}

fn summarise(tracker: &Tracker, rules: &[(Rule, u64)], [written, failed]: [u64; 2]) {
    say!(
        "ktrail: {} in {}, {} lost; {} written{}",
        counted(tracker.events, "event"),
        duration(tracker.duration_ns()),
        count(tracker.lost.total()),
        counted(written, "snapshot"),
        if failed > 0 { format!(", {failed} failed") } else { String::new() }
    );
    for (rule, waits) in rules {
        say!("  {} broke {}", counted(*waits, "wait"), rule.text);
    }
    if tracker.lost.total() > 0 {
        say!("Lost {}.", overview::loss(tracker.lost));
    }
}
