//! The table of thread and syscall pairs. It is bounded by a clock: a hand passes over the pairs
//! and evicts one that has not been used since its last pass. That pair's figures go to its
//! syscall's "other" row, so no count is lost.

use std::{mem::take, sync::Arc};

use foldhash::HashMap;
use ktrail_trace::{
    Call, Elapsed, Entry, Errno, Flow, Identity, Observer, Outcome, PerThread, Serial, Syscall,
    Thread, Time, Tracker,
};

use super::{Age, History, Row, Stats};

/// Past this many "other" rows, processes share them, and so do syscalls that have no name.
const MOST_OTHER_ROWS: usize = 4096;

struct Pair {
    serial: Serial,
    syscall: Syscall,
    interval: Stats,
    overall: Arc<History>,
    age: Option<Age>,
    carried_ns: u64,
    used: bool,
    /// Its thread is in the call, and it must stay.
    open: bool,
}

impl Pair {
    fn new(serial: Serial, syscall: Syscall, first_interval: u64) -> Self {
        let (interval, overall) =
            (Stats::default(), Arc::new(History { first_interval, ..History::default() }));
        Self {
            serial,
            syscall,
            interval,
            overall,
            age: None,
            carried_ns: 0,
            used: true,
            open: false,
        }
    }

    fn close(&mut self, who: Arc<Identity>) -> Row {
        let (interval, carried_ns) = (take(&mut self.interval), self.carried_ns);
        if !interval.is_empty() {
            let overall = Arc::make_mut(&mut self.overall);
            overall.stats.merge(&interval);
            overall.most_calls = overall.most_calls.max(interval.calls);
            self.carried_ns = if interval.calls > 0 {
                0
            } else {
                carried_ns.saturating_add(interval.timed.total)
            };
        }
        Row {
            who,
            syscall: self.syscall,
            interval,
            overall: self.overall.clone(),
            age: self.age.take(),
            carried_ns,
        }
    }
}

pub struct Pairs {
    capacity: usize,
    pairs: Vec<Pair>,
    index: HashMap<(Serial, Syscall), usize>,
    /// Each thread that has pairs, and how many.
    owners: HashMap<Serial, (Arc<Identity>, usize)>,
    /// Where each thread's latest pair was.
    latest: PerThread<usize>,
    /// By process and syscall. Those of no one process have serial 0.
    others: HashMap<(Serial, Syscall), (Arc<Identity>, Pair)>,
    open: usize,
    interval: u64,
    /// Pairs that the hand has passed over.
    pub hand: u64,
    pub evicted: u64,
}

