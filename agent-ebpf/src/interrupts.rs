//! Notes which interrupt each CPU is handling, so that a wake-up can name its source.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::{
    config::NO_SENDER,
    record::{context, irq},
};

use crate::{
    arch,
    kernel::{Task, this_cpu},
    reasons::cpu::account_steal_on_timer,
    settings::cpu_state,
};

/// The kernel's `NET_RX_SOFTIRQ`.
pub const NET_RX: u32 = 3;

#[inline(always)]
fn set_hardirq(source: u32) {
    if let Some(state) = cpu_state(this_cpu()) {
        state.hardirq = source;
    }
}

#[btf_tracepoint(function = "irq_handler_entry")]
fn irq_handler_entry(ctx: BtfTracePointContext) {
    set_hardirq(irq::FIRST_LINE + ctx.arg::<u32>(0));
}

#[btf_tracepoint(function = "irq_handler_exit")]
fn irq_handler_exit(_: BtfTracePointContext) {
    set_hardirq(irq::OTHER);
}

#[btf_tracepoint(function = "hrtimer_expire_entry")]
fn hrtimer_expire_entry(_: BtfTracePointContext) {
    set_hardirq(irq::TIMER);
}

#[btf_tracepoint(function = "hrtimer_expire_exit")]
fn hrtimer_expire_exit(_: BtfTracePointContext) {
    set_hardirq(irq::OTHER);
    account_steal_on_timer();
}

/// Needs no exit probe: the vector is read only while the preempt count shows a softirq.
#[btf_tracepoint(function = "softirq_entry")]
fn softirq_entry(ctx: BtfTracePointContext) {
    if let Some(state) = cpu_state(this_cpu()) {
        state.softirq = ctx.arg(0);
        if state.softirq == NET_RX {
            state.sender = core::mem::take(&mut state.pending_sender);
        }
    }
}

/// Loopback and veth queue a packet on the sender's CPU (`enqueue_to_backlog`) and raise the
/// network softirq from the sender's own context. A network card raises it from its interrupt.
#[btf_tracepoint(function = "softirq_raise")]
fn softirq_raise(ctx: BtfTracePointContext) {
    if ctx.arg::<u32>(0) != NET_RX {
        return;
    }
    let (Some(state), current) = (cpu_state(this_cpu()), Task::current()) else { return };
    let sender = match arch::interrupt_context(current) {
        context::TASK => current.tid(),
        // The packet is being forwarded or answered.
        context::SOFTIRQ if state.softirq == NET_RX => state.sender,
        _ => NO_SENDER,
    };
    let is_alone = state.pending_sender == 0 || state.pending_sender == sender;
    state.pending_sender = if is_alone && sender != 0 { sender } else { NO_SENDER };
}
