//! The holders of the kernel's mutexes and read-write semaphores.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::{config::Field, reason::Blocked};

use super::{id_of, name_process, notes, repeat};
use crate::{
    kernel::{Address, Task, has},
    targets::is_target,
};

/// The kernel's `LCB_F_*` flags.
const SPIN: u32 = 1;
const READ: u32 = 1 << 1;
const WRITE: u32 = 1 << 2;
const MUTEX: u32 = 1 << 5;

/// The sleeping lock that a thread contended for last. Every kind passes the tracepoint before it
/// sleeps, so the note is up to date whenever the stack shows a lock.
#[repr(C)]
pub struct Note {
    tid: u32,
    flags: u32,
    lock: Address,
}

#[btf_tracepoint(function = "contention_begin")]
fn contention_begin(ctx: BtfTracePointContext) {
    let flags: u32 = ctx.arg(1);
    if flags & SPIN != 0 {
        return;
    }
    let task = Task::current();
    if is_target(task)
        && let Some(notes) = notes(task)
    {
        notes.lock = Note { tid: task.tid(), flags, lock: Address(ctx.arg(0)) };
    }
}

#[inline(always)]
pub fn name_holder(task: Task, record: &mut Blocked) {
    const OWNER_FLAGS: u64 = 7;
    /// The owner is then only the latest reader, which may have left.
    const READER_OWNED: u64 = 1;
    let Some(notes) = notes(task).filter(|notes| notes.lock.tid == task.tid()) else { return };
    let owner: u64 = match notes.lock.flags {
        MUTEX => notes.lock.lock.get(Field::MutexOwner),
        READ | WRITE => match notes.lock.lock.get(Field::RwsemOwner) {
            owner if owner & READER_OWNED != 0 => return,
            owner => owner,
        },
        _ => return,
    };
    let owner = Address(owner & !OWNER_FLAGS);
    // A lock that is long gone holds anything, and following a bad pointer costs an exception.
    if (owner.0 as i64) < 0 && owner.get::<u32>(Field::TaskTid) != task.tid() {
        record.holder_thread = id_of(owner);
        name_process(owner, &mut record.holder);
    }
}

/// Whether a sleeping task is on the list of a lock's waiters.
#[inline(always)]
pub fn is_queued(task: Task) -> bool {
    has(Field::WaiterTask) && find_waiter(task.0.address().untyped().0) != 0
}

/// A waiter for a mutex or a semaphore of either kind is a list's entry that the task follows. It
/// lies in one of the innermost frames.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_waiter(task: u64) -> u64 {
    const WORDS: u32 = 64;
    let (bottom, mut found) = (Address(task).get::<u64>(Field::TaskKernelSp), 0);
    repeat(WORDS, |index| {
        let waiter = Address(bottom + 8 * index);
        let link = waiter.member(Field::WaiterLink);
        let is_waiter = waiter.get::<u64>(Field::WaiterTask) == task
            && link.get::<Address>(Field::LinkNext).get::<Address>(Field::LinkPrevious) == link
            && link.get::<Address>(Field::LinkPrevious).get::<Address>(Field::LinkNext) == link;
        if is_waiter {
            found = waiter.0;
        }
        !is_waiter
    });
    found
}