impl Pairs {
    /// The table outgrows `capacity` only to keep the calls that are in progress.
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            pairs: Vec::new(),
            index: HashMap::default(),
            owners: HashMap::default(),
            latest: PerThread::default(),
            others: HashMap::default(),
            open: 0,
            interval: 1,
            hand: 0,
            evicted: 0,
        }
    }

    #[inline]
    fn pair(&mut self, thread: &Thread, syscall: Syscall) -> &mut Pair {
        let key = (thread.serial, syscall);
        let mut at = *self.latest.entry(thread);
        if self.pairs.get(at).is_none_or(|pair| (pair.serial, pair.syscall) != key) {
            at = self.index.get(&key).copied().unwrap_or_else(|| self.insert(thread, syscall));
            *self.latest.entry(thread) = at;
        }
        &mut self.pairs[at]
    }

    fn insert(&mut self, thread: &Thread, syscall: Syscall) -> usize {
        self.owners.entry(thread.serial).or_insert_with(|| (Arc::new(thread.identity()), 0)).1 += 1;
        let pair = Pair::new(thread.serial, syscall, self.interval);
        let mut at = self.pairs.len();
        if at < self.capacity.max(2 * self.open + 1) {
            self.pairs.push(pair);
        } else {
            at = self.coldest();
            let cold = std::mem::replace(&mut self.pairs[at], pair);
            self.evict(&cold);
        }
        self.index.insert((thread.serial, syscall), at);
        at
    }

    fn coldest(&mut self) -> usize {
        loop {
            let at = (self.hand % self.pairs.len() as u64) as usize;
            self.hand += 1;
            if !take(&mut self.pairs[at].used) && !self.pairs[at].open {
                return at;
            }
        }
    }

    fn evict(&mut self, cold: &Pair) {
        self.evicted += 1;
        self.index.remove(&(cold.serial, cold.syscall));
        let mut who = Identity::others();
        let has_room = self.others.len() < MOST_OTHER_ROWS;
        if let Some((owner, pairs)) = self.owners.get_mut(&cold.serial) {
            // A server with a thread for each request keeps its own totals.
            if owner.label.tid != owner.label.pid
                && (has_room || self.others.contains_key(&(owner.process, cold.syscall)))
            {
                (who.process, who.label.pid, who.label.cgroup) =
                    (owner.process, owner.label.pid, owner.label.cgroup.clone());
                who.label.container.clone_from(&owner.label.container);
            }
            *pairs -= 1;
            if *pairs == 0 {
                self.owners.remove(&cold.serial);
            }
        }
        let has_own_row =
            has_room || who.process != Serial(0) || cold.syscall.known_name().is_some();
        let syscall = if has_own_row { cold.syscall } else { Syscall { nr: -1, ..cold.syscall } };
        let entry = self.others.entry((who.process, syscall));
        let (_, other) =
            entry.or_insert_with(|| (Arc::new(who), Pair::new(Serial(0), syscall, self.interval)));
        other.interval.merge(&cold.interval);
        other.carried_ns = other.carried_ns.saturating_add(cold.carried_ns);
        Arc::make_mut(&mut other.overall).merge(&cold.overall);
    }

    fn update_owner(&mut self, thread: &Thread) {
        if let Some((who, _)) = self.owners.get_mut(&thread.serial) {
            thread.refresh(who);
        }
    }

    /// Gives a row for every pair, with only its overall figures, once the trace has ended.
    pub fn into_rows(self) -> Vec<Row> {
        let owned = self.pairs.into_iter().map(|pair| (self.owners[&pair.serial].0.clone(), pair));
        let close =
            |(who, mut pair): (_, Pair)| Row { interval: Stats::default(), ..pair.close(who) };
        owned.chain(self.others.into_values()).map(close).collect()
    }

    /// Ends interval `number` at `now`, and gives a row for every pair.
    pub fn close(&mut self, number: u64, now: Time, tracker: &Tracker) -> Vec<Row> {
        for thread in tracker.threads() {
            self.update_owner(thread);
            if let Some(call) = thread.call()
                && let Some(&at) = self.index.get(&(thread.serial, call.syscall))
                && self.pairs[at].open
            {
                self.pairs[at].age = age(call, call.elapsed(now, false));
            }
        }
        self.interval = number + 1;
        let owned =
            self.pairs.iter_mut().map(|pair| pair.close(self.owners[&pair.serial].0.clone()));
        owned.chain(self.others.values_mut().map(|(who, pair)| pair.close(who.clone()))).collect()
    }
}

fn age(call: &Call, elapsed: Elapsed) -> Option<Age> {
    let Elapsed::AtLeast(ns) = elapsed else { return None };
    Some(Age { ns, at_least: call.entry != Entry::Recorded })
}

impl Observer for Pairs {
    #[inline]
    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        let pair = self.pair(thread, call.syscall);
        (pair.used, pair.open) = (true, true);
        pair.interval.begin(call);
        self.open += 1;
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        let pair = self.pair(thread, call.syscall);
        (pair.used, pair.open) = (true, false);
        pair.interval.end(call, outcome);
        if outcome.result.is_none() {
            pair.age = age(call, outcome.elapsed);
        }
        self.open -= 1;
        Ok(())
    }

    fn call_interrupted(&mut self, thread: &Thread, syscall: Syscall, _: Time) -> Flow {
        self.pair(thread, syscall).interval.fail(Errno::INTERRUPTED, 1);
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.update_owner(thread);
        Ok(())
    }
}
