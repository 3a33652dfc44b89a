//! Everything in the agent's capture that is particular to an architecture. Each has the same items.

#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
mod arm64;
#[cfg_attr(target_arch = "aarch64", allow(dead_code))]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use arm64::*;
use ktrail_common::record::flag;
use ktrail_trace::{Abi, Errno};
#[cfg(not(target_arch = "aarch64"))]
pub use x86_64::*;

use super::btf::Btf;

#[inline]
pub fn abi(flags: u32) -> Abi {
    ABIS[usize::from(flags & flag::COMPAT != 0)]
}

/// A result as the program sees it: a 32-bit caller gets only the low half.
#[inline]
pub fn result(abi: Abi, register: u64) -> i64 {
    if abi == ABIS[0] {
        return register as i64;
    }
    match Errno::of((register as i32).into()) {
        Some(_) => (register as i32).into(),
        None => (register as u32).into(),
    }
}

/// How the probes reach and read the preempt count. See [`Config`].
///
/// [`Config`]: ktrail_common::config::Config
#[derive(Clone, Copy, Default)]
pub struct PreemptCount {
    pub rq_to_count: i64,
    pub rq_to_current: i64,
    pub hardirq_mask: u32,
}

/// Kernels that count interrupt disabling have moved the hard-interrupt bits up.
fn hardirq_mask(btf: &Btf) -> u32 {
    if btf.per_cpu("local_interrupt_disable_state").is_some() { 0x7f00_0000 } else { 0x00ff_0000 }
}

/// The distance from a CPU's run queue to a member of one of its variables. The error is what BTF lacks.
fn from_run_queue(
    btf: &Btf,
    variable: &'static str,
    member: &'static str,
) -> Result<i64, &'static str> {
    let place = |name| btf.per_cpu(name).map(i64::from).ok_or(name);
    let within = i64::from(btf.bit_offset(member).ok_or(member)? / 8);
    Ok(place(variable)? + within - place("runqueues")?)
}
