//! Locks and other objects that threads wait on through a futex.

use std::sync::Arc;

use crate::{LockId, Name, Peer, StackId, Tid, Time};

/// What a futex word is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum LockKind {
    /// A futex word of which no more is known.
    #[default]
    Futex,
    /// A `pthread_mutex_t`.
    Mutex,
    /// A `pthread_rwlock_t`.
    RwLock,
    /// A `pthread_cond_t`.
    Cond,
    /// A `sem_t`.
    Semaphore,
    /// A `pthread_barrier_t`.
    Barrier,
    /// The word that the kernel clears when a thread ends.
    Join,
    /// Python's global interpreter lock.
    Gil,
    /// A kind that only a later release can name.
    Unknown,
}

impl LockKind {
    /// A kind's place here is its code in a trace.
    pub const ALL: [Self; 8] = [
        Self::Futex,
        Self::Mutex,
        Self::RwLock,
        Self::Cond,
        Self::Semaphore,
        Self::Barrier,
        Self::Join,
        Self::Gil,
    ];

    /// The word that results show.
    pub fn name(self) -> &'static str {
        match self {
            Self::Futex => "futex",
            Self::Mutex => "mutex",
            Self::RwLock => "rwlock",
            Self::Cond => "condvar",
            Self::Semaphore => "semaphore",
            Self::Barrier => "barrier",
            Self::Join => "join",
            Self::Gil => "gil",
            Self::Unknown => "unknown",
        }
    }

    /// How a wait on one is put down to a thread that `held` it, or only woke the waiter.
    pub fn blame(self, held: bool) -> &'static str {
        match self {
            Self::Join => "the end of",
            _ if held => "held by",
            _ => "woken by",
        }
    }

    /// Whether waiting for one always means that another thread is in the way.
    pub fn excludes(self) -> bool {
        matches!(self, Self::Mutex | Self::RwLock | Self::Gil)
    }

    /// Where glibc's object starts, given a word that is waited on. A condition variable's layout
    /// differs between builds.
    pub fn start(self, word: u64) -> u64 {
        match self {
            Self::RwLock => (word & !7).wrapping_sub(8),
            Self::Barrier => word.wrapping_sub(4),
            _ => word,
        }
    }

    /// The size of the type on a 64-bit machine, or of a bare futex.
    pub fn size(self) -> u64 {
        match self {
            Self::Futex | Self::Join | Self::Unknown => 4,
            Self::Semaphore | Self::Barrier => 32,
            Self::Mutex => 40,
            Self::Cond => 48,
            Self::RwLock => 56,
            Self::Gil => 208,
        }
    }
}

/// An object that threads wait on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lock {
    /// Of the object as its program knows it, where that can be told; else of its futex word.
    pub address: u64,
    /// What it is.
    pub kind: LockKind,
    /// `name`, or `name+0x28` if it is part of a variable. Empty if it is in none.
    pub symbol: Name,
    /// It is a variable of the C library or the dynamic linker.
    pub internal: bool,
}

/// A futex word of one process, with what is known of its object so far.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockRef {
    /// Stays the same while the word belongs to one object.
    pub id: LockId,
    /// Differs for each program that each process runs.
    pub space: u64,
    /// The object.
    pub lock: Arc<Lock>,
}

/// What a thread waits on in a futex call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FutexWait {
    /// The address of the futex word.
    pub word: u64,
    /// The wait has a timeout.
    pub timed: bool,
    /// If the memory there is laid out as an object of glibc, musl or Python: its kind, and the thread that it
    /// names, by the id in that thread's own pid namespace. Nothing has checked that it exists.
    pub owner: Option<(LockKind, Tid)>,
    /// The wait began earlier, and the agent has just looked at it.
    pub found: bool,
}

/// A futex wait in progress.
#[derive(Clone, Debug)]
pub struct LockWait {
    /// What the thread waits on.
    pub on: LockRef,
    /// As it was last recorded.
    pub futex: FutexWait,
    /// When it began, or else was found.
    pub since: Time,
    /// The wait was found in progress.
    pub began_earlier: bool,
    /// The live thread that the object named when it was last read.
    pub holder: Option<Peer>,
    /// When the agent first and last looked at it.
    pub looks: Option<(Time, Time)>,
    /// Where the thread waits, if the trace has that.
    pub stack: Option<StackId>,
}

/// How a futex wait ended.
#[derive(Clone, Copy, Debug)]
pub struct WaitEnd {
    /// When it ended.
    pub at: Time,
    /// Of the futex call. None if the thread or the trace ended first, or a gap began.
    pub result: Option<i64>,
    /// The thread that ended it, if one did.
    pub waker: Option<Peer>,
}

impl WaitEnd {
    /// False if the word had changed before the thread could go to sleep.
    pub fn slept(&self) -> bool {
        self.result != Some(-i64::from(crate::errno::EAGAIN))
    }
}
