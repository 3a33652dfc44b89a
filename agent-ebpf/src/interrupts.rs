//! Notes which interrupt each CPU is handling, so that a wake-up can name its source.
//! These probes emit nothing.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::record::irq;

use crate::{kernel::this_cpu, settings::cpu_state};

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
}

/// Needs no exit probe: the vector is read only while the preempt count shows a softirq.
#[btf_tracepoint(function = "softirq_entry")]
fn softirq_entry(ctx: BtfTracePointContext) {
    if let Some(state) = cpu_state(this_cpu()) {
        state.softirq = ctx.arg(0);
    }
}
