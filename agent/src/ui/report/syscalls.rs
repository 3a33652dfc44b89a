//! `report syscalls`.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap, fmt::Write};

use serde::Serialize;

use crate::{
    analysis::{
        histogram::Octave,
        syscalls::{Group, Grouping, Row, Slowest, Stats, group},
    },
    model::{Elapsed, Errno, LossCounts, Name, SECOND, ThreadLabel, Time},
    ui::{
        call,
        clock::Clock,
        grid::Cell,
        histogram,
        table::Table,
        units::{counted, duration},
    },
};

pub struct Report {
    pub rows: Vec<Row>,
    pub slowest: Slowest,
    pub lost: LossCounts,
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
        stats.mean_ns().map(|ns| format!("{mark}{:.1}", ns as f64 / 1e3)).unwrap_or_default(),
        (stats.calls + stats.earlier).to_string(),
        Cell::unless_zero(stats.failed(), Cell::Count).text(),
        Cell::ns(stats.timed.percentile(50), false).text(),
        Cell::ns(stats.timed.percentile(99), false).text(),
        Cell::ns(stats.max_ns(), bound).text(),
        Cell::unless_zero(stats.bytes, Cell::Bytes).text(),
    ]
}

impl Report {
    pub fn text(&self, by: Grouping, histograms: usize, clock: &Clock) -> String {
        let by_syscall = by_time(&self.rows, Grouping::Syscall);
        let mut all = Stats::default();
        by_syscall.iter().for_each(|group| all.merge(&group.overall.stats));
        let mut text = self.table(by, &all).ruled();
        if all.is_lower_bound() {
            let calls = counted(all.partial, "call");
            _ = writeln!(
                text,
                "> is a lower bound: the trace lacks the start or the end of {calls}."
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
        let rows = by_time(&self.rows, Grouping::Thread);
        let slowest = self.slowest.calls.iter().map(|slow| JsonCall {
            thread: &slow.thread,
            syscall: slow.call.syscall.name(),
            abi: slow.call.syscall.abi.name(),
            ts_ns: slow.call.since,
            duration_ns: slow.ns,
            lower_bound: matches!(slow.outcome.elapsed, Elapsed::AtLeast(_)),
            args: &slow.call.args,
            paths: slow.call.paths.iter().map(|path| &path.path).collect(),
            ret: slow.outcome.result,
        });
        Json {
            lost: self.lost.total(),
            lost_by_kind: self.lost,
            rows: JsonRows(rows),
            slowest: slowest.collect(),
        }
    }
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

#[derive(Serialize)]
struct Json<'a> {
    lost: u64,
    lost_by_kind: LossCounts,
    rows: JsonRows,
    slowest: Vec<JsonCall<'a>>,
}

/// Made one at a time, as they are written.
struct JsonRows(Vec<Group>);

impl Serialize for JsonRows {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(
            self.0.iter().map(|group| (&group.key, &group.who, &group.overall.stats)).map(
                |(key, who, stats)| JsonRow {
                    thread: &who.label,
                    other: who.is_others(),
                    syscall: key.2.name(),
                    abi: key.2.abi.name(),
                    calls: stats.calls + stats.earlier,
                    errors: stats.failed(),
                    total_ns: stats.total_ns(),
                    max_ns: stats.max_ns().unwrap_or(0),
                    mean_ns: stats.mean_ns(),
                    p50_ns: stats.timed.percentile(50),
                    p99_ns: stats.timed.percentile(99),
                    lower_bound: stats.is_lower_bound(),
                    bytes: stats.bytes,
                    errors_by_name: stats
                        .errors
                        .iter()
                        .map(|&(errno, calls)| (errno.name(), calls))
                        .collect(),
                    histogram: stats.timed.octaves(),
                },
            ),
        )
    }
}

#[derive(Serialize)]
struct JsonRow<'a> {
    #[serde(flatten)]
    thread: &'a ThreadLabel,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    other: bool,
    syscall: Cow<'a, str>,
    abi: &'a str,
    calls: u64,
    errors: u64,
    total_ns: u64,
    max_ns: u64,
    mean_ns: Option<u64>,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    lower_bound: bool,
    bytes: u64,
    errors_by_name: BTreeMap<Cow<'a, str>, u64>,
    histogram: Vec<Octave>,
}

#[derive(Serialize)]
struct JsonCall<'a> {
    #[serde(flatten)]
    thread: &'a ThreadLabel,
    syscall: Cow<'a, str>,
    abi: &'a str,
    ts_ns: Time,
    duration_ns: u64,
    lower_bound: bool,
    args: &'a [u64],
    paths: Vec<&'a Name>,
    ret: Option<i64>,
}
