//! Which call a thread in `restart_syscall` is carrying on.
//!
//! When a stop interrupts a timed futex wait, a poll or a relative sleep, the kernel saves the
//! deadline in the task's `restart_block` and later has the thread call `restart_syscall`. The
//! registers still hold the first call's arguments, but its number is gone. The block is a union
//! with no tag, so the call is told by which member agrees with those arguments.

use crate::futex::command;

/// The start of the union in the kernel's `struct restart_block`.
pub type RestartBlock = [u64; 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumed {
    Futex,
    Poll,
    Nanosleep,
    ClockNanosleep,
}

impl Resumed {
    #[inline(always)]
    pub fn of(block: RestartBlock, argument: impl Fn(usize) -> u64) -> Option<Self> {
        let [first, second, third] = block;
        let has_address = first == argument(0);
        // The member is { uaddr, val, flags, bitset }, and FUTEX_WAIT sets every bit of the last.
        let bitset = match argument(1) as u32 & command::NONE {
            command::WAIT => u32::MAX,
            command::WAIT_BITSET => argument(5) as u32,
            _ => 0,
        };
        if has_address
            && second as u32 == argument(2) as u32
            && bitset != 0
            && third as u32 == bitset
        {
            return Some(Self::Futex);
        }
        // The member is { ufds, nfds, has_timeout }. A sleep with no `rmtp` has 0 in the last two.
        if has_address && second as u32 == argument(1) as u32 && (second != 0 || first == 0) {
            return Some(Self::Poll);
        }
        // The member is { clockid, type, rmtp }. A clock's id is small or, for a CPU clock, negative.
        let is_clock = argument(0) < 16 || argument(0) as u32 == first as u32;
        match is_clock {
            true if second == argument(3) => Some(Self::ClockNanosleep),
            false if second == argument(1) => Some(Self::Nanosleep),
            _ => None,
        }
    }

    /// The name of the syscall.
    pub fn name(self) -> &'static str {
        match self {
            Self::Futex => "futex",
            Self::Poll => "poll",
            Self::Nanosleep => "nanosleep",
            Self::ClockNanosleep => "clock_nanosleep",
        }
    }
}
