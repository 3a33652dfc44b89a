//! `report requests`.

use std::fmt::Write;

use ktrail_analysis::{
    report::requests::{AddressRow, HoldupRow, Report, SlowRow},
    requests::{Evidence, Overlap},
};
use ktrail_trace::{Holdup, SocketRole};

use crate::render::{
    clock::Clock,
    grid::Cell,
    table::{CONTAINER, Table, container},
    units::{count, counted, duration},
};

/// The tables of addresses have at most `top` rows each.
pub fn text(report: &Report, top: usize, clock: &Clock) -> String {
    let mut text = String::new();
    for (role, heading) in [(SocketRole::Server, "Served"), (SocketRole::Client, "Called")] {
        let timed = report.rows.iter().filter(|row| row.role == role && row.overlap.is_none());
        let rows = Vec::from_iter(timed);
        if !rows.is_empty() {
            _ = write!(text, "{heading}\n{}", addresses(&rows[..top.min(rows.len())]));
            if rows.len() > top {
                _ = writeln!(
                    text,
                    "and {}; --top shows more",
                    counted((rows.len() - top) as u64, "other address")
                );
            }
            text.push('\n');
        }
    }
    let untimed = Vec::from_iter(report.rows.iter().filter_map(untimed).take(top));
    if !untimed.is_empty() {
        _ = writeln!(text, "Not timed\n{}", untimed.concat());
    }
    if !report.holdups.is_empty() {
        let rows = &report.holdups[..top.min(report.holdups.len())];
        _ = writeln!(text, "Hold-ups\n{}", holdups(rows));
    }
    if !report.slowest.is_empty() {
        _ = writeln!(text, "Slowest\n{}", slowest(&report.slowest, clock));
    }
    text + match report.evidence {
        None => "The trace has only hold-ups. For requests, record with -e sockets.\n",
        _ if report.rows.is_empty() => {
            "No request was made or served on a TCP or Unix connection.\n"
        }
        Some(Evidence::Sockets) => "",
        Some(Evidence::Syscalls) => {
            "These times are from syscalls, which hide how long a request lay unread, Nagle's delays \
             and most pipelining. For those, record with -e sockets.\n"
        }
    }
}

fn verb(role: SocketRole) -> &'static str {
    if role == SocketRole::Client { "called" } else { "served" }
}

fn addresses(rows: &[&AddressRow]) -> Table {
    let mut table = Table::new(["requests", "p50", "p99", "max", "total", "<address", "<"]);
    for row in rows {
        let notes = [
            (row.open > 0).then(|| format!("{} unanswered", count(row.open))),
            (row.handshakes > 0)
                .then(|| format!("besides {}", counted(row.handshakes, "TLS handshake"))),
        ];
        table.row([
            count(row.requests.unwrap_or(0)),
            Cell::ns(row.p50_ns, row.lower_bound && row.p50_ns == row.max_ns).text(),
            Cell::ns(row.p99_ns, row.lower_bound && row.p99_ns == row.max_ns).text(),
            Cell::ns(row.max_ns, row.lower_bound).text(),
            Cell::ns(row.total_ns, row.open > 0).text(),
            row.address.to_string(),
            Vec::from_iter(notes.into_iter().flatten()).join(", "),
        ]);
    }
    table
}

fn untimed(row: &AddressRow) -> Option<String> {
    let why = match row.overlap? {
        Overlap::Pipelined => "requests overlap on one connection, as with pipelining or HTTP/2",
        Overlap::Stream => "one end streams messages, and the ends do not take turns",
    };
    Some(format!("{} ({}): {why}.\n", row.address, verb(row.role)))
}

fn holdups(rows: &[HoldupRow]) -> Table {
    let mut table = Table::new(["delay", "<address", "<", "<what"]);
    for row in rows {
        let what = match row.holdup {
            Holdup::Retransmit => format!("{} sent again", counted(row.count, "segment")),
            Holdup::AcceptQueueFull if row.count == 0 => "the accept queue was full".into(),
            Holdup::AcceptQueueFull => {
                format!("a full accept queue dropped {}", counted(row.count, "connection attempt"))
            }
            Holdup::Nagle => {
                format!("Nagle's algorithm held bytes back {}", counted(row.times, "time"))
            }
            Holdup::Unknown => counted(row.times, "unknown hold-up"),
        };
        table.row([
            Cell::ns(row.total_ns, false).text(),
            row.address.to_string(),
            verb(row.role).into(),
            what,
        ]);
    }
    table
}

fn slowest(rows: &[SlowRow], clock: &Clock) -> Table {
    let mut table =
        Table::new(["duration", "<address", "<", "<thread", CONTAINER, "<to open it in why", "<"]);
    for row in rows {
        let notes = [
            row.open.then(|| "unanswered".to_owned()),
            row.handshake.then(|| "TLS handshake".to_owned()),
            (row.nagle_ns > 0).then(|| format!("Nagle {}", duration(row.nagle_ns))),
            (row.retransmits > 0).then(|| counted(row.retransmits.into(), "retransmit")),
        ];
        // The clock cuts a time to the microsecond, which must not leave the last send out.
        let (from, to) = (clock.text(row.from_ns), clock.text(row.to_ns.plus(999)));
        table.row([
            Cell::ns(Some(row.duration_ns), row.open).text(),
            row.address.to_string(),
            verb(row.role).into(),
            row.thread.label.comm.to_string(),
            container(&row.thread.label),
            format!("--tid {} --from {from} --to {to}", row.thread.label.tid),
            Vec::from_iter(notes.into_iter().flatten()).join(", "),
        ]);
    }
    table
}
