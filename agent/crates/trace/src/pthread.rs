//! The POSIX thread functions that can be probed, and their calls.

use serde::{Deserialize, Serialize};

use crate::LockKind;

/// PTT's groups of functions, and one more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PthreadLevel {
    Thread,
    Mutex,
    Cond,
    Barrier,
    Sem,
    Rwlock,
}

impl PthreadLevel {
    pub const ALL: [Self; 6] =
        [Self::Thread, Self::Mutex, Self::Cond, Self::Barrier, Self::Sem, Self::Rwlock];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Acquire,
    Release,
    /// It lets go of the mutex in `other`, and has that again when it returns.
    CondWait,
    /// It sets up its object with the count in `other`.
    Count,
    /// Its object is what it returns, and 0 until then.
    Open,
    /// It has no object.
    Unlink,
    Other,
}

/// A function's place here is its code in a trace. The first 22 are those that PTT traced.
const FUNCTIONS: [(&str, PthreadLevel, Role); 43] = {
    use PthreadLevel::*;
    use Role::*;
    [
        ("pthread_create", Thread, Other),
        ("pthread_join", Thread, Other),
        ("pthread_cancel", Thread, Other),
        ("pthread_mutex_init", Mutex, Other),
        ("pthread_mutex_lock", Mutex, Acquire),
        ("pthread_mutex_unlock", Mutex, Release),
        ("pthread_mutex_destroy", Mutex, Other),
        ("pthread_barrier_init", Barrier, Count),
        ("pthread_barrier_wait", Barrier, Other),
        ("pthread_barrier_destroy", Barrier, Other),
        ("pthread_cond_init", Cond, Other),
        ("pthread_cond_wait", Cond, CondWait),
        ("pthread_cond_signal", Cond, Other),
        ("pthread_cond_broadcast", Cond, Other),
        ("pthread_cond_destroy", Cond, Other),
        ("sem_init", Sem, Count),
        ("sem_open", Sem, Open),
        ("sem_unlink", Sem, Unlink),
        ("sem_post", Sem, Other),
        ("sem_wait", Sem, Other),
        ("sem_trywait", Sem, Other),
        ("sem_destroy", Sem, Other),
        ("pthread_tryjoin_np", Thread, Other),
        ("pthread_timedjoin_np", Thread, Other),
        ("pthread_clockjoin_np", Thread, Other),
        ("pthread_mutex_trylock", Mutex, Acquire),
        ("pthread_mutex_timedlock", Mutex, Acquire),
        ("pthread_mutex_clocklock", Mutex, Acquire),
        ("pthread_cond_timedwait", Cond, CondWait),
        ("pthread_cond_clockwait", Cond, CondWait),
        ("sem_timedwait", Sem, Other),
        ("sem_clockwait", Sem, Other),
        ("pthread_rwlock_init", Rwlock, Other),
        ("pthread_rwlock_destroy", Rwlock, Other),
        ("pthread_rwlock_rdlock", Rwlock, Acquire),
        ("pthread_rwlock_wrlock", Rwlock, Acquire),
        ("pthread_rwlock_tryrdlock", Rwlock, Acquire),
        ("pthread_rwlock_trywrlock", Rwlock, Acquire),
        ("pthread_rwlock_timedrdlock", Rwlock, Acquire),
        ("pthread_rwlock_timedwrlock", Rwlock, Acquire),
        ("pthread_rwlock_clockrdlock", Rwlock, Acquire),
        ("pthread_rwlock_clockwrlock", Rwlock, Acquire),
        ("pthread_rwlock_unlock", Rwlock, Release),
    ]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function(u8);

impl Function {
    pub const CREATE: Self = Self(0);

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..FUNCTIONS.len() as u8).map(Self)
    }

    pub fn from_code(code: u8) -> Option<Self> {
        (usize::from(code) < FUNCTIONS.len()).then_some(Self(code))
    }

    pub fn code(self) -> u8 {
        self.0
    }

    pub fn name(self) -> &'static str {
        FUNCTIONS[usize::from(self.0)].0
    }

    pub fn level(self) -> PthreadLevel {
        FUNCTIONS[usize::from(self.0)].1
    }

    pub fn role(self) -> Role {
        FUNCTIONS[usize::from(self.0)].2
    }

    /// What it works on; None if that is a thread.
    pub fn lock_kind(self) -> Option<LockKind> {
        Some(match self.level() {
            PthreadLevel::Thread => return None,
            PthreadLevel::Mutex => LockKind::Mutex,
            PthreadLevel::Cond => LockKind::Cond,
            PthreadLevel::Barrier => LockKind::Barrier,
            PthreadLevel::Sem => LockKind::Semaphore,
            PthreadLevel::Rwlock => LockKind::RwLock,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PthreadCall {
    pub function: Function,
    /// The object's address, or a `pthread_t`. For `pthread_create` it is 0 until the return.
    pub object: u64,
    /// See [`Role`]; otherwise 0.
    pub other: u64,
}

impl PthreadCall {
    /// Its object and the kind of that, if `word` lies in it.
    pub fn object_around(&self, word: u64) -> Option<(u64, LockKind)> {
        let kind = self.function.lock_kind()?;
        (word.wrapping_sub(self.object) < kind.size()).then_some((self.object, kind))
    }
}
