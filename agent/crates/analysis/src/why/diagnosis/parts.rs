//! Groups a ledger's charges into parts, and tells the kinds of running apart.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use ktrail_trace::{MILLISECOND, Name, Serial, Traits};

use super::{
    FindingKind,
    blame::{Amount, Blame, Charge, Holder, InKernel, Ledger},
    facts::Facts,
};

/// A program that runs for less than this spends most of its life on starting and ending.
const BRIEF_PROGRAM_NS: u64 = 60 * MILLISECOND;
/// The same for a child that runs no new program, and for a parent's time between two children.
const BRIEF_FORK_NS: u64 = 3 * MILLISECOND;
/// Starting processes is a finding from this many on.
const MIN_SPAWNS: usize = 20;
/// A runner is serial if this many runs of one program follow each other.
const MIN_JOBS: usize = 4;
/// It keeps fewer CPUs than this busy, while the second figure of them are idle.
const SERIAL_CPUS: (f64, f64) = (1.25, 0.4);

/// The time that is put down to one cause with one set of names.
pub struct Part {
    pub blame: Blame,
    pub amount: Amount,
    /// For a lock, what was going on meanwhile, the largest first.
    pub holders: Vec<Holding>,
}

pub struct Holding {
    pub holder: Holder,
    /// What the holder was doing, or waiting for.
    pub blame: Blame,
    pub amount: Amount,
}

/// The time for which a lock was waited for, by its holder and what that was doing.
type Holdings = HashMap<(Holder, Blame), Amount>;

/// The parts of one kind, the largest first.
pub struct Group {
    /// None for the time that is no finding.
    pub kind: Option<FindingKind>,
    pub ns: u64,
    pub parts: Vec<Part>,
}

/// How many CPUs the traced processes kept busy, and how many were idle meanwhile.
#[derive(Clone, Copy)]
pub struct Parallelism {
    pub busy: f64,
    pub idle: f64,
}

