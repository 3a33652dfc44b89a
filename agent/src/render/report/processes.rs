//! `report processes`.

use ktrail_analysis::processes::Process;
use ktrail_trace::{Ending, Integrity, Meta};
use serde::Serialize;
use serde_json::json;

use super::Rows;
use crate::render::{call, clock::Clock, table::Table, units::duration};

/// Deeper processes are indented no further.
const DEEPEST: usize = 24;

pub fn text(processes: &[Process], meta: &Meta, clock: &Clock) -> String {
    let mut table = Table::new([
        "pid",
        "start",
        "duration",
        "CPU",
        "+children",
        "threads",
        "<status",
        "<command",
    ]);
    let time = |is_whole, ns| format!("{}{}", if is_whole { "" } else { ">" }, duration(ns));
    for process in processes {
        let cpu = |ns| if meta.features.sched { time(!process.is_in_gap, ns) } else { "-".into() };
        let command = process
            .program
            .as_ref()
            .map(|program| program.command_line())
            .filter(|line| !line.is_empty());
        table.row([
            process.label.pid.to_string(),
            if process.saw_start { clock.text(process.from) } else { "earlier".into() },
            time(process.is_whole(), process.to.since(process.from)),
            cpu(process.cpu_ns),
            if process.tree_cpu_ns > process.cpu_ns {
                cpu(process.tree_cpu_ns)
            } else {
                String::new()
            },
            if meta.plain_kmon { "?".into() } else { process.threads.to_string() },
            process.status.map_or("-".into(), call::exit_status),
            "  ".repeat(process.depth.min(DEEPEST))
                + &command.unwrap_or_else(|| format!("[{}]", process.label.comm)),
        ]);
    }
    table.to_string()
}

pub fn json<'a>(processes: &'a [Process], meta: &'a Meta, integrity: Integrity) -> impl Serialize {
    let row = |process: &Process| {
        let (program, ending) = (process.program.as_ref(), process.status.map(Ending::of));
        let row = json!({
            "ppid": process.ppid,
            "depth": process.depth,
            "exe": program.map(|program| &program.exe),
            "argv": program.map(|program| &program.args),
            "start_ns": process.from,
            "started_earlier": !process.saw_start,
            "duration_ns": process.to.since(process.from),
            "lower_bound": !process.is_whole(),
            "cpu_lower_bound": process.is_in_gap,
            "cpu_ns": meta.features.sched.then_some(process.cpu_ns),
            "tree_cpu_ns": meta.features.sched.then_some(process.tree_cpu_ns),
            "threads": (!meta.plain_kmon).then_some(process.threads),
            "exit_code": ending.and_then(Ending::code),
            "signal": ending.and_then(Ending::signal),
        });
        super::about(&process.label, row)
    };
    Rows::new(integrity, json!({}), move || processes.iter().map(row))
}
