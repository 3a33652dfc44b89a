//! `report syscalls`.

use std::fmt::Write;

use ktrail_analysis::{
    report::syscalls::{ErrorRow, Figures, Report, SlowRow},
    syscalls::Grouping,
};
use ktrail_trace::{Name, SECOND, ThreadLabel};

use crate::render::{
    call,
    clock::Clock,
    grid::Cell,
    histogram, overview,
    table::{CONTAINER, Table, container},
    units::{counted, duration},
};

/// The first `histograms` syscalls get one each.
pub fn text(report: &Report, histograms: usize, clock: &Clock) -> String {
    let mut text = table(report).ruled();
    if report.total.lower_bound {
        let calls = counted(report.total.partial + report.total.untimed, "call");
        _ = writeln!(
            text,
            "> is a lower bound: the trace has only a part of {calls}, or a gap within them."
        );
    }
    if report.by != Grouping::Syscall && report.by_thread.iter().any(|row| row.other) {
        text += "(other) holds the rarely used pairs of thread and syscall, to bound memory.\n";
    }
    if !report.slowest.is_empty() {
        _ = write!(text, "\nSlowest calls\n{}", slowest(&report.slowest, clock));
    }
    if !report.errors.is_empty() {
        _ = write!(text, "\nErrors\n{}", errors(&report.errors));
    }
    for row in report.by_syscall.iter().filter(|row| row.figures.timed > 1).take(histograms) {
        _ = writeln!(text, "\nLatency of {}", row.syscall);
        let lines = histogram::lines(&row.figures.histogram, 16);
        lines.iter().for_each(|line| _ = writeln!(text, "{line}"));
    }
    text.push('\n');
    if let Some(part) = overview::coverage(report.coverage) {
        _ = writeln!(text, "Syscalls were recorded {part}; record -e syscalls has them all.");
    }
    if let Some(list) = &report.syscall_filter {
        _ = writeln!(text, "The recording has only these syscalls: {list}.");
    }
    text
}

fn mark(is_lower_bound: bool) -> &'static str {
    if is_lower_bound { ">" } else { "" }
}

/// strace's columns, then ktrail's.
fn cells(figures: &Figures, all_ns: u64) -> [String; 9] {
    let ns = figures.total_ns;
    let mean = |ns| format!("{}{:.1}", mark(figures.partial > 0), ns as f64 / 1e3);
    [
        format!("{:.2}", ns as f64 * 100.0 / all_ns.max(1) as f64),
        format!("{}{}.{:06}", mark(figures.lower_bound), ns / SECOND, ns % SECOND / 1000),
        figures.mean_ns.map(mean).unwrap_or_default(),
        figures.calls.to_string(),
        Cell::unless_zero(figures.errors, Cell::Count).text(),
        Cell::ns(figures.p50_ns, false).text(),
        Cell::ns(figures.p99_ns, false).text(),
        Cell::ns(figures.max_ns, figures.lower_bound).text(),
        Cell::bytes(figures.known_bytes, figures.bytes.is_none()).text(),
    ]
}

fn table(report: &Report) -> Table {
    let owner: &[_] = match report.by {
        Grouping::Thread => &["tid", "<thread", CONTAINER],
        Grouping::Process => &["pid", "<process", CONTAINER],
        Grouping::Cgroup => &[CONTAINER, "<cgroup"],
        Grouping::Syscall => &[],
    };
    let headings =
        ["% time", "seconds", "usecs/call", "calls", "errors", "p50", "p99", "max", "bytes"];
    let mut table = Table::new(headings.iter().chain(owner).chain(&["<syscall"]).copied());
    let cells = |figures| cells(figures, report.total.total_ns).into_iter();
    for row in report.rows() {
        let ThreadLabel { pid, tid, comm, cgroup, .. } = &row.thread;
        let owner = match report.by {
            Grouping::Thread => vec![tid.to_string(), comm.to_string(), container(&row.thread)],
            Grouping::Process => vec![pid.to_string(), comm.to_string(), container(&row.thread)],
            Grouping::Cgroup => {
                vec![container(&row.thread), cgroup.as_ref().map_or("?".into(), Name::to_string)]
            }
            Grouping::Syscall => vec![],
        };
        table.row(cells(&row.figures).chain(owner).chain([row.syscall.to_string()]));
    }
    let no_owner = owner.iter().map(|_| String::new());
    table.row(cells(&report.total).chain(no_owner).chain(["total".into()]));
    table
}

fn slowest(rows: &[SlowRow], clock: &Clock) -> Table {
    let mut table = Table::new(["duration", "began at", "tid", "<thread", CONTAINER, "<call"]);
    for row in rows {
        table.row([
            format!("{}{}", mark(row.lower_bound), duration(row.duration_ns)),
            clock.text(row.ts_ns),
            row.thread.tid.to_string(),
            row.thread.comm.to_string(),
            container(&row.thread),
            call::text(&row.call, row.ret),
        ]);
    }
    table
}

fn errors(rows: &[ErrorRow]) -> Table {
    let mut table = Table::new(["calls", "<error", "<in"]);
    for row in rows {
        let parts: Vec<_> =
            row.syscalls.iter().map(|part| format!("{} {}", part.syscall, part.calls)).collect();
        table.row([row.calls.to_string(), row.errno.name().into(), parts.join(", ")]);
    }
    table
}