impl<B> Facts<'_, B> {
    pub fn parallelism(&self) -> Parallelism {
        let duration = self.tracker.duration_ns().max(1) as f64;
        let busy =
            self.vitals.processes.values().map(|it| it.cpu_ns).sum::<u64>() as f64 / duration;
        let unused = f64::from(self.tracker.meta.cpus) - busy;
        Parallelism {
            busy,
            idle: self.tracker.idle_cpu_ns().map_or(unused, |ns| ns as f64 / duration),
        }
    }

    /// Whether the thread's process came and went, and did little else.
    fn is_brief(&self, thread: Serial) -> bool {
        let Some((process, main)) = self.process(thread).zip(self.thread(self.process_of(thread)))
        else {
            return false;
        };
        let limit = if process.has_execed { BRIEF_PROGRAM_NS } else { BRIEF_FORK_NS };
        main.is_born && main.has_exited && process.cpu_ns < limit
    }

    /// The programs that were started again and again, with how often, the commonest first.
    pub fn brief_programs(&self) -> Vec<(Name, u64)> {
        let mut counts: HashMap<Name, u64> = HashMap::default();
        for &process in self.vitals.processes.keys().filter(|&&process| self.is_brief(process)) {
            *counts.entry(self.program(process)).or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        counts
    }

    /// What the thread's running is, in shares that add up to 1.
    fn kinds_of_running(&self, thread: Serial, amount: &Amount, spawns: bool) -> Vec<(Blame, f64)> {
        let program = self.program(thread);
        let only_forks = self.process(thread).is_some_and(|process| {
            process.forks >= MIN_SPAWNS as u64 && process.cpu_ns / process.forks < BRIEF_FORK_NS
        });
        if spawns && (only_forks || self.is_brief(thread)) {
            return vec![(Blame::Spawn { program }, 1.0)];
        }
        let loops = self.loops.of_process(self.process_of(thread)).into_iter();
        let mut shares = Vec::from_iter(loops.map(|(call, share)| (Blame::Repeat(call), share)));
        let left = 1.0 - shares.iter().map(|it| it.1).sum::<f64>();
        let calls = amount.in_kernel.ranked();
        let syncing: u64 = calls
            .iter()
            .filter(|it| matches!(it.0, InKernel::Call(call) if call.has(Traits::SYNCS)))
            .map(|it| it.1.ns)
            .sum();
        let syncing = (syncing as f64 / amount.ns.max(1) as f64).min(left);
        shares.extend([
            (Blame::Sync { file: None }, syncing),
            (Blame::Compute { program }, left - syncing),
        ]);
        shares.retain(|it| it.1 > 0.0);
        shares
    }

    /// The largest first. `may_be_serial` is set where the work is a command's life.
    pub fn groups(&self, ledgers: &[&Ledger], may_be_serial: bool) -> Vec<Group> {
        let mut charges = Vec::from_iter(ledgers.iter().flat_map(|ledger| &ledger.charges));
        charges.sort_by_key(|(charge, _)| *charge);
        let brief = charges.iter().map(|it| it.0.thread).filter(|&thread| self.is_brief(thread));
        let spawns = HashSet::from_iter(brief).len() >= MIN_SPAWNS;

        let mut parts: HashMap<Blame, (Amount, Holdings)> = HashMap::default();
        for (Charge { thread, blame, hold }, amount) in charges {
            let shares = match blame {
                Blame::Running => self.kinds_of_running(*thread, amount, spawns),
                _ => vec![(blame.clone(), 1.0)],
            };
            for (blame, share) in shares {
                let amount = &amount.scaled(share);
                match hold {
                    None => parts.entry(blame).or_default().0.merge(amount),
                    Some(hold) => {
                        let holders =
                            &mut parts.entry(Blame::Lock(hold.guard.clone())).or_default().1;
                        holders.entry((hold.holder.clone(), blame)).or_default().merge(amount);
                    }
                }
            }
        }
        for (guard, amount) in ledgers.iter().flat_map(|ledger| &ledger.waiters) {
            parts.entry(Blame::Lock(guard.clone())).or_default().0.merge(amount);
        }
        let part = |(blame, (amount, holders)): (Blame, (Amount, Holdings))| {
            let holding = |((holder, blame), amount)| Holding { holder, blame, amount };
            let mut holders = Vec::from_iter(holders.into_iter().map(holding));
            holders.sort_by(|a, b| {
                (Reverse(a.amount.ns), &a.holder, &a.blame).cmp(&(
                    Reverse(b.amount.ns),
                    &b.holder,
                    &b.blame,
                ))
            });
            Part { blame, amount, holders }
        };
        let mut parts = Vec::from_iter(parts.into_iter().map(part));
        sort(&mut parts);
        name_sync_time(&mut parts);
        if may_be_serial {
            self.note_serial(&mut parts);
        }
        let mut groups: Vec<Group> = Vec::new();
        for part in parts {
            let kind = part.blame.kind();
            let at = groups.iter().position(|group| group.kind == kind).unwrap_or_else(|| {
                groups.push(Group { kind, ns: 0, parts: Vec::new() });
                groups.len() - 1
            });
            groups[at].ns += part.amount.ns;
            groups[at].parts.push(part);
        }
        groups.sort_by_key(|group| Reverse(group.ns));
        groups
    }

    /// Computing is `serial` if most of it is many runs of one program, one at a time, beside idle CPUs.
    fn note_serial(&self, parts: &mut [Part]) {
        let Parallelism { busy, idle } = self.parallelism();
        let mut computing =
            parts.iter_mut().filter(|part| matches!(part.blame, Blame::Compute { .. }));
        let Some(largest) = computing.next() else { return };
        let jobs = largest.amount.threads.ranked();
        let processes = HashSet::from_iter(jobs.iter().map(|job| self.process_of(job.0)));
        let may_spread =
            jobs.iter().all(|job| self.thread(job.0).is_none_or(|it| it.allowed_cpus != 1));
        let is_even = jobs.first().is_some_and(|job| job.1.ns < largest.amount.ns / 2);
        if processes.len() >= MIN_JOBS
            && is_even
            && may_spread
            && busy < SERIAL_CPUS.0
            && idle >= SERIAL_CPUS.1
        {
            for part in [largest].into_iter().chain(computing) {
                if let Blame::Compute { program } = &part.blame {
                    part.blame = Blame::Serial { program: program.clone() };
                }
            }
        }
    }
}

fn sort(parts: &mut [Part]) {
    parts.sort_by(|a, b| (Reverse(a.amount.ns), &a.blame).cmp(&(Reverse(b.amount.ns), &b.blame)));
}

/// A sample does not name the file that is being synced, so that time joins the file that was
/// waited for most.
fn name_sync_time(parts: &mut Vec<Part>) {
    let is_named = |part: &Part| matches!(part.blame, Blame::Sync { file: Some(_) });
    let nameless = parts.iter().position(|part| part.blame == Blame::Sync { file: None });
    if let Some(at) = nameless.filter(|_| parts.iter().any(is_named)) {
        let ns = parts.remove(at).amount.ns;
        if let Some(Part { amount, .. }) = parts.iter_mut().find(|part| is_named(part)) {
            amount.weighted_length += ns as f64 * amount.typical_ns() as f64;
            amount.ns += ns;
        }
        sort(parts);
    }
}
