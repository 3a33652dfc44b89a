//! The parts of `info` and of a recording's summary, and the sentence that declares loss.

use ktrail_analysis::{overview::Overview, unprobed::Unprobed};
use ktrail_trace::{LossCounts, Meta, Name, Scope};

use super::{
    table::Table,
    units::{count, counted, duration},
};

/// `12 events (10 sys_enter, 2 sched)`.
pub fn loss(lost: LossCounts) -> String {
    let names =
        ["sys_enter", "sys_exit", "path", "sched", "task", "of unknown kind", "stack", "lock"];
    let parts = lost.to_array().into_iter().zip(names).filter(|part| part.0 > 0);
    let parts: Vec<_> = parts.map(|(lost, name)| format!("{} {name}", count(lost))).collect();
    format!("{} ({})", counted(lost.total(), "event"), parts.join(", "))
}

/// Empty if there are none.
pub fn unprobed(programs: &Unprobed) -> String {
    let names: Vec<_> = programs.names.iter().map(Name::to_string).collect();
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

/// A dash stands for what the trace did not record.
pub fn busiest(overview: &Overview, meta: &Meta) -> String {
    let mut table = Table::new(["on CPU", "syscalls", "switches", "tid", "<busiest threads"]);
    let shown = |recorded, text| if recorded { text } else { "-".to_owned() };
    for busy in &overview.busiest {
        table.row([
            shown(meta.features.sched, duration(busy.work.running_ns)),
            shown(meta.features.syscalls, count(busy.work.syscalls)),
            shown(meta.features.sched, count(busy.work.switches)),
            busy.thread.tid.to_string(),
            busy.thread.comm.to_string(),
        ]);
    }
    let table = if overview.busiest.is_empty() { String::new() } else { table.to_string() };
    table + &unprobed(&overview.unprobed)
}
