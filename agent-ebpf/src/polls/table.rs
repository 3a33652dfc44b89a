//! The kernel's `struct poll_wqueues`, in which poll and select keep an entry for each wait queue
//! that they have joined. The first few entries are in the struct itself, and the rest in pages.

use ktrail_common::{config::Field, record::polled};

use super::{LONG_LIST, Outcome, emit_file};
use crate::{
    arch,
    kernel::{Address, Task},
    settings::offset,
};

/// The struct is a local variable of `do_sys_poll` or `do_select`, so it lies within this
/// many words of the end of a sleeping thread's stack.
const SEARCHED_WORDS: u64 = 192;
/// The pages that are looked at, and the entries in each.
const PAGES: usize = 8;
const PAGE_ENTRIES: u32 = 64;

#[derive(Clone, Copy)]
pub struct Table(Address);

#[inline(always)]
fn member(base: u64, field: Field) -> u64 {
    base + u64::from(offset(field))
}

/// The pointer to the queue is the last member of an entry.
#[inline(always)]
fn entry_size() -> u64 {
    member(0, Field::PollEntryQueue) + size_of::<Address>() as u64
}

impl Table {
    /// Looks at `distance` from the end of the thread's stack first, and updates that.
    #[inline(always)]
    pub fn of(task: Task, distance: &mut u64) -> Option<Self> {
        let end = arch::kernel_stack_pointer(task).0;
        let mut table = end + *distance;
        if is_table(table, task.tid()) == 0 {
            table = find_table(end, task.tid());
            *distance = table.wrapping_sub(end);
        }
        (table != 0).then_some(Self(Address(table)))
    }

    /// Calls `visit` with the start and the end of each array of entries, until it returns true.
    #[inline(always)]
    fn visit(self, mut visit: impl FnMut(u64, u64) -> bool) {
        let mut first = member(self.0.0, Field::PollInlineEntries);
        let mut end = first + u64::from(self.0.get::<u32>(Field::PollInlineCount)) * entry_size();
        let mut page: Address = self.0.get(Field::PollPages);
        for _ in 0..=PAGES {
            if visit(first, end) || page.0 == 0 {
                break;
            }
            (first, end) = (member(page.0, Field::PollPageEntries), page.get(Field::PollPageEnd));
            page = page.get(Field::PollPageNext);
        }
    }

    /// `pollwake` sets `triggered`, and does not note its entry. But its caller holds the lock of
    /// that entry's queue all through the wake-up.
    #[inline(always)]
    pub fn outcome(self) -> Outcome {
        if self.0.get::<u32>(Field::PollTriggered) == 0 {
            return Outcome::NothingReady;
        }
        let mut file = 0;
        self.visit(|first, end| {
            file = file_of_locked_queue(first, end);
            file != 0
        });
        if file == 0 { Outcome::Unknown } else { Outcome::Ready(Address(file)) }
    }

    /// Records up to `limit` files for thread `tid`. Returns how many, or more if some are left.
    #[inline(always)]
    pub fn list(self, tid: u32, limit: u32) -> u32 {
        let mut count = 0;
        self.visit(|first, end| {
            count = list_entries(tid, first, end, count, limit);
            count > limit
        });
        count
    }
}

/// Non-zero if a table that thread `tid` is using lies here. Its first entry points back to it.
/// What an earlier call has left on the stack does so too, but that entry is in no queue.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn is_table(table: u64, tid: u32) -> u32 {
    let entry = Address(member(table, Field::PollInlineEntries));
    let is_queued = || {
        let next: Address = entry.get(Field::PollEntryLink);
        next.at::<[u64; 2]>(0)[1] == member(entry.0, Field::PollEntryLink)
    };
    let owner = || Address(table).get::<Address>(Field::PollTask).get::<u32>(Field::TaskTid);
    (entry.get::<u64>(Field::PollEntryTable) == table && is_queued() && owner() == tid).into()
}

/// Returns 0 if the stack that ends here has no table.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_table(end: u64, tid: u32) -> u64 {
    let mut places = (0..SEARCHED_WORDS).map(|word| end + 8 * word);
    places.find(|&table| is_table(table, tid) != 0).unwrap_or(0)
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn file_of_locked_queue(mut entry: u64, end: u64) -> u64 {
    for _ in 0..PAGE_ENTRIES {
        if entry >= end {
            break;
        }
        if Address(entry).get::<Address>(Field::PollEntryQueue).get::<u32>(Field::QueueLock) != 0 {
            return Address(entry).get(Field::PollEntryFile);
        }
        entry += entry_size();
    }
    0
}

/// Goes on with a list that has `count` files so far. Returns the new count, as [`Table::list`].
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn list_entries(tid: u32, mut entry: u64, end: u64, mut count: u32, limit: u32) -> u32 {
    for _ in 0..=LONG_LIST {
        if entry >= end {
            return count;
        }
        if count >= limit {
            break;
        }
        emit_file(tid, polled::WATCHED, count, Address(entry).get(Field::PollEntryFile));
        (entry, count) = (entry + entry_size(), count + 1);
    }
    limit + 1
}
