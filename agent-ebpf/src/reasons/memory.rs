//! Page faults, memory limits, and the reclaim that hides in a thread's running time.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::{config::Field, record::RecordType};

use super::{
    call,
    cgroups::{DEEPEST, cgroup_key},
    cpu::emit_setback,
    notes, repeat, stack_top,
};
use crate::{
    kernel::{Address, Task, has},
    ring::now,
    settings::{is_open, offset},
    targets::is_target,
};

/// The file that a fault in user code is on, or 0.
#[inline(always)]
pub fn faulted_file(task: Task) -> Address {
    if !has(Field::FaultVma) || task.is_kernel() || call(task) >= 0 {
        return Address(0);
    }
    Address(find_faulted_file(stack_top(task), task.0.address().get(Field::TaskMm)))
}

/// Only the `struct vm_fault` in the frame of `handle_mm_fault` tells the mapping. That frame is
/// among the first, so no earlier fault can have left one above it.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_faulted_file(top: u64, memory: u64) -> u64 {
    const WORDS: u32 = 128;
    let mut file = 0;
    repeat(WORDS, |index| {
        let fault = Address(top - 8 * index);
        let address: u64 = fault.get(Field::FaultAddress);
        // It is that of a page in user memory. Following a bad pointer costs an exception.
        if address as i64 <= 0 || !address.is_multiple_of(4096) {
            return true;
        }
        let mapping: Address = fault.get(Field::FaultVma);
        let is_fault = (mapping.0 as i64) < 0
            && mapping.get::<u64>(Field::VmaMemory) == memory
            && (mapping.get(Field::VmaStart)..mapping.get(Field::VmaEnd)).contains(&address);
        if is_fault {
            file = mapping.get(Field::VmaFile);
        }
        !is_fault
    });
    file
}

/// The key of the cgroup, from the task's own up, that is at `memory.high` or `memory.max`; or 0.
#[inline(always)]
pub fn limiting_cgroup(task: Task) -> u64 {
    if !has(Field::CssSetMemory) {
        return 0;
    }
    find_limit(task.0.address().get::<Address>(Field::TaskCgroups).get(Field::CssSetMemory))
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_limit(css: u64) -> u64 {
    /// In pages. A charge is for a huge page at most, and reclaim may have freed some already.
    const NEAR: i64 = 1024;
    let (mut css, mut nearest, mut least_room) = (Address(css), Address(0), NEAR);
    repeat(DEEPEST, |_| {
        let group = Address(css.0.wrapping_sub(offset(Field::MemcgCss).into()));
        let limit = group.get::<i64>(Field::MemcgHigh).min(group.get(Field::MemcgMax));
        let room = limit.wrapping_sub(group.get(Field::MemcgUsage));
        let parent: Address = css.get(Field::CssParent);
        // The root has no limit.
        if parent.0 != 0 && room < least_room {
            (nearest, least_room) = (css, room);
        }
        css = parent;
        parent.0 != 0
    });
    if nearest.0 == 0 { 0 } else { cgroup_key(nearest.get(Field::CssCgroup)) }
}

/// The reclaim that a thread is in.
#[repr(C)]
pub struct Note {
    tid: u64,
    since: u64,
    cgroup: u64,
}

#[inline(always)]
fn begin(task: Task, cgroup: u64) {
    if let Some(notes) = notes(task) {
        notes.reclaim = Note { tid: task.tid().into(), since: now(), cgroup };
    }
}

#[inline(always)]
fn end() {
    let task = Task::current();
    if let Some(notes) = notes(task)
        && notes.reclaim.tid == u64::from(task.tid())
    {
        let Note { since, cgroup, .. } = notes.reclaim;
        notes.reclaim.tid = 0;
        if is_open() {
            emit_setback(RecordType::Reclaimed, task.tid(), now() - since, cgroup);
        }
    }
}

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_begin")]
fn reclaim_begin(_: BtfTracePointContext) {
    let task = Task::current();
    if is_open() && is_target(task) {
        begin(task, 0);
    }
}

#[btf_tracepoint(function = "mm_vmscan_direct_reclaim_end")]
fn reclaim_end(_: BtfTracePointContext) {
    end();
}

/// A thread that is under no limit has asked for the reclaim, as by writing to `memory.reclaim`.
#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_begin")]
fn memcg_begin(_: BtfTracePointContext) {
    let task = Task::current();
    if is_open()
        && is_target(task)
        && let cgroup @ 1.. = limiting_cgroup(task)
    {
        begin(task, cgroup);
    }
}

#[btf_tracepoint(function = "mm_vmscan_memcg_reclaim_end")]
fn memcg_end(_: BtfTracePointContext) {
    end();
}
