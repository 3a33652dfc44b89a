//! `report syscalls`.

use std::{cmp::Reverse, collections::BTreeMap, fmt::Write};

use ktrail_analysis::syscalls::{Group, Grouping, Row, Slowest, Stats, group};
use ktrail_trace::{Errno, Integrity, Name, SECOND, ThreadLabel};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Rows, about};
use crate::render::{
    call,
    clock::Clock,
    grid::Cell,
    histogram,
    table::Table,
    units::{counted, duration},
};

pub struct Report {
    pub rows: Vec<Row>,
    pub slowest: Slowest,
    pub integrity: Integrity,
}

fn by_time(rows: &[Row], by: Grouping) -> Vec<Group> {
    let mut groups = group(rows, by, |_| true);
    groups
        .sort_by_key(|group| Reverse((group.overall.stats.total_ns(), group.overall.stats.calls)));
    groups
}

/// strace's columns, then ktrail's.
fn figures(stats: &Stats, all_ns: u64) -> [String; 9] {
    let (ns, bound) = (stats.total_ns(), stats.is_lower_bound());
    let mark = if bound { ">" } else { "" };
    [
        format!("{:.2}", ns as f64 * 100.0 / all_ns.max(1) as f64),
        format!("{mark}{}.{:06}", ns / SECOND, ns % SECOND / 1000),
        stats
            .mean_ns()
            .map(|ns| format!("{}{:.1}", if stats.partial > 0 { ">" } else { "" }, ns as f64 / 1e3))
            .unwrap_or_default(),
        (stats.calls + stats.earlier).to_string(),
        Cell::unless_zero(stats.failed(), Cell::Count).text(),
        Cell::ns(stats.timed.percentile(50), false).text(),
        Cell::ns(stats.timed.percentile(99), false).text(),
        Cell::ns(stats.max_ns(), bound).text(),
        Cell::bytes(stats.bytes, stats.unmeasured > 0).text(),
    ]
}

impl Report {
    pub fn text(&self, by: Grouping, histograms: usize, clock: &Clock) -> String {
        let by_syscall = by_time(&self.rows, Grouping::Syscall);
        let mut all = Stats::default();
        by_syscall.iter().for_each(|group| all.merge(&group.overall.stats));
        let mut text = self.table(by, &all).ruled();
        if all.is_lower_bound() {
            let calls = counted(all.partial + all.untimed, "call");
            _ = writeln!(
                text,
                "> is a lower bound: the trace has only a part of {calls}, or a gap within them."
            );
        }
        if by != Grouping::Syscall && self.rows.iter().any(|row| row.who.is_others()) {
            text += "(other) holds the rarely used pairs of thread and syscall, to bound memory.\n";
        }
        if !self.slowest.calls.is_empty() {
            _ = write!(text, "\nSlowest calls\n{}", self.slowest_table(clock));
        }
        if all.failed() > 0 {
            _ = write!(text, "\nErrors\n{}", errors(&by_syscall));
        }
        for group in
            by_syscall.iter().filter(|group| group.overall.stats.timed.len > 1).take(histograms)
        {
            _ = writeln!(text, "\nLatency of {}", group.key.2);
            histogram::lines(&group.overall.stats.timed, 16)
                .iter()
                .for_each(|line| _ = writeln!(text, "{line}"));
        }
        text
    }

    fn table(&self, by: Grouping, all: &Stats) -> Table {
        let owner: &[_] = match by {
            Grouping::Thread => &["tid", "<thread"],
            Grouping::Process => &["pid", "<process"],
            Grouping::Cgroup => &["<cgroup"],
            Grouping::Syscall => &[],
        };
        let headings =
            ["% time", "seconds", "usecs/call", "calls", "errors", "p50", "p99", "max", "bytes"];
        let mut table = Table::new(headings.iter().chain(owner).chain(&["<syscall"]).copied());
        for group in by_time(&self.rows, by) {
            let ThreadLabel { pid, tid, comm, cgroup, .. } = &group.who.label;
            let owner = match by {
                Grouping::Thread => vec![tid.to_string(), comm.to_string()],
                Grouping::Process => vec![pid.to_string(), comm.to_string()],
                Grouping::Cgroup => vec![cgroup.as_ref().map_or("?".into(), Name::to_string)],
                Grouping::Syscall => vec![],
            };
            table.row(
                figures(&group.overall.stats, all.total_ns())
                    .into_iter()
                    .chain(owner)
                    .chain([group.key.2.to_string()]),
            );
        }
        let no_owner = owner.iter().map(|_| String::new());
        table.row(figures(all, all.total_ns()).into_iter().chain(no_owner).chain(["total".into()]));
        table
    }

