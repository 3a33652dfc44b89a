//! `report processes`.

use serde::Serialize;
use serde_json::json;

use super::Rows;
use crate::{
    analysis::processes::Process,
    model::{Ending, LossCounts, Meta},
    ui::{call, clock::Clock, table::Table, units::duration},
};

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
    let cpu = |ns| if meta.sched { duration(ns) } else { "-".into() };
    for process in processes {
        let is_whole = process.saw_start && process.status.is_some();
        let command = process
            .program
            .as_ref()
            .map(|program| program.command_line())
            .filter(|line| !line.is_empty());
        table.row([
            process.label.pid.to_string(),
            if process.saw_start { clock.text(process.from) } else { "earlier".into() },
            format!(
                "{}{}",
                if is_whole { "" } else { ">" },
                duration(process.to.since(process.from))
            ),
            cpu(process.cpu_ns),
            if process.tree_cpu_ns > process.cpu_ns {
                cpu(process.tree_cpu_ns)
            } else {
                String::new()
            },
            process.threads.to_string(),
            process.status.map_or("-".into(), call::exit_status),
            "  ".repeat(process.depth.min(DEEPEST))
                + &command.unwrap_or_else(|| format!("[{}]", process.label.comm)),
        ]);
    }
    table.to_string()
}

pub fn json<'a>(processes: &'a [Process], meta: &'a Meta, lost: LossCounts) -> impl Serialize {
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
            "cpu_ns": meta.sched.then_some(process.cpu_ns),
            "tree_cpu_ns": meta.sched.then_some(process.tree_cpu_ns),
            "threads": process.threads,
            "exit_code": ending.and_then(Ending::code),
            "signal": ending.and_then(Ending::signal),
        });
        super::about(&process.label, row)
    };
    Rows::new(lost, json!({}), move || processes.iter().map(row))
}
