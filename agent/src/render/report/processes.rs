//! `report processes`.

use ktrail_analysis::report::processes::Report;

use crate::render::{
    call,
    clock::Clock,
    grid::cut,
    table::{CONTAINER, Table, container},
    units::duration,
};

/// Deeper processes are indented no further.
const MAX_DEPTH: usize = 24;

/// A line that is wider than `max_width` is cut.
pub fn text(report: &Report, max_width: usize, clock: &Clock) -> String {
    let mut table = Table::new([
        "pid",
        "start",
        "duration",
        "CPU",
        "+children",
        "threads",
        "<status",
        CONTAINER,
        "<command",
    ]);
    let time = |is_bound, ns| format!("{}{}", if is_bound { ">" } else { "" }, duration(ns));
    for row in &report.rows {
        let cpu = |ns: Option<u64>| ns.map_or("-".into(), |ns| time(row.cpu_lower_bound, ns));
        let command = row.program.as_ref().map(|program| program.command_line());
        let command = command.filter(|line| !line.is_empty());
        table.row([
            row.main_thread.pid.to_string(),
            if row.started_earlier { "earlier".into() } else { clock.text(row.start_ns) },
            time(row.lower_bound, row.duration_ns),
            cpu(row.cpu_ns),
            if row.tree_cpu_ns > row.cpu_ns { cpu(row.tree_cpu_ns) } else { String::new() },
            row.threads.map_or("?".into(), |threads| threads.to_string()),
            row.wait_status.map_or("-".into(), call::exit_status),
            container(&row.main_thread),
            "  ".repeat(row.depth.min(MAX_DEPTH))
                + &command.unwrap_or_else(|| format!("[{}]", row.main_thread.comm)),
        ]);
    }
    table.to_string().lines().map(|line| cut(line, max_width) + "\n").collect()
}
