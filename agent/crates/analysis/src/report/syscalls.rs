//! Syscalls counted and timed, with the slowest and the errors.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap};

use ktrail_trace::{Call, Errno, Integrity, Name, Reach, Syscall, ThreadLabel, Time, Tracker};
use serde::{Serialize, Serializer};

use crate::{
    Replay, Replayed,
    histogram::Octave,
    json,
    syscalls::{Group, Grouping, Pairs, Row, SlowCall, Slowest, Stats, group},
};

/// Some 40 MB of rows.
pub(super) const MAX_PAIRS: usize = 1 << 16;

/// In each list of rows, the most time comes first.
#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub integrity: Integrity,
    #[serde(rename = "rows")]
    pub by_thread: Vec<CallRow>,
    pub slowest: Vec<SlowRow>,
    #[serde(flatten)]
    pub coverage: Coverage,
    /// The recording has only these syscalls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syscall_filter: Option<Name>,
    /// The grouping that was asked for.
    #[serde(skip)]
    pub by: Grouping,
    /// By process or cgroup, if that is `by`.
    #[serde(skip)]
    by_owner: Vec<CallRow>,
    #[serde(skip)]
    pub by_syscall: Vec<CallRow>,
    #[serde(skip)]
    pub total: Figures,
    /// The commonest first.
    #[serde(skip)]
    pub errors: Vec<ErrorRow>,
}

/// For how much of the chosen time a trace has syscalls.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Coverage {
    pub syscall_ns: u64,
    pub duration_ns: u64,
}

impl Coverage {
    pub fn of(tracker: &Tracker) -> Self {
        Self { syscall_ns: tracker.syscall_ns(), duration_ns: tracker.selection().length(tracker) }
    }

    pub fn is_partial(self) -> bool {
        self.syscall_ns < self.duration_ns
    }
}

#[derive(Debug, Serialize)]
pub struct CallRow {
    /// In a row of several threads, one of them: for a process, its main thread.
    #[serde(flatten)]
    pub thread: ThreadLabel,
    #[serde(flatten, serialize_with = "json::syscall")]
    pub syscall: Syscall,
    #[serde(flatten)]
    pub figures: Figures,
    /// The row holds rarely used pairs of thread and syscall, which were added up to bound memory.
    pub other: bool,
}

#[derive(Debug, Serialize)]
pub struct Figures {
    /// With those that were in progress when the trace began.
    pub calls: u64,
    pub errors: u64,
    pub total_ns: u64,
    #[serde(serialize_with = "or_zero")]
    pub max_ns: Option<u64>,
    pub mean_ns: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    /// The total and the maximum are lower bounds, because of the `partial` and `untimed` calls.
    pub lower_bound: bool,
    /// None if some calls moved bytes that the trace lacks.
    pub bytes: Option<u64>,
    #[serde(serialize_with = "by_name")]
    pub errors_by_name: Vec<(Errno, u64)>,
    /// Of the `timed` calls.
    pub histogram: Vec<Octave>,
    /// The bytes that the trace does have.
    #[serde(skip)]
    pub known_bytes: u64,
    /// Calls whose whole duration is known.
    #[serde(skip)]
    pub timed: u64,
    /// Calls that the trace has only a part of. With any, the mean is a lower bound too.
    #[serde(skip)]
    pub partial: u64,
    /// Calls that a gap left with no time.
    #[serde(skip)]
    pub untimed: u64,
}

#[derive(Debug, Serialize)]
pub struct SlowRow {
    #[serde(flatten)]
    pub thread: ThreadLabel,
    #[serde(flatten, serialize_with = "json::syscall")]
    pub syscall: Syscall,
    pub ts_ns: Time,
    pub duration_ns: u64,
    pub lower_bound: bool,
    #[serde(flatten, serialize_with = "args_and_paths")]
    pub call: Call,
    pub ret: Option<i64>,
}

#[derive(Debug)]
pub struct ErrorRow {
    pub errno: Errno,
    pub calls: u64,
    /// The most failures first.
    pub syscalls: Vec<Failures>,
}

#[derive(Debug)]
pub struct Failures {
    pub syscall: Syscall,
    pub calls: u64,
}

impl Report {
    /// The rows of the grouping that was asked for.
    pub fn rows(&self) -> &[CallRow] {
        match self.by {
            Grouping::Thread => &self.by_thread,
            Grouping::Process | Grouping::Cgroup => &self.by_owner,
            Grouping::Syscall => &self.by_syscall,
        }
    }
}

