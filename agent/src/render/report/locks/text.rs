//! `report locks` as text: deadlocks, then contention, then the waiting that may be no one's fault.

use std::fmt::Write;

use ktrail_analysis::locks::{Evidence, Row, Waiter, deadlock::Deadlock};
use ktrail_trace::LockKind;

use super::Report;
use crate::render::{
    clock::Clock,
    grid::cut,
    overview,
    table::Table,
    units::{count, counted, duration, percent},
};

const LONGEST_NAME: usize = 40;
const LONGEST_SITE: usize = 140;
/// How many holders and call sites each explained lock gets.
const LINES: usize = 3;

fn more(text: &mut String, all: usize, shown: usize) {
    if all > shown {
        _ = writeln!(text, "and {} more (see --top)", count((all - shown) as u64));
    }
}

impl Report<'_> {
    /// Each table has at most `top` rows, and the first `details` locks are explained.
    pub fn text(&self, top: usize, details: usize, clock: &Clock) -> String {
        let mut text = String::new();
        self.locks
            .deadlocks
            .iter()
            .for_each(|deadlock| self.write_deadlock(&mut text, deadlock, clock));
        let of = |is_wanted: fn(LockKind) -> bool| -> Vec<_> {
            self.rows
                .iter()
                .filter(|row| is_wanted(row.lock.kind) && (row.waits.ns > 0 || !row.lock.internal))
                .collect()
        };
        let (contended, idle) = (of(LockKind::excludes), of(|kind| kind == LockKind::Cond));
        let others = of(|kind| !kind.excludes() && kind != LockKind::Cond);
        if contended.is_empty() {
            text += "No thread waited for a mutex or a rwlock.\n";
        } else {
            self.write_table(&mut text, "Contention", &contended, top);
        }
        let unjoined = others.iter().filter(|row| row.lock.kind != LockKind::Join);
        let mut explained: Vec<_> =
            contended.iter().chain(unjoined).filter(|row| row.waits.ns > 0).collect();
        explained.sort_by_key(|row| std::cmp::Reverse(row.waits.ns));
        explained.into_iter().take(details).for_each(|row| self.write_details(&mut text, row));
        self.write_table(&mut text, "\nOther waits", &others, top);
        self.write_table(
            &mut text,
            "\nIdle on condition variables, which is not contention",
            &idle,
            top,
        );
        self.write_threads(&mut text, top);
        text += "\n";
        if self.integrity.declared.is_some_and(|lost| lost.breaks_locks()) {
            text += "Gaps cut waits into pieces: times are lower bounds, and a deadlock may be missed.\n";
        }
        text + &overview::unprobed(self.unprobed)
    }

    fn write_deadlock(&self, text: &mut String, deadlock: &Deadlock, clock: &Clock) {
        let was_found = deadlock.links.iter().all(|link| link.wait.began_earlier);
        let when = if was_found { "found at" } else { "since" };
        _ = writeln!(
            text,
            "DEADLOCK of {}, {when} {}",
            counted(deadlock.links.len() as u64, "thread"),
            clock.text(deadlock.since())
        );
        for (link, next) in deadlock.links.iter().zip(deadlock.links.iter().cycle().skip(1)) {
            let lock = &link.wait.on.lock;
            _ = match lock.kind {
                LockKind::Join => {
                    writeln!(text, "  {} waits for {} to end", link.label, next.label)
                }
                _ => writeln!(
                    text,
                    "  {} waits for {}, held by {}",
                    link.label,
                    self.aliases.name(link.label.pid, lock),
                    next.label
                ),
            };
            if let Some(stack) = link.wait.stack {
                _ = writeln!(text, "      in {}", cut(&self.site(stack).join(" < "), LONGEST_SITE));
            }
        }
        text.push('\n');
    }

    fn write_table(&self, text: &mut String, title: &str, rows: &[&Row], top: usize) {
        let Some(first) = rows.first() else { return };
        let (has_calls, has_shares) =
            (rows.iter().any(|row| row.acquired > 0), first.lock.kind != LockKind::Cond);
        let has_processes = self.rows.iter().any(|row| row.pid != first.pid);
        let shown = [
            has_shares,
            true,
            true,
            true,
            has_calls,
            has_calls,
            has_calls,
            has_calls,
            has_processes,
            true,
            true,
            true,
        ];
        let headings = [
            "share",
            "waited",
            "waits",
            "longest",
            "taken",
            "uncontended",
            "held",
            "longest",
            "pid",
            "<kind",
            "<object",
            "<mostly",
        ];
        let mut table = Table::new(
            headings.into_iter().zip(shown).filter_map(|(heading, shown)| shown.then_some(heading)),
        );
        let total_ns = self.total_ns();
        for row in rows.iter().take(top) {
            let blamed = row.holders.ranked().first().map(|&((thread, evidence), _)| {
                format!("{} {}", verb(row, evidence), self.directory.name(thread.serial))
            });
            let is_probed = row.acquired > 0 || row.holds.count > 0;
            let probed = |cell| if is_probed { cell } else { String::new() };
            let cells = [
                percent(row.waits.ns, total_ns),
                duration(row.waits.ns),
                count(row.waits.count),
                duration(row.waits.max_ns),
                probed(count(row.acquired)),
                probed(count(row.uncontended)),
                probed(duration(row.holds.ns)),
                probed(duration(row.holds.max_ns)),
                row.pid.to_string(),
                row.lock.kind.name().into(),
                cut(&self.name(row).text(), LONGEST_NAME),
                blamed.unwrap_or_default(),
            ];
            table.row(
                cells.into_iter().zip(shown).filter_map(|(cell, shown)| shown.then_some(cell)),
            );
        }
        _ = write!(text, "{title}\n{table}");
        more(text, rows.len(), top);
    }

    fn write_details(&self, text: &mut String, row: &Row) {
        _ = write!(
            text,
            "\n{}: {} in {}",
            self.name(row),
            duration(row.waits.ns),
            counted(row.waits.count, "wait")
        );
        for (number, what) in [(row.unslept, "never slept"), (row.unfinished, "had not ended")] {
            if number > 0 {
                _ = write!(text, "; {} {what}", count(number));
            }
        }
        text.push('\n');
        for ((thread, evidence), sum) in row.holders.ranked().into_iter().take(LINES) {
            let (share, who) = (percent(sum.ns, row.waits.ns), self.directory.name(thread.serial));
            _ = writeln!(text, "{share:>8}  {} {who}", verb(row, evidence));
        }
        let sites = self.sites(row);
        let (sampled, sampled_ns) =
            sites.iter().fold((row.sites.rest.count, row.sites.rest.ns), |all, site| {
                (all.0 + site.1.count, all.1 + site.1.ns)
            });
        for (frames, sum) in sites.iter().take(LINES) {
            _ = writeln!(
                text,
                "{:>8}  waiting in {}",
                percent(sum.ns, sampled_ns),
                cut(&frames.join(" < "), LONGEST_SITE)
            );
        }
        if (1..row.waits.count).contains(&sampled) {
            _ = writeln!(
                text,
                "{:10}by the stacks of {}, which took {}",
                "",
                counted(sampled, "wait"),
                duration(sampled_ns)
            );
        }
    }

    fn write_threads(&self, text: &mut String, top: usize) {
        let mut table =
            Table::new(["share", "waited", "waits", "longest", "idle", "<thread", "<mostly for"]);
        let total_ns = self.total_ns();
        for Waiter { label, waits, idle, objects } in self.locks.waiters.iter().take(top) {
            let mostly = objects.ranked().first().and_then(|object| self.locks.row(object.0));
            table.row([
                percent(waits.ns, total_ns),
                duration(waits.ns),
                count(waits.count),
                duration(waits.max_ns),
                duration(idle.ns),
                label.to_string(),
                mostly.map(|row| cut(&self.name(row).text(), LONGEST_NAME)).unwrap_or_default(),
            ]);
        }
        if !self.locks.waiters.is_empty() {
            _ = write!(text, "\nBy thread\n{table}");
            more(text, self.locks.waiters.len(), top);
        }
    }
}

fn verb(row: &Row, evidence: Evidence) -> &'static str {
    row.lock.kind.blame(evidence == Evidence::Holder)
}
