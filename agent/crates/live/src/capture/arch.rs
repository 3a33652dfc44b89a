//! Everything in the agent's capture that is particular to x86-64.

use ktrail_common::{config::ARCH_FIELDS, record::flag};
use ktrail_trace::{Abi, Errno};

use super::btf::Btf;

pub const NAME: &str = "x86_64";
pub const OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../ebpf/ktrail.bpf.o");

/// The native ABI and the 32-bit one, in the order of the probes' rule tables.
pub const ABIS: [Abi; 2] = [Abi::X86_64, Abi::I386];

/// The members that the probes' `arch` module reads, in its order.
pub const FIELDS: [&str; ARCH_FIELDS] = [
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

#[inline]
pub fn abi(flags: u32) -> Abi {
    ABIS[usize::from(flags & flag::COMPAT != 0)]
}

/// A result as the program sees it: a 32-bit caller gets only the low half.
#[inline]
pub fn result(abi: Abi, register: u64) -> i64 {
    match abi {
        Abi::I386 if Errno::of((register as i32).into()).is_some() => (register as i32).into(),
        Abi::I386 => (register as u32).into(),
        _ => register as i64,
    }
}

/// How the probes reach the preempt count from a CPU's run queue. See [`Config`].
///
/// [`Config`]: ktrail_common::config::Config
#[derive(Clone, Copy, Default)]
pub struct PreemptCount {
    pub rq_to_count: i64,
    pub rq_to_current: i64,
    pub hardirq_mask: u32,
}

impl PreemptCount {
    /// The error is the name of the per-CPU variable that the kernel lacks.
    pub fn locate(btf: &Btf) -> Result<Self, &'static str> {
        let hot = |variable: &'static str, member: &str| {
            let grouped = || btf.per_cpu("pcpu_hot")?.checked_add(btf.bit_offset(member)? / 8);
            btf.per_cpu(variable).or_else(grouped).map(i64::from).ok_or(variable)
        };
        let queue = i64::from(btf.per_cpu("runqueues").ok_or("runqueues")?);
        // Kernels that count interrupt disabling have moved the hard-interrupt bits up.
        let moved = btf.per_cpu("local_interrupt_disable_state").is_some();
        Ok(Self {
            rq_to_count: hot("__preempt_count", "pcpu_hot.preempt_count")? - queue,
            rq_to_current: hot("current_task", "pcpu_hot.current_task")? - queue,
            hardirq_mask: if moved { 0x7f00_0000 } else { 0x00ff_0000 },
        })
    }
}

/// The distance from a CPU's run queue to the count that KVM keeps of the time that it stole. The
/// kernel's own copies are brought up to date only now and then. The error is what BTF lacks.
pub fn steal_clock(btf: &Btf) -> Result<i64, &'static str> {
    let variable = |name| btf.per_cpu(name).map(i64::from).ok_or(name);
    let member = "kvm_steal_time.steal";
    let within = i64::from(btf.bit_offset(member).ok_or(member)? / 8);
    Ok(variable("steal_time")? + within - variable("runqueues")?)
}
