//! Why the kernel holds a target up. No probe here is on the path of a syscall that runs unhindered.

mod cgroups;
pub mod cpu;
mod disks;
mod file_locks;
mod kernel_locks;
mod memory;

use aya_ebpf::{
    EbpfContext,
    btf_maps::Array,
    helpers::generated,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use ktrail_common::{
    config::{Field, role},
    reason::{Blocked, Id, Process, THREAD_NOTES, blocked},
    record::RecordType,
};

use crate::{
    arch,
    kernel::{Address, Task, has, local_id, this_cpu},
    resources::{self, mix},
    ring::{count_loss, emit_if, is_crowded},
    settings::{is_open, rule},
    snapshot::Context,
    targets::is_target,
};

const INTERRUPTIBLE: u32 = 1;
const UNINTERRUPTIBLE: u32 = 2;
/// A kernel thread that has no work.
const NO_LOAD: u32 = 0x400;

/// What earlier probes have learnt about a thread. Threads can share a slot, so each part says
/// whose it is, and a collision only loses a name.
#[repr(C)]
struct Notes {
    disk: disks::Note,
    lock: kernel_locks::Note,
    reclaim: memory::Note,
}

/// The agent gives it [`THREAD_NOTES`] elements if the recording needs them.
#[btf_map]
static NOTES: Array<Notes, 1> = Array::new();

#[inline(always)]
fn notes(task: Task) -> Option<&'static mut Notes> {
    // SAFETY: array elements are never freed, and are plain integers.
    NOTES.get_ptr_mut(task.tid() % THREAD_NOTES as u32).map(|notes| unsafe { &mut *notes })
}

/// This runs after the scheduler's own probe, so the record follows the start of its wait.
#[btf_tracepoint(function = "sched_switch")]
fn wait_reason(ctx: BtfTracePointContext) {
    disks::stop_watching(Task::new(ctx.arg(2)));
    let prev = Task::new(ctx.arg(1));
    let is_preempted = ctx.arg::<u8>(0) != 0;
    if !is_preempted {
        // SAFETY: the helper writes within the size given.
        explain(prev, false, |frames, size| unsafe {
            generated::bpf_get_stack(ctx.as_ptr(), frames.cast(), size, 0)
        });
    }
}

/// The agent runs this after each snapshot, for the waits that have begun already.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn found_reasons(ctx: &Context) -> i32 {
    let task = ctx.task;
    if !task.is_null() && Task::new(task).is_on_cpu() != Some(true) {
        // SAFETY: the verifier knows that the pointer is a task's. The helper keeps to the size.
        explain(Task::new(task), true, |frames, size| unsafe {
            generated::bpf_get_task_stack(task as *mut _, frames.cast(), size, 0)
        });
    }
    0
}

/// `copy_stack` takes a buffer and its size, and returns how much it has used.
#[inline(always)]
fn explain(task: Task, is_found: bool, copy_stack: impl FnOnce(*mut u64, u32) -> i64) {
    let (sleeps, state) = (task.sleeps(), task.state());
    let is_uninterruptible = state & (UNINTERRUPTIBLE | NO_LOAD) == UNINTERRUPTIBLE;
    if !(is_uninterruptible || state & INTERRUPTIBLE != 0)
        || !is_open()
        || task.has_exited()
        || !is_target(task)
    {
        return;
    }
    let mut flags;
    let (mut file, mut cgroup) = (Address(0), 0);
    let (mut lock, mut disk) = (Address(0), Address(0));
    if is_uninterruptible {
        // Stacks are large, and must not crowd out the scheduler's events.
        if is_crowded() {
            return count_loss(this_cpu(), RecordType::Blocked);
        }
        file = memory::faulted_file(task);
        cgroup = memory::limiting_cgroup(task);
        (disk, flags) = disks::of_wait(task, file);
        if task.in_iowait() {
            flags |= blocked::IOWAIT;
        } else if is_found && kernel_locks::is_queued(task) {
            flags |= blocked::QUEUED_ON_LOCK;
        }
    } else if cgroups::is_in_freezer(task) {
        (flags, cgroup) = (blocked::FROZEN, cgroups::frozen(task));
        if cgroup == 0 {
            return;
        }
    } else if has(Field::FileLockBlocker) && role_of_call(task) == role::LOCKS_FILE {
        (flags, file) = (blocked::FILE_LOCK, file_of_call(task));
        lock = file_locks::request(task, file);
        if lock.0 == 0 {
            return;
        }
    } else {
        return;
    }
    let ticket = resources::ticket(file);
    emit_if(RecordType::Blocked, true, task.tid(), |record: &mut Blocked| {
        (record.flags, record.file, record.cgroup) = (flags, ticket, cgroup);
        record.pid = task.pid();
        if flags & blocked::FILE_LOCK != 0 {
            file_locks::name_holder(lock, record);
        } else if flags & blocked::FROZEN == 0 {
            let size = size_of_val(&record.stack) as u32;
            record.stack_len = copy_stack(record.stack.as_mut_ptr(), size) as i32;
            kernel_locks::name_holder(task, record);
            disks::watch(task, disk, record);
        }
        // A thread that is found may have gone on to another wait meanwhile.
        !is_found || task.sleeps() == sleeps && task.state() == state
    });
}

/// The number of the call that `task` is in, or -1.
#[inline(always)]
fn call(task: Task) -> i32 {
    if task.is_kernel() { -1 } else { arch::syscall_number(task.user_regs()) }
}

#[inline(always)]
fn role_of_call(task: Task) -> u8 {
    rule(arch::in_compat_call(task), call(task)).role
}

/// The file in the call's first argument, or 0. A path may lead anywhere from its directory, so a
/// call that has one counts as having no file.
#[inline(always)]
fn file_of_call(task: Task) -> Address {
    let (compat, nr) = (arch::in_compat_call(task), call(task));
    let rule = rule(compat, nr);
    if nr < 0 || rule.descriptors & 1 == 0 || rule.paths != 0 {
        return Address(0);
    }
    resources::at(task, arch::argument(task.user_regs(), compat, 0) as u32)
}

/// Where the frames of the task's kernel stack begin. They lie below its saved user registers.
#[inline(always)]
fn stack_top(task: Task) -> u64 {
    task.user_regs().address().untyped().0
}

#[inline(always)]
fn id_of(task: Address) -> Id {
    Id { global: task.get(Field::TaskTid), local: local_id(task) }
}

#[inline(always)]
fn name_process(task: Address, process: &mut Process) {
    let leader: Address = task.get(Field::TaskLeader);
    process.id = id_of(leader);
    leader.member(Field::TaskComm).copy_string(&mut process.comm);
}

/// Calls `step` with 0, 1 and so on, at most `times` times and while it returns true.
///
/// The verifier checks the step once, where it would check a loop's body for every round. Linux 6.1
/// looks only at the first round, so no branch in it may hang on a constant that later rounds change.
#[inline(always)]
fn repeat<F: FnMut(u64) -> bool>(times: u32, mut step: F) {
    extern "C" fn call<F: FnMut(u64) -> bool>(index: u32, step: *mut F) -> i64 {
        // SAFETY: the helper passes on the pointer that it was given.
        i64::from(!unsafe { (*step)(index.into()) })
    }
    // SAFETY: `step` outlives the helper's calls.
    unsafe { generated::bpf_loop(times, call::<F> as *mut _, (&raw mut step).cast(), 0) };
}
