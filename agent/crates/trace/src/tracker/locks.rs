//! Futex waits: which object each is on, and who holds that.

use std::sync::Arc;

use foldhash::HashMap;

use super::Tracker;
use crate::{
    Event, FutexWait, Kind, Lock, LockId, LockKind, LockRef, LockWait, Observer, Peer, Slot,
    Thread, Tid, WaitEnd,
};

/// Past this many words in one process, what is known of them is learnt anew.
const MOST_WORDS: usize = 1 << 14;

/// The futex words of one running program.
pub(super) struct Words {
    pub space: u64,
    pub known: HashMap<u64, LockRef>,
}

impl Tracker {
    pub(super) fn apply_lock_event(
        &mut self,
        event: &Event,
        observer: &mut impl Observer,
    ) -> Option<()> {
        let slot = self.resolve(event.tid)?;
        match event.kind {
            Kind::FutexWait(futex) => self.futex_wait(slot, futex, observer),
            Kind::FutexEnd { result, waker } => {
                let waker = self.latest(waker).map(|waker| waker.0);
                self.end_lock_wait(slot, Some(result), waker, observer);
            }
            Kind::WaitSite { stack } => {
                let thread = &mut self.threads[slot.0];
                if thread.waiting.is_some() {
                    // One from the switch itself has the kernel's frames too.
                    thread.stack.get_or_insert(stack);
                }
                thread.lock_wait.as_mut()?.stack = Some(stack)
            }
            Kind::Lock { word, ref lock } => {
                let on = self.learn(slot, word, Some(lock));
                self.threads[slot.0]
                    .lock_wait
                    .as_mut()
                    .filter(|wait| wait.futex.word == word)?
                    .on = on;
            }
            Kind::PthreadEnter(call) | Kind::PthreadExit { call, .. } => {
                self.threads[slot.0].pthread_call =
                    matches!(event.kind, Kind::PthreadEnter(_)).then_some(call);
                let kind = call.function.lock_kind().filter(|_| call.object != 0)?;
                self.learn_kind(slot, call.object, call.object, kind);
            }
            Kind::ThreadPointer { address } => self.threads[slot.0].pointer = address,
            _ => {}
        }
        None
    }

    /// What is known of a futex word, or of an object of a pthread call, in the thread's process.
    pub fn lock(&self, thread: &Thread, word: u64) -> Option<&LockRef> {
        self.words.get(&thread.process)?.known.get(&word)
    }

    /// Whether futex and pthread events may be missing at the present time.
    pub fn in_lock_gap(&self) -> bool {
        self.lock_gap.is_some_and(|until| self.now <= until)
    }

    /// A word that turns out to be of another kind than it was belongs to a new object.
    fn learn(&mut self, slot: Slot, word: u64, lock: Option<&Arc<Lock>>) -> LockRef {
        let mut next = || {
            self.lock_ids += 1;
            self.lock_ids
        };
        let new_words = || Words { space: next(), known: HashMap::default() };
        let words = self.words.entry(self.threads[slot.0].process).or_insert_with(new_words);
        if words.known.len() >= MOST_WORDS {
            words.known.clear();
        }
        let known = words.known.entry(word).or_insert_with(|| {
            let lock = Arc::new(Lock { address: word, ..Lock::default() });
            LockRef { id: LockId(next()), space: words.space, lock }
        });
        match lock {
            Some(lock) if lock.kind == LockKind::Futex && known.lock.kind != lock.kind => {
                let Lock { address, kind, .. } = *known.lock;
                known.lock = Arc::new(Lock { address, kind, ..Lock::clone(lock) });
            }
            Some(lock) => {
                if ![LockKind::Futex, lock.kind].contains(&known.lock.kind) {
                    known.id = LockId(next());
                }
                known.lock = lock.clone();
            }
            None => {}
        }
        known.clone()
    }

