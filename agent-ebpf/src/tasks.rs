//! Probes on the life of a thread: birth, renaming, change of cgroup and exit.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use ktrail_common::{
    config::{Field, scope},
    record::{self, RecordType, flag},
};

use crate::{
    arch,
    kernel::{Address, Ids, Task, cgroup_id, has, local_id},
    reaped::note_birth,
    ring::{emit, emit_if},
    settings::{config, control, is_open, offset},
    spares::probe_with_spare,
    targets::{
        ARMED, MARKED, Slot, forget, introduce, is_known, is_target, observe, process_marks, slot,
        told,
    },
};

/// Fills in who `task` is.
#[inline(always)]
pub fn describe(task: Task, flags: u32, record: &mut record::Task) {
    let address = task.0.address();
    let leader = |task: Address| task.get::<Address>(Field::TaskLeader);
    let ids = Ids::of(address);
    let level = ids.level();
    record.pid = task.pid();
    record.flags = flags | if task.is_kernel() { flag::KERNEL } else { 0 };
    record.local_tid = local_id(address);
    record.local_pid = local_id(leader(address));
    record.local_ppid = local_id(leader(address.get(Field::TaskParent)));
    record.ns_tid = if level > control!(ns_level) { ids.id_at(level) } else { 0 };
    record.start_ns = task.0.get(Field::TaskStart);
    record.cgroup = if has(Field::TaskCgroups) { cgroup_id(task.cgroup().address()) } else { 0 };
    record.cpu = task.cpu();
    record.allowed_cpus = task.0.get::<u32>(Field::TaskAllowedCpus).into();
    record.pointer = arch::thread_pointer(task);
    Address(address.0 + u64::from(offset(Field::TaskComm))).copy_string(&mut record.comm);
}

/// Tells the agent who `task` is, and notes that it was told.
#[inline(always)]
pub fn announce(task: Task, flags: u32) {
    announce_as(task, task.tid(), flags);
}

/// `id` is what the next record calls it. An exec on another CPU may have changed its id since.
#[inline(never)]
pub fn announce_as(task: Task, id: u32, flags: u32) {
    let Some(slot) = slot(id) else { return };
    let counts_loss = slot.told != told::LOST;
    let fill = |record: &mut record::Task| {
        describe(task, flags, record);
        true
    };
    if emit_if(RecordType::Task, counts_loss, id, fill) {
        slot.told = if flags & flag::TRACED != 0 { told::TRACED } else { told::BYSTANDER };
    } else if flags & flag::TRACED != 0 || slot.told == told::NOTHING {
        slot.told = told::LOST;
    }
}

probe_with_spare!(task_newtask, task_newtask_spare, create, RecordType::Task);

#[inline(always)]
fn create(ctx: BtfTracePointContext) {
    let (parent, child) = (Task::current(), Task::new(ctx.arg(0)));
    note_birth(child);
    let marks = if child.tid() != child.pid() {
        0
    } else if config!(scope) == scope::COMMAND && parent.pid() == control!(agent_pid) {
        debug!(&ctx, "process {} is the command", child.pid());
        ARMED
    } else {
        process_marks(parent) & MARKED
    };
    if let Some(slot) = slot(child.tid()) {
        *slot = Slot { marks, told: told::NOTHING, waiting_on: 0 };
    }
    if is_open() && is_target(child) {
        introduce(parent);
        announce(child, flag::TRACED | flag::NEW);
    }
}

probe_with_spare!(sched_process_fork, sched_process_fork_spare, fork, RecordType::Fork);

#[inline(always)]
fn fork(ctx: BtfTracePointContext) {
    let (parent, child) = (Task::new(ctx.arg(0)), Task::new(ctx.arg(1)));
    if is_open() && observe(child, 0) {
        introduce(parent);
        emit_value(RecordType::Fork, parent, child.tid());
    }
}

probe_with_spare!(sched_process_exit, sched_process_exit_spare, exit, RecordType::Exit);

/// A bystander's exit is recorded too, or the agent could never forget it.
#[inline(always)]
fn exit(ctx: BtfTracePointContext) {
    let task = Task::new(ctx.arg(0));
    if is_open() && (observe(task, 0) || is_known(task.tid())) {
        emit_value(RecordType::Exit, task, task.0.get(Field::TaskExitCode));
        if config!(switches) == 0 {
            forget(task.tid());
        }
    }
}

#[inline(always)]
fn emit_value(kind: RecordType, task: Task, value: u32) {
    emit(kind, task.tid(), |record: &mut record::Value| record.value = value);
}

probe_with_spare!(task_rename, task_rename_spare, rename, RecordType::Rename);

#[inline(always)]
fn rename(ctx: BtfTracePointContext) {
    let task = Task::new(ctx.arg(0));
    // The agent takes a new name under an exited leader's id for that of its successor in exec.
    if !is_open() || task.has_exited() || !(observe(task, 0) || is_known(task.tid())) {
        return;
    }
    let sent = emit(RecordType::Rename, task.tid(), |record: &mut record::Rename| {
        Address(ctx.arg(1)).copy_string(&mut record.comm);
    });
    if !sent && let Some(slot) = slot(task.tid()) {
        slot.told = told::LOST;
    }
}

#[inline(always)]
fn is_unified(cgroup: Address) -> bool {
    cgroup.get::<Address>(Field::CgroupRoot).get::<u32>(Field::CgroupRootId) == 0
}

#[btf_tracepoint(function = "cgroup_attach_task")]
fn cgroup_attach_task(ctx: BtfTracePointContext) {
    let task = Task::new(ctx.arg(2));
    // The move is complete by now, so any other destination is in a version 1 hierarchy.
    if !is_open() || task.cgroup().address() != Address(ctx.arg(0)) {
        return;
    }
    let moved = if ctx.arg::<u8>(3) != 0 { flag::PROCESS_MOVED } else { 0 };
    if is_target(task) {
        announce(task, moved | flag::TRACED);
    } else if is_known(task.tid()) {
        announce(task, moved);
    }
}

/// Gives the path of a new cgroup, which may be gone again before the agent could look it up.
#[btf_tracepoint(function = "cgroup_mkdir")]
fn cgroup_mkdir(ctx: BtfTracePointContext) {
    let cgroup = Address(ctx.arg(0));
    if !is_unified(cgroup) {
        return;
    }
    crate::targets::follow_cgroup(cgroup);
    if is_open() {
        emit(RecordType::Cgroup, 0, |record: &mut record::Cgroup| {
            record.id = cgroup_id(cgroup);
            Address(ctx.arg(1)).copy_string(&mut record.path);
        });
    }
}
