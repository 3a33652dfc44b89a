//! arm64.

use ktrail_common::record::Registers;

use crate::{
    kernel::{Address, Task, Typed},
    settings::{arch_offset, config},
};

const FLAGS: usize = 0;
const NUMBER: usize = 1;
const FIRST_ARGUMENT: usize = 2;
const PREEMPT_COUNT: usize = 3;
const THREAD_POINTER: usize = 4;
const ROBUST_LIST: usize = 5;
const KERNEL_STACK_POINTER: usize = 6;

/// Words of `pt_regs`, which ptrace fixes. x0 to x30 come first.
const COMPAT_SP: u32 = 13;
const GOROUTINE: u32 = 28;
const FP: u32 = 29;
const LINK: u32 = 30;
const SP: u32 = 31;
const PC: u32 = 32;
const PSTATE: u32 = 33;
/// The registers from x16 to x30 include all that a callee saves.
pub(super) const FIRST_COPIED: usize = 16;

#[inline(always)]
fn register(regs: Typed, index: u32) -> u64 {
    regs.at(8 * index)
}

/// Whether `task` runs a 32-bit program. Only such a program can make 32-bit calls.
#[inline(always)]
pub fn in_compat_call(task: Task) -> bool {
    const TIF_32BIT: u64 = 1 << 22;
    task.0.at::<u64>(arch_offset(FLAGS)) & TIF_32BIT != 0
}

/// All ones if the registers are those of a 32-bit program, and else 0. Choosing with a mask spares
/// the verifier a branch.
#[inline(always)]
fn compat_mask(regs: Typed) -> u64 {
    const PSR_MODE32_SHIFT: u32 = 4;
    core::hint::black_box((register(regs, PSTATE) >> PSR_MODE32_SHIFT & 1).wrapping_neg())
}

/// The call's number. It is -1 after a sigreturn, and outside a call.
///
/// An exec keeps its number, which the new program's ABI may give to another call. It also clears
/// the register that the number was passed in, and is then given that of the new ABI's `execve`.
#[inline(always)]
pub fn syscall_number(regs: Typed) -> i32 {
    const EXECVE: u64 = 221;
    const COMPAT_EXECVE: u64 = 11;
    let nr: i32 = regs.at(arch_offset(NUMBER));
    if nr > 0 && register(regs, 7) | register(regs, 8) == 0 {
        let compat = compat_mask(regs);
        return (COMPAT_EXECVE & compat | EXECVE & !compat) as i32;
    }
    nr
}

/// The number of the call that the kernel is still working on, or -1.
///
/// An interrupt or a fault in user code saves -1 as the number. A call's result replaces its first
/// argument, which tells the call from the work that follows it unless the two are equal.
#[inline(always)]
pub fn call_in_progress(regs: Typed) -> i32 {
    // `copy_thread` clears the registers of a thread that starts in the kernel.
    let is_own = register(regs, PC) != 0;
    let has_result = register(regs, 0) != regs.at::<u64>(arch_offset(FIRST_ARGUMENT));
    if is_own && !has_result { syscall_number(regs) } else { -1 }
}

/// Where the task's kernel stack ended when it last left its CPU.
#[inline(always)]
pub fn kernel_stack_pointer(task: Task) -> Address {
    Address(task.0.at(arch_offset(KERNEL_STACK_POINTER)))
}

#[inline(always)]
pub fn argument(regs: Typed, compat: bool, index: usize) -> u64 {
    let value = match index {
        0 => regs.at(arch_offset(FIRST_ARGUMENT)),
        _ => register(regs, index as u32),
    };
    if compat { value & 0xffff_ffff } else { value }
}

/// The address of the array that `sendmmsg` or `recvmmsg` was given.
#[inline(always)]
pub fn message_array(regs: Typed, compat: bool, _nr: i32) -> Option<u64> {
    Some(argument(regs, compat, 1))
}

#[inline(always)]
pub(super) fn preempt_count(current: Task) -> Option<u32> {
    Some(current.0.at(arch_offset(PREEMPT_COUNT)))
}

/// The time for which the hypervisor has kept this CPU waiting, in all. Needs `rq_to_steal`.
#[inline(always)]
pub fn stolen_ns(current: Task) -> u64 {
    /// In the record that Arm's DEN0057A specifies. Without a hypervisor the pointer to it is null.
    const STOLEN_TIME: u64 = 8;
    let Some(queue) = current.run_queue().map(Typed::address) else { return 0 };
    queue.at::<Address>(config!(rq_to_steal) as u64).at(STOLEN_TIME)
}

#[inline(always)]
pub fn registers(regs: Typed) -> Registers {
    let compat = compat_mask(regs);
    Registers {
        ip: register(regs, PC),
        sp: register(regs, COMPAT_SP) & compat | register(regs, SP) & !compat,
        fp: register(regs, FP) & !compat,
        link: register(regs, LINK) & !compat,
    }
}

/// A C function's first three arguments, at its entry, and its result, at its return.
#[inline(always)]
pub fn function_values(regs: Typed) -> ([u64; 3], u64) {
    ([register(regs, 0), register(regs, 1), register(regs, 2)], register(regs, 0))
}

/// The thread's `pthread_t` with glibc, and else its thread pointer. Both lie just above its stack.
///
/// glibc's descriptor ends at the thread pointer, and its size differs between versions. Besides, the
/// kernel's copy of that register is stale from an exec until the next switch. But each thread gives
/// the kernel the address of a list that has a fixed place in its descriptor.
#[inline(always)]
pub fn thread_pointer(task: Task) -> u64 {
    const ROBUST_HEAD: u64 = 0xe0;
    let list: u64 = task.0.address().at(arch_offset(ROBUST_LIST).into());
    let has_list = core::hint::black_box((list.wrapping_neg() as i64 >> 63) as u64);
    let register: u64 = task.0.at(arch_offset(THREAD_POINTER));
    list.wrapping_sub(ROBUST_HEAD) & has_list | register & !has_list
}

/// The running `g`, if the task is a thread of Go.
#[inline(always)]
pub fn running_goroutine(task: Task) -> u64 {
    register(task.user_regs(), GOROUTINE)
}

/// Writes `word` so that whoever sees it sees all earlier writes too. BPF has had a store with
/// release only since Linux 6.15, and an exchange is a full barrier.
///
/// # Safety
/// `word` is aligned and valid to write.
#[inline(always)]
pub unsafe fn publish(word: *mut u32, value: u32) {
    use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xchg};
    // SAFETY: the caller's promise.
    let old = unsafe { atomic_xchg::<u32, { SeqCst }>(word, value) };
    // Unused, the exchange would become a store.
    core::hint::black_box(old);
}
