//! What a futex wait's arguments and memory say of its lock, if that is one of glibc's.

use ktrail_common::{
    futex::{Wait, command},
    record::LockMemory,
};

use super::OpenWait;
use crate::{
    capture::sleepers::{read_memory, read_stack},
    model::{FutexWait, LockKind, Tid, Time},
};

/// In the word of a robust or priority-inheriting mutex.
const OWNER_BITS: u32 = 0x3fff_ffff;
const HAS_WAITERS: u32 = 1 << 31;

#[derive(Clone, Copy, Debug)]
pub struct RawWait {
    pub word: u64,
    pub wait: Wait,
    pub memory: LockMemory,
}

impl RawWait {
    /// The kind of owned object that waits in this way, whatever its memory holds.
    fn shape(&self) -> Option<LockKind> {
        let (Wait { value, timed, .. }, is_aligned) = (self.wait, self.word.is_multiple_of(8));
        match self.wait.command() {
            command::LOCK_PI | command::LOCK_PI2 => Some(LockKind::Mutex),
            command::WAIT if is_aligned && (value == 2 || value & HAS_WAITERS != 0) => {
                Some(LockKind::Mutex)
            }
            command::WAIT_BITSET if is_aligned && timed && value == 2 => Some(LockKind::Mutex),
            command::WAIT | command::WAIT_BITSET if self.wait.is_shared() && value > 3 => {
                Some(LockKind::Join)
            }
            command::WAIT_BITSET if value == 2 || value == 3 => Some(LockKind::RwLock),
            _ => None,
        }
    }

    pub fn may_name_owner(&self) -> bool {
        self.shape().is_some()
    }

    /// Whether this is how a mutex waits, in a condition variable's function too.
    pub fn is_like_mutex(&self) -> bool {
        self.shape() == Some(LockKind::Mutex) && self.wait.command() != command::WAIT_BITSET
    }

    /// How glibc sleeps when a priority-inheriting mutex can never be had: on a zero in its own frame.
    pub fn is_parking(&self, stack_pointer: u64) -> bool {
        (self.wait.command(), self.wait.value) == (command::WAIT_BITSET, 0)
            && self.word.wrapping_sub(stack_pointer) < 512
    }

    /// No value, and a count of waiters beside it.
    pub fn is_like_semaphore(&self) -> bool {
        let [_, waiters, sharing, ..] = self.memory;
        (self.wait.command(), self.wait.value, self.word % 8) == (command::WAIT_BITSET, 0, 0)
            && waiters != 0
            && sharing & !0x80 == 0
    }

    fn owner(&self) -> Option<(LockKind, Tid)> {
        let (kind, own) = (self.shape()?, self.memory[self.word as usize % 8 / 4]);
        let id = match (kind, self.memory) {
            (LockKind::Mutex, _)
                if matches!(self.wait.command(), command::LOCK_PI | command::LOCK_PI2) =>
            {
                own & OWNER_BITS
            }
            (LockKind::Mutex, [_, _, owner, 1..=u32::MAX, 0..0x400, _]) => owner,
            // The two futex words, padding, and the writer.
            (LockKind::RwLock, [0..4, 0..4, 0, 0, writer, 0 | 1]) => writer,
            // The kernel clears the id when that thread ends.
            (LockKind::Join, _) if own == self.wait.value => own,
            _ => return None,
        };
        (id != 0).then_some((kind, Tid(id)))
    }

    /// Where the object starts, as far as its memory tells.
    pub fn address(&self) -> u64 {
        self.owner().map_or(self.word, |(kind, _)| kind.start(self.word))
    }

    pub fn event(&self, found: bool) -> FutexWait {
        FutexWait { word: self.word, timed: self.wait.timed, owner: self.owner(), found }
    }
}

/// A sleeping thread's memory, read from outside.
pub struct Look {
    pub tid: Tid,
    pub(super) since: Time,
    pub(super) memory: LockMemory,
    pub(super) stack: Option<Vec<u8>>,
}

impl Look {
    pub fn bytes(&self) -> usize {
        self.stack.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn take(tid: Tid, wait: &OpenWait, with_stack: bool) -> Option<Self> {
        let mut memory = LockMemory::default();
        read_memory(tid, wait.raw.word & !7, bytemuck::bytes_of_mut(&mut memory))?;
        let stack = with_stack.then(|| read_stack(tid, wait.registers.sp)).flatten();
        Some(Self { tid, since: wait.since, memory, stack })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(op: u32, value: u32, memory: LockMemory) -> Option<(LockKind, Tid)> {
        RawWait { word: 0x1000, wait: Wait { op: op | 0x80, value, timed: false }, memory }.owner()
    }

    #[test]
    fn only_a_glibc_mutex_names_an_owner() {
        let held = [2, 0, 77, 1, 0, 0];
        assert_eq!(owner(command::WAIT, 2, held), Some((LockKind::Mutex, Tid(77))));
        // Rust's mutex, before data that looks like an owner.
        assert_eq!(owner(command::WAIT_BITSET, 2, held), None);
        // A malloc arena, whose flags would name process 1.
        assert_eq!(owner(command::WAIT, 2, [2, 2, 1, 0, 0, 0]), None);
    }
}
