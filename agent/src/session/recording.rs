//! Writes a capture to a file, with the live line and the closing summary.

use std::{
    path::Path,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use ktrail_analysis::overview::Overview;
use ktrail_trace::{
    Call, Event, Flow, Health, Observer, Span, Thread, Time, Tracker, replay, store::CallStreams,
};
use rustix::time::{ClockId, clock_gettime};

use super::{Feed, Session};
use crate::{
    output::{
        Outputs, Publisher, is_standard,
        kmon_files::{KmonFiles, PidsPlace, pids_notice},
        rotation::{Parts, Rotation},
    },
    render::{
        overview,
        units::{bytes, count, counted, duration, percent, rate},
    },
    say,
};

pub enum Format<'a> {
    Ktr(Rotation),
    Kmon {
        extended: bool,
        pids: Option<&'a Path>,
    },
    /// A plain kmon log, with the original collector's rules.
    Kmonlog {
        pids: Option<&'a Path>,
        limit: Option<u64>,
    },
}

/// The consumer's counts so far, which the live line reads from another thread.
#[derive(Clone, Default)]
pub struct Progress {
    events: Arc<AtomicU64>,
    lost: Arc<AtomicU64>,
}

impl Progress {
    pub fn events(&self) -> u64 {
        self.events.load(Relaxed)
    }

    fn show(&self, events: u64, tracker: &Tracker) {
        self.events.store(events, Relaxed);
        self.lost.store(tracker.lost.total(), Relaxed);
    }
}

impl Observer for Progress {
    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        self.show(tracker.events, tracker);
        Ok(())
    }
}

/// Counts what is recorded, with the calls that the tracker is not shown.
struct Counts {
    overview: Overview,
    progress: Progress,
    calls: Vec<CallStreams>,
}

impl Observer for Counts {
    #[inline(always)]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.overview.event(event, tracker)
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        self.overview.span(thread, span)
    }

    #[inline]
    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        self.overview.call_began(thread, call)
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        let calls = self.calls.iter().map(|it| it.lock().take_calls_of(thread.tid));
        self.overview.add_calls(thread, calls.sum());
        self.overview.thread_ended(thread, at)
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        let unseen = self.calls.iter().map(|it| it.lock().events);
        self.progress.show(tracker.events + unseen.sum::<u64>(), tracker);
        Ok(())
    }
}

struct Summary {
    overview: Overview,
    events: u64,
    tracker: Tracker,
    health: Health,
    later_parts: u64,
    cpu_ns: u64,
    /// The time in which that was used.
    wall_ns: u64,
}

