//! Shares each disk wait among the processes whose requests the disk served meanwhile.
//!
//! A disk is taken to serve one request at a time, as a CPU runs one thread. The time from one
//! completion to the next goes to the second one's submitter, as far as that request had been made.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use ktrail_common::reason::{Blocked, DiskDone, Submitter, submitter};
use ktrail_trace::{DiskQueue, Event, Kind, Name, ProcessLabel, Reason, Tid, Time};

use super::label;

/// For each disk. The submitter that was served longest ago makes room for a new one.
const MAX_SUBMITTERS: usize = 64;
const MAX_NAMED: usize = 8;

#[derive(Default)]
pub struct Disks {
    /// Only those that are waited for.
    disks: HashMap<u64, Disk>,
    waits: HashMap<Tid, Wait>,
}

struct Disk {
    name: Name,
    waiters: usize,
    /// The threads whose waits have begun since the latest completion.
    newcomers: Vec<Tid>,
    served_until: Time,
    /// These are running totals, so that a completion costs the same for any number of waiters.
    shares: Vec<Share>,
}

struct Share {
    submitter: Submitter,
    ns: u64,
    first_served: Time,
    last_served: Time,
}

struct Wait {
    disk: u64,
    /// The global id of the waiter's process.
    pid: u32,
    since: Time,
    reason: Reason,
    /// The time of the wait's first completion, and the part of each share then that lay before
    /// the wait.
    earlier_ns: Option<(Time, Vec<u64>)>,
}

impl Disks {
    #[inline]
    pub fn has_waits(&self) -> bool {
        !self.waits.is_empty()
    }

    pub fn begin(&mut self, ts: Time, tid: Tid, record: &Blocked, reason: Reason) {
        // Each snapshot finds the wait again.
        if self.waits.contains_key(&tid) {
            return;
        }
        let disk = self.disks.entry(record.disk).or_insert_with(|| Disk {
            name: Name::terminated(&record.disk_name),
            waiters: 0,
            newcomers: Vec::new(),
            served_until: ts,
            shares: Vec::new(),
        });
        disk.waiters += 1;
        disk.newcomers.push(tid);
        let pid = record.pid;
        self.waits
            .insert(tid, Wait { disk: record.disk, pid, since: ts, reason, earlier_ns: None });
    }

    pub fn completed(&mut self, ts: Time, done: &DiskDone) {
        let Some(disk) = self.disks.get_mut(&done.disk) else { return };
        let from = std::mem::replace(&mut disk.served_until, ts).max(Time(done.queued));
        let index = disk.place_of(done.submitter, ts);
        for tid in disk.newcomers.drain(..) {
            if let Some(wait) = self.waits.get_mut(&tid) {
                let mut earlier_ns = Vec::from_iter(disk.shares.iter().map(|share| share.ns));
                earlier_ns[index] += wait.since.since(from);
                wait.earlier_ns = Some((ts, earlier_ns));
            }
        }
        let share = &mut disk.shares[index];
        (share.ns, share.last_served) = (share.ns + ts.since(from), ts);
    }

    /// The event that ends the thread's disk wait, if it is in one.
    pub fn end(&mut self, tid: Tid) -> Option<Kind> {
        let wait = self.waits.get(&tid)?;
        let disk = &self.disks[&wait.disk];
        let mut others: Vec<(ProcessLabel, u64)> = Vec::new();
        for (index, share) in disk.shares.iter().enumerate() {
            let Some((taken, earlier_ns)) = &wait.earlier_ns else { break };
            let earlier = earlier_ns.get(index).filter(|_| share.first_served <= *taken);
            let ns = share.ns.saturating_sub(earlier.copied().unwrap_or(0));
            let Some(who) = wait.rival(&share.submitter).filter(|_| ns > 0) else { continue };
            match others.iter_mut().find(|other| other.0 == who) {
                Some(other) => other.1 += ns,
                None => others.push((who, ns)),
            }
        }
        others.sort_by_key(|other| Reverse(other.1));
        others.truncate(MAX_NAMED);
        let queue = DiskQueue { device: disk.name.clone(), others };
        self.remove(tid);
        Some(Kind::DiskQueue(Arc::new(queue)))
    }

    /// For the end of the recording.
    pub fn end_all(&mut self, ts: Time) -> impl Iterator<Item = Event> {
        let waiters = BTreeSet::from_iter(self.waits.keys().copied()).into_iter();
        waiters.filter_map(move |tid| Some(Event { tid, ..Event::global(ts, self.end(tid)?) }))
    }

