//! `top` as plain text.

use ktrail_analysis::intervals::Frame;
use ktrail_trace::{Integrity, Meta};

use super::{View, tables};
use crate::render::{
    clock::Clock,
    units::{count, counted, duration},
};

/// Of the rows that only have a call in progress, the most that are printed.
const MOST_WAITING: usize = 10;
const CLOSING_ROWS: usize = 15;

/// The figures that head every screen.
pub(super) fn headline(frame: &Frame, meta: &Meta) -> String {
    if frame.number == 0 {
        return String::new();
    }
    let errors: u64 = frame.rows.iter().map(|row| row.interval.failed()).sum();
    let calls = format!("{}, {}, ", counted(frame.calls(), "call"), counted(errors, "error"));
    let lost = match (frame.lost.total(), frame.counters.lost.total()) {
        _ if meta.plain_kmon => "loss unknown".into(),
        (_, 0) => "0 lost".into(),
        (0, _) if frame.counters.gap_until >= Some(frame.from) => {
            "events LOST: a gap goes on".into()
        }
        (0, all) => format!("{} events LOST earlier", count(all)),
        (now, _) => format!("{} events LOST", count(now)),
    };
    format!(
        "#{}, {}: {}{lost}",
        frame.number,
        duration(frame.ns()),
        if meta.features.syscalls { &calls } else { "" }
    )
}

pub fn interval(frame: &Frame, meta: &Meta, view: &View, clock: &Clock) -> String {
    let heading = format!("Interval {}; ends at {}\n", headline(frame, meta), clock.text(frame.to));
    let mut functions = tables::functions(frame, view);
    functions.rows.retain(|row| row.own.ns() > 0);
    functions.rows.truncate(CLOSING_ROWS);
    let heading = if meta.features.frequency > 0 { heading + &functions.plain() } else { heading };
    let mut locks = tables::locks(frame, view);
    locks.sort("waited", false);
    locks.rows.truncate(CLOSING_ROWS);
    let heading = if meta.features.has_futex_waits() { heading + &locks.plain() } else { heading };
    let mut files = tables::files(frame, meta, view);
    files.rows.truncate(CLOSING_ROWS);
    let files = if files.rows.is_empty() { String::new() } else { files.plain() };
    if !meta.features.syscalls && !meta.features.sched {
        return heading + "\n";
    }
    if !meta.features.syscalls {
        let mut threads = tables::scheduler(frame, meta, view);
        threads.sort("CPU %", false);
        return heading + &threads.plain() + &files + "\n";
    }
    let mut pairs = tables::pairs(frame, view);
    pairs.sort("calls", false);
    let (all, mut waiting) = (pairs.rows.len(), 0);
    pairs.rows.retain(|row| {
        let is_active = row.interval.calls + row.interval.timed.len + row.interval.failed() > 0;
        waiting += usize::from(!is_active);
        is_active || waiting <= MOST_WAITING
    });
    let more = match all - pairs.rows.len() {
        0 => String::new(),
        more => format!("and {more} more with only a call in progress\n"),
    };
    heading + &pairs.plain() + &more + &files + "\n"
}

/// What stays on the terminal when the screens have gone.
pub fn closing(frame: &Frame, integrity: &Integrity, view: &View, width: usize) -> String {
    let mut summary = tables::summary(frame, view);
    summary.columns.retain(|column| !column.title.ends_with("/int"));
    summary.sort("calls", false);
    let layout = summary.layout(0, CLOSING_ROWS, width, "calls");
    let calls = counted(summary.rows.iter().map(|row| row.overall.stats.calls).sum(), "call");
    let lines = [layout.heading]
        .into_iter()
        .chain(layout.lines)
        .map(|line| line.trim_end().to_owned() + "\n");
    format!(
        "{calls} in all; {}. The most frequent:\n{}",
        integrity
            .lost()
            .map_or("loss unknown".into(), |lost| format!("{} events lost", count(lost))),
        lines.collect::<String>()
    )
}
