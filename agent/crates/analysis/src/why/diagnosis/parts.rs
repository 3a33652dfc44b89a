//! Groups a ledger's charges into parts, and tells the kinds of running apart.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use ktrail_trace::{MILLISECOND, Name, Serial};

use super::{
    FindingKind,
    blame::{Amount, Blame, Charge, Holder, InKernel, Ledger},
    facts::Facts,
    functions::Stacks,
};
use crate::tally::Tally;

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

/// Each thread's waits for I/O, by where in the kernel it waited.
type IoWaits = HashMap<(Serial, InKernel), Tally<Blame, 16>>;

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
        let duration = self.duration_ns().max(1) as f64;
        let busy =
            self.vitals.processes.values().map(|it| it.cpu_ns).sum::<u64>() as f64 / duration;
        let unused = f64::from(self.tracker.meta.cpus) - busy;
        Parallelism {
            busy,
            idle: self.vitals.idle_cpu_ns.map_or(unused, |ns| ns as f64 / duration),
        }
    }

    /// Whether the thread's process came and went, and did little else.
    pub fn is_brief(&self, thread: Serial) -> bool {
        let Some((process, main)) = self.process(thread).zip(self.thread(self.process_of(thread)))
        else {
            return false;
        };
        let limit = if process.has_execed { BRIEF_PROGRAM_NS } else { BRIEF_FORK_NS };
        main.is_born && main.wait_status.is_some() && process.cpu_ns < limit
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

    /// Splits a thread's running by what it was for.
    fn kinds_of_running(
        &self,
        thread: Serial,
        amount: &Amount,
        spawns: bool,
        io: &IoWaits,
    ) -> Vec<(Blame, Amount)> {
        let program = self.program(thread);
        if spawns && self.is_brief(thread) {
            return vec![(Blame::Spawn { program }, amount.clone())];
        }
        // The kernel's work to start and finish I/O belongs with the waits for it, unless those are
        // so rare that most of that work needs no disk. A virtual disk may finish a request while
        // it is being submitted, and so need a disk but no wait.
        let stacks =
            amount.stacks.ranked().into_iter().filter(|it| self.signs(Some(it.0)).is_submitting);
        let submitting_ns: u64 = stacks.map(|it| it.1.ns).sum();
        let (mut pieces, mut other_work, mut left) = (Vec::new(), Tally::default(), 1.0);
        for (place, work) in amount.in_kernel.ranked() {
            let waits =
                io.get(&(thread, place)).and_then(|waits| waits.ranked().into_iter().next());
            let Some((blame, _)) = waits.filter(|it| it.1.ns + submitting_ns >= work.ns / 2) else {
                other_work.add(place, work.ns);
                continue;
            };
            let share = work.ns as f64 / amount.ns.max(1) as f64;
            // The stacks are those of all its running, and would put the program's computing here.
            let stacks = Stacks::default();
            pieces.push((blame, Amount { stacks, ..amount.scaled(share) }));
            left -= share;
        }
        let rest = Amount { in_kernel: other_work, ..amount.scaled(left.max(0.0)) };
        // A parent that does little between its children is starting them.
        let forking = self.thread(thread).filter(|it| {
            spawns
                && it.quick_forks.count >= MIN_SPAWNS as u64
                && it.quick_forks.ns / it.quick_forks.count < BRIEF_FORK_NS
        });
        let forking =
            forking.map_or(0.0, |it| (it.quick_forks.ns as f64 / it.cpu_ns.max(1) as f64).min(1.0));
        pieces.push((Blame::Spawn { program: program.clone() }, rest.scaled(forking)));
        let rest = rest.scaled(1.0 - forking);
        let loops = self.loops.of_process(self.process_of(thread));
        let computing = 1.0 - loops.iter().map(|it| it.1).sum::<f64>();
        pieces.extend(
            loops.into_iter().map(|(call, share)| (Blame::Repeat(call), rest.scaled(share))),
        );
        pieces.push((Blame::Compute { program }, rest.scaled(computing.max(0.0))));
        pieces.retain(|piece| piece.1.ns > 0);
        pieces
    }

    /// The largest first. `may_be_serial` is set where the work is a command's life.
    pub fn groups(&self, ledgers: &[&Ledger], may_be_serial: bool) -> Vec<Group> {
        let mut charges = Vec::from_iter(ledgers.iter().flat_map(|ledger| &ledger.charges));
        charges.sort_by_key(|(charge, _)| *charge);
        let brief = charges.iter().map(|it| it.0.thread).filter(|&thread| self.is_brief(thread));
        let spawns = HashSet::from_iter(brief).len() >= MIN_SPAWNS;

        let mut io = IoWaits::default();
        for (Charge { thread, blame, .. }, amount) in charges.iter().filter(|it| it.0.blame.is_io())
        {
            for (place, sum) in amount.in_kernel.ranked() {
                io.entry((*thread, place)).or_default().add(blame.clone(), sum.ns);
            }
        }

        let mut parts: HashMap<Blame, (Amount, Holdings)> = HashMap::default();
        for (Charge { thread, blame: charged, hold }, amount) in charges {
            let pieces = match charged {
                Blame::Running => self.kinds_of_running(*thread, amount, spawns, &io),
                _ => vec![(charged.clone(), amount.clone())],
            };
            for (blame, amount) in &pieces {
                match hold {
                    None => parts.entry(blame.clone()).or_default().0.merge(amount),
                    Some(hold) => {
                        let holders =
                            &mut parts.entry(Blame::Lock(hold.guard.clone())).or_default().1;
                        holders
                            .entry((hold.holder.clone(), blame.clone()))
                            .or_default()
                            .merge(amount);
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
        parts.sort_by(|a, b| {
            (Reverse(a.amount.ns), &a.blame).cmp(&(Reverse(b.amount.ns), &b.blame))
        });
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
