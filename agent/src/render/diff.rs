//! `diff` as text: the answer, the two runs, and the changes.

use std::fmt::Write;

use ktrail_analysis::diff::{Change, Diff, Run, SIDES, Work};

use super::{
    grid::cut,
    integrity, overview,
    table::Table,
    units::{count, difference, duration},
};

const MAX_CHANGES: usize = 8;
const MAX_TARGET_WIDTH: usize = 48;

/// What the times of the changes are of.
pub fn unit(work: Work) -> &'static str {
    match work {
        Work::Command => "the command's critical path",
        Work::Requests => "the mean request",
        Work::BusyThreads => "one second of the threads' work",
    }
}

/// `2,000 requests to ADDRESS in 5.00 s`, or only the time.
pub fn extent(run: &Run) -> String {
    let served = run.requests.as_ref();
    let served = served.map(|it| format!("{} requests to {} in ", count(it.requests), it.address));
    served.unwrap_or_default() + &duration(run.duration_ns)
}

pub fn text(diff: &Diff, all: bool) -> String {
    let mut text = diff.answer.join("\n") + "\n";
    let mut table = Table::new(["CHANGE", "BEFORE", "AFTER", "<CAUSE"]);
    let mut add = |before: u64, after: u64, what: &str| {
        table.row([difference(before, after), duration(before), duration(after), what.into()]);
    };
    let least = diff.before_ns.max(diff.after_ns) / 200;
    let is_notable = |it: &&Change| it.before_ns.abs_diff(it.after_ns) >= least;
    let notable = diff.changes.iter().take_while(is_notable).count().clamp(1, MAX_CHANGES);
    let is_whole = all || diff.changes.len() <= notable + 1;
    let (shown, rest) = diff.changes.split_at(if is_whole { diff.changes.len() } else { notable });
    shown.iter().for_each(|change| add(change.before_ns, change.after_ns, &change.text));
    if !rest.is_empty() {
        let sum = |ns: fn(&Change) -> u64| rest.iter().map(ns).sum();
        let more = format!("{} more (see --all)", rest.len());
        add(sum(|it| it.before_ns), sum(|it| it.after_ns), &more);
    }
    add(diff.before_ns, diff.after_ns, "in all");
    _ = write!(text, "\nChanges in {}\n{table}\n", unit(diff.work));
    for (side, run) in SIDES.iter().zip(diff.runs()) {
        let target = cut(&overview::target(&run.meta), MAX_TARGET_WIDTH);
        _ = writeln!(
            text,
            "{side}: {target}; {}. {}",
            extent(run),
            integrity::text(&run.integrity)
        );
    }
    text
}
