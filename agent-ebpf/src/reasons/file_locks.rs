//! Waits for the locks of `flock` and `fcntl`. The kernel's tracepoints for these also fire for
//! each lock that is granted at once, so the probes look at the sleeping thread instead.

use ktrail_common::{config::Field, reason::Blocked};

use super::{name_process, repeat, stack_top};
use crate::{
    kernel::{Address, Ids, Task},
    settings::offset,
};

/// The request for a lock on `file` that `task` sleeps on, or 0.
#[inline(always)]
pub fn request(task: Task, file: Address) -> Address {
    Address(find_request(stack_top(task), task.0.address().untyped().0, file.0))
}

/// The task is the only sleeper on its request's wait queue, and its entry is on its stack.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_request(top: u64, task: u64, file: u64) -> u64 {
    /// The kernel may start a call's frames up to 1 KB down, at random.
    const WORDS: u32 = 384;
    let mut found = 0;
    repeat(WORDS, |index| {
        let entry = Address(top - 8 * index);
        if entry.get::<u64>(Field::SleeperTask) != task {
            return true;
        }
        let link = entry.member(Field::SleeperLink);
        let queue: Address = link.get(Field::LinkNext);
        let request = Address(queue.0.wrapping_sub(offset(Field::FileLockSleepers).into()));
        let is_request = queue.get::<Address>(Field::LinkNext) == link
            && file != 0
            && request.get::<u64>(Field::FileLockFile) == file;
        if is_request {
            found = request.0;
        }
        !is_request
    });
    found
}

#[inline(always)]
pub fn name_holder(request: Address, record: &mut Blocked) {
    let lock = Address(find_granted(request.0));
    if lock.0 == 0 {
        return;
    }
    record.locker = lock.get(Field::FileLockPid);
    let namespace = Ids::of(Task::current().0.address()).namespace_at(0);
    let locker = Address(find_task(namespace, record.locker));
    if locker.0 != 0 && holds(locker.0, lock.0) != 0 {
        name_process(locker, &mut record.holder);
    }
}

/// A request is blocked by an earlier one that conflicts with it, and so on up to a granted lock.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_granted(request: u64) -> u64 {
    const LONGEST_QUEUE: u32 = 2048;
    let blocker = |lock: Address| lock.get::<Address>(Field::FileLockBlocker);
    let mut lock = blocker(Address(request));
    repeat(LONGEST_QUEUE, |_| {
        let next = blocker(lock);
        if next.0 != 0 {
            lock = next;
        }
        next.0 != 0
    });
    if blocker(lock).0 == 0 { lock.0 } else { 0 }
}

/// The task with this id, or 0. It does what `find_task_by_pid_ns` does, for which Linux 6.1 has
/// no helper: the ids are in a radix tree, whose inner pointers have 2 in their low bits.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_task(namespace: u64, id: u32) -> u64 {
    const INNER: u64 = 2;
    const LEVELS: u32 = 4;
    const SLOTS: u32 = 64;
    let mut entry: u64 = Address(namespace).get(Field::NamespaceIds);
    repeat(LEVELS, |_| {
        if entry & 3 != INNER {
            return false;
        }
        let node = Address(entry - INNER);
        let slot = id.wrapping_shr(node.get::<u8>(Field::NodeShift).into()) % SLOTS;
        entry = node.member(Field::NodeSlots).at(u64::from(slot) * 8);
        true
    });
    let link: u64 = Address(entry).get(Field::PidTasks);
    let task = Address(link.wrapping_sub(offset(Field::TaskPidLinks).into()));
    if link != 0 && task.get::<u32>(Field::TaskTid) == id { task.0 } else { 0 }
}

/// A POSIX lock belongs to a table of descriptors. The other kinds belong to an open file, which
/// its locker may have passed on and closed. And the locker's id may be another process's by now.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn holds(task: u64, lock: u64) -> u32 {
    const MOST_DESCRIPTORS: u32 = 4096;
    let files: Address = Address(task).get(Field::TaskFiles);
    let owner: Address = Address(lock).get(Field::FileLockOwner);
    if files.0 == 0 || owner.0 == 0 {
        return 0;
    }
    if owner == files {
        return 1;
    }
    let table: Address = files.get(Field::FilesTable);
    let (open, mut found) = (table.get::<Address>(Field::FdTableFiles), Address(0));
    repeat(table.get::<u32>(Field::FdTableSize).min(MOST_DESCRIPTORS), |fd| {
        found = open.at(fd * 8);
        found != owner
    });
    (found == owner).into()
}
