//! `report files`.

use std::fmt::Write;

use ktrail_analysis::report::files::Report;

use crate::render::{grid::Cell, overview, table::Table, units::counted};

/// The first `top` files get a row.
pub fn text(report: &Report, top: usize) -> String {
    let mut table =
        Table::new(["time", "blocked", "waits", "calls", "errors", "read", "written", "<file"]);
    let figure = |value: Option<u64>, cell| {
        value.map_or("?".into(), |value| Cell::unless_zero(value, cell).text())
    };
    for row in report.rows.iter().take(top) {
        table.row([
            figure(Some(row.total_ns), if row.lower_bound { Cell::AtLeast } else { Cell::Ns }),
            figure(row.blocked_ns, Cell::Ns),
            figure(row.waits, Cell::Count),
            figure(row.calls, Cell::Count),
            figure(row.errors, Cell::Count),
            figure(row.read_bytes, Cell::Bytes),
            figure(row.written_bytes, Cell::Bytes),
            row.file.to_string(),
        ]);
    }
    let mut text = match report.rows.len() {
        0 => "The trace shows no use of a file, socket or pipe.\n".into(),
        all if all > top => {
            format!("{table}and {} (see --top)\n", counted((all - top) as u64, "more file"))
        }
        _ => table.to_string(),
    };
    text.push('\n');
    match overview::coverage(report.coverage) {
        Some(_) if report.coverage.syscall_ns == 0 => {
            text += "The trace has no syscalls, so the time is only that of the waits. For calls, \
                     errors\nand the bytes of files, record with -e waits,syscalls.\n";
        }
        Some(part) => {
            _ = writeln!(
                text,
                "Syscalls were recorded {part}. Calls, errors and the bytes of files cover only that."
            );
        }
        None if report.rows.iter().take(top).any(|row| row.lower_bound) => {
            text += "> is a lower bound: the trace has only a part of some calls.\n";
        }
        None => {}
    }
    if !report.has_resources {
        text +=
            "This trace names only the files that it saw opened, by the paths that were given.\n";
    }
    if report.rows.iter().any(|row| row.other) {
        text += "(other) holds the use of little-used files, to bound memory.\n";
    }
    if let Some(list) = &report.syscall_filter {
        _ = writeln!(text, "The recording has only these syscalls: {list}.");
    }
    text
}
