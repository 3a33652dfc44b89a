//! What `why` finds in a snapshot, as a line of JSON for a log shipper.

use std::fs::File;

use anyhow::Result;
use ktrail_analysis::why::{Diagnosis, Options};
use ktrail_formats::aliases::Aliases;
use ktrail_trace::{Integrity, Name, Trigger};
use serde::Serialize;

use crate::input::{Filters, Rewindable};

#[derive(Serialize)]
struct Findings<'a> {
    /// It comes first: see [`opening`].
    snapshot: &'a str,
    host: &'a str,
    boot_id: &'a str,
    /// When the rule fired, in UTC.
    time: String,
    cgroup: Option<Name>,
    #[serde(flatten)]
    container: Option<ktrail_trace::Container>,
    trigger: Option<Trigger>,
    #[serde(flatten)]
    integrity: Integrity,
    #[serde(flatten)]
    diagnosis: Diagnosis,
}

/// The name of a snapshot's findings.
pub fn name_for(snapshot: &str) -> String {
    format!("{}.findings.json", snapshot.trim_end_matches(".ktr"))
}

/// How the daemon's own file for that snapshot begins. No other file of that name is removed.
pub fn opening(snapshot: &str) -> String {
    format!(r#"{{"snapshot":"{snapshot}","#)
}

pub fn of(snapshot: &str, file: File) -> Result<Vec<u8>> {
    let mut input = Rewindable::of(vec![(file, Name::new(snapshot))], Filters::default())?;
    let why = input.explain(&Aliases::default(), Options::default())?;
    let (why, meta) = (why.ok_or_else(|| input.trace.no_thread_chosen())?, input.trace.meta());
    let fired = why.trigger.as_ref().map_or(meta.start, |trigger| trigger.fired);
    let time = jiff::Timestamp::from_nanosecond(meta.starting_at(fired).wall_start_ns.into())?;
    let mut line = serde_json::to_vec(&Findings {
        snapshot,
        host: &meta.host,
        boot_id: &meta.boot_id,
        time: format!("{time:.6}"),
        cgroup: why.thread.label.cgroup.clone(),
        container: why.thread.label.container.as_deref().cloned(),
        trigger: why.trigger,
        integrity: why.integrity,
        diagnosis: why.diagnosis,
    })?;
    line.push(b'\n');
    Ok(line)
}
