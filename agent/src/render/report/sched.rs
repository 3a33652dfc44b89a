//! `report sched`.

use std::{cmp::Reverse, fmt::Write};

use ktrail_analysis::{
    cpus::CpuTime, directory::Directory, histogram::Histogram, sched::Account, tally::Sum,
};
use ktrail_trace::{Behind, Integrity, Interrupt, Name, Peer, WakeSource};
use serde::Serialize;
use serde_json::{Value, json};

use super::Rows;
use crate::render::{
    clock::Clock,
    grid::Cell,
    histogram,
    table::Table,
    units::{counted, duration, percent},
};

/// How many others a line names.
const NAMED: usize = 4;

pub struct Report {
    pub accounts: Vec<Account>,
    pub cpus: Vec<CpuTime>,
    pub directory: Directory,
    /// The trace does not tell migrations or kinds of sleep.
    pub plain_kmon: bool,
    pub has_throttling: bool,
    pub integrity: Integrity,
}

#[derive(PartialEq)]
enum Waker {
    Thread(Peer),
    Interrupt(Interrupt),
}

pub fn behind(behind: Behind, directory: &Directory) -> String {
    match behind {
        Behind::Thread(peer) => directory.name(peer.serial),
        Behind::IdleExit | Behind::Idle => "an idle CPU waking up".into(),
        Behind::Quota => "its cgroup's CPU quota".into(),
        Behind::Unknown => "something that the trace lacks".into(),
    }
}

/// The kernel does not say which of a cgroup and its ancestors has the quota.
pub fn quota_owner(cgroup: Option<&Name>) -> String {
    match cgroup.filter(|path| path.bytes() != b"/") {
        Some(path) if path.bytes().iter().skip(1).any(|&byte| byte == b'/') => {
            format!("cgroup {path} or one above it")
        }
        Some(path) => format!("cgroup {path}"),
        None => "its cgroup".into(),
    }
}

fn list(parts: Vec<String>) -> String {
    let more =
        parts.len().checked_sub(NAMED).filter(|&more| more > 0).map(|more| format!("{more} more"));
    parts.into_iter().take(NAMED).chain(more).collect::<Vec<_>>().join(", ")
}

impl Report {
    /// The threads that were busiest, or were held up longest, first.
    pub fn sort(&mut self) {
        self.accounts.sort_by_key(|account| {
            let active = account.figures.running_ns
                + account.figures.runnable_ns
                + account.uninterruptible_ns;
            (Reverse(active), account.who.serial)
        });
    }

    /// For a figure that a plain kmon log cannot give.
    fn if_known(&self, figure: u64) -> Option<u64> {
        (!self.plain_kmon).then_some(figure)
    }

    /// Interrupts of one kind are added up. Most wake-ups first.
    fn wakers(&self, account: &Account) -> Vec<(Waker, Sum)> {
        let mut wakers: Vec<(Waker, Sum)> = Vec::new();
        for (source, sum) in account.woken_by.ranked() {
            let waker = match source {
                WakeSource::Thread(peer) => Waker::Thread(peer),
                WakeSource::Interrupt(context) => {
                    Waker::Interrupt(self.directory.interrupt(context))
                }
            };
            match wakers.iter_mut().find(|known| known.0 == waker) {
                Some(known) => known.1.add(sum),
                None => wakers.push((waker, sum)),
            }
        }
        wakers.sort_by_key(|waker| Reverse(waker.1.count));
        wakers
    }

    pub fn text(&self, details: usize, clock: &Clock) -> String {
        let mut text = self.table().to_string();
        if !self.cpus.is_empty() {
            let mut table = Table::new(["CPU", "busy", "", "idle", "unknown", "switches"]);
            for cpu in &self.cpus {
                let share = percent(cpu.busy_ns, cpu.busy_ns + cpu.idle_ns + cpu.unknown_ns);
                let [busy, idle, unknown] = [cpu.busy_ns, cpu.idle_ns, cpu.unknown_ns].map(time);
                table.row([
                    cpu.cpu.to_string(),
                    busy,
                    share,
                    idle,
                    unknown,
                    cpu.switches.to_string(),
                ]);
            }
            _ = write!(text, "\n{table}");
        }
        let mut waits = Histogram::default();
        self.accounts.iter().for_each(|account| waits.merge(&account.figures.waits));
        if waits.len > 0 {
            _ = writeln!(text, "\nRun-queue latency of {}", counted(waits.len, "wait"));
            histogram::lines(&waits, 12).iter().for_each(|line| _ = writeln!(text, "{line}"));
        }
        let mut waiters: Vec<_> =
            self.accounts.iter().filter(|account| account.figures.runnable_ns > 0).collect();
        waiters.sort_by_key(|account| Reverse(account.figures.runnable_ns));
        waiters.iter().take(details).for_each(|account| self.detail(&mut text, account, clock));
        text
    }