    /// For a gap, in which waits may end unseen.
    pub fn forget(&mut self) {
        *self = Self::default();
    }

    fn remove(&mut self, tid: Tid) -> Option<()> {
        let wait = self.waits.remove(&tid)?;
        let disk = self.disks.get_mut(&wait.disk)?;
        disk.waiters -= 1;
        if disk.waiters == 0 {
            self.disks.remove(&wait.disk);
        } else if wait.earlier_ns.is_none() {
            disk.newcomers.retain(|&newcomer| newcomer != tid);
        }
        Some(())
    }
}

impl Disk {
    fn place_of(&mut self, submitter: Submitter, now: Time) -> usize {
        // Any worker may be the one that writes back next.
        let is_write_back = |it: &Submitter| it.flags & submitter::WRITE_BACK != 0;
        let is_same = |known: &Submitter| {
            *known == submitter || is_write_back(known) && is_write_back(&submitter)
        };
        if let Some(index) = self.shares.iter().position(|share| is_same(&share.submitter)) {
            return index;
        }
        let share = Share { submitter, ns: 0, first_served: now, last_served: now };
        if self.shares.len() < MAX_SUBMITTERS {
            self.shares.push(share);
            return self.shares.len() - 1;
        }
        let index = (0..MAX_SUBMITTERS).min_by_key(|&index| self.shares[index].last_served);
        let index = index.unwrap_or_default();
        self.shares[index] = share;
        index
    }
}

impl Wait {
    /// None if the submitter is unknown, or works for the waiter.
    fn rival(&self, submitter: &Submitter) -> Option<ProcessLabel> {
        let has = |flag| submitter.flags & flag != 0;
        let is_own = submitter.process.id.global == self.pid
            || self.reason == Reason::Journal && has(submitter::KERNEL_SYNC);
        let mut who = label(&submitter.process).filter(|_| !is_own)?;
        if has(submitter::WRITE_BACK) {
            who.comm = Name::new(DiskQueue::WRITE_BACK);
        }
        Some(who)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use ktrail_common::reason::Id;

    use super::*;

    fn begin(disks: &mut Disks, at: u64, pid: u32, reason: Reason) {
        disks.begin(Time(at), Tid(pid), &Blocked { disk: 1, pid, ..Blocked::zeroed() }, reason);
    }

    fn complete(disks: &mut Disks, queued: u64, at: u64, pid: u32, flags: u32) {
        let mut done = DiskDone { disk: 1, queued, ..DiskDone::zeroed() };
        (done.submitter.process.id, done.submitter.flags) = (Id { global: pid, local: pid }, flags);
        disks.completed(Time(at), &done);
    }

    fn others(disks: &mut Disks, pid: u32) -> Vec<(u32, u64)> {
        let Some(Kind::DiskQueue(queue)) = disks.end(Tid(pid)) else { panic!("no wait") };
        queue.others.iter().map(|(who, ns)| (who.pid.0, *ns)).collect()
    }

    #[test]
    fn each_waiter_gets_only_the_service_of_others_within_its_own_wait() {
        let disks = &mut Disks::default();
        begin(disks, 100, 1, Reason::DiskRead);
        complete(disks, 0, 110, 7, 0);
        begin(disks, 112, 1, Reason::DiskRead);
        begin(disks, 115, 2, Reason::Journal);
        complete(disks, 0, 130, 7, 0);
        complete(disks, 135, 140, 8, submitter::KERNEL_SYNC);
        complete(disks, 0, 150, 0, 0);
        complete(disks, 100, 152, 1, 0);
        assert_eq!(others(disks, 1), [(7, 30), (8, 5)]);
        assert_eq!(others(disks, 2), [(7, 15), (1, 2)]);
        assert!(!disks.has_waits() && disks.disks.is_empty());
    }

    #[test]
    fn a_steady_submitter_keeps_its_share_among_any_number_of_brief_ones() {
        let disks = &mut Disks::default();
        begin(disks, 0, 1, Reason::DiskRead);
        for round in 0..500 {
            complete(disks, 0, round * 10 + 9, 7, 0);
            complete(disks, 0, round * 10 + 10, 100 + round as u32, 0);
        }
        assert_eq!(disks.disks[&1].shares.len(), MAX_SUBMITTERS);
        let others = others(disks, 1);
        assert!(others[0] == (7, 4500) && others[1..].iter().all(|other| other.1 == 1));
    }
}
