//! `ktrail info`.

use std::fmt::Write;

use anyhow::Result;
use serde_json::json;

use super::{input, print, print_json};
use crate::{
    analysis::overview::Overview,
    model::Name,
    ui::{
        clock::{self, Clock},
        overview, trigger,
        units::{count, counted, duration},
    },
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
    let (meta, complete) = (&tracker.meta, trace.source.faults().is_empty());
    let duration_ns = trace.selection.length(&tracker);
    if args.json {
        let kinds: serde_json::Map<_, _> =
            overview.kinds().map(|(kind, n)| (kind.into(), n.into())).collect();
        return print_json(&json!({
            "format": trace.format,
            "version": trace.version,
            "complete": complete,
            "duration_ns": duration_ns,
            "events": overview.events(),
            "events_by_kind": kinds,
            "lost": overview.lost.total(),
            "lost_by_kind": overview.lost,
            "unreported_switches": tracker.unreported_switches,
            "threads": overview.threads,
            "processes": overview.processes,
            "trigger": meta.trigger,
            "recording": meta,
            "busiest": overview.busiest,
        }));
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
        format!("{}{version}, {}", trace.format, if complete { "complete" } else { "incomplete" }),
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
    line(
        "Traced",
        format!(
            "{} in {}",
            counted(overview.threads, "thread"),
            counted(overview.processes, "process")
        ),
    );
    line("Events", count(overview.events()));
    for (kind, events) in overview.kinds() {
        line("", format!("{kind:<10}{:>14}", count(events)));
    }
    let lost = match overview.lost.total() {
        0 if trace.format == "kmon" => "unknown: a plain kmon log cannot say".into(),
        0 => "0".into(),
        _ => format!("{} in {}", overview::loss(overview.lost), counted(overview.gaps, "gap")),
    };
    line("Lost", lost);
    print(text + "\n" + &overview::busiest(&overview, meta))
}
