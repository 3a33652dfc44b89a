//! The POSIX thread functions that can be probed, and their calls.

use serde::{Deserialize, Serialize};

use crate::LockKind;

/// PTT's groups of functions, and one more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PthreadLevel {
    /// Creating, joining and cancelling threads.
    Thread,
    /// `pthread_mutex_*`.
    Mutex,
    /// `pthread_cond_*`.
    Cond,
    /// `pthread_barrier_*`.
    Barrier,
    /// `sem_*`.
    Sem,
    /// `pthread_rwlock_*`, which PTT lacked.
    Rwlock,
    /// A group that only a later release can name.
    #[serde(other)]
    Unknown,
}

impl PthreadLevel {
    /// Every group that can be recorded.
    pub const ALL: [Self; 6] =
        [Self::Thread, Self::Mutex, Self::Cond, Self::Barrier, Self::Sem, Self::Rwlock];
}

/// What a function does with its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It locks its object.
    Acquire,
    /// It unlocks its object.
    Release,
    /// It lets go of the mutex in `other`, and has that again when it returns.
    CondWait,
    /// It sets up its object with the count in `other`.
    Count,
    /// Its object is what it returns, and 0 until then.
    Open,
    /// It has no object.
    Unlink,
    /// None of the above.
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

/// A pthread function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Function(u8);

impl Function {
    /// `pthread_create`.
    pub const CREATE: Self = Self(0);
    /// A function that only a later release can name. No release assigns its code.
    pub const UNKNOWN: Self = Self(127);

    /// Every function that can be probed.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..FUNCTIONS.len() as u8).map(Self)
    }

    /// The function that has this code in a trace, if this release knows it.
    pub fn from_code(code: u8) -> Option<Self> {
        (usize::from(code) < FUNCTIONS.len()).then_some(Self(code))
    }

    /// Its code in a trace.
    pub fn code(self) -> u8 {
        self.0
    }

    fn row(self) -> (&'static str, PthreadLevel, Role) {
        let unknown = ("unknown", PthreadLevel::Unknown, Role::Other);
        FUNCTIONS.get(usize::from(self.0)).copied().unwrap_or(unknown)
    }

    /// Its name in C.
    pub fn name(self) -> &'static str {
        self.row().0
    }

    /// The group that it is recorded with.
    pub fn level(self) -> PthreadLevel {
        self.row().1
    }

    /// What it does with its object.
    pub fn role(self) -> Role {
        self.row().2
    }

    /// What it works on; None if that is a thread, or unknown.
    pub fn lock_kind(self) -> Option<LockKind> {
        Some(match self.level() {
            PthreadLevel::Thread | PthreadLevel::Unknown => return None,
            PthreadLevel::Mutex => LockKind::Mutex,
            PthreadLevel::Cond => LockKind::Cond,
            PthreadLevel::Barrier => LockKind::Barrier,
            PthreadLevel::Sem => LockKind::Semaphore,
            PthreadLevel::Rwlock => LockKind::RwLock,
        })
    }
}

/// A call of a pthread function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PthreadCall {
    /// The function.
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
