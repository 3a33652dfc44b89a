//! The busiest probes once more, on perf's tracepoints, where no kernel preempts them.
//!
//! Each has the name of the probe that it replaces, and `_by_perf`.

use aya_ebpf::{EbpfContext, macros::tracepoint, programs::TracePointContext};
use ktrail_common::perf_hook::*;

use crate::{
    kernel::{Address, Task, Typed},
    locks,
    sockets::{self, Sock},
    syscalls,
};

/// Any other result would hide the event from all other users of perf.
const PASS_ON: u32 = 1;

#[inline(always)]
fn member<T: Copy>(ctx: &TracePointContext, offset: u32) -> T {
    Typed(ctx.as_ptr().cast()).at(offset)
}

#[inline(always)]
fn number(ctx: &TracePointContext) -> i32 {
    member::<i64>(ctx, CALL_NUMBER) as i32
}

#[inline(always)]
fn socket(ctx: &TracePointContext) -> Option<Sock<Address>> {
    Some(Sock(Address(member(ctx, SOCKET))))
}

#[tracepoint]
fn sys_enter_by_perf(ctx: TracePointContext) -> u32 {
    syscalls::enter_call(Task::user_regs, number(&ctx));
    PASS_ON
}

#[tracepoint]
fn sys_exit_by_perf(ctx: TracePointContext) -> u32 {
    syscalls::exit_call(Task::user_regs, member(&ctx, CALL_RESULT));
    PASS_ON
}

#[tracepoint]
fn futex_enter_by_perf(ctx: TracePointContext) -> u32 {
    locks::enter_futex(Task::current().user_regs(), number(&ctx));
    PASS_ON
}

#[tracepoint]
fn futex_exit_by_perf(ctx: TracePointContext) -> u32 {
    locks::exit_futex(Task::current().user_regs(), member(&ctx, CALL_RESULT));
    PASS_ON
}

#[tracepoint]
fn socket_received_by_perf(ctx: TracePointContext) -> u32 {
    sockets::receive(socket(&ctx), member(&ctx, TRANSFER_RESULT), member(&ctx, TRANSFER_FLAGS));
    PASS_ON
}

#[tracepoint]
fn socket_sent_by_perf(ctx: TracePointContext) -> u32 {
    sockets::send(socket(&ctx), member(&ctx, TRANSFER_RESULT));
    PASS_ON
}
