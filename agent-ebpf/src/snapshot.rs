//! The task iterator, which the agent runs to learn about threads that make no event.
//!
//! A run before the gate opens finds the agent, marks the processes that it asked for and the
//! children of those that are marked, and writes the id of each that it has marked. A run
//! after that lists each target with its state and the call that it is blocked in.

use aya_ebpf::{btf_maps::HashMap, helpers::bpf_seq_write, macros::btf_map};
use ktrail_common::{
    config::Field,
    record::{self, Head, RecordType, flag},
};

use crate::{
    arch,
    kernel::{Ids, Task, Typed, local_id, this_cpu},
    locks::expect_waker,
    polls::forget_list,
    ring::now,
    sched::set_waiting,
    settings::{config, control, is_open},
    targets::{MARKED, is_target, process_marks, slot, told},
    tasks::describe,
    waits::sleeper_ticket,
};

/// The processes to trace, by their ids in the agent's namespace.
#[btf_map]
static WANTED: HashMap<u32, u8, 1> = HashMap::new();

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct Context {
    meta: Typed,
    pub task: *const u8,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn snapshot(ctx: &Context) -> i32 {
    if !ctx.task.is_null() {
        let task = Task::new(ctx.task);
        if !is_open() {
            prepare(task, ctx.meta);
        } else if is_target(task) && !task.has_exited() {
            // A resource's definition goes to the ring, so it needs an earlier time than the record.
            let sleeps = task.sleeps();
            list(task, ctx.meta, sleeper_ticket(task), sleeps);
        }
    }
    0
}

#[inline(always)]
fn prepare(task: Task, meta: Typed) {
    let agent = Task::current();
    let ids = Ids::of(agent.0.address());
    control!(agent_pid = agent.pid());
    control!(ns_level = ids.level());
    control!(ns = ids.namespace_at(ids.level()));
    let id = local_id(task.0.address().get(Field::TaskLeader));
    let is_child = config!(present_children) != 0
        && task.pid() != agent.pid()
        && process_marks(task.0.get(Field::TaskParent)) & MARKED != 0;
    if (is_child || WANTED.get_ptr(id).is_some())
        && let Some(slot) = slot(task.pid())
        && slot.marks & MARKED == 0
        // SAFETY: as in `list`. If the buffer is full, the task comes again and is marked then.
        && unsafe { bpf_seq_write(meta.at(0), (&raw const id).cast(), size_of::<u32>() as u32) } == 0
    {
        slot.marks = MARKED;
    }
}

/// `ticket` is for the wait that the task was in when it had slept `sleeps` times.
///
/// The frames of a chain of calls share 512 bytes, so the record stays out of the caller's.
#[inline(never)]
fn list(task: Task, meta: Typed, ticket: u64, sleeps: u64) {
    let mut record: record::Task = bytemuck::Zeroable::zeroed();
    // The time precedes the rest, so that any event that outdates the state sorts after it.
    record.head = Head::new(this_cpu(), now(), size_of_val(&record), RecordType::Task, task.tid());
    record.state = task.state();
    // A thread that is awake may be running or waiting for a CPU. Unless the kernel tells which,
    // its state is left unknown.
    let (on_cpu, has_state) =
        task.is_on_cpu().map_or((false, record.state != 0), |on_cpu| (on_cpu, true));
    let compat = arch::in_compat_call(task);
    let flags = flag::TRACED
        | (u32::from(has_state) * flag::SNAPSHOT)
        | (u32::from(on_cpu) * flag::ON_CPU)
        | (u32::from(compat) * flag::COMPAT)
        | (u32::from(task.in_iowait()) * flag::IOWAIT);
    let regs = task.user_regs();
    record.registers = arch::registers(regs);
    record.nr = arch::call_in_progress(regs).into();
    expect_waker(task, compat, record.nr as i32);
    forget_list(task);
    for (index, arg) in record.args.iter_mut().enumerate() {
        *arg = arch::argument(regs, compat, index);
    }
    record.restart = task.0.address().get(Field::TaskRestart);
    record.ticket = if task.sleeps() == sleeps { ticket } else { 0 };
    describe(task, flags, &mut record);
    if let Some(slot) = slot(task.tid()) {
        slot.told = told::TRACED;
    }
    if !on_cpu && record.state == 0 {
        set_waiting(task.tid(), Some(record.cpu));
    }
    // SAFETY: `seq` is the first member of `bpf_iter_meta`, and the length is the record's. If the
    // buffer is full, the kernel runs the program again for the same task.
    unsafe { bpf_seq_write(meta.at(0), (&raw const record).cast(), size_of_val(&record) as u32) };
}
