//! Which threads are traced, and which of them the agent has been told about.
//!
//! The state lives in an array indexed by id. Unlike task storage, whose look-up fails on Linux 6.1
//! when it interrupts another, that cannot drop an event unseen. A birth rewrites its id's slot, so
//! a reused id inherits nothing.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ktrail_common::{
    config::{Field, IDS, scope},
    record::flag,
};

use crate::{
    kernel::{Address, Task, Typed, cgroup_id, has},
    settings::{CONFIG, config, control, offset, patched},
    tasks::{announce, announce_as},
};

/// The process is a target.
pub const MARKED: u8 = 1;
/// The process is the agent's child, and becomes a target when it calls exec.
pub const ARMED: u8 = 2;
/// The bits of `Slot::marks` from here up are the thread's path arguments that could not be read.
pub const UNREAD_SHIFT: u8 = 2;

/// What the agent was last told about a thread.
pub mod told {
    pub const NOTHING: u8 = 0;
    pub const BYSTANDER: u8 = 1;
    pub const TRACED: u8 = 2;
    /// Nothing, because it found no room. That has been counted as loss.
    pub const LOST: u8 = 3;
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slot {
    /// Once a thread runs and the gate is open, only that thread writes this.
    pub marks: u8,
    pub told: u8,
    /// One more than the CPU whose `waiters` counts this thread, or 0.
    pub waiting_on: u16,
}

/// Array elements are padded to eight bytes, so each holds two slots.
#[btf_map]
static SLOTS: Array<[Slot; 2], { IDS / 2 }> = Array::new();

#[inline(always)]
pub fn slot(id: u32) -> Option<&'static mut Slot> {
    let pair = SLOTS.get_ptr_mut(id / 2)?;
    // SAFETY: array elements are never freed, and each member is written in one store.
    Some(unsafe { &mut (*pair)[id as usize & 1] })
}

#[inline(always)]
pub fn process_marks(task: Task) -> u8 {
    slot(task.pid()).map_or(0, |slot| slot.marks)
}

#[inline(always)]
pub fn is_target(task: Task) -> bool {
    match config!(scope) {
        scope::SYSTEM => task.tid() != 0,
        scope::CGROUP => task.tid() != 0 && in_target_cgroup(task.cgroup()),
        _ => process_marks(task) & MARKED != 0,
    }
}

#[inline(always)]
fn in_target_cgroup(cgroup: Typed) -> bool {
    let id: u64 = cgroup.get::<Typed>(Field::CgroupNode).get(Field::KernfsId);
    if !has(Field::CgroupAncestors) {
        return id == control!(cgroup_id) || has_target_above(cgroup.address());
    }
    let depth = cgroup.get(Field::CgroupLevel);
    if id != control!(cgroup_id) {
        return is_below_target(cgroup.address(), depth);
    }
    if control!(cgroup_level) != depth {
        control!(cgroup_level = depth);
    }
    true
}

/// Makes a new cgroup the target if it has the target's place, as when systemd restarts a service.
#[inline(never)]
pub fn follow_cgroup(cgroup: Address) {
    if config!(scope) != scope::CGROUP || !has(Field::KernfsParent) || !has(Field::KernfsName) {
        return;
    }
    let (node, mut name) = (cgroup.get::<Address>(Field::CgroupNode), [0u64; 32]);
    node.get::<Address>(Field::KernfsName).copy_string(bytemuck::bytes_of_mut(&mut name));
    let parent: u64 = node.get::<Address>(Field::KernfsParent).get(Field::KernfsId);
    // One word at a time, or the compiler would keep them all on the stack.
    let add = |all: u64, (own, wanted)| {
        core::hint::black_box(all | patched::<u64>(own) ^ patched::<u64>(wanted))
    };
    if name.iter().zip(&CONFIG.cgroup_name).fold(parent ^ config!(cgroup_parent), add) == 0 {
        control!(cgroup_id = cgroup_id(cgroup));
    }
}

/// Bounds the searches through a cgroup's ancestors.
const DEEPEST: u32 = 32;

