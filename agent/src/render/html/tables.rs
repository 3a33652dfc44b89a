//! The tables that can be sorted and searched.

use ktrail_analysis::report::{files, locks, sched, syscalls, tables::Tables};
use ktrail_trace::Name;
use maud::{Markup, html};

use super::{Room, Section};
use crate::render::{
    grid::Cell,
    overview,
    units::{count, counted},
};

/// A heading that starts with `<` is that of a column of text. `rows` has the most notable first.
pub fn table<const N: usize>(
    room: Room,
    noun: &str,
    headings: [&str; N],
    rows: impl ExactSizeIterator<Item = [Cell; N]>,
) -> Markup {
    let left_out = rows.len().saturating_sub(room.rows) as u64;
    if rows.len() == 0 {
        return html! { p.note { "The trace has no " (noun) "s." } };
    }
    html! {
        div.sortable {
            div.tools hidden { label { "Filter " input type="search" placeholder=(noun); } }
            div.scroll tabindex="0" role="region" aria-label={ "Table of " (noun) "s" } {
                table {
                    thead { tr { @for heading in headings {
                        th.left[heading.starts_with('<')] scope="col" { (heading.trim_start_matches('<')) }
                    } } }
                    tbody { @for row in rows.take(room.rows) { tr {
                        @for (cell, heading) in row.iter().zip(headings) {
                            td.left[heading.starts_with('<')] data-n=[cell.figure()] {
                                @if let Cell::Count(number) = cell { (count(*number)) } @else { (room.text(cell.text())) }
                            }
                        }
                    } } }
                }
            }
            p.status aria-live="polite" {}
            @if left_out > 0 { p.note { "Left out: " (counted(left_out, &format!("smaller {noun}"))) "." } }
        }
    }
}

fn maybe(value: Option<u64>, cell: fn(u64) -> Cell) -> Cell {
    value.map_or(Cell::Text(Name::new("?")), |value| Cell::unless_zero(value, cell))
}

fn time(ns: u64) -> Cell {
    Cell::unless_zero(ns, Cell::Ns)
}

fn text(text: Option<impl ToString>) -> Cell {
    // Displaying a name escapes it, so `Cell::Text` would do that twice.
    text.map_or(Cell::Blank, |text| Cell::Words(text.to_string()))
}

pub fn sections(room: Room, tables: &Tables) -> [Section; 4] {
    let section = |id, label, body: Option<Markup>, events: &str| {
        let lack = || html! { p.note { "Not recorded. It needs " code { "-e " (events) } "." } };
        Section::new(id, label, body.unwrap_or_else(lack))
    };
    [
        section("threads", "Threads", tables.threads.as_ref().map(|it| threads(room, it)), "sched"),
        section(
            "files",
            "Files and sockets",
            tables.files.as_ref().map(|it| files(room, it)),
            "waits",
        ),
        section("locks", "Locks", tables.locks.as_ref().map(|it| locks(room, it)), "waits"),
        section(
            "syscalls",
            "Syscalls",
            tables.syscalls.as_ref().map(|it| syscalls(room, it)),
            "syscalls",
        ),
    ]
}

fn threads(room: Room, report: &sched::Report) -> Markup {
    let rows = report.rows.iter().map(|row| {
        let longest = row.blocked_in.iter().flatten().next();
        let longest = longest.map(|it| {
            let file = it.file.as_ref().map(Name::to_string);
            Vec::from_iter(it.syscall.as_deref().into_iter().chain(file.as_deref())).join(" ")
        });
        [
            text(Some(&row.thread)),
            time(row.running_ns),
            time(row.runnable_ns),
            time(row.blocked_ns),
            Cell::Count(row.switches),
            text(longest),
        ]
    });
    let headings =
        ["<Thread", "Running", "Awaiting a CPU", "Blocked", "Switches", "<Blocked most in"];
    table(room, "thread", headings, rows)
}

fn coverage(coverage: syscalls::Coverage) -> Markup {
    html! { @if coverage.syscall_ns == 0 {
        p.note { "No syscalls were recorded, so only waits are counted." }
    } @else if let Some(part) = overview::coverage(coverage) {
        p.note { "Syscalls were recorded " (part) ". Counts of calls and bytes cover only that." }
    } }
}

fn files(room: Room, report: &files::Report) -> Markup {
    let rows = report.rows.iter().map(|row| {
        [
            Cell::Text(row.file.clone()),
            Cell::unless_zero(row.total_ns, if row.lower_bound { Cell::AtLeast } else { Cell::Ns }),
            maybe(row.blocked_ns, Cell::Ns),
            maybe(row.waits, Cell::Count),
            maybe(row.calls, Cell::Count),
            maybe(row.errors, Cell::Count),
            maybe(row.read_bytes, Cell::Bytes),
            maybe(row.written_bytes, Cell::Bytes),
        ]
    });
    let headings = ["<File", "Time", "Blocked", "Waits", "Calls", "Errors", "Read", "Written"];
    html! { (table(room, "file", headings, rows)) (coverage(report.coverage)) }
}

fn locks(room: Room, report: &locks::Report) -> Markup {
    use locks::Section::{Contention, Idle, Other};
    let all = [Contention, Other, Idle].map(|section| report.section(section)).concat();
    let rows = all.iter().map(|row| {
        [
            Cell::Text(row.name.clone()),
            text(Some(row.kind.name())),
            time(row.wait_ns),
            Cell::Count(row.waits),
            time(row.max_ns),
            text(row.holders.first().map(|holder| &holder.thread)),
            text(row.sites.first().map(|site| site.frames.0.join(" < "))),
        ]
    });
    let headings =
        ["<Lock", "<Kind", "Waited", "Waits", "Longest", "<Held or woken by", "<Waiting in"];
    table(room, "futex lock", headings, rows)
}

fn syscalls(room: Room, report: &syscalls::Report) -> Markup {
    let rows = report.by_syscall.iter().map(|syscalls::CallRow { syscall, figures, .. }| {
        [
            Cell::Syscall(*syscall),
            Cell::ns(Some(figures.total_ns), figures.lower_bound),
            Cell::Count(figures.calls),
            Cell::unless_zero(figures.errors, Cell::Count),
            Cell::ns(figures.p50_ns, false),
            Cell::ns(figures.p99_ns, false),
            Cell::ns(figures.max_ns, figures.lower_bound),
        ]
    });
    let headings = ["<Syscall", "Time", "Calls", "Errors", "Median", "p99", "Longest"];
    html! { (table(room, "syscall", headings, rows)) (coverage(report.coverage)) }
}
