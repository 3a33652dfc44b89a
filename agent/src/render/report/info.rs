//! `info`.

use std::fmt::Write;

use ktrail_analysis::report::info::Report;
use ktrail_trace::{Feature, Name};

use crate::render::{
    clock::{self, Clock},
    integrity, overview, trigger,
    units::{count, counted, duration},
};

pub fn text(report: &Report) -> String {
    let (meta, integrity) = (&report.recording, &report.integrity);
    let mut text = String::new();
    let mut line = |label: &str, value: String| {
        if !value.is_empty() {
            _ = writeln!(text, "{label:<10}{}", Name::new(value).printable());
        }
    };
    let version = report.format.version.map(|version| format!(" version {version}"));
    let state = if integrity.complete { "complete" } else { "incomplete" };
    line("Format", format!("{}{}, {state}", report.format.name, version.unwrap_or_default()));
    line("Recorder", meta.recorder.clone());
    if !meta.kernel.is_empty() {
        let cpus = counted(meta.cpus.into(), "CPU");
        line("Machine", format!("{}, Linux {}, {}, {cpus}", meta.host, meta.kernel, meta.arch));
    }
    line("Target", overview::target(meta));
    let only = meta.syscall_filter.as_ref().map(|list| format!("only {list}"));
    let part = overview::coverage(report.coverage).filter(|_| meta.partial_syscalls);
    let recorded = Vec::from_iter(meta.features.iter().map(Feature::name));
    line("Recorded", recorded.join(", "));
    line("Syscalls", only.or(part.map(|part| format!("recorded {part}"))).unwrap_or_default());
    line("Started", clock::started(meta).unwrap_or_default());
    line("Trigger", trigger::text(meta, &Clock::offsets(meta)).unwrap_or_default());
    line("Duration", duration(report.coverage.duration_ns));
    let processes = report.processes.map(|count| format!(" in {}", counted(count, "process")));
    line("Traced", counted(report.threads, "thread") + &processes.unwrap_or_default());
    line("Events", count(report.events));
    for &(kind, events) in &report.events_by_kind {
        line("", format!("{kind:<10}{:>14}", count(events)));
    }
    let lost = match (integrity.declared, integrity.lost()) {
        (None, _) => "unknown: a plain kmon log cannot say".into(),
        (_, None) => "unknown: the trace is cut short or damaged".into(),
        (_, Some(0)) => "0".into(),
        (Some(lost), _) => format!("{} in {}", overview::loss(lost), counted(report.gaps, "gap")),
    };
    line("Lost", lost);
    let hidden = integrity::unreported(integrity.unreported);
    line("Hidden", hidden.map(|events| events + ", by the kernel").unwrap_or_default());
    integrity.limits.iter().for_each(|limit| line("Limit", limit.effect().into()));
    text + "\n" + &overview::busy_threads(&report.busiest) + &overview::unprobed(&report.unprobed)
}