    fn table(&self) -> Table {
        let mut table = Table::new([
            "tid",
            "<thread",
            "wall",
            "running",
            "runnable",
            if self.plain_kmon { "blocked" } else { "sleeping" },
            "uninterr.",
            "unknown",
            "voluntary",
            "forced",
            "migr.",
            "wait p50",
            "p99",
            "max",
        ]);
        for account in &self.accounts {
            let (label, figures) = (&account.who.label, &account.figures);
            let times = [
                Some(account.wall_ns()),
                Some(figures.running_ns),
                Some(figures.runnable_ns),
                Some(account.sleeping_ns),
                self.if_known(account.uninterruptible_ns),
                Some(account.unknown_ns),
            ];
            let counts =
                [Some(figures.voluntary), Some(figures.forced), self.if_known(figures.migrations)]
                    .map(|count| count.map_or("?".into(), |count| count.to_string()));
            let waits = [50, 99, 100]
                .map(|percent| Cell::ns(figures.waits.percentile(percent), false).text());
            table.row(
                [label.tid.to_string(), label.comm.to_string()]
                    .into_iter()
                    .chain(times.map(|ns| ns.map_or("?".into(), time)))
                    .chain(counts)
                    .chain(waits),
            );
        }
        table
    }

    fn detail(&self, text: &mut String, account: &Account, clock: &Clock) {
        let (label, figures) = (&account.who.label, &account.figures);
        _ = write!(text, "\n{label} waited {} for a CPU", duration(figures.runnable_ns));
        if let Some(at) = account.worst_wait_at {
            _ = write!(text, ", at worst {} from {}", duration(figures.waits.max), clock.text(at));
        }
        if account.throttled_ns > 0 {
            let cgroup = quota_owner(label.cgroup.as_ref());
            _ = write!(
                text,
                "\n  throttled  {} by the quota of {cgroup}",
                duration(account.throttled_ns)
            );
        }
        let others = account.behind.ranked().into_iter().filter(|entry| entry.0 != Behind::Quota);
        let others = others.map(|(other, sum)| {
            format!("{} ({})", behind(other, &self.directory), duration(sum.ns))
        });
        let wakers = self.wakers(account).into_iter().map(|(waker, sum)| match waker {
            Waker::Thread(peer) => format!("{} ({}x)", self.directory.name(peer.serial), sum.count),
            Waker::Interrupt(interrupt) => format!("{interrupt} ({}x)", sum.count),
        });
        for (title, parts) in
            [("behind", others.collect::<Vec<_>>()), ("woken by", wakers.collect())]
        {
            if !parts.is_empty() {
                _ = write!(text, "\n  {title:<11}{}", list(parts));
            }
        }
        text.push('\n');
    }

    fn json_row(&self, account: &Account) -> Value {
        let (figures, comm) = (&account.figures, |peer: Peer| self.directory.comm(peer.serial));
        let behind = account.behind.ranked().into_iter().filter_map(|(other, sum)| match other {
            Behind::Thread(peer) => {
                Some(json!({"tid": peer.tid, "comm": comm(peer), "ns": sum.ns}))
            }
            Behind::Idle => Some(json!({"tid": 0, "comm": "idle", "ns": sum.ns})),
            Behind::IdleExit | Behind::Quota | Behind::Unknown => None,
        });
        let wakers =
            self.wakers(account).into_iter().map(|(waker, Sum { ns, count })| match waker {
                Waker::Thread(peer) => {
                    json!({"tid": peer.tid, "comm": comm(peer), "wakeups": count, "ns": ns})
                }
                Waker::Interrupt(interrupt) => {
                    json!({"tid": 0, "irq": interrupt.name(), "wakeups": count, "ns": ns})
                }
            });
        let row = json!({
            "wall_ns": account.wall_ns(),
            "running_ns": figures.running_ns,
            "runnable_ns": figures.runnable_ns,
            "blocked_ns": account.blocked_ns(),
            "unknown_ns": account.unknown_ns,
            "idle_exit_ns": account.idle_exit_ns,
            "throttled_ns": self.has_throttling.then_some(account.throttled_ns),
            "sleeping_ns": self.if_known(account.sleeping_ns),
            "uninterruptible_ns": self.if_known(account.uninterruptible_ns),
            "iowait_ns": self.if_known(account.iowait_ns),
            "switches": figures.voluntary + figures.forced,
            "voluntary_switches": figures.voluntary,
            "forced_switches": figures.forced,
            "migrations": self.if_known(figures.migrations),
            "latency": {
                "waits": figures.waits.len,
                "p50_ns": figures.waits.percentile(50),
                "p99_ns": figures.waits.percentile(99),
                "max_ns": figures.waits.percentile(100),
                "max_at_ns": account.worst_wait_at,
                "histogram": figures.waits.octaves(),
            },
            "waited_behind": behind.collect::<Vec<_>>(),
            "woken_by": wakers.collect::<Vec<_>>(),
        });
        super::about(&account.who.label, row)
    }

    pub fn json(&self) -> impl Serialize {
        let rows = || self.accounts.iter().map(|account| self.json_row(account));
        Rows::new(self.integrity, json!({"cpus": self.cpus}), rows)
    }
}

fn time(ns: u64) -> String {
    if ns == 0 { "-".into() } else { duration(ns) }
}
