//! Tells waits for locks from waits for work in a trace that has only the futex calls' arguments.
//!
//! Some arguments are those of a lock and of nothing else. But glibc's rwlock, its timed mutex and
//! Rust's mutex wait for 2 or 3 just as a condition variable does whose count has reached that, and
//! as glibc's join does from 2.43 on. Those need more evidence.

use foldhash::HashSet;
use ktrail_common::{
    config::role,
    futex::{Operation, Shape},
};
use ktrail_trace::{
    Call, Entry, FlagSet, PerThread, Serial, Thread, Time, Traits, Waker,
    constants::{CLONE_PARENT_SETTID, CLONE_THREAD},
};

const MOST_WORDS: usize = 1 << 16;
/// From the thread id that musl has `clone` fill in to the state that a join waits on.
const MUSL_TID_TO_STATE: u64 = 8;

/// A process, and an address in it that is a multiple of 8. A condition variable alternates between
/// the two futex words there.
pub type WordPair = (Serial, u64);

pub enum Verdict {
    Lock,
    /// It is a lock unless [`Futexes::is_no_lock`] comes to say otherwise.
    LockSoFar(WordPair),
    Other,
}

#[derive(Default)]
pub struct Futexes {
    /// Words that were waited on as no lock is, or that belong to a thread's descriptor.
    not_locks: HashSet<WordPair>,
    /// The trace shows these processes from their exec on, so it has each counter from 0.
    seen_from_start: HashSet<Serial>,
    /// When each thread was last woken by one that was in a futex call.
    handed_over: PerThread<Time>,
}

impl Futexes {
    pub fn execed(&mut self, thread: &Thread) {
        self.seen_from_start.insert(thread.process);
    }

    #[inline]
    pub fn waking(&mut self, waker: &Thread, target: &Thread, at: Time) {
        if waker.call().is_some_and(|call| call.syscall.has(Traits::FUTEX)) {
            *self.handed_over.slot(target.slot) = Some(at);
        }
    }

    pub fn thread_ended(&mut self, thread: &Thread) {
        self.handed_over.take(thread);
        if thread.tid == thread.info.pid {
            self.seen_from_start.remove(&thread.process);
        }
    }

    /// The waits that showed a word to be a counter may be among the lost events.
    pub fn lost_calls(&mut self) {
        self.seen_from_start.clear();
    }

    /// musl's join has the very arguments of glibc's mutex, but its word follows from the `clone`.
    pub fn cloned(&mut self, thread: &Thread, call: &Call) {
        if let Some(flags) = call.flags(FlagSet::CloneFlags)
            && let Some(parent_tid) = call.arg("parent_tidptr")
            && flags & CLONE_PARENT_SETTID != 0
            && flags & CLONE_THREAD != 0
        {
            self.rule_out((thread.process, parent_tid.wrapping_add(MUSL_TID_TO_STATE)));
        }
    }

    fn rule_out(&mut self, pair: WordPair) {
        if self.not_locks.len() < MOST_WORDS {
            self.not_locks.insert(pair);
        }
    }

    pub fn is_no_lock(&self, pair: WordPair) -> bool {
        self.not_locks.contains(&pair)
    }

    /// `thread` has slept in `call`, until `waker` if the trace has that.
    pub fn judge(&mut self, thread: &Thread, call: &Call, waker: Option<Waker>) -> Verdict {
        let argument = |index| call.args.get(index).copied().unwrap_or_default();
        let operation = Operation::of(role::FUTEX, argument);
        let Some(Operation::Wait(wait)) = operation.filter(|_| call.syscall.has(Traits::FUTEX))
        else {
            return Verdict::Other;
        };
        let (word, pair) = (argument(0), (thread.process, argument(0) & !7));
        // A 32-bit program's mutex is aligned only to 4 bytes.
        match wait.shape(word.is_multiple_of(8) || call.syscall.abi.is_32_bit()) {
            Some(Shape::PriorityInheriting | Shape::MuslLock) => Verdict::Lock,
            Some(Shape::Mutex) if self.is_no_lock(pair) => Verdict::Other,
            Some(Shape::Mutex) => Verdict::Lock,
            Some(Shape::LockOrCounter) => {
                // A join is a shared wait, and is ended by an exit rather than by a futex call.
                let is_known = self.seen_from_start.contains(&thread.process) && !wait.is_shared();
                let waker = waker.filter(|waker| waker.thread.is_some());
                let is_handed_over = call.entry == Entry::Recorded
                    && waker.is_some_and(|waker| self.handed_over.get(thread) == Some(&waker.at));
                if is_known || is_handed_over { Verdict::LockSoFar(pair) } else { Verdict::Other }
            }
            None => {
                if wait.is_like_counter() {
                    self.rule_out(pair);
                }
                Verdict::Other
            }
        }
    }
}
