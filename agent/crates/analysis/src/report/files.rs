//! Calls, errors, bytes and time for each file, socket and pipe.

use ktrail_trace::{Integrity, Limit, Name, Reach, ResourceKind};
use serde::Serialize;

use super::syscalls::Coverage;
use crate::{
    Replay, Replayed,
    files::{Files, Row},
};

/// Some 20 MB of rows.
pub(super) const MAX_ROWS: usize = 1 << 16;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub integrity: Integrity,
    /// The most time first.
    pub rows: Vec<FileRow>,
    #[serde(flatten)]
    pub coverage: Coverage,
    /// The recording has only these syscalls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub syscall_filter: Option<Name>,
    /// False for a trace that names only the descriptors that it has seen opened.
    #[serde(skip)]
    pub has_resources: bool,
}

/// A figure is None if the trace cannot tell it.
#[derive(Debug, Serialize)]
pub struct FileRow {
    pub file: Name,
    pub kind: Option<ResourceKind>,
    pub calls: Option<u64>,
    pub errors: Option<u64>,
    /// The sum of the next two.
    pub bytes: Option<u64>,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub total_ns: u64,
    /// The trace lacks some of that time.
    pub lower_bound: bool,
    /// The part of it in which threads slept, and how often they did.
    pub blocked_ns: Option<u64>,
    pub waits: Option<u64>,
    /// The row holds little-used files, which were added up to bound memory.
    pub other: bool,
}

pub fn run<T: Replay>(trace: &mut T) -> Result<Report, T::Error> {
    let mut files = Files::new(MAX_ROWS);
    let replayed = trace.feed(Reach::Waits, &mut files, &mut ())?;
    Ok(report(files, &replayed))
}

pub(super) fn report(mut files: Files, Replayed { tracker, integrity }: &Replayed) -> Report {
    let (meta, coverage) = (&tracker.meta, Coverage::of(tracker));
    let has_calls = meta.features.syscalls && (coverage.syscall_ns > 0 || !coverage.is_partial());
    let has_transfers = meta.features.sockets && !meta.limits.contains(&Limit::Transfers);
    let row = |Row { file, kind, figures, other }| {
        let is_stream = kind.is_some_and(ResourceKind::is_stream);
        let has_bytes = (has_calls || has_transfers && is_stream) && !figures.lacks_bytes;
        FileRow {
            file,
            kind,
            calls: has_calls.then_some(figures.calls),
            errors: has_calls.then_some(figures.errors),
            bytes: has_bytes.then_some(figures.bytes()),
            read_bytes: has_bytes.then_some(figures.read_bytes),
            written_bytes: has_bytes.then_some(figures.written_bytes),
            total_ns: figures.total_ns,
            lower_bound: figures.is_cut || coverage.is_partial(),
            blocked_ns: meta.features.sched.then_some(figures.blocked_ns),
            waits: meta.features.sched.then_some(figures.waits),
            other,
        }
    };
    Report {
        integrity: *integrity,
        rows: files.take_rows().into_iter().map(row).collect(),
        coverage,
        syscall_filter: meta.syscall_filter.as_ref().map(Name::new),
        has_resources: meta.resources,
    }
}
