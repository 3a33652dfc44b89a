//! `report sched`.

use std::fmt::Write;

use ktrail_analysis::report::sched::{Report, ThreadRow};
use ktrail_trace::Name;

use crate::render::{
    clock::Clock,
    grid::Cell,
    histogram,
    table::{CONTAINER, Table, container},
    units::{counted, duration, percent},
    why::party,
};

/// How many others a line names.
const MAX_NAMED: usize = 4;
/// How many sorts of wait a thread has rows for, if each has one part in this many of its sleep.
const MAX_BLOCKERS: usize = 4;
const LEAST_SHARE: u64 = 100;

/// Where the trace does not name the `owner`, it is the thread's `cgroup` or an ancestor.
pub fn quota_owner(owner: Option<&Name>, cgroup: Option<&Name>) -> String {
    if let Some(path) = owner {
        return format!("cgroup {path}");
    }
    match cgroup.filter(|path| path.bytes() != b"/") {
        Some(path) if path.bytes().iter().skip(1).any(|&byte| byte == b'/') => {
            format!("cgroup {path} or one above it")
        }
        Some(path) => format!("cgroup {path}"),
        None => "its cgroup".into(),
    }
}

fn list(parts: Vec<String>) -> String {
    let more = parts
        .len()
        .checked_sub(MAX_NAMED)
        .filter(|&more| more > 0)
        .map(|more| format!("{more} more"));
    parts.into_iter().take(MAX_NAMED).chain(more).collect::<Vec<_>>().join(", ")
}

/// The `details` threads that waited longest for a CPU get a paragraph each.
pub fn text(report: &Report, details: usize, clock: &Clock) -> String {
    let mut text = table(report).to_string();
    if let Some(table) = blocked(report) {
        _ = write!(text, "\nBlocked time\n{table}");
    }
    if !report.cpus.is_empty() {
        let mut table = Table::new(["CPU", "busy", "", "idle", "unknown", "switches"]);
        for cpu in &report.cpus {
            let share = percent(cpu.busy_ns, cpu.busy_ns + cpu.idle_ns + cpu.unknown_ns);
            let [busy, idle, unknown] = [cpu.busy_ns, cpu.idle_ns, cpu.unknown_ns].map(time);
            table.row([cpu.cpu.to_string(), busy, share, idle, unknown, cpu.switches.to_string()]);
        }
        _ = write!(text, "\n{table}");
    }
    if report.latency.waits > 0 {
        _ = writeln!(text, "\nRun-queue latency of {}", counted(report.latency.waits, "wait"));
        let lines = histogram::lines(&report.latency.histogram, 12);
        lines.iter().for_each(|line| _ = writeln!(text, "{line}"));
    }
    report.most_delayed().iter().take(details).for_each(|row| write_details(&mut text, row, clock));
    text
}

fn table(report: &Report) -> Table {
    let mut table = Table::new([
        "tid",
        "<thread",
        CONTAINER,
        "wall",
        "running",
        "runnable",
        if report.has_sleep_kinds { "sleeping" } else { "blocked" },
        "uninterr.",
        "unknown",
        "voluntary",
        "forced",
        "migr.",
        "wait p50",
        "p99",
        "max",
    ]);
    for row in &report.rows {
        let times = [
            Some(row.wall_ns),
            Some(row.running_ns),
            Some(row.runnable_ns),
            row.sleeping_ns.or(Some(row.blocked_ns)),
            row.uninterruptible_ns,
            Some(row.unknown_ns),
        ];
        let counts = [Some(row.voluntary_switches), Some(row.forced_switches), row.migrations];
        let waits = [row.latency.p50_ns, row.latency.p99_ns, row.latency.max_ns];
        table.row(
            [row.thread.tid.to_string(), row.thread.comm.to_string(), container(&row.thread)]
                .into_iter()
                .chain(times.map(|ns| ns.map_or("?".into(), time)))
                .chain(counts.map(|count| count.map_or("?".into(), |count| count.to_string())))
                .chain(waits.map(|ns| Cell::ns(ns, false).text())),
        );
    }
    table
}

/// None if no thread is known to have slept in anything.
fn blocked(report: &Report) -> Option<Table> {
    let mut table = Table::new(["tid", "<thread", "blocked", "waits", "<in"]);
    let mut has_rows = false;
    for row in &report.rows {
        let blockers = row.blocked_in.iter().flatten().take(MAX_BLOCKERS);
        for blocked in blockers.filter(|it| it.ns >= row.blocked_ns / LEAST_SHARE) {
            let parts = [
                blocked.syscall.as_deref().map(str::to_owned),
                blocked.file.as_ref().map(|file| format!("on {file}")),
                blocked.reason.map(|reason| format!("for {}", reason.words())),
                blocked.other.then(|| "(other)".into()),
            ];
            let words = Vec::from_iter(parts.into_iter().flatten()).join(" ");
            if !words.is_empty() {
                let (tid, comm) = (row.thread.tid.to_string(), row.thread.comm.to_string());
                table.row([tid, comm, duration(blocked.ns), blocked.waits.to_string(), words]);
                has_rows = true;
            }
        }
    }
    has_rows.then_some(table)
}

fn write_details(text: &mut String, row: &ThreadRow, clock: &Clock) {
    _ = write!(text, "\n{} waited {} for a CPU", row.thread, duration(row.runnable_ns));
    if let Some((ns, at)) = row.latency.max_ns.zip(row.latency.max_at_ns) {
        _ = write!(text, ", at worst {} from {}", duration(ns), clock.text(at));
    }
    if let Some(ns @ 1..) = row.throttled_ns {
        let cgroup = quota_owner(row.quota_cgroup.as_ref(), row.thread.cgroup.as_ref());
        _ = write!(text, "\n  throttled  {} by the quota of {cgroup}", duration(ns));
    }
    if let Some(ns @ 1..) = row.stolen_ns {
        _ = write!(text, "\n  stolen     {} by the hypervisor", duration(ns));
    }
    let rivals = row.waited_behind.iter();
    let rivals = rivals.map(|rival| format!("{} ({})", party(&rival.who), duration(rival.ns)));
    let wakers = row.woken_by.iter().map(|it| format!("{} ({}x)", party(&it.who), it.wakeups));
    for (title, parts) in [("behind", rivals.collect::<Vec<_>>()), ("woken by", wakers.collect())] {
        if !parts.is_empty() {
            _ = write!(text, "\n  {title:<11}{}", list(parts));
        }
    }
    text.push('\n');
}

fn time(ns: u64) -> String {
    if ns == 0 { "-".into() } else { duration(ns) }
}
