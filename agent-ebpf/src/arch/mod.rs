//! Everything in the probes that is particular to an architecture. Each has the same functions.
//!
//! The agent's `capture::arch` lists the members whose offsets each uses, in its order.

#[cfg(feature = "arm64")]
mod arm64;
#[cfg(not(feature = "arm64"))]
mod x86_64;

#[cfg(feature = "arm64")]
pub use arm64::*;
use ktrail_common::{config::Field, record::context};
#[cfg(not(feature = "arm64"))]
pub use x86_64::*;

use crate::{
    kernel::{Task, Typed, has},
    settings::config,
};

/// What this CPU is doing: one of [`context`].
#[inline(always)]
pub fn interrupt_context(current: Task) -> u32 {
    const SERVING_SOFTIRQ: u32 = 0x100;
    if config!(hardirq_mask) == 0 {
        return context::UNKNOWN;
    }
    let Some(count) = preempt_count(current) else { return context::UNKNOWN };
    // Real-time kernels can preempt a softirq, so they keep that count in the task.
    let softirqs =
        if has(Field::TaskSoftirqCount) { current.0.get(Field::TaskSoftirqCount) } else { count };
    if count & config!(hardirq_mask) != 0 {
        context::HARDIRQ
    } else if softirqs & SERVING_SOFTIRQ != 0 {
        context::SOFTIRQ
    } else {
        context::TASK
    }
}

/// Copies the registers that an unwind rule may need, in the order that ptrace fixes for `pt_regs`.
#[inline(always)]
pub fn copy_general_registers(regs: Typed, copy: &mut [u64; 15]) {
    let (to, size) = (copy.as_mut_ptr().cast(), size_of_val(copy) as u32);
    let from = regs.0.wrapping_add(FIRST_COPIED * size_of::<u64>()).cast();
    // SAFETY: the helper checks the address, and the size is the array's.
    unsafe { aya_ebpf::helpers::generated::bpf_probe_read_kernel(to, size, from) };
}
