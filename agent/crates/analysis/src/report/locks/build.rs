//! Runs the lock analysis, and names its locks, threads and call sites.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashMap;
use ktrail_trace::{Frame, Name, Reach, StackId, Symbols};

use super::{
    Calls, Deadlock, Frames, Holder, Link, LockRow, Report, Section, Site, ThreadRow, Waiter,
};
use crate::{
    Replay, Replayed,
    directory::{Directory, LockNamer},
    locks::{self, Locks, Row},
    tally::Sum,
    unprobed::Unprobed,
};

const MAX_SITE_FRAMES: usize = 6;

pub fn run<T: Replay>(trace: &mut T, name_lock: LockNamer) -> Result<Report, T::Error> {
    let (mut locks, mut directory, mut unprobed) =
        (Locks::new(trace.selection().clone()), Directory::default(), Unprobed::default());
    // A lock may have been taken long before the window.
    let replayed =
        trace.feed(Reach::Whole, &mut (), &mut (&mut locks, (&mut directory, &mut unprobed)))?;
    Ok(Report { unprobed: unprobed.names, ..report(locks, &directory, name_lock, &replayed) })
}

/// It has no `unprobed`.
pub fn report(
    mut locks: Locks,
    directory: &Directory,
    name_lock: LockNamer,
    Replayed { tracker, integrity }: &Replayed,
) -> Report {
    locks.waiters.sort_by_key(|waiter| Reverse((waiter.waits.ns, waiter.idle.ns)));
    let rows = locks.rows();
    let busy = rows.iter().filter(|row| Section::of(row.lock.kind) != Section::Idle);
    let total_ns = busy.fold(0u64, |sum, row| sum.saturating_add(row.waits.ns));
    let (symbols, sites) = (&tracker.symbols, HashMap::default());
    let mut builder = Builder { directory, symbols, name_lock, total_ns, sites };
    Report {
        integrity: *integrity,
        rows: rows.into_iter().map(|row| builder.lock(&row)).collect(),
        threads: locks.waiters.iter().map(|waiter| builder.thread(waiter, &locks)).collect(),
        deadlocks: locks.deadlocks.iter().map(|cycle| builder.deadlock(cycle)).collect(),
        unprobed: Default::default(),
        total_ns,
        has_cut_waits: integrity.declared.is_some_and(|lost| tracker.meta.breaks_locks(lost)),
        sleeps_only: !tracker.meta.features.locks,
    }
}

struct Builder<'a> {
    directory: &'a Directory,
    symbols: &'a Symbols,
    name_lock: LockNamer<'a>,
    total_ns: u64,
    sites: HashMap<StackId, Frames>,
}

/// `function (file:line)`.
fn describe(frame: &Frame) -> String {
    match frame.file.bytes().rsplit(|&byte| byte == b'/').next().filter(|_| frame.line > 0) {
        Some(file) => format!("{} ({}:{})", frame.function, Name::new(file), frame.line),
        None => frame.function.to_string(),
    }
}

impl Builder<'_> {
    fn name(&self, row: &Row) -> Name {
        if row.is_others() { Name::new("(other)") } else { (self.name_lock)(row.pid, &row.lock) }
    }

    fn share(&self, ns: u64) -> f64 {
        ns as f64 / self.total_ns.max(1) as f64
    }

    fn frames(&mut self, stack: StackId) -> Frames {
        let name = || {
            Frames(self.symbols.call_site(stack, MAX_SITE_FRAMES).iter().map(describe).collect())
        };
        self.sites.entry(stack).or_insert_with(name).clone()
    }

    /// Stacks that differ only outside the call site are one.
    fn sites(&mut self, row: &Row) -> Vec<Site> {
        let mut sums: BTreeMap<Frames, Sum> = BTreeMap::new();
        for (stack, sum) in row.sites.ranked() {
            sums.entry(self.frames(stack)).or_default().add(sum);
        }
        let site = |(frames, sum): (_, Sum)| Site { frames, waits: sum.count, wait_ns: sum.ns };
        let mut sites: Vec<_> = sums.into_iter().map(site).collect();
        sites.sort_by_key(|site| Reverse(site.wait_ns));
        sites
    }

    fn lock(&mut self, row: &Row) -> LockRow {
        let sites = self.sites(row);
        let mut with_stacks = row.sites.rest;
        sites.iter().for_each(|site| with_stacks.add(Sum { ns: site.wait_ns, count: site.waits }));
        let holders = row.holders.ranked().into_iter().map(|((peer, role), sum)| Holder {
            thread: self.directory.peer(peer),
            wait_ns: sum.ns,
            role,
        });
        let waiters = row.waiters.ranked().into_iter().map(|(peer, sum)| Waiter {
            thread: self.directory.peer(peer),
            waits: sum.count,
            wait_ns: sum.ns,
        });
        LockRow {
            name: self.name(row),
            kind: row.lock.kind,
            pid: row.pid,
            address: row.lock.address,
            internal: row.lock.internal,
            waits: row.waits.count,
            unslept: row.unslept,
            unfinished: row.unfinished,
            wait_ns: row.waits.ns,
            max_ns: row.waits.max_ns,
            share: (Section::of(row.lock.kind) != Section::Idle).then(|| self.share(row.waits.ns)),
            holders: holders.collect(),
            waiters: waiters.collect(),
            sites,
            calls: (row.acquired > 0 || row.holds.count > 0).then_some(Calls {
                acquired: row.acquired,
                uncontended: row.uncontended,
                hold_ns: row.holds.ns,
                max_hold_ns: row.holds.max_ns,
            }),
            with_stacks,
        }
    }

    fn thread(&self, waiter: &locks::Waiter, locks: &Locks) -> ThreadRow {
        let longest = waiter.objects.ranked().first().and_then(|(id, _)| locks.row(*id));
        ThreadRow {
            thread: waiter.label.clone(),
            waits: waiter.waits.count,
            wait_ns: waiter.waits.ns,
            max_ns: waiter.waits.max_ns,
            share: self.share(waiter.waits.ns),
            idle_waits: waiter.idle.count,
            idle_ns: waiter.idle.ns,
            mostly_for: longest.map(|row| self.name(row)),
        }
    }

    fn deadlock(&mut self, cycle: &locks::deadlock::Deadlock) -> Deadlock {
        let links = cycle.links.iter().map(|link| Link {
            thread: link.label.clone(),
            lock: (self.name_lock)(link.label.pid, &link.wait.on.lock),
            kind: link.wait.on.lock.kind,
            frames: link.wait.stack.map(|stack| self.frames(stack)),
        });
        Deadlock {
            links: links.collect(),
            since: cycle.since(),
            was_found: cycle.links.iter().all(|link| link.wait.began_earlier),
        }
    }
}
