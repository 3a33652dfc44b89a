//! How often each lock was taken and how long it was held, from pthread calls.

use super::{Locks, Times};
use crate::model::{Kind, LockId, Role, Thread, Time, Tracker};

/// A thread that seems to hold more has had them unlocked by others.
const MOST_HELD: usize = 1024;

#[derive(Default)]
pub struct Holding {
    /// With the object's address, and since when. A recursive lock is here once for each level.
    held: Vec<(u64, LockId, Time)>,
    /// Its latest pthread call has made a futex wait.
    pub has_waited: bool,
}

impl Locks {
    pub(super) fn call(&mut self, thread: &Thread, event: &Kind, tracker: &Tracker) {
        let holding = &mut self.live.entry(thread).holding;
        let has_waited = std::mem::take(&mut holding.has_waited);
        match *event {
            Kind::PthreadEnter(call) => match call.function.role() {
                Role::Release => self.release(thread, call.object, tracker.now),
                Role::CondWait => self.release(thread, call.other, tracker.now),
                _ => {}
            },
            Kind::PthreadExit { call, result } => match (call.function.role(), result) {
                (Role::Acquire, 0 | libc::EOWNERDEAD) => {
                    self.acquire(thread, call.object, Some(has_waited), tracker)
                }
                (Role::CondWait, 0 | libc::ETIMEDOUT | libc::EOWNERDEAD) => {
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
            !tracker.in_lock_gap() && self.live.entry(thread).holding.held.len() < MOST_HELD;
        let object = self.object(thread, on);
        object.row.acquired += u64::from(is_chosen && has_waited.is_some());
        object.row.uncontended += u64::from(is_chosen && has_waited == Some(false));
        if is_held {
            object.users += 1;
            self.live.entry(thread).holding.held.push((address, on.id, tracker.now));
        }
    }

    fn release(&mut self, thread: &Thread, address: u64, now: Time) {
        let held = &mut self.live.entry(thread).holding.held;
        let Some(place) = held.iter().rposition(|hold| hold.0 == address) else { return };
        let (_, id, since) = held.remove(place);
        let is_outermost = held.iter().all(|hold| hold.0 != address);
        let Some(object) = self.objects.get_mut(&id) else { return };
        object.users -= 1;
        if let Some((from, to)) = self.selection.clip(since, now).filter(|_| is_outermost) {
            object.row.holds.add(Times::one(to.since(from)));
        }
    }

    pub(super) fn end_holds(&mut self, thread: &Thread, now: Time) {
        while let Some(&(address, ..)) = self.live.entry(thread).holding.held.last() {
            self.release(thread, address, now);
        }
    }

    /// Their releases may be in the gap.
    pub(super) fn forget_holds(&mut self, thread: &Thread) {
        for (_, id, _) in self.live.entry(thread).holding.held.drain(..) {
            self.objects.entry(id).and_modify(|object| object.users -= 1);
        }
    }
}
