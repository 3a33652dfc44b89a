//! The cgroups that records name, and the freezer.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ktrail_common::{
    config::Field,
    reason::{CGROUP_PATH_LIMIT, CGROUP_SLOTS, CgroupPath},
    record::RecordType,
};

use super::{mix, repeat};
use crate::{
    kernel::{Address, Task, cgroup_id, has},
    ring::emit,
    settings::patched,
};

/// Bounds the walks up a hierarchy.
pub const DEEPEST: u32 = 32;

/// The keys whose paths the agent has.
#[btf_map]
static NAMED: Array<u64, CGROUP_SLOTS> = Array::new();

/// What a record calls the cgroup, or 0. The agent gets its path first, if need be.
///
/// An id would not do, since a controller may be in a version 1 hierarchy.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn cgroup_key(cgroup: u64) -> u64 {
    if cgroup == 0 {
        return 0;
    }
    let key = mix(cgroup, cgroup_id(Address(cgroup))) | 1 << 63;
    let Some(slot) = NAMED.get_ptr_mut(key as u32 % CGROUP_SLOTS as u32) else { return 0 };
    // SAFETY: array elements are never freed, and each is read and written as one word.
    unsafe {
        if slot.read_volatile() != key {
            if !emit(RecordType::CgroupPath, 0, |record| copy_path(Address(cgroup), key, record)) {
                return 0;
            }
            slot.write_volatile(key);
        }
    }
    key
}

#[inline(always)]
fn copy_path(cgroup: Address, key: u64, record: &mut CgroupPath) {
    record.key = key;
    let mut node: Address = cgroup.get(Field::CgroupNode);
    repeat(DEEPEST, |_| {
        let (parent, len) =
            (node.get::<Address>(Field::KernfsParent), patched(&record.len) as usize);
        record.is_whole = (parent.0 == 0).into();
        if parent.0 == 0 || len >= CGROUP_PATH_LIMIT {
            return false;
        }
        let name: Address = node.get(Field::KernfsName);
        record.len += name.copy_string(&mut record.components[len..len + 256]) as u32;
        node = parent;
        true
    });
}

/// A stopped thread counts as being in the freezer too.
#[inline(always)]
pub fn is_in_freezer(task: Task) -> bool {
    has(Field::TaskFrozenBit) && task.0.bit(Field::TaskFrozenBit)
}

/// The key of the nearest cgroup, from the task's own up, that was told to freeze; or 0.
#[inline(always)]
pub fn frozen(task: Task) -> u64 {
    let mut cgroup = task.cgroup().address().untyped();
    let is_told = |cgroup: Address| cgroup.get::<u8>(Field::CgroupFreeze) != 0;
    repeat(DEEPEST, |_| {
        if cgroup.0 == 0 || is_told(cgroup) {
            return false;
        }
        cgroup = cgroup.get::<Address>(Field::CgroupParentCss).get(Field::CssCgroup);
        true
    });
    cgroup_key(cgroup.0)
}
