//! The globals that the agent fills in, and the per-CPU state.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ktrail_common::config::{
    ARCH_FIELDS, Config, Control, CpuState, FIELDS, Field, RULES_PER_ABI, SyscallRule,
};

pub const BPF_F_MMAPABLE: usize = 1 << 10;

const fn zeroed<T: bytemuck::Zeroable>() -> T {
    // SAFETY: `Zeroable` promises that all zeroes is a value.
    unsafe { core::mem::zeroed() }
}

#[unsafe(no_mangle)]
pub static CONFIG: Config = zeroed();

#[unsafe(no_mangle)]
static OFFSETS: [u32; FIELDS.len()] = zeroed();

#[unsafe(no_mangle)]
static ARCH_OFFSETS: [u32; ARCH_FIELDS] = zeroed();

#[unsafe(no_mangle)]
static RULES: [[SyscallRule; RULES_PER_ABI]; 2] = zeroed();

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.control")]
pub static mut CONTROL: Control = zeroed();

#[btf_map]
static CPUS: Array<CpuState, 1, BPF_F_MMAPABLE> = Array::new();

/// Reads a value that the compiler must not take for the zero it was declared with.
#[inline(always)]
pub fn patched<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(value) }
}

/// A member of [`Config`], which is a constant to the verifier.
macro_rules! config {
    ($member:ident) => {
        $crate::settings::patched(&$crate::settings::CONFIG.$member)
    };
}

/// Reads or writes a member of [`Control`].
macro_rules! control {
    ($member:ident) => {
        // SAFETY: an aligned word of a map value, which is always there.
        unsafe { (&raw const $crate::settings::CONTROL.$member).read_volatile() }
    };
    ($member:ident = $value:expr) => {{
        let value = $value;
        // SAFETY: an aligned word of a map value, which is always there.
        unsafe { (&raw mut $crate::settings::CONTROL.$member).write_volatile(value) }
    }};
}

pub(crate) use {config, control};

#[inline(always)]
pub fn is_open() -> bool {
    control!(open) != 0
}

#[inline(always)]
pub fn offset(field: Field) -> u32 {
    patched(&OFFSETS[field as usize])
}

#[inline(always)]
pub fn arch_offset(index: usize) -> u32 {
    patched(&ARCH_OFFSETS[index])
}

#[inline(always)]
pub fn rule(compat: bool, nr: i32) -> SyscallRule {
    // The mask gives the verifier a bound whichever register the compiler chose to compare.
    let index = core::hint::black_box((nr as u32 as usize).min(RULES_PER_ABI - 1));
    let rule = &RULES[usize::from(compat)][index & (RULES_PER_ABI - 1)];
    // As a word, the rule takes one load and not one for each member.
    bytemuck::cast(patched(bytemuck::cast_ref::<_, u64>(rule)))
}

#[inline(always)]
pub fn cpu_state(cpu: u32) -> Option<&'static mut CpuState> {
    // SAFETY: array elements are never freed. Members that probes can race on use `atomic_add`.
    CPUS.get_ptr_mut(cpu).map(|state| unsafe { &mut *state })
}

#[inline(always)]
pub fn atomic_add(counter: &mut u64, amount: u64) {
    use core::intrinsics::{AtomicOrdering, atomic_xadd};
    // SAFETY: a reference is aligned and valid to write.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount) };
}

/// As [`atomic_add`], and whoever sees the sum sees all earlier writes too.
#[inline(always)]
pub fn ordered_add(counter: &mut u64, amount: u64) {
    use core::intrinsics::{AtomicOrdering, atomic_xadd};
    // Only an add whose old value is fetched is a barrier.
    // SAFETY: a reference is aligned and valid to write.
    core::hint::black_box(unsafe {
        atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(counter, amount)
    });
}

/// Returns whether `word` held `old`, and so holds `new` now.
#[inline(always)]
pub fn compare_and_swap(word: &mut u64, old: u64, new: u64) -> bool {
    use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};
    // SAFETY: a reference is aligned and valid to write.
    unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(word, old, new).1 }
}
