//! The parts of `info` and of a recording's summary, and the sentence that declares loss.

use std::collections::BTreeSet;

use ktrail_analysis::{
    overview::{BusyThread, Overview},
    report::syscalls::Coverage,
};
use ktrail_trace::{LossClass, LossCounts, Meta, Name, Scope};

use super::{
    table::Table,
    units::{count, counted, duration},
};

/// `12 events (10 sys_enter, 2 sched)`.
pub fn loss(lost: LossCounts) -> String {
    let name = |class: LossClass| {
        if class == LossClass::Unknown { "of unknown kind" } else { class.name() }
    };
    let parts = lost.iter().filter(|&(_, lost)| lost > 0);
    let parts: Vec<_> =
        parts.map(|(class, lost)| format!("{} {}", count(lost), name(class))).collect();
    format!("{} ({})", counted(lost.total(), "event"), parts.join(", "))
}

/// `for 120 ms of the 5.00 s`. None if syscalls were recorded all the time.
pub fn coverage(coverage: Coverage) -> Option<String> {
    let part = if coverage.syscall_ns == 0 { "none".into() } else { duration(coverage.syscall_ns) };
    coverage.is_partial().then(|| format!("for {part} of the {}", duration(coverage.duration_ns)))
}

/// Empty if there are none.
pub fn unprobed(programs: &BTreeSet<Name>) -> String {
    let names: Vec<_> = programs.iter().map(Name::to_string).collect();
    if names.is_empty() {
        return String::new();
    }
    format!(
        "NOT PROBED: the trace has the futex waits but not the pthread calls of {}.\n",
        names.join(", ")
    )
}

pub fn target(meta: &Meta) -> String {
    let text = match &meta.target {
        Scope::System => "the whole system".into(),
        Scope::Command { args } => args.join(" "),
        Scope::Pids { pids } => {
            format!("pid {}", pids.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
        }
        Scope::Cgroup { path } => format!("cgroup {path}"),
        Scope::Unknown => "unknown".into(),
    };
    Name::new(text).to_string()
}

/// The end of a recording's summary.
pub fn busiest(overview: &Overview, meta: &Meta) -> String {
    busy_threads(&overview.busiest(meta)) + &unprobed(&overview.unprobed.names)
}

/// A dash stands for what the trace did not record.
pub fn busy_threads(threads: &[BusyThread]) -> String {
    let mut table = Table::new(["on CPU", "syscalls", "switches", "tid", "<busiest threads"]);
    for busy in threads {
        table.row([
            busy.running_ns.map_or("-".into(), duration),
            busy.syscalls.map_or("-".into(), count),
            busy.switches.map_or("-".into(), count),
            busy.thread.tid.to_string(),
            busy.thread.comm.to_string(),
        ]);
    }
    if threads.is_empty() { String::new() } else { table.to_string() }
}