    fn slowest_table(&self, clock: &Clock) -> Table {
        let mut table = Table::new(["duration", "began at", "tid", "<thread", "<call"]);
        for slow in &self.slowest.calls {
            let mark = if slow.outcome.elapsed.exact().is_some() { "" } else { ">" };
            let (tid, comm) = (slow.thread.tid.to_string(), slow.thread.comm.to_string());
            let line = call::text(&slow.call, slow.outcome.result);
            table.row([
                format!("{mark}{}", duration(slow.ns)),
                clock.text(slow.call.since),
                tid,
                comm,
                line,
            ]);
        }
        table
    }

    pub fn json(&self) -> impl Serialize {
        let slowest = self.slowest.calls.iter().map(|slow| {
            let row = json!({
                "syscall": slow.call.syscall.name(),
                "abi": slow.call.syscall.abi.name(),
                "ts_ns": slow.call.since,
                "duration_ns": slow.ns,
                "lower_bound": slow.outcome.elapsed.exact().is_none(),
                "args": &*slow.call.args,
                "paths": slow.call.paths.iter().map(|path| &path.path).collect::<Vec<_>>(),
                "ret": slow.outcome.result,
            });
            about(&slow.thread, row)
        });
        let rows =
            || by_time(&self.rows, Grouping::Thread).into_iter().map(|group| json_row(&group));
        Rows::new(self.integrity, json!({"slowest": slowest.collect::<Vec<_>>()}), rows)
    }
}

fn json_row(group: &Group) -> Value {
    let (syscall, stats) = (group.key.2, &group.overall.stats);
    let errors: BTreeMap<_, _> =
        stats.errors.iter().map(|&(errno, calls)| (errno.name(), calls)).collect();
    let row = json!({
        "syscall": syscall.name(),
        "abi": syscall.abi.name(),
        "calls": stats.calls + stats.earlier,
        "errors": stats.failed(),
        "total_ns": stats.total_ns(),
        "max_ns": stats.max_ns().unwrap_or(0),
        "mean_ns": stats.mean_ns(),
        "p50_ns": stats.timed.percentile(50),
        "p99_ns": stats.timed.percentile(99),
        "lower_bound": stats.is_lower_bound(),
        "bytes": stats.exact_bytes(),
        "errors_by_name": errors,
        "histogram": stats.timed.octaves(),
        "other": group.who.is_others(),
    });
    about(&group.who.label, row)
}

fn errors(by_syscall: &[Group]) -> Table {
    let mut by_errno: BTreeMap<Errno, Vec<_>> = BTreeMap::new();
    for group in by_syscall {
        for &(errno, calls) in &group.overall.stats.errors {
            by_errno.entry(errno).or_default().push((Reverse(calls), group.key.2));
        }
    }
    let sum = |parts: &[(Reverse<u64>, _)]| parts.iter().map(|part| part.0.0).sum::<u64>();
    let mut by_errno: Vec<_> = by_errno.into_iter().collect();
    by_errno.sort_by_key(|(_, parts)| Reverse(sum(parts)));
    let mut table = Table::new(["calls", "<error", "<in"]);
    for (errno, mut parts) in by_errno {
        parts.sort_unstable();
        let places: Vec<_> =
            parts.iter().map(|(calls, syscall)| format!("{syscall} {}", calls.0)).collect();
        table.row([sum(&parts).to_string(), errno.name().into(), places.join(", ")]);
    }
    table
}
