//! The flight recorder.
//!
//! The draining thread does no I/O. Snapshots are written and scrapers are served by threads of
//! their own, so neither a disk nor a client can hold up the capture.

mod findings;
mod folder;
mod memory;
mod reading;
mod recorder;
pub mod server;
mod snapshots;

use std::{
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::Result;
use ktrail_analysis::{
    metrics::Metrics,
    requests::Evidence,
    triggers::{Rule, Triggers, Wait},
};
use ktrail_live::capture::Options;
use ktrail_trace::{Feature, Meta, Name, Tracker, store::Window};

use self::{folder::Folder, memory::Memory, recorder::Recorder, snapshots::Snapshots};
use crate::{
    render::{
        overview,
        units::{count, counted, duration},
    },
    say,
    session::{Feed, Session, Wanted},
};

pub const LEAST_MEMORY: u64 = 1_000_000;

/// docs/daemon.md describes each, under its flag.
pub struct Settings {
    pub dir: PathBuf,
    pub rules: Vec<Rule>,
    pub findings: bool,
    pub window: Duration,
    pub memory: u64,
    pub aftermath: Duration,
    pub cooldown: Duration,
    pub max_size: u64,
    pub listen: Option<SocketAddr>,
    pub max_series: u32,
    pub duration: Option<Duration>,
}

/// Adds what a rule needs in order to fire, and what `why` needs to explain it. Whoever has chosen
/// `waits` has chosen to keep probes off syscalls, so `has_waits` serves in their place.
fn provide_for(rule: &Rule, has_waits: bool, options: &mut Options) {
    options.features.sched = true;
    match &rule.wait {
        Wait::RunQueue => {}
        Wait::Request(_) => options.features.add(Feature::Sockets),
        Wait::Lock | Wait::Deadlock => options.features.locks |= !has_waits,
        Wait::Syscall(_) if has_waits && !options.features.syscalls => {}
        Wait::Syscall(calls) => {
            options.features.syscalls = true;
            let lists = options.syscall_filter.as_ref().zip(calls.set.as_ref());
            options.syscall_filter = lists
                .and_then(|(a, b)| format!("{},{},restart_syscall", a.list, b.list).parse().ok());
        }
    }
}

/// What a rule cannot see in this recording, if anything.
fn blind_spot(rule: &Rule, meta: &Meta) -> Option<&'static str> {
    match rule.wait {
        Wait::Syscall(_) if !meta.features.syscalls => Some(
            "sees only one sleep in a call at a time, and none of its time on a CPU; for whole \
             calls, add syscalls to -e",
        ),
        Wait::Request(_) if Evidence::of(meta).is_none() => {
            Some("cannot fire on this kernel unless -e has syscalls, with no --syscalls")
        }
        _ => None,
    }
}

/// `adjust` chooses the events. Those that the rules need are added to them.
pub fn run(
    mut settings: Settings,
    target: &Wanted,
    adjust: impl FnOnce(&mut Options),
) -> Result<ExitCode> {
    let mut rules = std::mem::take(&mut settings.rules);
    rules.sort_by(|a, b| a.text.cmp(&b.text));
    rules.dedup_by(|a, b| a.text == b.text);
    // Until it has a handler, this signal would end the process.
    let signalled = Arc::<AtomicBool>::default();
    signal_hook::flag::register(libc::SIGUSR1, signalled.clone())?;
    let mut session = Session::prepare(target, |options| {
        adjust(options);
        let has_waits = options.features.waits;
        rules.iter().for_each(|rule| provide_for(rule, has_waits, options));
    })?;
    // No other thread runs yet. A command's pthread probes still need it, for a private mount.
    if session.preview().features.pthread.is_empty() {
        ktrail_live::capture::preflight::give_up_admin()?;
    }
    (session.duration, session.budget) = (settings.duration, Some(settings.memory));
    let (address, scrapes) = settings.listen.map(server::start).transpose()?.unzip();
    let (snapshots, writer) =
        Snapshots::start(Folder::open(&settings.dir, settings.max_size)?, settings.findings)?;
    let (tally, folder) = (snapshots.tally.clone(), Name::from_os(settings.dir));

    let consume = move |feed: &mut Feed| {
        let ns = |duration: Duration| duration.as_nanos() as u64;
        let (meta, window_limit) =
            (feed.source.meta(), settings.memory.min(settings.max_size).max(LEAST_MEMORY));
        let memory = Memory::new(settings.memory, window_limit);
        let window = Window::new(meta.start, ns(settings.window), window_limit)?;
        let triggers =
            Triggers::new(rules, ns(settings.aftermath), ns(settings.cooldown), meta.agent_pid);
        let metrics = scrapes.map(|scrapes| (Metrics::new(settings.max_series as usize), scrapes));
        let (length, pid) = (humantime::format_duration(settings.window), std::process::id());
        say!(
            "ktrail: keeping the last {length}; snapshots go to {folder}, also on kill -USR1 {pid}"
        );
        for (rule, _) in &triggers.rules {
            blind_spot(rule, meta).inspect(|what| say!("ktrail: {} {what}", rule.text));
        }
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
