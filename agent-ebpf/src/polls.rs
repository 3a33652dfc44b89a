//! Which descriptor ends a wait in epoll, poll or select, or else what the wait is for.
//!
//! All is read from the sleeping thread's kernel structures, when it is woken or while it sleeps.
//! Their locks are not taken, so each walk is bounded and may see a list that is changing.

mod epoll;
mod table;

use aya_ebpf::{
    btf_maps::Array,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use ktrail_common::{
    config::{Field, role},
    record::{Polled, RecordType, polled},
    restart::Resumed,
};

use self::{epoll::Epoll, table::Table};
use crate::{
    kernel::{Address, Task},
    resources,
    ring::{emit, is_crowded, now},
    settings::is_open,
    snapshot::Context,
    targets::is_target,
    waits::Call,
};

/// The most descriptors that are listed for one wait. The agent keeps the most telling of them.
const LONG_LIST: u32 = 32;
/// A thread's timeouts get a long list at most this often, in nanoseconds.
const LONG_LIST_INTERVAL: u64 = 100_000_000;
/// The timeouts in between get a list only if it is no longer than this.
const SHORT_LIST: u32 = 4;

/// What is remembered of a thread, to save work. It does no harm if it is another thread's.
#[repr(C)]
struct Notes {
    last_long_list: u64,
    /// The [`wait_id`] of the wait that was listed last.
    listed_wait: u64,
    /// How far up its kernel stack its [`Table`] was last found.
    table_distance: u64,
}

const THREADS: usize = 1 << 14;

/// By the remainder of the thread's id.
#[btf_map]
static POLL_NOTES: Array<Notes, THREADS> = Array::new();

#[inline(always)]
fn notes(task: Task) -> Option<&'static mut Notes> {
    // SAFETY: array elements are never freed, and each member is written in one store.
    POLL_NOTES.get_ptr_mut(task.tid() % THREADS as u32).map(|notes| unsafe { &mut *notes })
}

/// Has the thread's open wait listed again, since a gap makes the agent forget all waits.
#[inline(always)]
pub fn forget_list(task: Task) {
    if let Some(notes) = notes(task) {
        notes.listed_wait = 0;
    }
}

/// What has become of a wait.
enum Outcome {
    /// This file ends it.
    Ready(Address),
    NothingReady,
    Unknown,
}

/// The descriptors that a thread waits for.
#[derive(Clone, Copy)]
enum Set {
    Epoll(Epoll),
    Poll(Table),
}

#[inline(always)]
fn is_asleep(task: Task) -> bool {
    const TASK_INTERRUPTIBLE: u32 = 1;
    task.state() & TASK_INTERRUPTIBLE != 0
}

#[inline(always)]
fn wait_id(task: Task) -> u64 {
    u64::from(task.tid()) << 32 ^ task.sleeps()
}

/// None unless `task` is a target that sleeps in one of the calls.
#[inline(always)]
fn set_of(task: Task) -> Option<(Set, &'static mut Notes)> {
    if !is_open() || !is_target(task) || !is_asleep(task) {
        return None;
    }
    let call = Call::of(task)?;
    let first = call.argument(0);
    let is_epoll = match call.rule.role {
        role::EPOLL => true,
        role::POLL => false,
        role::RESTART => {
            let block = task.0.address().get(Field::TaskRestart);
            Resumed::of(block, |index| call.argument(index)).filter(|&it| it == Resumed::Poll)?;
            false
        }
        _ => return None,
    };
    let notes = notes(task)?;
    let set = match (is_epoll, first) {
        (true, fd) => Set::Epoll(Epoll::of(resources::at(task, fd as u32))?),
        // With no array or no count of descriptors, the call is a plain sleep.
        (false, 0) => return None,
        (false, _) => Set::Poll(Table::of(task, &mut notes.table_distance)?),
    };
    Some((set, notes))
}

#[btf_tracepoint(function = "sched_waking")]
fn poll_waking(ctx: BtfTracePointContext) {
    let task = Task::new(ctx.arg(0));
    let Some((set, notes)) = set_of(task) else { return };
    let outcome = match set {
        Set::Epoll(epoll) => epoll.outcome(),
        Set::Poll(table) => table.outcome(),
    };
    match outcome {
        Outcome::Ready(file) => emit_file(task.tid(), polled::READY, 0, innermost(file.0)),
        Outcome::NothingReady => {
            let now = now();
            let is_long = now.wrapping_sub(notes.last_long_list) >= LONG_LIST_INTERVAL;
            if is_long {
                notes.last_long_list = now;
            }
            list(task, set, notes, if is_long { LONG_LIST } else { SHORT_LIST });
        }
        Outcome::Unknown => {}
    }
}

/// The agent runs this now and then, for the waits that may outlast the recording.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn open_polls(ctx: &Context) -> i32 {
    if !ctx.task.is_null()
        && let task = Task::new(ctx.task)
        && let Some((set, notes)) = set_of(task)
        && notes.listed_wait != wait_id(task)
    {
        list(task, set, notes, LONG_LIST);
    }
    0
}

#[inline(always)]
fn list(task: Task, set: Set, notes: &mut Notes, limit: u32) {
    if is_crowded() {
        return;
    }
    let (tid, wait) = (task.tid(), wait_id(task));
    let count = match set {
        Set::Epoll(epoll) => epoll.list(tid, limit),
        Set::Poll(table) => table.list(tid, limit),
    };
    notes.listed_wait = wait;
    emit(RecordType::Polled, tid, |record: &mut Polled| {
        // The record has its time by now, so a wait that is still open was open at that time.
        record.what = match count > limit {
            _ if !is_asleep(task) || wait_id(task) != wait => polled::WITHDRAWN,
            false => polled::END,
            true if limit == LONG_LIST => polled::END_CUT,
            true => polled::WITHDRAWN,
        };
        record.index = count.min(limit);
    });
}

/// An epoll instance can be waited for as a file. It is ready because one of its own files is.
///
/// This and the other exported functions are verified once, and not for each way to their call.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn innermost(mut file: u64) -> u64 {
    /// The kernel's `EP_MAX_NESTS`.
    const DEEPEST: usize = 4;
    for _ in 0..DEEPEST {
        match Epoll::of(Address(file)).map(Epoll::outcome) {
            Some(Outcome::Ready(inner)) => file = inner.0,
            _ => break,
        }
    }
    file
}

/// `what` is one of [`polled`].
#[inline(always)]
fn emit_file(tid: u32, what: u32, index: u32, file: u64) {
    emit_ticket(tid, what, index, resources::ticket(Address(file)));
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_ticket(tid: u32, what: u32, index: u32, ticket: u64) -> u32 {
    emit(RecordType::Polled, tid, |record: &mut Polled| {
        (record.what, record.index, record.ticket) = (what, index, ticket);
    });
    0
}