pub fn run<T: Replay>(trace: &mut T, by: Grouping, slowest: usize) -> Result<Report, T::Error> {
    let (mut pairs, mut slowest) = (Pairs::new(MAX_PAIRS), Slowest::new(slowest));
    let replayed = trace.feed(Reach::Events, &mut (&mut pairs, &mut slowest), &mut ())?;
    let slowest = slowest.calls.into_iter().map(SlowRow::new).collect();
    Ok(Report { slowest, ..report(pairs, by, &replayed) })
}

/// It has no `slowest`.
pub(super) fn report(pairs: Pairs, by: Grouping, replayed: &Replayed) -> Report {
    let Replayed { tracker, integrity } = replayed;
    let rows = pairs.into_rows();
    let mut total = Stats::default();
    rows.iter().for_each(|row| total.merge(&row.overall.stats));
    let by_syscall = ranked(&rows, Grouping::Syscall);
    let has_owners = matches!(by, Grouping::Process | Grouping::Cgroup);
    Report {
        integrity: *integrity,
        by_thread: ranked(&rows, Grouping::Thread),
        slowest: Vec::new(),
        coverage: Coverage::of(tracker),
        syscall_filter: tracker.meta.syscall_filter.as_ref().map(Name::new),
        by,
        by_owner: if has_owners { ranked(&rows, by) } else { Vec::new() },
        total: Figures::new(&total),
        errors: errors(&by_syscall),
        by_syscall,
    }
}

fn ranked(rows: &[Row], by: Grouping) -> Vec<CallRow> {
    let mut groups = group(rows, by, |_| true);
    groups
        .sort_by_key(|group| Reverse((group.overall.stats.total_ns(), group.overall.stats.calls)));
    let row = |group: Group| CallRow {
        thread: group.who.label.clone(),
        syscall: group.key.2,
        figures: Figures::new(&group.overall.stats),
        other: by != Grouping::Syscall && group.who.is_others(),
    };
    groups.into_iter().map(row).collect()
}

fn errors(by_syscall: &[CallRow]) -> Vec<ErrorRow> {
    let mut by_errno: BTreeMap<Errno, Vec<_>> = BTreeMap::new();
    for row in by_syscall {
        for &(errno, calls) in &row.figures.errors_by_name {
            by_errno.entry(errno).or_default().push(Failures { syscall: row.syscall, calls });
        }
    }
    let row = |(errno, mut syscalls): (Errno, Vec<Failures>)| {
        syscalls.sort_by_key(|part| (Reverse(part.calls), part.syscall));
        ErrorRow { errno, calls: syscalls.iter().map(|part| part.calls).sum(), syscalls }
    };
    let mut rows: Vec<_> = by_errno.into_iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.calls));
    rows
}

impl Figures {
    fn new(stats: &Stats) -> Self {
        Self {
            calls: stats.calls + stats.earlier,
            errors: stats.failed(),
            total_ns: stats.total_ns(),
            max_ns: stats.max_ns(),
            mean_ns: stats.mean_ns(),
            p50_ns: stats.timed.percentile(50),
            p99_ns: stats.timed.percentile(99),
            lower_bound: stats.is_lower_bound(),
            bytes: stats.exact_bytes(),
            errors_by_name: stats.errors.clone(),
            histogram: stats.timed.octaves(),
            known_bytes: stats.bytes,
            timed: stats.timed.len,
            partial: stats.partial,
            untimed: stats.untimed,
        }
    }
}

impl SlowRow {
    fn new(SlowCall { ns, thread, call, outcome }: SlowCall) -> Self {
        Self {
            thread,
            syscall: call.syscall,
            ts_ns: call.since,
            duration_ns: ns,
            lower_bound: outcome.elapsed.exact().is_none(),
            call,
            ret: outcome.result,
        }
    }
}

fn or_zero<S: Serializer>(ns: &Option<u64>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(ns.unwrap_or(0))
}

fn by_name<S: Serializer>(errors: &[(Errno, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    let named = errors.iter().map(|&(errno, calls)| (errno.name(), calls));
    named.collect::<BTreeMap<Cow<str>, _>>().serialize(serializer)
}

fn args_and_paths<S: Serializer>(call: &Call, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Members<'a> {
        args: &'a [u64],
        paths: Vec<&'a Name>,
    }
    let paths = call.paths.iter().map(|path| &path.path).collect();
    Members { args: &call.args, paths }.serialize(serializer)
}
