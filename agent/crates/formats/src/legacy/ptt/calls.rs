//! What calls and returns tell of the insides of mutexes and barriers.

use foldhash::HashMap;
use ktrail_trace::{LockKind, PthreadCall, Role, Serial, Thread, errno};

use super::Inner;

/// Past this many held mutexes, or barriers, what is known of them is learnt anew.
const MOST_OBJECTS: usize = 1 << 16;

/// An event, with its object and its count.
pub type Change = (Inner, u64, u64);

/// A process and an address.
type Place = (Serial, u64);

struct Hold {
    by: Serial,
    depth: u64,
}

struct Barrier {
    parties: u64,
    reached: u64,
    passed: u64,
}

#[derive(Default)]
pub struct Objects {
    held: HashMap<Place, Hold>,
    barriers: HashMap<Place, Barrier>,
    /// By thread, while it unlocks a mutex that it is not known to hold: who is.
    doubtful: HashMap<Serial, Option<Serial>>,
}

impl Objects {
    pub fn enter(&mut self, thread: &Thread, call: &PthreadCall) -> Option<Change> {
        let place = (thread.process, call.object);
        match (call.function.lock_kind()?, call.function.role()) {
            (LockKind::Mutex, Role::Acquire) => Some((Inner::MutexRequired, call.object, 0)),
            // The next holder may return from its lock before this unlock does, so it counts now.
            (LockKind::Mutex, Role::Release) => self.release(thread, call.object).or_else(|| {
                self.doubtful.insert(thread.serial, self.held.get(&place).map(|hold| hold.by));
                None
            }),
            (_, Role::CondWait) => self.release(thread, call.other).or_else(|| {
                let is_unknown = !self.held.contains_key(&(thread.process, call.other));
                is_unknown.then_some((Inner::MutexFree, call.other, 0))
            }),
            _ if call.function.name() == "pthread_barrier_wait" => {
                let barrier = self.barriers.get_mut(&place)?;
                barrier.reached = barrier.reached % barrier.parties + 1;
                Some((Inner::BarrierReached, call.object, barrier.parties - barrier.reached))
            }
            _ => None,
        }
    }

    pub fn leave(&mut self, thread: &Thread, call: &PthreadCall, result: i32) -> Option<Change> {
        let place = (thread.process, call.object);
        if self.held.len().max(self.barriers.len()) >= MOST_OBJECTS {
            *self = Self::default();
        }
        match (call.function.lock_kind()?, call.function.role(), result) {
            (LockKind::Mutex, Role::Acquire, 0 | errno::EOWNERDEAD) => {
                Some(self.acquire(thread, call.object))
            }
            (_, Role::CondWait, 0 | errno::EOWNERDEAD | errno::ETIMEDOUT) => {
                Some(self.acquire(thread, call.other))
            }
            (LockKind::Mutex, Role::Release, _) => {
                let holder = self.doubtful.remove(&thread.serial)?;
                let is_freed = result == 0 && holder == self.held.get(&place).map(|hold| hold.by);
                is_freed.then(|| {
                    self.held.remove(&place);
                    (Inner::MutexFree, call.object, 0)
                })
            }
            // It is set up or destroyed.
            (LockKind::Mutex, Role::Other, 0) => self.held.remove(&place).and(None),
            (LockKind::Barrier, Role::Count, 0) if call.other > 0 => {
                let barrier = Barrier { parties: call.other, reached: 0, passed: 0 };
                self.barriers.insert(place, barrier).and(None)
            }
            _ if call.function.name() == "pthread_barrier_wait" => {
                let barrier = self.barriers.get_mut(&place)?;
                barrier.passed = barrier.passed % barrier.parties + 1;
                Some((Inner::BarrierPassed, call.object, barrier.passed))
            }
            (LockKind::Barrier, Role::Other, 0) => self.barriers.remove(&place).and(None),
            _ => None,
        }
    }

    pub fn thread_ended(&mut self, thread: &Thread) {
        self.doubtful.remove(&thread.serial);
    }

    /// The process runs a new program.
    pub fn forget(&mut self, process: Serial) {
        self.held.retain(|place, _| place.0 != process);
        self.barriers.retain(|place, _| place.0 != process);
    }

    fn acquire(&mut self, thread: &Thread, mutex: u64) -> Change {
        let by = thread.serial;
        let hold = self.held.entry((thread.process, mutex)).or_insert(Hold { by, depth: 0 });
        *hold = Hold { by, depth: if hold.by == by { hold.depth + 1 } else { 1 } };
        (if hold.depth == 1 { Inner::MutexTaken } else { Inner::MutexDeeper }, mutex, hold.depth)
    }

    /// None unless the thread is known to hold the mutex.
    fn release(&mut self, thread: &Thread, mutex: u64) -> Option<Change> {
        let place = (thread.process, mutex);
        let hold = self.held.get_mut(&place).filter(|hold| hold.by == thread.serial)?;
        hold.depth -= 1;
        if hold.depth > 0 {
            return Some((Inner::MutexShallower, mutex, hold.depth));
        }
        self.held.remove(&place);
        Some((Inner::MutexFree, mutex, 0))
    }
}
