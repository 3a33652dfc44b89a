//! Each thread's time as running, runnable and blocked, with whom it waited for.

use std::{borrow::Cow, cmp::Reverse};

use ktrail_trace::{
    Behind, Integrity, Meta, Name, Reach, Reason, Scope, Syscall, ThreadLabel, Tid, Time,
    WakeSource,
};
use serde::{Serialize, Serializer};

use crate::{
    Replay, Replayed,
    cpus::{CpuTime, Cpus},
    directory::Directory,
    histogram::{Histogram, Octave},
    sched::{Account, Accounts, Blocker},
    tally::Sum,
    why::Party,
};

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub integrity: Integrity,
    /// The threads that were busiest, or were held up longest, first.
    pub rows: Vec<ThreadRow>,
    /// Empty unless the whole system was traced.
    pub cpus: Vec<CpuTime>,
    /// Of all threads' waits for a CPU.
    #[serde(skip)]
    pub latency: Latency,
    /// False for a plain kmon log, in which all blocked time is of one kind.
    #[serde(skip)]
    pub has_sleep_kinds: bool,
}

/// A figure is None if the trace cannot tell it.
#[derive(Debug, Serialize)]
pub struct ThreadRow {
    #[serde(flatten)]
    pub thread: ThreadLabel,
    /// The sum of the next four.
    pub wall_ns: u64,
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub blocked_ns: u64,
    pub unknown_ns: u64,
    /// The part of the running time in which its CPU was leaving an idle state.
    pub idle_exit_ns: u64,
    /// The part of the runnable time that a quota caused.
    pub throttled_ns: Option<u64>,
    /// The cgroup that set that quota: the thread's own, or one above it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota_cgroup: Option<Name>,
    /// The part of the runnable time that a hypervisor stole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stolen_ns: Option<u64>,
    pub sleeping_ns: Option<u64>,
    pub uninterruptible_ns: Option<u64>,
    /// A part of the uninterruptible time.
    pub iowait_ns: Option<u64>,
    pub switches: u64,
    pub voluntary_switches: u64,
    pub forced_switches: u64,
    pub migrations: Option<u64>,
    pub latency: Latency,
    /// The most time first.
    #[serde(serialize_with = "known_rivals")]
    pub waited_behind: Vec<Rival>,
    /// The most wake-ups first. Interrupts of one kind are added up.
    pub woken_by: Vec<Waker>,
    /// The most time first. These add up to the blocked time. None without waits or syscalls.
    pub blocked_in: Option<Vec<Blocked>>,
}

/// A thread's sleeps in one call, on one object and for one reason.
#[derive(Debug, Serialize)]
pub struct Blocked {
    pub syscall: Option<Cow<'static, str>>,
    pub file: Option<Name>,
    pub reason: Option<Reason>,
    pub waits: u64,
    pub ns: u64,
    /// It holds the thread's smaller sorts of wait, which were added up to bound memory.
    pub other: bool,
}

/// The waits for a CPU that the trace has in full.
#[derive(Debug, Serialize)]
pub struct Latency {
    pub waits: u64,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// When the longest began.
    pub max_at_ns: Option<Time>,
    pub histogram: Vec<Octave>,
}

