//! Who waited for which lock and for how long, who held it, and where.

pub mod board;
pub mod deadlock;
mod holds;
mod queue;
mod row;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeMap};

use deadlock::{Deadlock, cycle_through};
use foldhash::{HashMap, HashSet};
use queue::Queue;
pub use row::{Evidence, Row, Times};

use ktrail_trace::{
    Event, Flow, Kind, Lock, LockId, LockKind, LockRef, LockWait, Name, Observer, PerThread,
    Selection, Slot, StackId, Thread, ThreadLabel, Time, Tracker, WaitEnd,
};

use crate::{tally::Tally, why::diagnosis::is_in_java_monitor};

/// Past this many, the half with the least waiting is added up by kind.
const MAX_OBJECTS: usize = 1 << 14;
const MAX_DEADLOCKS: usize = 1000;

#[derive(Default)]
struct Object {
    row: Row,
    /// Set once the object has shown itself to be a glibc mutex.
    queue: Option<Queue>,
    /// Open waits and holds.
    users: u64,
    /// Who took it last.
    taker: Option<Slot>,
}

/// One thread's waiting.
#[derive(Clone, Default)]
pub struct Waiter {
    pub label: ThreadLabel,
    /// On anything but condition variables.
    pub waits: Times,
    pub idle: Times,
    pub objects: Tally<LockId, 16>,
}

#[derive(Default)]
struct Live {
    waiter: Waiter,
    open: Option<Open>,
    holding: holds::Holding,
}

#[derive(Clone, Copy)]
struct Open {
    object: LockId,
    since: Time,
    is_queued: bool,
    /// It was found after a gap, and may have been counted before that.
    is_recounted: bool,
}

/// It applies the selection itself, since a holder need not be among the chosen threads.
#[derive(Default)]
pub struct Locks {
    selection: Selection,
    objects: HashMap<LockId, Object>,
    others: BTreeMap<LockKind, Row>,
    /// The size at which `objects` is next cut down.
    limit: usize,
    live: PerThread<Live>,
    /// The stacks that wait to enter a Java monitor.
    monitor_stacks: HashSet<StackId>,
    /// The threads that waited and have ended.
    pub waiters: Vec<Waiter>,
    pub deadlocks: Vec<Deadlock>,
}

impl Locks {
    pub fn new(selection: Selection) -> Self {
        Self { selection, limit: MAX_OBJECTS, ..Self::default() }
    }

    /// A row for each object, the most waiting first. An object may have several futex words.
    pub fn rows(&self) -> Vec<Row> {
        let mut merged: BTreeMap<_, Row> = BTreeMap::new();
        for Object { row, .. } in self.objects.values() {
            let key = (row.space, row.lock.address, row.lock.kind);
            merged.entry(key).and_modify(|known| known.merge(row)).or_insert_with(|| row.clone());
        }
        let mut rows: Vec<_> = merged.into_values().chain(self.others.values().cloned()).collect();
        rows.retain(|row| row.waits != Times::default() || row.acquired > 0);
        rows.sort_by_key(|row| Reverse((row.waits.ns, row.holds.ns)));
        rows
    }

    pub fn row(&self, id: LockId) -> Option<&Row> {
        Some(&self.objects.get(&id)?.row)
    }

    fn within(&self, time: Time) -> Time {
        time.max(self.selection.from).min(self.selection.to)
    }

    fn object(&mut self, thread: &Thread, on: &LockRef) -> &mut Object {
        if self.objects.len() >= self.limit {
            self.fold();
        }
        let row = || Row {
            pid: thread.info.pid,
            space: on.space,
            lock: on.lock.clone(),
            ..Row::default()
        };
        self.objects.entry(on.id).or_insert_with(|| Object { row: row(), ..Object::default() })
    }

    fn fold(&mut self) {
        let unused = self.objects.iter().filter(|(_, object)| object.users == 0);
        let mut unused: Vec<_> =
            unused.map(|(&id, object)| (object.row.waits.ns, object.row.holds.ns, id)).collect();
        unused.sort_unstable();
        for Object { row, .. } in
            unused.iter().take(MAX_OBJECTS / 2).filter_map(|entry| self.objects.remove(&entry.2))
        {
            self.others
                .entry(row.lock.kind)
                .or_insert_with(|| Row::others(row.lock.kind))
                .merge(&row);
        }
        self.limit = MAX_OBJECTS.max(self.objects.len() + MAX_OBJECTS / 2);
    }

    fn begin(&mut self, thread: &Thread, wait: &LockWait, tracker: &Tracker) {
        let since = self.within(wait.since);
        let object = self.object(thread, &wait.on);
        if wait.holder.is_some() && wait.on.lock.kind == LockKind::Mutex {
            object.queue.get_or_insert_default();
        }
        object.queue.iter_mut().for_each(|queue| queue.join(since));
        object.users += 1;
        let is_recounted = wait.began_earlier && tracker.meta.breaks_locks(tracker.lost);
        let open =
            Open { object: wait.on.id, since, is_queued: object.queue.is_some(), is_recounted };
        self.live.entry(thread).open = Some(open);
    }

    fn look_for_deadlock(&mut self, thread: &Thread, tracker: &Tracker) {
        if self.deadlocks.len() < MAX_DEADLOCKS
            && let Some(deadlock) = cycle_through(tracker, thread)
            && deadlock.since() <= self.selection.to
            && let mut members = deadlock.links.iter().flat_map(|it| tracker.thread(it.thread.tid))
            && members.any(|member| self.selection.thread(member))
            && self.deadlocks.iter_mut().all(|known| known.link(thread).is_none())
        {
            self.deadlocks.push(deadlock);
        }
    }
}

