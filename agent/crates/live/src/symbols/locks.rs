//! Names a lock from its variable, and tells its kind from the stack of a thread that waits on it.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{Kind, Lock, LockKind, Name, Object, StackId, Symbols, Tid, is_c_library};

use super::{spaces::Space, stacks::Stacks};
use crate::capture::{RawStack, RawWait};

const MOST_KNOWN: usize = 1 << 16;
/// A lock's own functions are within this many frames of the futex call.
const DEPTH: usize = 10;

/// How the names of functions start, once their underscores are gone.
const FUNCTIONS: [(&str, LockKind); 14] = [
    ("lll_lock_wait", LockKind::Mutex),
    ("pthread_mutex_", LockKind::Mutex),
    ("pthread_cond_", LockKind::Cond),
    ("pthread_rwlock_", LockKind::RwLock),
    ("pthread_barrier_", LockKind::Barrier),
    ("pthread_join", LockKind::Join),
    ("pthread_clockjoin", LockKind::Join),
    ("new_sem_wait", LockKind::Semaphore),
    ("sem_wait", LockKind::Semaphore),
    ("sem_timedwait", LockKind::Semaphore),
    ("sem_clockwait", LockKind::Semaphore),
    ("std::sys::sync::mutex::", LockKind::Mutex),
    ("std::sys::sync::rwlock::", LockKind::RwLock),
    ("std::sys::sync::condvar::", LockKind::Cond),
];

#[derive(Default)]
pub struct Locks {
    /// By process, program and word.
    known: HashMap<(Tid, u64, u64), Arc<Lock>>,
    /// What has been defined so far.
    pub symbols: Symbols,
    callers: HashMap<StackId, Caller>,
}

/// What made a futex call.
#[derive(Clone, Copy)]
enum Caller {
    Posix(LockKind),
    /// With how far into its object the word lies.
    Rust(LockKind, u64),
    /// One of glibc's functions that it does not export.
    Unnamed,
    Other,
}

impl Locks {
    /// `guess` is what the capture could tell.
    pub fn name(
        &mut self,
        (pid, space): (Tid, &Space),
        word: u64,
        guess: &Lock,
        stacks: &mut Stacks,
        defined: &mut Vec<Kind>,
    ) -> Arc<Lock> {
        let key = (pid, space.serial, word);
        let Lock { address, kind, .. } = *guess;
        let agrees = |known: &&Arc<Lock>| {
            kind == LockKind::Futex && known.kind != kind
                || (known.address, known.kind) == (address, kind)
        };
        if let Some(known) = self.known.get(&key).filter(agrees) {
            return known.clone();
        }
        let (file, symbol) = stacks.variable(space, address, defined).unwrap_or_default();
        let symbol = match symbol {
            _ if kind == LockKind::Gil => Name::new("GIL"),
            Some((name, 0)) => name,
            Some((name, offset)) => {
                Name::new([name.bytes(), format!("+{offset:#x}").as_bytes()].concat())
            }
            None => Name::default(),
        };
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        let lock = Arc::new(Lock { address, kind, symbol, internal: is_c_library(&file) });
        self.known.insert(key, lock.clone());
        lock
    }

    /// The object that the wait is on, if its stack tells something new of that.
    pub fn recognise(&mut self, raw: &RawStack, space: &Space, stack: StackId) -> Option<Lock> {
        let wait = raw.wait?;
        let caller = *self.callers.entry(stack).or_insert_with(|| caller(&self.symbols, stack));
        let (address, kind) = match caller {
            Caller::Posix(LockKind::Cond) | Caller::Unnamed if wait.is_like_mutex() => {
                (wait.start(LockKind::Mutex), LockKind::Mutex)
            }
            Caller::Unnamed if wait.is_like_semaphore() => (wait.word, LockKind::Semaphore),
            Caller::Posix(LockKind::Cond) => (condition_variable(raw, &wait), LockKind::Cond),
            Caller::Posix(kind) => (wait.start(kind), kind),
            Caller::Rust(kind, offset) => (wait.word.wrapping_sub(offset), kind),
            Caller::Unnamed | Caller::Other => return None,
        };
        let known = self.known.get(&(raw.pid, space.serial, wait.word));
        // The GIL is made of condition variables and mutexes.
        known.is_none_or(|known| ![kind, LockKind::Gil].contains(&known.kind)).then(|| Lock {
            address,
            kind,
            ..Lock::default()
        })
    }
}

fn caller(symbols: &Symbols, stack: StackId) -> Caller {
    let named = symbols.levels(stack).take(DEPTH).find_map(|level| {
        let name = level.frame.function.text();
        let name = name.trim_start_matches("__GI_").trim_start_matches(['_', '<']);
        let (_, kind) = FUNCTIONS.iter().find(|function| name.starts_with(function.0))?;
        Some(match name.starts_with("std::") {
            true => Caller::Rust(*kind, if name.ends_with("write_contended") { 4 } else { 0 }),
            false => Caller::Posix(*kind),
        })
    });
    let is_unnamed =
        symbols.levels(stack).next().is_some_and(|level| !level.is_named && is_glibc(level.object));
    named.unwrap_or(if is_unnamed { Caller::Unnamed } else { Caller::Other })
}

/// musl's waits mean other things: its join, for one, has the arguments of glibc's mutex.
fn is_glibc(object: &Object) -> bool {
    let name = object.file_name();
    is_c_library(&name) && name.bytes() != b"libc.so" && !name.bytes().starts_with(b"ld-musl-")
}

/// Its two words lie at an offset that differs between builds, but a waiter keeps the object's
/// address on its stack.
fn condition_variable(raw: &RawStack, wait: &RawWait) -> u64 {
    let words = wait.word & !7;
    let frames =
        raw.memory.get(raw.registers.sp.wrapping_sub(raw.base) as usize..).unwrap_or_default();
    let mut values = frames.as_chunks().0.iter().take(64).map(|bytes| u64::from_ne_bytes(*bytes));
    values.find(|value| matches!(words.wrapping_sub(*value), 32 | 40)).unwrap_or(words)
}
