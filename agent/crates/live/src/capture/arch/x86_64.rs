//! x86-64.

use ktrail_trace::Abi;

use super::{Btf, PreemptCount, from_run_queue, hardirq_mask};

pub const NAME: &str = "x86_64";
pub const OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../ebpf/x86_64.bpf.o");

/// The native ABI and the 32-bit one, in the order of the probes' rule tables.
pub const ABIS: [Abi; 2] = [Abi::X86_64, Abi::I386];

/// The members that the probes' `arch` module reads, in its order.
pub const FIELDS: [&str; 20] = [
    "task_struct.thread_info.status",
    "pt_regs.orig_ax",
    "pt_regs.di",
    "pt_regs.si",
    "pt_regs.dx",
    "pt_regs.r10",
    "pt_regs.r8",
    "pt_regs.r9",
    "pt_regs.bx",
    "pt_regs.cx",
    "pt_regs.dx",
    "pt_regs.si",
    "pt_regs.di",
    "pt_regs.bp",
    "pt_regs.ip",
    "pt_regs.sp",
    "pt_regs.bp",
    "task_struct.thread.fsbase",
    "pt_regs.ax",
    "task_struct.thread.sp",
];

/// The error is the name of the per-CPU variable that the kernel lacks.
pub fn preempt_count(btf: &Btf) -> Result<PreemptCount, &'static str> {
    let queue = i64::from(btf.per_cpu("runqueues").ok_or("runqueues")?);
    let hot = |variable: &'static str, member| {
        let alone = btf.per_cpu(variable).map(|place| i64::from(place) - queue);
        alone.or_else(|| from_run_queue(btf, "pcpu_hot", member).ok()).ok_or(variable)
    };
    Ok(PreemptCount {
        rq_to_count: hot("__preempt_count", "pcpu_hot.preempt_count")?,
        rq_to_current: hot("current_task", "pcpu_hot.current_task")?,
        hardirq_mask: hardirq_mask(btf),
    })
}

/// The distance from a CPU's run queue to the count that KVM keeps of the time that it stole. The
/// kernel's own copies are brought up to date only now and then.
pub fn steal_clock(btf: &Btf) -> Result<i64, &'static str> {
    from_run_queue(btf, "steal_time", "kvm_steal_time.steal")
}
