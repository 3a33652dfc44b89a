//! Tells the agent that a CPU is going online or offline, since that ends the CPU's perf event.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

use crate::{ring::now, settings::cpu_state};

/// `cpuhp_invoke_callback` fires this after each step, and also when a driver adds a step.
#[btf_tracepoint(function = "cpuhp_exit")]
fn cpuhp_exit(ctx: BtfTracePointContext) {
    if let Some(state) = cpu_state(ctx.arg(0)) {
        state.last_hotplug = now();
    }
}
