//! `report locks` as text: deadlocks, then contention, then the waiting that may be no one's fault.

use std::fmt::Write;

use ktrail_analysis::{
    report::locks::{Deadlock, Evidence, Frames, Holder, LockRow, Report, Section},
    tally::Sum,
};
use ktrail_trace::{LockKind, Name};

use crate::render::{
    clock::Clock,
    grid::cut,
    overview,
    table::Table,
    units::{count, counted, duration, percent},
};

const MAX_NAME_WIDTH: usize = 40;
const MAX_SITE_WIDTH: usize = 140;
/// How many holders and call sites each explained lock gets.
const MAX_LINES: usize = 3;

fn more(text: &mut String, all: usize, shown: usize) {
    if all > shown {
        _ = writeln!(text, "and {} more (see --top)", count((all - shown) as u64));
    }
}

/// Each table has at most `top` rows, and the first `details` locks are explained.
pub fn text(report: &Report, top: usize, details: usize, clock: &Clock) -> String {
    let mut text = String::new();
    report.deadlocks.iter().for_each(|deadlock| write_deadlock(&mut text, deadlock, clock));
    text += &table(report, Section::Contention, top)
        .unwrap_or("No thread waited for a mutex or a rwlock.\n".into());
    report.suspects().iter().take(details).for_each(|row| write_details(&mut text, row));
    text.extend([Section::Other, Section::Idle].iter().filter_map(|&it| table(report, it, top)));
    write_threads(&mut text, report, top);
    text += "\n";
    if report.sleeps_only {
        text += "Each wait runs from a sleep to its wake-up. The trace lacks the waits that never \
                 slept, and most stacks of brief ones; -e locks records those.\n";
    }
    if report.has_cut_waits {
        text +=
            "Gaps cut waits into pieces: times are lower bounds, and a deadlock may be missed.\n";
    }
    text + &overview::unprobed(&report.unprobed)
}

fn name(name: &Name) -> String {
    cut(&name.text(), MAX_NAME_WIDTH)
}

fn site(frames: &Frames) -> String {
    cut(&frames.0.join(" < "), MAX_SITE_WIDTH)
}

fn blame(row: &LockRow, holder: &Holder) -> String {
    format!("{} {}", row.kind.blame(holder.role == Evidence::Holder), holder.thread)
}

fn write_deadlock(text: &mut String, deadlock: &Deadlock, clock: &Clock) {
    let threads = counted(deadlock.links.len() as u64, "thread");
    let when = if deadlock.was_found { "found at" } else { "since" };
    _ = writeln!(text, "DEADLOCK of {threads}, {when} {}", clock.text(deadlock.since));
    for (link, next) in deadlock.links.iter().zip(deadlock.links.iter().cycle().skip(1)) {
        let (waiter, holder) = (&link.thread, &next.thread);
        _ = match link.kind {
            LockKind::Join => writeln!(text, "  {waiter} waits for {holder} to end"),
            _ => writeln!(text, "  {waiter} waits for {}, held by {holder}", link.lock),
        };
        if let Some(frames) = &link.frames {
            _ = writeln!(text, "      in {}", site(frames));
        }
    }
    text.push('\n');
}

/// None if the section has no rows.
fn table(report: &Report, section: Section, top: usize) -> Option<String> {
    let rows = report.section(section);
    let first = rows.first()?;
    let has_calls = rows.iter().any(|row| row.calls.is_some());
    let columns = [
        ("share", first.share.is_some()),
        ("waited", true),
        ("waits", true),
        ("longest", true),
        ("taken", has_calls),
        ("uncontended", has_calls),
        ("held", has_calls),
        ("longest", has_calls),
        ("pid", report.rows.iter().any(|row| row.pid != first.pid)),
        ("<kind", true),
        ("<object", true),
        ("<mostly", true),
    ];
    let mut table = Table::new(columns.iter().filter_map(|&(name, shown)| shown.then_some(name)));
    for row in rows.iter().take(top) {
        let waits = [
            percent(row.wait_ns, report.total_ns),
            duration(row.wait_ns),
            count(row.waits),
            duration(row.max_ns),
        ];
        let calls = row.calls.map(|it| {
            [
                count(it.acquired),
                count(it.uncontended),
                duration(it.hold_ns),
                duration(it.max_hold_ns),
            ]
        });
        let blamed = row.holders.first().map(|holder| blame(row, holder)).unwrap_or_default();
        let names = [row.pid.to_string(), row.kind.name().into(), name(&row.name), blamed];
        let cells = [waits, calls.unwrap_or_default(), names].into_iter().flatten();
        table.row(cells.zip(columns).filter_map(|(cell, (_, shown))| shown.then_some(cell)));
    }
    let title = match section {
        Section::Contention => "Contention",
        Section::Other => "\nOther waits",
        Section::Idle => "\nIdle on condition variables, which is not contention",
    };
    let mut text = format!("{title}\n{table}");
    more(&mut text, rows.len(), top);
    Some(text)
}

fn write_details(text: &mut String, row: &LockRow) {
    _ = write!(text, "\n{}: {} in {}", row.name, duration(row.wait_ns), counted(row.waits, "wait"));
    for (number, what) in [(row.unslept, "never slept"), (row.unfinished, "had not ended")] {
        if number > 0 {
            _ = write!(text, "; {} {what}", count(number));
        }
    }
    text.push('\n');
    for holder in row.holders.iter().take(MAX_LINES) {
        _ = writeln!(text, "{:>8}  {}", percent(holder.wait_ns, row.wait_ns), blame(row, holder));
    }
    let Sum { ns, count: waits } = row.with_stacks;
    for place in row.sites.iter().take(MAX_LINES) {
        _ = writeln!(text, "{:>8}  waiting in {}", percent(place.wait_ns, ns), site(&place.frames));
    }
    if (1..row.waits).contains(&waits) {
        let waits = counted(waits, "wait");
        _ = writeln!(text, "{:10}by the stacks of {waits}, which took {}", "", duration(ns));
    }
}

fn write_threads(text: &mut String, report: &Report, top: usize) {
    let mut table =
        Table::new(["share", "waited", "waits", "longest", "idle", "<thread", "<mostly for"]);
    for row in report.threads.iter().take(top) {
        table.row([
            percent(row.wait_ns, report.total_ns),
            duration(row.wait_ns),
            count(row.waits),
            duration(row.max_ns),
            duration(row.idle_ns),
            row.thread.to_string(),
            row.mostly_for.as_ref().map(name).unwrap_or_default(),
        ]);
    }
    if !report.threads.is_empty() {
        _ = write!(text, "\nBy thread\n{table}");
        more(text, report.threads.len(), top);
    }
}
