//! Scheduler probes.
//!
//! An event is kept if it touches a target. A switch between two other threads does so while a
//! target waits for that CPU, because it changes whom the target is waiting behind.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::{
    config::scope,
    record::{Migrate, RecordType, Switch, Wakeup, Waking, context, flag},
};

use crate::{
    arch,
    interrupts::NET_RX,
    kernel::{Task, this_cpu},
    reaped::Scheduled,
    reasons::cpu::{account_steal, name_quota},
    ring::emit,
    settings::{atomic_add, config, cpu_state, is_open},
    targets::{forget, introduce_process, slot},
    waits::{add_to_wait, emit_switch, futex_release, own_ticket},
};

pub const TASK_DEAD: u32 = 0x80;

/// kmon's two 16-bit id fields.
#[inline(always)]
fn kmon_ids(first: u32, second: u32) -> u32 {
    first & 0xffff | second << 16
}

/// Notes which CPU a thread is waiting for. A count that is too high only keeps more switches.
#[inline(always)]
pub fn set_waiting(id: u32, cpu: Option<u32>) {
    if config!(scope) == scope::SYSTEM {
        return;
    }
    let Some(slot) = slot(id) else { return };
    if slot.waiting_on != 0
        && let Some(state) = cpu_state(u32::from(slot.waiting_on) - 1)
    {
        atomic_add(&mut state.waiters, u64::MAX);
    }
    slot.waiting_on = cpu.map_or(0, |cpu| cpu as u16 + 1);
    if let Some(state) = cpu.and_then(cpu_state) {
        atomic_add(&mut state.waiters, 1);
    }
}

#[inline(always)]
fn is_waiting(id: u32) -> bool {
    slot(id).is_some_and(|slot| slot.waiting_on != 0)
}

#[inline(always)]
fn argument(ctx: &BtfTracePointContext, index: usize) -> Scheduled {
    Scheduled::new(Task::new(ctx.arg(index)))
}

/// The state of the thread that leaves its CPU in `sched_switch`.
///
/// Where the tracepoint does not pass it, a waker on another CPU may have replaced it already. Only
/// a wait for I/O is then known to have been uninterruptible.
#[inline(always)]
pub fn leaving_state(ctx: &BtfTracePointContext) -> u32 {
    const TASK_INTERRUPTIBLE: u32 = 1;
    const TASK_WAKING: u32 = 0x200;
    if config!(switch_has_state) != 0 {
        return ctx.arg(3);
    }
    let prev = Task::new(ctx.arg(1));
    match prev.state() {
        TASK_WAKING => TASK_INTERRUPTIBLE << u32::from(prev.in_iowait()),
        state => state,
    }
}

#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(ctx: BtfTracePointContext) {
    switch::<false>(&ctx, 0);
}

/// Takes the place of [`sched_switch`] in a recording that describes each wait.
#[btf_tracepoint(function = "sched_switch")]
fn sched_switch_waits(ctx: BtfTracePointContext) {
    // The resource's definition must precede the record.
    let ticket = own_ticket(ctx.arg::<u8>(0).into(), leaving_state(&ctx));
    let began = switch_to_wait(ctx, ticket);
    if began != 0 {
        add_to_wait(began);
    }
}

/// The frames of a chain of calls share 512 bytes. This one is large, and taking a ticket or a stack
/// goes deep, so the caller does those.
#[inline(never)]
fn switch_to_wait(ctx: BtfTracePointContext, ticket: u64) -> u64 {
    switch::<true>(&ctx, ticket)
}

/// With `WAITS`, a traced thread that blocks gets a wait's record, which carries `ticket`. Returns
/// the time of that record, or 0.
#[inline(always)]
fn switch<const WAITS: bool>(ctx: &BtfTracePointContext, ticket: u64) -> u64 {
    if !is_open() {
        return 0;
    }
    let (prev, next) = (argument(ctx, 1), argument(ctx, 2));
    let (preempt, state) = (ctx.arg::<u8>(0) != 0, leaving_state(ctx));
    let (prev_traced, next_traced) = (prev.observe(0), next.observe(0));
    if !(prev_traced
        || next_traced
        || cpu_state(this_cpu()).is_some_and(|cpu| cpu.waiters != 0)
        || state == TASK_DEAD && prev.may_be_known())
    {
        return 0;
    }
    if !prev_traced {
        introduce_process(prev.task);
        prev.introduce();
    }
    if !next_traced {
        next.introduce();
    }
    if WAITS {
        account_steal(next.task);
    }
    let voluntary = !preempt && state != 0;
    // A pending signal cancels a sleep, and some kernels still pass the sleeping state.
    let runnable = !voluntary || prev.task.state() == 0;
    set_waiting(next.id, None);
    if prev_traced {
        set_waiting(prev.id, runnable.then(this_cpu));
    }
    let flags = (u32::from(voluntary) * flag::VOLUNTARY)
        | (u32::from(prev_traced) * flag::TRACED)
        | (u32::from(runnable) * flag::RUNNABLE)
        | (u32::from(prev.task.in_iowait()) * flag::IOWAIT)
        | (u32::from(prev.task.is_throttled()) * flag::THROTTLED);
    let ids = kmon_ids(prev.id, next.id);
    let fill = |record: &mut Switch| {
        record.prev = prev.id_once_timed();
        record.next = next.id_once_timed();
        record.state = state as u16;
        record.flags = flags as u16;
        record.prev_prio = prev.task.prio();
        record.next_prio = next.task.prio();
        record.prev_throttled_ns = prev.task.throttled_ns();
        record.next_throttled_ns = next.task.throttled_ns();
        record.ran_ns = prev.task.ran_ns();
    };
    let began = if WAITS {
        emit_switch(ids, flags, state, ticket, fill)
    } else {
        emit(RecordType::Switch, ids, fill);
        0
    };
    name_quota(prev.task, prev.id);
    if state == TASK_DEAD {
        forget(prev.id);
    }
    began
}

