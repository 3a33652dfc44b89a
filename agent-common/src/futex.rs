//! What a futex call does. The probes ask at its entry, and the agent of a call that it finds.

use crate::config::role;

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