    fn learn_kind(&mut self, slot: Slot, word: u64, address: u64, kind: LockKind) -> LockRef {
        let known = self.learn(slot, word, None);
        if (known.lock.address, known.lock.kind) == (address, kind) {
            return known;
        }
        self.learn(slot, word, Some(&Arc::new(Lock { address, kind, ..Lock::clone(&known.lock) })))
    }

    /// The live thread that a lock in the memory of `waiter` means by `id`.
    fn owner(&self, waiter: &Thread, id: Tid) -> Option<Peer> {
        let owner = match waiter.info.ns_tid {
            None => self.thread(id),
            Some(_) => {
                let mut threads = self
                    .processes
                    .get(&waiter.info.pid)?
                    .threads
                    .iter()
                    .map(|slot| &self.threads[slot.0]);
                threads.find(|thread| thread.info.ns_tid == Some(id))
            }
        };
        // A lock that processes share may be held in any of them, but never by the kernel.
        owner.filter(|owner| owner.info.traced && !owner.info.kernel).map(Thread::peer)
    }

    fn futex_wait(&mut self, slot: Slot, futex: FutexWait, observer: &mut impl Observer) {
        let (now, thread) = (self.now, &self.threads[slot.0]);
        let holder = futex.owner.and_then(|(_, id)| self.owner(thread, id));
        let within = thread.pthread_call.and_then(|call| call.object_around(futex.word));
        // Only the capture can tell where the word lies in musl's mutex, or in the GIL.
        let known = self.lock(thread, futex.word).map(|known| &known.lock);
        let claimed = futex.owner.filter(|_| holder.is_some()).map(|(kind, _)| {
            match known.map(|known| (known.address, known.kind)) {
                // A thread that is ending takes the GIL's own mutex as any other.
                Some(gil @ (_, LockKind::Gil)) => gil,
                Some(mutex @ (_, LockKind::Mutex)) if kind == LockKind::Mutex => mutex,
                _ => (kind.start(futex.word), kind),
            }
        });
        let on = match within.or(claimed) {
            Some((address, kind)) => self.learn_kind(slot, futex.word, address, kind),
            None => self.learn(slot, futex.word, None),
        };
        if let Some(wait) = &mut self.threads[slot.0].lock_wait
            && futex.found
            && wait.futex.word == futex.word
        {
            (wait.on, wait.futex, wait.holder) = (on, futex, holder);
            wait.looks = Some((wait.looks.map_or(now, |looks| looks.0), now));
            return;
        }
        self.end_lock_wait(slot, None, None, observer);
        let looks = futex.found.then_some((now, now));
        self.threads[slot.0].lock_wait = Some(LockWait {
            on,
            futex,
            since: now,
            began_earlier: futex.found,
            holder,
            looks,
            stack: None,
        });
        if self.in_lock_gap() {
            self.end_lock_wait(slot, None, None, observer);
        }
    }

    pub(super) fn end_lock_wait(
        &mut self,
        slot: Slot,
        result: Option<i64>,
        waker: Option<Peer>,
        observer: &mut impl Observer,
    ) {
        let thread = &mut self.threads[slot.0];
        if let Some(mut wait) = thread.lock_wait.take() {
            // Another waiter's stack may have told more of the object since.
            let known =
                self.words.get(&thread.process).and_then(|words| words.known.get(&wait.futex.word));
            if let Some(known) = known.filter(|known| known.id == wait.on.id) {
                wait.on.lock.clone_from(&known.lock);
            }

            self.halt.note(observer.lock_wait_ended(
                thread,
                &wait,
                &WaitEnd { at: self.now, result, waker },
            ));
        }
    }
}

impl LockWait {
    /// Events that tell a new tracker of this wait. Only an owner that a look has confirmed is kept.
    pub(super) fn restated(&self) -> impl Iterator<Item = Kind> {
        let owner = self.futex.owner.filter(|_| self.looks.is_some());
        let lock = Kind::Lock { word: self.futex.word, lock: self.on.lock.clone() };
        [lock, Kind::FutexWait(FutexWait { found: true, owner, ..self.futex })]
            .into_iter()
            .chain(self.stack.map(|stack| Kind::WaitSite { stack }))
    }
}
