//! The answer of `why`, and the evidence for it.

use std::fmt::Write;

use ktrail_analysis::why::{Comparison, Diagnosis, FindingKind, Recorded, Row, Verdict, WorkKind};
use ktrail_trace::Feature;

use crate::render::{
    clock::Clock,
    table::Table,
    units::{count, difference, duration, whole_percent},
};

/// Without `--all`, this many addresses and waits for work are listed.
const MAX_SERVICES: usize = 4;
pub const MAX_SET_ASIDE: usize = 5;

pub fn write(text: &mut String, diagnosis: &Diagnosis, all: bool, clock: &Clock) {
    diagnosis.answer.iter().for_each(|sentence| _ = writeln!(text, "{sentence}"));
    write_services(text, diagnosis, if all { usize::MAX } else { MAX_SERVICES });
    if !diagnosis.evidence.is_empty() {
        _ = writeln!(text, "\n{}", heading(diagnosis));
    }
    for Row { depth, ns, text: what, .. } in &diagnosis.evidence {
        let (share, indent) = (whole_percent(*ns, diagnosis.work_ns), 2 * usize::from(*depth));
        _ = writeln!(text, "{share:>6} {:>8}  {:indent$}{what}", duration(*ns), "");
    }
    if let Some(comparison) =
        diagnosis.comparison.as_ref().filter(|_| diagnosis.verdict != Verdict::Healthy || all)
    {
        write_comparison(text, comparison, clock);
    }
    if !diagnosis.set_aside.is_empty() {
        *text += "\nWaits for work, which were set aside\n";
    }
    for Row { ns, text: what, .. } in
        diagnosis.set_aside.iter().take(if all { usize::MAX } else { MAX_SET_ASIDE })
    {
        _ = writeln!(text, "{:>15}  {what}", duration(*ns));
    }
    _ = writeln!(text, "\n{}", recorded(&diagnosis.recorded));
}

/// That of the evidence.
pub fn heading(diagnosis: &Diagnosis) -> String {
    let whose = match diagnosis.work {
        WorkKind::Requests => "the requests",
        WorkKind::SlowRequests => "the slow requests",
        WorkKind::Request => "the request",
        WorkKind::Thread => "its critical path",
        WorkKind::BusyThreads => "the threads' work",
    };
    format!("Where the {} of {whose} went", duration(diagnosis.work_ns))
}

fn write_services(text: &mut String, diagnosis: &Diagnosis, most: usize) {
    if diagnosis.services.is_empty() {
        return;
    }
    let mut table =
        Table::new(["<SERVED AT", "REQUESTS", "MEDIAN", "P99", "MAX", "SLOW", "UNANSWERED"]);
    for it in diagnosis.services.iter().take(most) {
        table.row([
            it.address.to_string(),
            count(it.requests),
            duration(it.p50_ns),
            duration(it.p99_ns),
            duration(it.max_ns),
            format!("{} over {}", count(it.slow), duration(it.slow_ns)),
            count(it.unanswered),
        ]);
    }
    _ = write!(text, "\n{table}");
}

fn write_comparison(text: &mut String, Comparison { rows, example }: &Comparison, clock: &Clock) {
    let mut table = Table::new(["<ONE REQUEST", "TYPICAL", "SLOW", "DIFFERENCE"]);
    let mut add = |what: &str, typical: u64, slow: u64| {
        table.row([what.into(), duration(typical), duration(slow), difference(typical, slow)]);
    };
    let (typical, slow) =
        rows.iter().fold((0, 0), |sum, it| (sum.0 + it.typical_ns, sum.1 + it.slow_ns));
    for row in rows.iter().filter(|row| row.typical_ns.max(row.slow_ns) >= slow / 100) {
        add(FindingKind::words_of(row.kind), row.typical_ns, row.slow_ns);
    }
    add("in all", typical, slow);
    let (from, to) = (clock.text(example.from), clock.text(example.to));
    _ = writeln!(
        text,
        "\n{table}To open a slow one: --tid {} --from {from} --to {to}",
        example.tid
    );
}

pub fn recorded(Recorded { ns, events, syscalls_ns, gaps_ns }: &Recorded) -> String {
    let is_partial = *syscalls_ns < ns / 100 * 99;
    let name = |feature: Feature| match feature {
        Feature::Syscalls if *syscalls_ns == 0 => None,
        Feature::Syscalls if is_partial => Some(format!("syscalls for {}", duration(*syscalls_ns))),
        Feature::Samples => Some(format!("samples at {} Hz", events.frequency)),
        _ => Some(feature.name().into()),
    };
    let gaps =
        if *gaps_ns > 0 { format!(", with gaps of {}", duration(*gaps_ns)) } else { String::new() };
    let names = Vec::from_iter(events.iter().filter_map(name)).join(", ");
    format!("Recorded for {}{gaps}: {names}.", duration(*ns))
}