/// Walks up the cgroup's directories, for a kernel that keeps no array of ancestors.
#[inline(never)]
fn has_target_above(cgroup: Address) -> bool {
    let mut node: Address = cgroup.get(Field::CgroupNode);
    for _ in 0..DEEPEST {
        node = node.get(Field::KernfsParent);
        if node.0 == 0 {
            break;
        }
        if node.get::<u64>(Field::KernfsId) == control!(cgroup_id) {
            return true;
        }
    }
    false
}

/// The agent cannot know the target's depth from inside a cgroup namespace, so the first member
/// that is seen reveals it. From then on one ancestor is enough to look at.
#[inline(never)]
fn is_below_target(cgroup: Address, depth: u32) -> bool {
    match control!(cgroup_level) {
        0 => find_target_level(cgroup.untyped().0, depth) != 0,
        known => known < depth && has_target_at(cgroup, known),
    }
}

#[inline(always)]
fn has_target_at(cgroup: Address, level: u32) -> bool {
    let entry = u64::from(offset(Field::CgroupAncestors)) + u64::from(level) * 8;
    cgroup_id(cgroup.at(entry)) == control!(cgroup_id)
}

/// Returns whether an ancestor is the target. Exported, its loop is verified once in a program.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn find_target_level(cgroup: u64, depth: u32) -> u32 {
    for level in 0..depth.min(DEEPEST) {
        if has_target_at(Address(cgroup), level) {
            control!(cgroup_level = level);
            return 1;
        }
    }
    0
}

/// Whether `task` is traced. Tells the agent first if that is news to it.
///
/// An announcement that finds no room is made again at the thread's next event, so names recover
/// from loss by themselves.
#[inline(always)]
pub fn observe(task: Task, flags: u32) -> bool {
    observe_as(task, is_target(task), flags)
}

/// As [`observe`], for a caller that has asked [`is_target`] already.
#[inline(always)]
pub fn observe_as(task: Task, is_target: bool, flags: u32) -> bool {
    if is_target {
        if slot(task.tid()).is_some_and(|slot| slot.told != told::TRACED) {
            announce(task, flags | flag::TRACED);
        }
        return true;
    }
    // Only a cgroup can be left.
    if config!(scope) == scope::CGROUP
        && slot(task.tid()).is_some_and(|slot| slot.told == told::TRACED)
    {
        announce(task, 0);
    }
    false
}

/// Makes sure that the agent can name a thread that a record is about to mention.
#[inline(always)]
pub fn introduce(task: Task) {
    introduce_as(task, task.tid());
}

#[inline(always)]
pub fn introduce_as(task: Task, id: u32) {
    if id != 0 && !is_known(id) {
        announce_as(task, id, if is_target(task) { flag::TRACED } else { 0 });
    }
}

/// Makes sure that the agent can name a thread's process, whose main thread may never run.
#[inline(always)]
pub fn introduce_process(task: Task) {
    let pid = task.pid();
    if task.tid() != pid && !is_known(pid) {
        let main: Task = task.0.get(Field::TaskLeader);
        if main.tid() == pid && !main.has_exited() && !is_target(main) {
            announce_as(main, pid, 0);
        }
    }
}

#[inline(always)]
pub fn is_known(id: u32) -> bool {
    slot(id).is_some_and(|slot| matches!(slot.told, told::BYSTANDER | told::TRACED))
}

/// Follows the record that ends a thread for the agent. An exec can hand on its id without a birth.
#[inline(always)]
pub fn forget(id: u32) {
    if let Some(slot) = slot(id)
        && slot.told == told::BYSTANDER
    {
        slot.told = told::NOTHING;
    }
}

/// Starts tracing the agent's child, if `task` is that.
#[inline(always)]
pub fn fire_if_armed(task: Task) {
    if config!(scope) == scope::COMMAND
        && let Some(slot) = slot(task.pid())
        && slot.marks & ARMED != 0
    {
        slot.marks = MARKED;
    }
}
