//! What a futex wait's arguments and memory say of its lock, if that is glibc's or musl's.

use ktrail_common::{
    futex::{OWNER_BITS, Shape, Wait, command},
    record::LockMemory,
};
use ktrail_trace::{FutexWait, LockKind, Tid, Time};

use super::OpenWait;
use crate::capture::{
    python::{Outside, read_gil},
    sleepers::{StackCopy, read_memory, read_stack},
};

/// `PTHREAD_RWLOCK_WRPHASE | PTHREAD_RWLOCK_WRLOCKED`, in the first word of glibc's rwlock. A
/// condition variable has its internal lock in the same two bits, and that is never 3.
const WRITER_HOLDS: u32 = 3;
/// In the type of musl's mutex. If all are clear, its word holds `EBUSY` and not its owner's id.
const MUSL_TRACKS_OWNER: u32 = 15;
const MUSL_INHERITS_PRIORITY: u32 = 8;
const MUSL_SHARED: u32 = 128;

#[derive(Clone, Copy, Debug)]
pub struct RawWait {
    pub word: u64,
    pub wait: Wait,
    pub memory: LockMemory,
    /// The thread that it joins, by the id in that thread's own pid namespace.
    pub joined: Option<Tid>,
}

impl RawWait {
    pub fn new(word: u64, wait: Wait, memory: LockMemory) -> Self {
        Self { word, wait, memory, joined: None }
    }

    fn shape(&self) -> Option<Shape> {
        self.wait.shape(self.word.is_multiple_of(8))
    }

    pub fn may_name_owner(&self) -> bool {
        self.shape().is_some() || self.joined.is_some()
    }

    /// Whether this is how glibc's mutex waits, in a condition variable's function too.
    pub fn is_like_mutex(&self) -> bool {
        self.joined.is_none()
            && matches!(self.shape(), Some(Shape::Mutex | Shape::PriorityInheriting))
    }

    /// How glibc sleeps when a priority-inheriting mutex can never be had: on a zero in its own frame.
    pub fn is_parking(&self, stack_pointer: u64) -> bool {
        (self.wait.command(), self.wait.value) == (command::WAIT_BITSET, 0)
            && self.word.wrapping_sub(stack_pointer) < 512
    }

    /// No value, and a count of waiters beside it.
    pub fn is_like_semaphore(&self) -> bool {
        let [_, waiters, sharing, ..] = self.memory.after;
        (self.wait.command(), self.wait.value, self.word % 8) == (command::WAIT_BITSET, 0, 0)
            && waiters != 0
            && sharing & !0x80 == 0
    }

    /// The type of musl's mutex, if this is one. It is laid out as type, futex word and waiters.
    fn musl_mutex_type(&self) -> Option<u32> {
        let [kind, _, waiters, ..] = self.memory.after;
        let agrees = match self.shape()? {
            Shape::PriorityInheriting => kind & MUSL_INHERITS_PRIORITY != 0,
            Shape::MuslLock if kind & MUSL_TRACKS_OWNER == 0 => {
                waiters != 0 && self.wait.value & OWNER_BITS == libc::EBUSY as u32
            }
            Shape::MuslLock => waiters != 0,
            Shape::Mutex | Shape::LockOrCounter => false,
        };
        (agrees && self.word % 8 == 4 && kind & !(MUSL_TRACKS_OWNER | MUSL_SHARED) == 0)
            .then_some(kind)
    }

    fn owner(&self) -> Option<(LockKind, Tid)> {
        if let Some(thread) = self.joined {
            return Some((LockKind::Join, thread));
        }
        let LockMemory { before: [readers, _], after, gil } = self.memory;
        if gil.address != 0 {
            return (gil.holder != 0).then_some((LockKind::Gil, Tid(gil.holder as u32)));
        }
        let in_word = after[self.word as usize % 8 / 4] & OWNER_BITS;
        let is_timed_mutex = self.wait.timed && self.wait.value == 2 && self.word.is_multiple_of(8);
        let (kind, id) = match (self.shape()?, after) {
            (Shape::PriorityInheriting, _) => (LockKind::Mutex, in_word),
            (Shape::MuslLock, _) if self.musl_mutex_type()? & MUSL_TRACKS_OWNER != 0 => {
                (LockKind::Mutex, in_word)
            }
            // The word, the count of recursions, the owner, the users, and the type.
            (shape, [_, _, owner, 1..=u32::MAX, 0..0x400, _])
                if shape == Shape::Mutex || shape == Shape::LockOrCounter && is_timed_mutex =>
            {
                (LockKind::Mutex, owner)
            }
            // The two futex words, padding, and the writer.
            (Shape::LockOrCounter, [0..4, 0..4, 0, 0, writer, 0 | 1])
                if readers & WRITER_HOLDS == WRITER_HOLDS =>
            {
                (LockKind::RwLock, writer)
            }
            _ => return None,
        };
        (id != 0).then_some((kind, Tid(id)))
    }

    /// Where the object starts, given that it is of this kind.
    pub fn start(&self, kind: LockKind) -> u64 {
        match kind {
            LockKind::Mutex if self.musl_mutex_type().is_some() => self.word - 4,
            // musl waits on the first word, and so does glibc's reader behind a preferred writer.
            LockKind::RwLock if !matches!(self.wait.value, 2 | 3) => self.word,
            _ => kind.start(self.word),
        }
    }

    /// The object's address and kind, as far as its memory tells. A kind that rests on the owner's
    /// id is left to the tracker, which checks that there is such a thread.
    pub fn object(&self) -> (u64, LockKind) {
        match self.musl_mutex_type() {
            _ if self.memory.gil.address != 0 => (self.memory.gil.address, LockKind::Gil),
            Some(_) => (self.start(LockKind::Mutex), LockKind::Mutex),
            None => (self.owner().map_or(self.word, |(kind, _)| self.start(kind)), LockKind::Futex),
        }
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
    pub(super) stack: Option<StackCopy>,
}

impl Look {
    pub(super) fn take(tid: Tid, wait: &OpenWait, with_stack: bool) -> Option<Self> {
        let mut memory = LockMemory::default();
        let boundary = wait.raw.word & !7;
        read_memory(tid, boundary, bytemuck::bytes_of_mut(&mut memory.after))?;
        read_memory(tid, boundary.wrapping_sub(8), bytemuck::bytes_of_mut(&mut memory.before));
        memory.gil = read_gil(&Outside(tid), wait.pointer, wait.raw.word).unwrap_or_default();
        let stack = with_stack.then(|| read_stack(tid, wait.registers.sp, wait.pointer)).flatten();
        Some(Self { tid, since: wait.since, memory, stack })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner(op: u32, value: u32, after: [u32; 6]) -> Option<(LockKind, Tid)> {
        let memory = LockMemory { after, ..LockMemory::default() };
        RawWait::new(0x1000, Wait { op: op | 0x80, value, timed: false }, memory).owner()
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
