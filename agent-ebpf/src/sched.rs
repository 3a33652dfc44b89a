//! Scheduler probes.
//!
//! An event is kept if it touches a target. A switch between two other threads does so while a
//! target waits for that CPU, because it changes whom the target is waiting behind.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::{
    config::{Field, LossClass, scope},
    record::{Migrate, Switch, Wakeup, Waking, context, flag, kind},
};

use crate::{
    arch,
    kernel::{Task, this_cpu},
    ring::emit,
    settings::{atomic_add, config, cpu_state, is_open},
    targets::{introduce, is_known, is_target, observe, slot},
};

pub const TASK_DEAD: u32 = 0x80;

/// kmon's two 16-bit id fields.
#[inline(always)]
fn kmon_ids(first: u32, second: u32) -> u32 {
    first & 0xffff | second << 16
}

/// Notes which CPU `task` is waiting for. A count that is too high only keeps more switches.
#[inline(always)]
pub fn set_waiting(task: Task, cpu: Option<u32>) {
    if config!(scope) == scope::SYSTEM {
        return;
    }
    let Some(slot) = slot(task.tid()) else { return };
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
fn is_waiting(task: Task) -> bool {
    slot(task.tid()).is_some_and(|slot| slot.waiting_on != 0)
}

#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(ctx: BtfTracePointContext) {
    if !is_open() {
        return;
    }
    let (prev, next) = (Task::new(ctx.arg(1)), Task::new(ctx.arg(2)));
    let (preempt, state) = (ctx.arg::<u8>(0) != 0, ctx.arg::<u32>(3));
    let (prev_traced, next_traced) = (observe(prev, 0), observe(next, 0));
    if !(prev_traced
        || next_traced
        || cpu_state(this_cpu()).is_some_and(|cpu| cpu.waiters != 0)
        || state == TASK_DEAD && is_known(prev))
    {
        return;
    }
    if !prev_traced {
        introduce(prev);
    }
    if !next_traced {
        introduce(next);
    }
    let voluntary = !preempt && state != 0;
    // A pending signal cancels a sleep, and some kernels still pass the sleeping state.
    let runnable = !voluntary || prev.state() == 0;
    set_waiting(next, None);
    if prev_traced {
        set_waiting(prev, runnable.then(this_cpu));
    }
    let flags = (u32::from(voluntary) * flag::VOLUNTARY)
        | (u32::from(prev_traced) * flag::TRACED)
        | (u32::from(runnable) * flag::RUNNABLE)
        | (u32::from(prev.in_iowait()) * flag::IOWAIT)
        | (u32::from(prev.is_throttled()) * flag::THROTTLED);
    let ids = kmon_ids(prev.tid(), next.tid());
    emit(kind::SWITCH, LossClass::Sched, ids, |record: &mut Switch| {
        record.prev = prev.tid();
        record.next = next.tid();
        record.state = state as u16;
        record.flags = flags as u16;
        record.prev_prio = prev.prio();
        record.next_prio = next.prio();
        record.prev_throttled_ns = prev.throttled_ns();
        record.next_throttled_ns = next.throttled_ns();
        record.ran_ns = prev.ran_ns();
    });
}

#[btf_tracepoint(function = "sched_waking")]
fn sched_waking(ctx: BtfTracePointContext) {
    if is_open() {
        waking(Task::new(ctx.arg(0)));
    }
}

#[inline(always)]
fn waking(target: Task) {
    let current = Task::current();
    let target_traced = observe(target, 0);
    if !target_traced && !is_target(current) {
        return;
    }
    let context = arch::interrupt_context(current);
    if !target_traced {
        if context == context::HARDIRQ {
            // The target only happened to be on the CPU.
            return;
        }
        introduce(target);
    }
    introduce(current);
    let source = match (context, cpu_state(this_cpu())) {
        (context::HARDIRQ, Some(cpu)) => cpu.hardirq,
        (context::SOFTIRQ, Some(cpu)) => cpu.softirq,
        _ => 0,
    };
    let from = if context == context::TASK { current.tid() } else { 0 };
    emit(kind::WAKING, LossClass::Sched, kmon_ids(from, target.tid()), |record: &mut Waking| {
        record.current = current.tid();
        record.target = target.tid();
        record.context = context;
        record.source = source;
    });
}

#[btf_tracepoint(function = "sched_wakeup")]
fn sched_wakeup(ctx: BtfTracePointContext) {
    if is_open() {
        wakeup(Task::new(ctx.arg(0)), 0);
    }
}

/// A new thread has no `sched_waking`, so this stands in for both.
#[btf_tracepoint(function = "sched_wakeup_new")]
fn sched_wakeup_new(ctx: BtfTracePointContext) {
    let task = Task::new(ctx.arg(0));
    if is_open() {
        waking(task);
        wakeup(task, flag::NEW);
    }
}

#[inline(always)]
fn wakeup(task: Task, flags: u32) {
    if !observe(task, 0) {
        return;
    }
    set_waiting(task, Some(task.cpu()));
    let flags = flags | (u32::from(task.is_throttled()) * flag::THROTTLED);
    emit(kind::WAKEUP, LossClass::Sched, kmon_ids(task.tid(), 0), |record: &mut Wakeup| {
        record.tid = task.tid();
        record.cpu = task.cpu() as u16;
        record.flags = flags as u16;
        record.throttled_ns = task.throttled_ns();
    });
}

#[btf_tracepoint(function = "sched_migrate_task")]
fn sched_migrate_task(ctx: BtfTracePointContext) {
    let (task, to) = (Task::new(ctx.arg(0)), ctx.arg::<u32>(1));
    if !is_open() || task.cpu() == to || !observe(task, 0) {
        return;
    }
    let mut behind = u32::MAX;
    if config!(scope) == scope::SYSTEM || is_waiting(task) {
        set_waiting(task, Some(to));
        if let Some(queue) = task.run_queue() {
            let running: Task = queue.get(Field::RqCurrent);
            introduce(running);
            behind = running.tid();
        }
    }
    emit(kind::MIGRATE, LossClass::Sched, task.tid(), |record: &mut Migrate| {
        record.from = task.cpu() as u16;
        record.to = to as u16;
        record.behind = behind;
        record.throttled_ns = task.throttled_ns();
    });
}