#[derive(Debug, Serialize)]
pub struct Rival {
    #[serde(flatten, serialize_with = "party")]
    pub who: Party,
    pub ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Waker {
    #[serde(flatten, serialize_with = "party")]
    pub who: Party,
    pub wakeups: u64,
    /// The time asleep that they ended.
    pub ns: u64,
}

impl Report {
    /// The threads that waited for a CPU, the longest in total first.
    pub fn most_delayed(&self) -> Vec<&ThreadRow> {
        let mut rows: Vec<_> = self.rows.iter().filter(|row| row.runnable_ns > 0).collect();
        rows.sort_by_key(|row| Reverse(row.runnable_ns));
        rows
    }
}

pub fn run<T: Replay>(trace: &mut T) -> Result<Report, T::Error> {
    let (mut accounts, mut directory) = (Accounts::default(), Directory::default());
    let mut cpus = (trace.meta().target == Scope::System).then(|| Cpus::new(trace.meta()));
    let replayed = trace.feed(Reach::Waits, &mut accounts, &mut (&mut directory, &mut cpus))?;
    let cpus = cpus.map(|cpus| cpus.finish(&replayed.tracker)).unwrap_or_default();
    Ok(Report { cpus, ..report(accounts, &directory, &replayed) })
}

/// It has no `cpus`.
pub(super) fn report(accounts: Accounts, directory: &Directory, replayed: &Replayed) -> Report {
    let Replayed { tracker, integrity } = replayed;
    let mut accounts = accounts.ended;
    accounts.sort_by_key(|Account { figures, uninterruptible_ns, who, .. }| {
        (Reverse(figures.running_ns + figures.runnable_ns + uninterruptible_ns), who.serial)
    });
    let mut waits = Histogram::default();
    accounts.iter().for_each(|account| waits.merge(&account.figures.waits));
    let worst = accounts.iter().max_by_key(|account| account.figures.waits.percentile(100));
    let latency = Latency::new(&waits, worst.and_then(|account| account.worst_wait_at));
    let row = |account| ThreadRow::new(account, &tracker.meta, directory);
    Report {
        integrity: *integrity,
        rows: accounts.into_iter().map(row).collect(),
        cpus: Vec::new(),
        latency,
        has_sleep_kinds: !tracker.meta.plain_kmon,
    }
}

impl ThreadRow {
    fn new(account: Account, meta: &Meta, directory: &Directory) -> Self {
        let (figures, unless_kmon) = (&account.figures, |it| (!meta.plain_kmon).then_some(it));
        Self {
            wall_ns: account.wall_ns(),
            running_ns: figures.running_ns,
            runnable_ns: figures.runnable_ns,
            blocked_ns: account.blocked_ns(),
            unknown_ns: account.unknown_ns,
            idle_exit_ns: account.idle_exit_ns,
            throttled_ns: meta.has_throttling().then_some(account.throttled_ns),
            quota_cgroup: directory.quota_cgroup(account.who.serial),
            stolen_ns: meta.has_steal().then_some(account.stolen_ns),
            sleeping_ns: unless_kmon(account.sleeping_ns),
            uninterruptible_ns: unless_kmon(account.uninterruptible_ns),
            iowait_ns: unless_kmon(account.iowait_ns),
            switches: figures.voluntary + figures.forced,
            voluntary_switches: figures.voluntary,
            forced_switches: figures.forced,
            migrations: unless_kmon(figures.migrations),
            latency: Latency::new(&figures.waits, account.worst_wait_at),
            waited_behind: rivals(&account, directory),
            woken_by: wakers(&account, directory),
            blocked_in: (meta.features.waits || meta.features.syscalls).then(|| blocked(&account)),
            thread: account.who.label,
        }
    }
}

impl Latency {
    fn new(waits: &Histogram, max_at_ns: Option<Time>) -> Self {
        let [p50_ns, p99_ns, max_ns] = [50, 99, 100].map(|percent| waits.percentile(percent));
        Self { waits: waits.len, p50_ns, p99_ns, max_ns, max_at_ns, histogram: waits.octaves() }
    }
}

fn blocked(account: &Account) -> Vec<Blocked> {
    let row = |Blocker { syscall, object, reason }, Sum { ns, count }, other| Blocked {
        syscall: syscall.map(Syscall::name),
        file: object,
        reason,
        waits: count,
        ns,
        other,
    };
    let rest = Some(account.blocked_in.rest).filter(|rest| rest.count > 0);
    let rows = account.blocked_in.ranked().into_iter().map(|(key, sum)| row(key, sum, false));
    let mut rows = Vec::from_iter(rows.chain(rest.map(|rest| row(Blocker::default(), rest, true))));
    rows.sort_by_key(|row| Reverse(row.ns));
    rows
}

fn rivals(account: &Account, directory: &Directory) -> Vec<Rival> {
    let rivals = account.behind.ranked().into_iter().filter_map(|(behind, sum)| {
        let who = match behind {
            Behind::Thread(peer) => Party::Thread(directory.peer(peer)),
            Behind::Idle | Behind::IdleExit => Party::IdleCpu,
            Behind::Unknown => Party::Unknown,
            Behind::Quota | Behind::Hypervisor => return None,
        };
        Some(Rival { who, ns: sum.ns })
    });
    rivals.collect()
}

fn wakers(account: &Account, directory: &Directory) -> Vec<Waker> {
    let mut wakers: Vec<Waker> = Vec::new();
    for (source, sum) in account.woken_by.ranked() {
        let who = match source {
            WakeSource::Thread(peer) => Party::Thread(directory.peer(peer)),
            WakeSource::Interrupt(context) => Party::Interrupt(directory.interrupt(context)),
        };
        match wakers.iter_mut().find(|known| known.who == who) {
            Some(known) => {
                known.wakeups += sum.count;
                known.ns = known.ns.saturating_add(sum.ns);
            }
            None => wakers.push(Waker { who, wakeups: sum.count, ns: sum.ns }),
        }
    }
    wakers.sort_by_key(|waker| Reverse(waker.wakeups));
    wakers
}

/// Each member of the list has an id, so the time behind no known rival is left out of it.
fn known_rivals<S: Serializer>(rivals: &[Rival], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rivals.iter().filter(|rival| rival.who != Party::Unknown))
}

fn party<S: Serializer>(party: &Party, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Members {
        Task { tid: Tid, comm: Name },
        Interrupt { tid: Tid, irq: Name },
        Unknown,
    }
    match party {
        Party::Thread(who) => Members::Task { tid: who.label.tid, comm: who.label.comm.clone() },
        Party::IdleCpu => Members::Task { tid: Tid::IDLE, comm: Name::new("idle") },
        Party::Interrupt(irq) => Members::Interrupt { tid: Tid::IDLE, irq: irq.name() },
        Party::Hypervisor | Party::Unknown => Members::Unknown,
    }
    .serialize(serializer)
}
