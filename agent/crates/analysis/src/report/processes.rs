//! The process tree, with command lines, times and exit statuses.

use std::sync::Arc;

use ktrail_trace::{Ending, Integrity, Meta, Name, Program, Reach, ThreadLabel, Tid, Time};
use serde::{Serialize, Serializer};

use crate::{
    Replay, Replayed,
    processes::{Process, Processes},
};

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub integrity: Integrity,
    /// Each process before its children, and those in order of their start.
    pub rows: Vec<ProcessRow>,
}

/// A figure is None if the trace cannot tell it.
#[derive(Debug, Serialize)]
pub struct ProcessRow {
    #[serde(flatten)]
    pub main_thread: ThreadLabel,
    pub ppid: Tid,
    pub depth: usize,
    /// The last that it ran.
    #[serde(flatten, serialize_with = "exe_and_argv")]
    pub program: Option<Arc<Program>>,
    pub start_ns: Time,
    pub started_earlier: bool,
    pub duration_ns: u64,
    /// The trace lacks its start or its end, so it lived longer.
    pub lower_bound: bool,
    /// A gap may hide some of its CPU time.
    pub cpu_lower_bound: bool,
    pub cpu_ns: Option<u64>,
    /// With all its descendants.
    pub tree_cpu_ns: Option<u64>,
    pub threads: Option<u64>,
    /// None unless it exited.
    #[serde(flatten, serialize_with = "code_and_signal")]
    pub wait_status: Option<u32>,
}

pub fn run<T: Replay>(trace: &mut T) -> Result<Report, T::Error> {
    let mut processes = Processes::new(trace.selection().clone());
    // A process is shown with its whole life.
    let Replayed { tracker, integrity } = trace.feed(Reach::Whole, &mut (), &mut processes)?;
    let rows = processes.tree().into_iter().map(|process| ProcessRow::new(process, &tracker.meta));
    Ok(Report { integrity, rows: rows.collect() })
}

impl ProcessRow {
    fn new(process: Process, meta: &Meta) -> Self {
        Self {
            ppid: process.ppid,
            depth: process.depth,
            start_ns: process.from,
            started_earlier: !process.saw_start,
            duration_ns: process.to.since(process.from),
            lower_bound: !process.is_whole(),
            cpu_lower_bound: process.is_in_gap,
            cpu_ns: meta.features.sched.then_some(process.cpu_ns),
            tree_cpu_ns: meta.features.sched.then_some(process.tree_cpu_ns),
            threads: (!meta.plain_kmon).then_some(process.threads),
            wait_status: process.status,
            main_thread: process.label,
            program: process.program,
        }
    }
}

fn exe_and_argv<S: Serializer>(
    program: &Option<Arc<Program>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Members<'a> {
        exe: Option<&'a Name>,
        argv: Option<&'a [Name]>,
    }
    let (exe, argv) = program.as_ref().map(|program| (&program.exe, &program.args[..])).unzip();
    Members { exe, argv }.serialize(serializer)
}

fn code_and_signal<S: Serializer>(status: &Option<u32>, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Members {
        exit_code: Option<u32>,
        signal: Option<u32>,
    }
    let ending = status.map(Ending::of);
    Members { exit_code: ending.and_then(Ending::code), signal: ending.and_then(Ending::signal) }
        .serialize(serializer)
}