#[btf_tracepoint(function = "sched_waking")]
fn sched_waking(ctx: BtfTracePointContext) {
    if is_open() {
        waking(argument(&ctx, 0), arch::interrupt_context);
    }
}

#[inline(always)]
fn waking(target: Scheduled, context_of: impl FnOnce(Task) -> u32) {
    let current = Scheduled::new(Task::current());
    let target_traced = target.observe(0);
    if !target_traced && !current.is_target() {
        return;
    }
    let context = context_of(current.task);
    if !target_traced {
        if context == context::HARDIRQ {
            // The target only happened to be on the CPU.
            return;
        }
        target.introduce();
    }
    current.introduce();
    let (context, source) = match (context, cpu_state(this_cpu())) {
        (context::HARDIRQ, Some(cpu)) => (context, cpu.hardirq),
        (context::SOFTIRQ, Some(cpu))
            if cpu.softirq == NET_RX && cpu.sender == current.id && current.id != 0 =>
        {
            (context::OWN_PACKET, NET_RX)
        }
        (context::SOFTIRQ, Some(cpu)) => (context, cpu.softirq),
        _ if config!(futexes_from_sched) != 0 => (context, futex_release(current.task)),
        _ => (context, 0),
    };
    let from = if context == context::TASK { current.id } else { 0 };
    emit(RecordType::Waking, kmon_ids(from, target.id), |record: &mut Waking| {
        record.current = current.id;
        record.target = target.id;
        record.context = context;
        record.source = source;
    });
}

#[btf_tracepoint(function = "sched_wakeup")]
fn sched_wakeup(ctx: BtfTracePointContext) {
    if is_open() {
        wakeup(argument(&ctx, 0), 0);
    }
}

/// A new thread has no `sched_waking`, so this stands in for both. Its creator wakes it.
#[btf_tracepoint(function = "sched_wakeup_new")]
fn sched_wakeup_new(ctx: BtfTracePointContext) {
    if is_open() {
        let thread = argument(&ctx, 0);
        waking(thread, |_| context::TASK);
        wakeup(thread, flag::NEW);
    }
}

#[inline(always)]
fn wakeup(thread: Scheduled, flags: u32) {
    let task = thread.task;
    if !thread.observe(0) {
        return;
    }
    set_waiting(thread.id, Some(task.cpu()));
    let flags = flags | (u32::from(task.is_throttled()) * flag::THROTTLED);
    emit(RecordType::Wakeup, kmon_ids(thread.id, 0), |record: &mut Wakeup| {
        record.tid = thread.id;
        record.cpu = task.cpu() as u16;
        record.flags = flags as u16;
        record.throttled_ns = task.throttled_ns();
    });
    name_quota(task, thread.id);
}

#[btf_tracepoint(function = "sched_migrate_task")]
fn sched_migrate_task(ctx: BtfTracePointContext) {
    let (thread, to) = (argument(&ctx, 0), ctx.arg::<u32>(1));
    let task = thread.task;
    if !is_open() || task.cpu() == to || !thread.observe(0) {
        return;
    }
    let mut behind = u32::MAX;
    if config!(scope) == scope::SYSTEM || is_waiting(thread.id) {
        set_waiting(thread.id, Some(to));
        if let Some(running) = task.running_on_its_cpu() {
            let running = Scheduled::new(running);
            running.introduce();
            behind = running.id;
        }
    }
    emit(RecordType::Migrate, thread.id, |record: &mut Migrate| {
        record.from = task.cpu() as u16;
        record.to = to as u16;
        record.behind = behind;
        record.throttled_ns = task.throttled_ns();
    });
}
