//! CPU time that a thread is denied: by a hypervisor, or by a cgroup's quota.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use ktrail_common::{config::Field, reason::Setback, record::RecordType};

use super::{
    cgroups::{DEEPEST, cgroup_key},
    repeat,
};
use crate::{
    arch,
    kernel::{Address, Task, has},
    ring::emit,
    settings::{config, is_open, offset},
    targets::is_target,
};

/// Less than this is left in the running time. A host takes about as long over its own interrupts.
const LEAST_STEAL_NS: u64 = 20_000;

/// The CPU's steal clock as it was last read, and the thread that had the CPU from then on.
#[repr(C)]
struct Reading {
    stolen_ns: u64,
    tid: u64,
}

#[btf_map]
static STEAL: PerCpuArray<Reading, 1> = PerCpuArray::new();

/// For a switch that is recorded. It comes before the record, while the thread that leaves still
/// counts as running.
#[inline(always)]
pub fn account_steal(next: Task) {
    if config!(rq_to_steal) != 0 {
        read_steal(next.tid());
    }
}

/// For a timer's interrupt, since a thread may keep its CPU for the whole recording.
#[inline(always)]
pub fn account_steal_on_timer() {
    if config!(rq_to_steal) != 0 && is_open() {
        read_steal(Task::current().tid());
    }
}

/// `next` has the CPU from now on. Exported, this is verified once and not on each path to it.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn read_steal(next: u32) -> u32 {
    let (Some(reading), current) = (STEAL.get_ptr_mut(0), Task::current()) else { return 0 };
    let stolen_ns = arch::stolen_ns(current);
    // SAFETY: array elements are never freed, and interrupts are off for all but soft timers.
    let earlier = unsafe { reading.replace(Reading { stolen_ns, tid: next.into() }) };
    let ns = stolen_ns.saturating_sub(earlier.stolen_ns);
    let is_news = ns >= LEAST_STEAL_NS && earlier.tid == u64::from(current.tid());
    (is_news && is_target(current) && emit_setback(RecordType::Stolen, current.tid(), ns, 0)).into()
}

#[inline(always)]
pub fn emit_setback(kind: RecordType, tid: u32, ns: u64, cgroup: u64) -> bool {
    emit(kind, tid, |record: &mut Setback| (record.ns, record.cgroup) = (ns, cgroup))
}

/// Says whose quota holds `task` back, if one does. It follows the record of its switch or wake-up.
#[inline(always)]
pub fn name_quota(task: Task, id: u32) {
    if has(Field::CfsRqThrottledBit) && task.is_throttled() {
        emit_quota(task.0.address().untyped().member(Field::TaskEntity).0, id);
    }
}

/// A `sched_entity` is on its group's queue, and its parent stands for that group one level up.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_quota(entity: u64, id: u32) -> u32 {
    let (mut entity, mut group) = (Address(entity), Address(0));
    repeat(DEEPEST, |_| {
        let (queue, bit) =
            (entity.get::<Address>(Field::EntityQueue), offset(Field::CfsRqThrottledBit));
        if queue.at::<u8>((bit / 8).into()) >> (bit % 8) & 1 != 0 {
            group = queue.get(Field::CfsRqGroup);
            return false;
        }
        entity = entity.get(Field::EntityParent);
        entity.0 != 0
    });
    let cgroup = cgroup_key(group.get(Field::GroupCgroup));
    (cgroup != 0 && emit_setback(RecordType::Throttled, id, 0, cgroup)).into()
}
