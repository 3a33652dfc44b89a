//! `ktrail info`.

use std::fmt::Write;

use anyhow::Result;
use ktrail_analysis::overview::Overview;
use ktrail_trace::Name;
use serde_json::json;

use super::{input, print, print_json};
use crate::render::{
    clock::{self, Clock},
    integrity, overview,
    report::merged,
    trigger,
    units::{count, counted, duration},
};

/// Say what a trace holds, and whether anything is missing
#[derive(clap::Args)]
#[command(after_help = "Example:
  ktrail info trace.ktr")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: input::Args,
}

pub fn run(args: Args) -> Result<()> {
    let mut trace = args.input.open()?;
    let mut overview = Overview::new(trace.selection.clone());
    let tracker = trace.replay(&mut overview)?;
    let (meta, integrity) = (&tracker.meta, trace.integrity);
    let processes = (!meta.plain_kmon).then_some(overview.processes);
    let duration_ns = trace.selection.length(&tracker);
    if args.json {
        let kinds: serde_json::Map<_, _> =
            overview.kinds().map(|(kind, n)| (kind.into(), n.into())).collect();
        let members = json!({
            "format": trace.format,
            "version": trace.version,
            "duration_ns": duration_ns,
            "events": overview.events(),
            "events_by_kind": kinds,
            "threads": overview.threads,
            "processes": processes,
            "trigger": meta.trigger,
            "recording": meta,
            "busiest": overview.busiest,
        });
        return print_json(&merged(members, json!(integrity)));
    }
    let mut text = String::new();
    let mut line = |label: &str, value: String| {
        if !value.is_empty() {
            _ = writeln!(text, "{label:<10}{}", Name::new(value).escaping(char::is_control));
        }
    };
    let version = trace.version.map(|version| format!(" version {version}")).unwrap_or_default();
    line(
        "Format",
        format!(
            "{}{version}, {}",
            trace.format,
            if integrity.complete { "complete" } else { "incomplete" }
        ),
    );
    line("Recorder", meta.recorder.clone());
    if !meta.kernel.is_empty() {
        let cpus = counted(meta.cpus.into(), "CPU");
        line("Machine", format!("{}, Linux {}, {}, {cpus}", meta.host, meta.kernel, meta.arch));
    }
    line("Target", overview::target(meta));
    line(
        "Syscalls",
        meta.syscall_filter.as_ref().map(|list| format!("only {list}")).unwrap_or_default(),
    );
    line("Started", clock::started(meta).unwrap_or_default());
    line("Trigger", trigger::text(meta, &Clock::offsets(meta)).unwrap_or_default());
    line("Duration", duration(duration_ns));
    let processes = processes.map(|count| format!(" in {}", counted(count, "process")));
    line("Traced", counted(overview.threads, "thread") + &processes.unwrap_or_default());
    line("Events", count(overview.events()));
    for (kind, events) in overview.kinds() {
        line("", format!("{kind:<10}{:>14}", count(events)));
    }
    let lost = match integrity.lost() {
        None if meta.plain_kmon => "unknown: a plain kmon log cannot say".into(),
        None => "unknown: the trace is cut short or damaged".into(),
        Some(0) => "0".into(),
        Some(_) => {
            format!("{} in {}", overview::loss(overview.lost), counted(overview.gaps, "gap"))
        }
    };
    line("Lost", lost);
    let hidden = integrity::unreported(integrity.unreported);
    line("Hidden", hidden.map(|events| events + ", by the kernel").unwrap_or_default());
    print(text + "\n" + &overview::busiest(&overview, meta))
}