/// A Java thread waits for any monitor on a condition variable of its own. The kernel does not see
/// which monitor that is, so all those of a process are one lock.
fn on_java_monitors(wait: &LockWait) -> LockWait {
    let lock =
        Lock { kind: LockKind::Mutex, symbol: Name::new("Java monitors"), ..Lock::default() };
    let on = LockRef { id: LockId(!wait.on.space), space: wait.on.space, lock: lock.into() };
    LockWait { on, ..wait.clone() }
}

impl Observer for Locks {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let thread = || tracker.thread(event.tid);
        match &event.kind {
            Kind::FutexWait(futex) => {
                let Some(thread) = thread() else { return Ok(()) };
                self.deadlocks.iter_mut().for_each(|known| known.wait_began(thread, futex.word));
                if futex.found {
                    self.look_for_deadlock(thread, tracker);
                }
                if self.selection.thread(thread) {
                    let live = self.live.entry(thread);
                    live.holding.has_waited = true;
                    if let (None, Some(wait)) = (live.open, &thread.lock_wait) {
                        self.begin(thread, wait, tracker);
                    }
                }
            }
            Kind::FutexWake { word, .. } => {
                let now = self.within(tracker.now);
                if let Some(thread) = thread()
                    && let Some(Object { row, queue: Some(queue), .. }) =
                        tracker.lock(thread, *word).and_then(|on| self.objects.get_mut(&on.id))
                    && let ns @ 1.. = queue.release(now, thread.peer())
                {
                    row.holders.add((thread.peer(), Evidence::Holder), ns);
                }
            }
            Kind::Lock { word, .. } => {
                if let Some(on) = thread().and_then(|thread| tracker.lock(thread, *word))
                    && let Some(object) = self.objects.get_mut(&on.id)
                {
                    object.row.lock = on.lock.clone();
                }
            }
            &Kind::Stack { id, .. } => {
                self.monitor_stacks.remove(&id);
                self.monitor_stacks.extend(is_in_java_monitor(&tracker.symbols, id).then_some(id));
            }
            Kind::PthreadEnter(_) | Kind::PthreadExit { .. } => {
                if let Some(thread) = thread() {
                    self.call(thread, &event.kind, tracker);
                }
            }
            Kind::Loss(loss) if tracker.meta.breaks_locks(loss.counts) => {
                tracker.threads().for_each(|thread| self.forget_holds(thread))
            }
            _ => {}
        }
        Ok(())
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        let is_monitor = wait.stack.is_some_and(|stack| self.monitor_stacks.contains(&stack));
        let monitor = is_monitor.then(|| on_java_monitors(wait));
        let wait = monitor.as_ref().unwrap_or(wait);
        let got_it = end.result.is_some_and(|result| result >= 0) || !end.slept();
        self.deadlocks.retain_mut(|deadlock| deadlock.outlasts(thread, wait, got_it));
        let at = self.within(end.at);
        let is_chosen =
            self.selection.clip(wait.since, end.at).is_some() && self.selection.thread(thread);
        let open = self.live.entry(thread).open.take();
        // One that began in a gap ends at once, before its event is seen.
        let Some(mut open) = open.or_else(|| {
            is_chosen.then(|| self.object(thread, &wait.on).users += 1)?;
            Some(Open {
                object: wait.on.id,
                since: at,
                is_queued: false,
                is_recounted: wait.began_earlier,
            })
        }) else {
            return Ok(());
        };
        let Some(Object { queue, users, .. }) = self.objects.get_mut(&open.object) else {
            return Ok(());
        };
        *users -= 1;
        let release =
            queue.as_mut().filter(|_| open.is_queued).and_then(|queue| queue.leave(open.since));
        let ns = at.since(open.since);
        if ns == 0 && !is_chosen {
            return Ok(());
        }
        // Its stack has shown that the memory holds another object by now.
        if wait.on.id != open.object && release.is_none() {
            self.object(thread, &wait.on);
            (open.object, open.is_queued) = (wait.on.id, false);
        }
        let Some(Object { row, .. }) = self.objects.get_mut(&open.object) else { return Ok(()) };
        if wait.on.id == open.object {
            row.lock = wait.on.lock.clone();
        }
        let by_waker = if open.is_queued { Evidence::Holder } else { Evidence::Waker };
        let (waker, holder) = (
            end.waker.map(|waker| (waker, by_waker)),
            wait.holder.map(|holder| (holder, Evidence::Holder)),
        );
        let blamed = match release {
            Some((_, releaser)) if got_it => waker.or(Some((releaser, Evidence::Holder))),
            Some((released, _)) => {
                holder.filter(|_| wait.looks.is_some_and(|looks| looks.1 > released))
            }
            None => holder.or(waker),
        };
        if let Some(blamed) = blamed {
            row.holders.add(blamed, release.map_or(ns, |release| at.since(release.0)));
        }
        let times = Times { count: u64::from(!open.is_recounted), ..Times::one(ns) };
        row.waits.add(times);
        row.unslept += times.count * u64::from(!end.slept());
        row.unfinished += times.count * u64::from(end.result.is_none());
        row.waiters.add(thread.peer(), ns);
        wait.stack.into_iter().for_each(|stack| row.sites.add(stack, ns));
        let waiter = &mut self.live.entry(thread).waiter;
        if row.lock.kind == LockKind::Cond {
            waiter.idle.add(times);
        } else {
            waiter.waits.add(times);
            waiter.objects.add(open.object, ns);
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        self.end_holds(thread, at);
        let waiter =
            self.live.take(thread).map(|live| Waiter { label: thread.label(), ..live.waiter });
        self.waiters
            .extend(waiter.filter(|waiter| (waiter.waits, waiter.idle) != Default::default()));
        Ok(())
    }
}
