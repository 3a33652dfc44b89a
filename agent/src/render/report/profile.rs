//! `report profile`.

use std::fmt::Write;

use ktrail_analysis::{
    profile::By,
    report::profile::{Branch, Report, Summary},
};
use ktrail_trace::Object;

use crate::render::{
    grid::cut,
    table::Table,
    units::{counted, duration, percent},
};

const MAX_NAME_WIDTH: usize = 100;

pub fn heading(summary: &Summary) -> String {
    let times = &summary.times;
    format!(
        "{}, for {} of {} time. {} of stacks are cut short, and {} are in unnamed code.",
        counted(summary.samples, "sample"),
        duration(times.total_ns),
        if summary.wall { "threads' wall-clock" } else { "CPU" },
        percent(times.cut_ns, times.total_ns),
        percent(times.unnamed_ns, times.total_ns),
    )
}

/// The tree of callers if the report has one, and else a table of its `top` rows.
pub fn text(report: &Report, top: usize) -> String {
    let mut text = heading(&report.summary) + "\n\n";
    let Some(functions) = &report.callers else {
        return text + &table(report, top) + jit_advice(report);
    };
    for function in functions {
        write_branch(&mut text, function, None, report.summary.times.total_ns, 0);
    }
    text
}

/// Empty unless a tenth of the time has unnamed JIT code on its stack.
fn jit_advice(report: &Report) -> &'static str {
    let mut unnamed = report.rows.iter().filter(|row| row.function.bytes() == b"[jit]");
    if !unnamed.any(|row| row.total_ns > report.summary.times.total_ns / 10) {
        return "";
    }
    "\n[jit] is code that no perf map names. Run node with --perf-basic-prof --interpreted-frames-native-stack,\n\
     or java with -XX:+PreserveFramePointer and then `jcmd PID Compiler.perfmap`.\n"
}

fn table(report: &Report, top: usize) -> String {
    let waiting = report.summary.wall.then_some("waiting");
    let function = (report.by != By::Module).then_some("<function");
    let headings = ["self", "total"].into_iter().chain(waiting).chain(["samples", "<module"]);
    let mut table = Table::new(headings.chain(function));
    let rows = report.top(top);
    for row in &rows {
        let names = if report.by == By::Module {
            vec![row.module.to_string()]
        } else {
            let module = Object { path: row.module.clone(), ..Object::default() }.file_name();
            let place = row.file.as_ref().zip(row.line);
            let place = place.map(|(file, line)| format!("  {}:{line}", cut(&file.text(), 40)));
            let function = cut(&row.function.text(), MAX_NAME_WIDTH) + &place.unwrap_or_default();
            vec![cut(&module.text(), 24), function]
        };
        let times = [row.own_ns, row.total_ns].into_iter().chain(waiting.map(|_| row.waiting_ns));
        let shares = times.map(|ns| percent(ns, report.summary.times.total_ns));
        table.row(shares.chain([row.own_samples.to_string()]).chain(names));
    }
    match report.rows.len() - rows.len() {
        0 => table.to_string(),
        left => format!("{table}and {left} more (see --top)\n"),
    }
}

/// `depth` is the indentation of `callee`. A chain with no fork is not indented further.
fn write_branch(
    text: &mut String,
    branch: &Branch,
    callee: Option<&Branch>,
    whole: u64,
    depth: usize,
) {
    let (depth, share) = match callee {
        Some(callee) if depth > 0 && callee.ns == branch.ns => (depth, String::new()),
        _ => (depth + usize::from(callee.is_some()), percent(branch.ns, whole)),
    };
    let (indent, arrow) = ("  ".repeat(depth), if callee.is_some() { "< " } else { "" });
    let function = cut(&branch.function.text(), MAX_NAME_WIDTH);
    _ = writeln!(text, "{share:>6}  {indent}{arrow}{function}");
    branch.callers.iter().for_each(|caller| write_branch(text, caller, Some(branch), whole, depth));
}
