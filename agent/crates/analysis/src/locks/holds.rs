//! How often each lock was taken and how long it was held, from pthread calls.

use ktrail_trace::{Kind, LockId, LockKind, Role, Slot, Thread, Time, Tracker, errno};

use super::{Locks, Times};

/// A thread that seems to hold more has had them unlocked by others.
const MAX_HELD: usize = 1024;

#[derive(Default)]
pub struct Holding {
    /// With the object's address, and since when. A recursive lock is here once for each level.
    held: Vec<(u64, LockId, Time)>,
    /// Its latest pthread call has made a futex wait.
    pub has_waited: bool,
    /// Its open call is unlocking a mutex that this other thread took, and began then.
    unlocking: Option<(Slot, Time)>,
}

impl Locks {
    pub(super) fn call(&mut self, thread: &Thread, event: &Kind, tracker: &Tracker) {
        let holding = &mut self.live.entry(thread).holding;
        let (has_waited, unlocking) =
            (std::mem::take(&mut holding.has_waited), holding.unlocking.take());
        match *event {
            Kind::PthreadEnter(call) => match call.function.role() {
                Role::Release => self.unlock(thread, call.object, tracker),
                Role::CondWait => _ = self.release(thread.slot, call.other, tracker.now),
                _ => {}
            },
            Kind::PthreadExit { call, result } => match (call.function.role(), result) {
                (Role::Release, 0) => {
                    unlocking.and_then(|(taker, at)| self.release(taker, call.object, at));
                }
                _ if !self.selection.thread(thread) => {}
                (Role::Acquire, 0 | errno::EOWNERDEAD) => {
                    self.acquire(thread, call.object, Some(has_waited), tracker)
                }
                (Role::CondWait, 0 | errno::ETIMEDOUT | errno::EOWNERDEAD) => {
                    self.acquire(thread, call.other, None, tracker)
                }
                _ => {}
            },
            _ => {}
        }
    }

    /// A mutex that a condition variable gives back is held, but no call has asked for it.
    fn acquire(
        &mut self,
        thread: &Thread,
        address: u64,
        has_waited: Option<bool>,
        tracker: &Tracker,
    ) {
        let Some(on) = tracker.lock(thread, address) else { return };
        let is_chosen = self.within(tracker.now) == tracker.now;
        let is_held =
            !tracker.in_lock_gap() && self.live.entry(thread).holding.held.len() < MAX_HELD;
        let object = self.object(thread, on);
        object.row.acquired += u64::from(is_chosen && has_waited.is_some());
        object.row.uncontended += u64::from(is_chosen && has_waited == Some(false));
        if is_held {
            object.users += 1;
            object.taker = Some(thread.slot);
            self.live.entry(thread).holding.held.push((address, on.id, tracker.now));
        }
    }

    /// Only some kinds of mutex let one thread unlock another's, so that waits for the result.
    fn unlock(&mut self, thread: &Thread, address: u64, tracker: &Tracker) {
        if self.release(thread.slot, address, tracker.now).is_none() {
            let on = tracker.lock(thread, address).filter(|on| on.lock.kind == LockKind::Mutex);
            let taker = on.and_then(|on| self.objects.get(&on.id)?.taker);
            self.live.entry(thread).holding.unlocking = taker.map(|taker| (taker, tracker.now));
        }
    }

    /// None if that thread did not hold it `at` that time.
    fn release(&mut self, holder: Slot, address: u64, at: Time) -> Option<()> {
        let held = &mut self.live.slot(holder).as_mut()?.holding.held;
        let place = held.iter().rposition(|hold| hold.0 == address && hold.2 <= at)?;
        let (_, id, since) = held.remove(place);
        let is_outermost = held[..place].iter().all(|hold| hold.0 != address);
        let object = self.objects.get_mut(&id)?;
        object.users -= 1;
        if let Some((from, to)) = self.selection.clip(since, at).filter(|_| is_outermost) {
            object.row.holds.add(Times::one(to.since(from)));
        }
        Some(())
    }

    pub(super) fn end_holds(&mut self, thread: &Thread, now: Time) {
        while let Some(&(address, ..)) = self.live.entry(thread).holding.held.last() {
            self.release(thread.slot, address, now);
        }
    }

    /// Their releases may be in the gap.
    pub(super) fn forget_holds(&mut self, thread: &Thread) {
        for (_, id, _) in self.live.entry(thread).holding.held.drain(..) {
            self.objects.entry(id).and_modify(|object| object.users -= 1);
        }
    }
}
