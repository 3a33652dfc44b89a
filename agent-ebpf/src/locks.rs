//! Futex waits and wakes, with the memory of the lock and who ended the wait, and pthread calls.

use aya_ebpf::{
    EbpfContext,
    btf_maps::Array,
    helpers::generated,
    macros::{btf_map, btf_tracepoint, uprobe},
    programs::{BtfTracePointContext, ProbeContext},
};
use ktrail_common::{
    config::{Field, role},
    futex::Operation,
    record::{FutexEnd, FutexWait, FutexWake, LockMemory, Pthread, RecordType, context, flag},
    restart::Resumed,
};

use crate::{
    arch,
    kernel::{Task, Typed, this_cpu},
    python::read_gil,
    ring::{emit, is_crowded, now},
    settings::{config, control, cpu_state, is_open, rule},
    stacks::emit_wait_site,
    targets::{introduce, observe},
};

/// Stacks that a CPU may take in a row. The less valuable get only the first half of them.
const STACK_BURST: u64 = 1000;
/// In the units of [`Waiting::since`].
const LONG_WAIT: u32 = 1000;

#[repr(C)]
#[derive(Clone, Copy)]
struct Waiting {
    /// In units of 1024 ns, and odd; 0 outside a wait.
    since: u32,
    waker: u32,
}

/// By thread id. The agent gives it its size.
#[btf_map]
static WAITS: Array<Waiting, 1> = Array::new();

#[inline(always)]
fn waiting(task: Task) -> Option<&'static mut Waiting> {
    // SAFETY: array elements are never freed, and each member is written in one store.
    WAITS.get_ptr_mut(task.tid()).map(|waiting| unsafe { &mut *waiting })
}

#[inline(always)]
fn coarse(ns: u64) -> u32 {
    (ns >> 10) as u32 | 1
}

/// Has the waker noted of a wait that may have begun before the trace.
#[inline(always)]
pub fn expect_waker(task: Task, compat: bool, nr: i32) {
    if futex_role(task, task.user_regs(), compat, rule(compat, nr).role) >= role::FUTEX
        && let Some(waiting) = waiting(task)
        && waiting.since == 0
    {
        *waiting = Waiting { since: 1, waker: 0 };
    }
}

#[inline(always)]
fn is_traced(task: Task) -> bool {
    is_open()
        && (config!(trace_self) != 0 || task.pid() != control!(agent_pid))
        && observe(task, flag::ON_CPU)
}

/// A `restart_syscall` that carries on a futex wait has that call's role, and its arguments too.
#[inline(always)]
fn futex_role(task: Task, regs: Typed, compat: bool, role: u8) -> u8 {
    if role != role::RESTART {
        return role;
    }
    let block = task.0.address().get(Field::TaskRestart);
    match Resumed::of(block, |index| arch::argument(regs, compat, index)) {
        Some(Resumed::Futex) => role::FUTEX,
        _ => 0,
    }
}

/// Leaves zeroes in `words` if the address cannot be read.
#[inline(always)]
fn read_user<const N: usize>(words: &mut [u32; N], address: u64) {
    let (buffer, size) = (words.as_mut_ptr().cast(), size_of_val(words) as u32);
    // SAFETY: the helper checks the address, and the size is the buffer's.
    unsafe { generated::bpf_probe_read_user(buffer, size, address as *const _) };
}

/// Reads the current process's memory around a futex word.
#[inline(always)]
pub fn read_lock(memory: &mut LockMemory, word: u64) {
    read_user(&mut memory.before, (word & !7).wrapping_sub(8));
    read_user(&mut memory.after, word & !7);
    read_gil(&mut memory.gil, word);
}

/// What a traced thread's call does to a futex, and the word's address.
#[inline(always)]
fn operation(task: Task, regs: Typed, nr: i32) -> Option<(Operation, u64)> {
    let compat = arch::in_compat_call(task);
    let role = rule(compat, nr).role;
    if role < role::FUTEX || !is_traced(task) {
        return None;
    }
    let role = futex_role(task, regs, compat, role);
    Some((
        Operation::of(role, |index| arch::argument(regs, compat, index))?,
        arch::argument(regs, compat, 0),
    ))
}

