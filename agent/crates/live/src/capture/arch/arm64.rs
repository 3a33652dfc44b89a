//! arm64.

use ktrail_trace::Abi;

use super::{Btf, PreemptCount, from_run_queue, hardirq_mask};

pub const NAME: &str = "aarch64";
pub const OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../ebpf/arm64.bpf.o");

/// The native ABI and the 32-bit one, in the order of the probes' rule tables.
pub const ABIS: [Abi; 2] = [Abi::Aarch64, Abi::Arm];

/// The members that the probes' `arch` module reads, in its order. `|` separates a member's names.
pub const FIELDS: [&str; 7] = [
    "task_struct.thread_info.flags",
    "pt_regs.syscallno",
    "pt_regs.orig_x0",
    "task_struct.thread_info.preempt.count",
    "task_struct.thread.uw.tp_value",
    "task_struct.robust_list|task_struct.futex.robust_list",
    "task_struct.thread.cpu_context.sp",
];

/// The count is in the task, so nothing can be missing.
pub fn preempt_count(btf: &Btf) -> Result<PreemptCount, &'static str> {
    Ok(PreemptCount { hardirq_mask: hardirq_mask(btf), ..PreemptCount::default() })
}

/// The distance from a CPU's run queue to its pointer to the hypervisor's record of stolen time.
pub fn steal_clock(btf: &Btf) -> Result<i64, &'static str> {
    from_run_queue(btf, "stolen_time_region", "pv_time_stolen_time_region.kaddr")
}