pub fn run(mut session: Session, path: &Path, format: Format) -> Result<ExitCode> {
    let rotation = if let Format::Ktr(rotation) = format { rotation } else { Rotation::default() };
    let mut outputs = Outputs::default();
    let output = rotation.create_first(path, &mut outputs)?;
    let mut create_pids = |given: Option<&Path>, usual| {
        given.map_or(usual, PidsPlace::Given).create(&output, &mut outputs)
    };
    let kmon = match format {
        Format::Ktr(_) => None,
        Format::Kmon { extended, pids } => {
            Some((create_pids(pids, PidsPlace::BesideLog)?, extended, None))
        }
        Format::Kmonlog { pids, limit } => {
            Some((create_pids(pids, PidsPlace::CurrentFolder)?, false, limit))
        }
    };
    let notice = kmon.as_ref().and_then(|(pids, ..)| pids_notice(pids));
    if is_standard(path) {
        session.take_standard_output();
    }
    let (name, is_file, written) =
        (output.name.to_string(), output.path.is_some(), output.written.clone());
    let progress = Progress::default();
    session.status = Some(Box::new(status(progress.clone(), written.clone())));
    let path = path.to_owned();
    let consume = move |feed: &mut Feed| {
        let (cpu_before, started) = (cpu_ns(), Instant::now());
        let mut counts = Counts { overview: Overview::default(), progress, calls: Vec::new() };
        let mut later_parts = 0;
        let (tracker, outputs) = if let Some((pids, extended, limit)) = kmon {
            let mut publisher = Publisher::new(outputs, output.written.clone());
            let mut files = KmonFiles::new(
                output,
                pids,
                feed.source.meta(),
                extended,
                Some(feed.gate.clone()),
            )?;
            files.log.limit(limit.unwrap_or(u64::MAX));
            let replayed =
                replay(&mut *feed.source, &mut ((&mut files, &mut publisher), &mut counts));
            (files.finish().and(replayed)?, publisher.outputs)
        } else {
            counts.calls = feed.source.divert_calls()?;
            let meta = feed.source.meta();
            let mut parts = Parts::new(output, outputs, path, rotation, meta, &counts.calls)?;
            let tracker = replay(&mut *feed.source, &mut (&mut parts, &mut counts))?;
            let (count, outputs) = parts.finish()?;
            later_parts = count - 1;
            (tracker, outputs)
        };
        let (cpu_ns, wall_ns) = (cpu_ns() - cpu_before, started.elapsed().as_nanos() as u64);
        let (overview, events, health) =
            (counts.overview, counts.progress.events(), feed.gate.health());
        Ok((Summary { overview, events, tracker, health, later_parts, cpu_ns, wall_ns }, outputs))
    };
    session.run(consume, |(summary, mut outputs)| {
        outputs.commit()?;
        summary.print(&name, written.load(Relaxed));
        notice.iter().for_each(|notice| say!("{notice}"));
        if is_file {
            let next = match &summary.tracker.meta {
                meta if meta.features.waits => "why",
                meta if meta.features.frequency > 0 => "report profile",
                meta if meta.features.locks => "report locks",
                meta if meta.features.sched => "why",
                _ => "report syscalls",
            };
            let quote = |text| shlex::try_quote(text).unwrap_or_default();
            match name.rsplit_once("0001").filter(|_| summary.later_parts > 0) {
                Some((before, after)) => {
                    say!("Next: ktrail {next} {}[0-9]*[0-9]{}", quote(before), quote(after));
                }
                None => say!("Next: ktrail {next} {}", quote(&name)),
            }
        }
        Ok(())
    })
}

/// The CPU time of all the agent's threads.
pub fn cpu_ns() -> u64 {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default().as_nanos() as u64
}

/// The agent's anonymous memory. The kernel counts a ring's page as resident only once it is read.
pub fn heap_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kb = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"))?;
    Some(kb.trim().parse::<u64>().ok()? << 10)
}

pub fn status(progress: Progress, written: Arc<AtomicU64>) -> impl FnMut(Duration) -> String {
    let mut before = (Duration::ZERO, 0);
    move |elapsed| {
        let events = progress.events();
        let (then, earlier) = std::mem::replace(&mut before, (elapsed, events));
        format!(
            "ktrail: {:.1} s, {} events, {}/s, {}, {} lost",
            elapsed.as_secs_f64(),
            count(events),
            count(rate(events - earlier, (elapsed - then).as_nanos() as u64)),
            bytes(written.load(Relaxed)),
            count(progress.lost.load(Relaxed)),
        )
    }
}

impl Summary {
    fn print(&self, name: &str, size: u64) {
        let Self { overview, events, tracker, health, later_parts, cpu_ns, wall_ns } = self;
        let name = match later_parts {
            0 => name.into(),
            &later => format!("{name} and {}", counted(later, "later part")),
        };
        let (events, ns) = (counted(*events, "event"), tracker.duration_ns());
        let threads = counted(overview.threads, "thread");
        let lost = count(tracker.lost.total());
        say!(
            "ktrail: {events} of {threads} in {}, {lost} lost; {} to {name}",
            duration(ns),
            bytes(size)
        );
        for line in overview::busiest(overview, &tracker.meta).lines() {
            say!("  {line}");
        }
        if tracker.lost.total() > 0 {
            let ring = bytes(health.ring_size.into());
            say!("Lost {}.", overview::loss(tracker.lost));
            let larger = if overview.rings_overflowed {
                format!("a --buffer-size above {ring}, ")
            } else {
                String::new()
            };
            say!("Try {larger}a faster output or a narrower target.");
        }
        if health.late > 0 {
            say!(
                "{} came late and took the time of the one before.",
                counted(health.late, "event")
            );
        }
        say!(
            "ktrail itself used {} of CPU time, {} of one CPU.",
            duration(*cpu_ns),
            percent(*cpu_ns, *wall_ns)
        );
    }
}
