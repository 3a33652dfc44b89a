//! What a trace holds, and whether anything is missing.

use std::collections::BTreeSet;

use ktrail_trace::{Integrity, Meta, Name, Reach, Trigger};
use serde::{Serialize, Serializer};

use super::syscalls::Coverage;
use crate::{
    Replay, Replayed,
    overview::{BusyThread, Overview},
};

/// The kind of file that the trace was read from.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct FileFormat {
    #[serde(rename = "format")]
    pub name: &'static str,
    pub version: Option<u16>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub format: FileFormat,
    #[serde(flatten)]
    pub coverage: Coverage,
    pub events: u64,
    /// The name and count of each kind that occurs.
    #[serde(serialize_with = "as_map")]
    pub events_by_kind: Vec<(&'static str, u64)>,
    pub threads: u64,
    /// None for a plain kmon log, which does not tell.
    pub processes: Option<u64>,
    pub trigger: Option<Trigger>,
    pub recording: Meta,
    pub busiest: Vec<BusyThread>,
    #[serde(flatten)]
    pub integrity: Integrity,
    /// In how many stretches the lost events lie.
    #[serde(skip)]
    pub gaps: u64,
    /// The programs whose pthread calls the trace lacks, though it was meant to have them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unprobed: BTreeSet<Name>,
}

pub fn run<T: Replay>(trace: &mut T, format: FileFormat) -> Result<Report, T::Error> {
    let mut overview = Overview::default();
    // It vouches for the whole file.
    let Replayed { tracker, integrity } = trace.feed(Reach::Whole, &mut overview, &mut ())?;
    Ok(Report {
        format,
        coverage: Coverage::of(&tracker),
        events: overview.events(),
        events_by_kind: overview.kinds().collect(),
        threads: overview.threads,
        processes: (!tracker.meta.plain_kmon).then_some(overview.processes),
        trigger: tracker.meta.trigger.clone(),
        busiest: overview.busiest(&tracker.meta),
        recording: tracker.meta,
        integrity,
        gaps: overview.gaps,
        unprobed: overview.unprobed.names,
    })
}

fn as_map<S: Serializer>(counts: &[(&str, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().copied())
}
