//! What a futex call does, and what its arguments say of the object that it waits on. The probes,
//! the capture and `why` all ask here.

use crate::config::{IDS, role};

/// `FUTEX_WAITERS` and `FUTEX_TID_MASK`, in the word of a lock that holds its owner's id.
const HAS_WAITERS: u32 = 1 << 31;
pub const OWNER_BITS: u32 = 0x3fff_ffff;

/// The commands of `futex(2)`.
pub mod command {
    pub const WAIT: u32 = 0;
    pub const WAKE: u32 = 1;
    pub const REQUEUE: u32 = 3;
    pub const CMP_REQUEUE: u32 = 4;
    pub const WAKE_OP: u32 = 5;
    pub const LOCK_PI: u32 = 6;
    pub const UNLOCK_PI: u32 = 7;
    pub const WAIT_BITSET: u32 = 9;
    pub const WAKE_BITSET: u32 = 10;
    pub const WAIT_REQUEUE_PI: u32 = 11;
    pub const CMP_REQUEUE_PI: u32 = 12;
    pub const LOCK_PI2: u32 = 13;
    /// Stands for the newer calls, which have no command.
    pub const NONE: u32 = 0x7f;
}

/// A call that may sleep.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// The command, with its flags.
    pub op: u32,
    /// What the caller expects in the word.
    pub value: u32,
    pub timed: bool,
}

impl Wait {
    #[inline(always)]
    pub fn command(self) -> u32 {
        self.op & command::NONE
    }

    /// Whether the word may be waited on from other processes too.
    pub fn is_shared(self) -> bool {
        self.op & 0x80 == 0
    }

    /// The locks that wait in this way, if any do. `is_aligned` says that the word lies where a
    /// `pthread_mutex_t` can start, as that of glibc's barrier or musl's condition variable does not.
    pub fn shape(self, is_aligned: bool) -> Option<Shape> {
        use command::*;
        // A semaphore of musl's waits for -1 or for the top bit alone.
        let is_flagged =
            self.value & HAS_WAITERS != 0 && (1..IDS as u32).contains(&(self.value & OWNER_BITS));
        Some(match self.command() {
            LOCK_PI | LOCK_PI2 => Shape::PriorityInheriting,
            WAIT if is_aligned && self.value == 2 => Shape::Mutex,
            WAIT | WAIT_BITSET if is_aligned && is_flagged && self.is_shared() => Shape::Mutex,
            WAIT if is_flagged => Shape::MuslLock,
            WAIT_BITSET if matches!(self.value, 2 | 3) => Shape::LockOrCounter,
            _ => return None,
        })
    }

    /// Whether it waits as the condition variables of glibc and Rust do, whose words count signals.
    pub fn is_like_counter(self) -> bool {
        self.command() == command::WAIT_BITSET
    }
}

/// What the arguments of a wait, without the memory, say of its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The kernel itself requires the owner's id in the word.
    PriorityInheriting,
    /// glibc's mutex with no timeout, or its robust mutex. musl's join looks the same.
    Mutex,
    /// musl's mutex, its rwlock while readers hold that, or one of its internal locks.
    MuslLock,
    /// glibc's rwlock, its mutex with a timeout, or Rust's mutex. A condition variable that has
    /// counted to the same value looks the same, and so does a join from glibc 2.43 on.
    LockOrCounter,
}

pub enum Operation {
    Wait(Wait),
    /// With the most threads to wake.
    Wake(u32),
}

impl Operation {
    /// `role` is one of [`role`]. The word is the first argument of each call.
    #[inline(always)]
    pub fn of(role: u8, argument: impl Fn(usize) -> u64) -> Option<Self> {
        use command::*;
        let wait = |op, value: u64, timeout: u64| {
            Self::Wait(Wait { op, value: value as u32, timed: timeout != 0 })
        };
        Some(match role {
            role::FUTEX => match argument(1) as u32 & NONE {
                WAIT | WAIT_BITSET | LOCK_PI | LOCK_PI2 | WAIT_REQUEUE_PI => {
                    wait(argument(1) as u32, argument(2), argument(3))
                }
                WAKE | WAKE_BITSET | WAKE_OP | REQUEUE | CMP_REQUEUE | CMP_REQUEUE_PI => {
                    Self::Wake(argument(2) as u32)
                }
                UNLOCK_PI => Self::Wake(1),
                _ => return None,
            },
            role::FUTEX_WAIT => wait(NONE, argument(1), argument(4)),
            role::FUTEX_WAITV => wait(NONE, 0, argument(3)),
            role::FUTEX_WAKE => Self::Wake(argument(2) as u32),
            _ => return None,
        })
    }
}