#[btf_tracepoint(function = "sys_enter")]
fn futex_enter(ctx: BtfTracePointContext) {
    enter_futex(Typed(ctx.arg(0)), ctx.arg::<i64>(1) as i32);
}

#[inline(always)]
pub fn enter_futex(regs: Typed, nr: i32) {
    let task = Task::current();
    match operation(task, regs, nr) {
        Some((Operation::Wait(wait), word)) => {
            emit(RecordType::FutexWait, task.tid(), |record: &mut FutexWait| {
                (record.word, record.pid) = (word, task.pid());
                (record.op, record.value, record.timed) = (wait.op, wait.value, wait.timed.into());
                (record.registers, record.pointer) =
                    (arch::registers(regs), arch::thread_pointer(task));
                read_lock(&mut record.memory, word);
                if let Some(waiting) = waiting(task) {
                    *waiting = Waiting { since: coarse(record.head.ns()), waker: 0 };
                }
            });
        }
        Some((Operation::Wake(count), word)) => {
            emit(RecordType::FutexWake, task.tid(), |record: &mut FutexWake| {
                (record.word, record.count) = (word, count);
            });
        }
        None => {}
    }
}

#[btf_tracepoint(function = "sched_waking")]
fn futex_waking(ctx: BtfTracePointContext) {
    let (target, current) = (Task::new(ctx.arg(0)), Task::current());
    if is_open()
        && let Some(waiting) = waiting(target)
        && waiting.since != 0
    {
        let by_thread =
            matches!(arch::interrupt_context(current), context::TASK | context::UNKNOWN);
        waiting.waker = if by_thread { current.tid() } else { 0 };
        if by_thread {
            introduce(current);
        }
    }
}

#[btf_tracepoint(function = "sys_exit")]
fn futex_exit(ctx: BtfTracePointContext) {
    exit_futex(Typed(ctx.arg(0)), ctx.arg(1));
}

/// The stack is taken here, where the length of the wait is known.
#[inline(always)]
pub fn exit_futex(regs: Typed, result: i64) {
    let task = Task::current();
    let Some((Operation::Wait(_), _)) = operation(task, regs, arch::syscall_number(regs)) else {
        return;
    };
    let Some(waiting) = waiting(task) else { return };
    let now = now();
    if may_take_stack(now, coarse(now).wrapping_sub(waiting.since) >= LONG_WAIT) {
        emit_wait_site(task);
    }
    emit(RecordType::FutexEnd, task.tid(), |record: &mut FutexEnd| {
        (record.result, record.waker) = (result as i32, waiting.waker);
    });
    *waiting = Waiting { since: 0, waker: 0 };
}

/// Stacks are rationed for each CPU. One that is left out is no loss, since every wait is counted.
#[inline(always)]
pub fn may_take_stack(now: u64, is_valuable: bool) -> bool {
    let Some(cpu) = cpu_state(this_cpu()) else { return false };
    let interval = config!(wait_stack_interval);
    let due = cpu.wait_stacks_due.max(now);
    if due - now > interval * if is_valuable { STACK_BURST } else { STACK_BURST / 2 }
        || is_crowded()
    {
        return false;
    }
    cpu.wait_stacks_due = due + interval;
    true
}

#[uprobe]
fn pthread(ctx: ProbeContext) {
    let task = Task::current();
    if is_traced(task) {
        emit(RecordType::Pthread, task.tid(), |record: &mut Pthread| {
            let regs = task.user_regs();
            // SAFETY: the context is the probe's.
            record.cookie = unsafe { generated::bpf_get_attach_cookie(ctx.as_ptr()) } as u32;
            (record.pid, record.sp, record.pointer) =
                (task.pid(), arch::registers(regs).sp, arch::thread_pointer(task));
            (record.args, record.result) = arch::function_values(regs);
        });
    }
}
