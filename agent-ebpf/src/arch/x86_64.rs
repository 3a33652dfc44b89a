//! x86-64.

use aya_ebpf::helpers::bpf_probe_read_user;
use ktrail_common::record::Registers;

use crate::{
    kernel::{Address, Task, Typed},
    settings::{arch_offset, config},
    user_stack::word,
};

const STATUS: usize = 0;
const NUMBER: usize = 1;
const NATIVE_ARGS: usize = 2;
const COMPAT_ARGS: usize = 8;
const POINTERS: usize = 14;
const THREAD_POINTER: usize = 17;
const RESULT: usize = 18;
const KERNEL_STACK_POINTER: usize = 19;

/// `pt_regs` starts with the registers from r15 to rdi.
pub(super) const FIRST_COPIED: usize = 0;

/// Whether the call that `task` is in uses the i386 ABI. `int 0x80` does so from any program.
#[inline(always)]
pub fn in_compat_call(task: Task) -> bool {
    const TS_COMPAT: u32 = 2;
    task.0.at::<u32>(arch_offset(STATUS)) & TS_COMPAT != 0
}

/// The call's number. It is -1 after a sigreturn, and outside a call.
#[inline(always)]
pub fn syscall_number(regs: Typed) -> i32 {
    regs.at::<u64>(arch_offset(NUMBER)) as i32
}

/// The number of the call that the kernel is still working on, or -1.
///
/// An interrupt or a fault in user code saves -1 as the number. A call's entry puts `-ENOSYS` where
/// its result will be, which tells the call from the signals and other work that follow it.
#[inline(always)]
pub fn call_in_progress(regs: Typed) -> i32 {
    const ENOSYS: i64 = 38;
    // `copy_thread` clears `ip` for a thread that starts in the kernel. The rest of its registers
    // are its creator's, so they show no call of its own.
    let is_own = regs.at::<u64>(arch_offset(POINTERS)) != 0;
    if is_own && regs.at::<i64>(arch_offset(RESULT)) == -ENOSYS { syscall_number(regs) } else { -1 }
}

/// Where the task's kernel stack ended when it last left its CPU.
#[inline(always)]
pub fn kernel_stack_pointer(task: Task) -> Address {
    Address(task.0.at(arch_offset(KERNEL_STACK_POINTER)))
}

#[inline(always)]
pub fn argument(regs: Typed, compat: bool, index: usize) -> u64 {
    if compat {
        // A 64-bit caller leaves the upper halves in place, and the kernel ignores them.
        regs.at::<u64>(arch_offset(COMPAT_ARGS + index)) & 0xffff_ffff
    } else {
        regs.at(arch_offset(NATIVE_ARGS + index))
    }
}

/// The address of the array that `sendmmsg` or `recvmmsg` was given. i386 programs can also make
/// these calls through `socketcall`, which takes their arguments from memory.
#[inline(always)]
pub fn message_array(regs: Typed, compat: bool, nr: i32) -> Option<u64> {
    const SOCKETCALL: i32 = 102;
    const SYS_RECVMMSG: u64 = 19;
    const SYS_SENDMMSG: u64 = 20;
    let second = argument(regs, compat, 1);
    if !compat || nr != SOCKETCALL {
        return Some(second);
    }
    if !matches!(argument(regs, true, 0), SYS_RECVMMSG | SYS_SENDMMSG) {
        return None;
    }
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_user((second + 4) as *const u32) }.ok().map(u64::from)
}

/// It is a per-CPU variable. It lies at a known distance from the CPU's run queue, which the
/// current task points to, so no symbol address is needed.
#[inline(always)]
pub(super) fn preempt_count(current: Task) -> Option<u32> {
    let queue = current.run_queue()?.address();
    let is_here = queue.at::<Address>(config!(rq_to_current) as u64) == current.0.address();
    is_here.then(|| queue.at(config!(rq_to_preempt_count) as u64))
}

/// The time for which the hypervisor has kept this CPU waiting, in all. Needs `rq_to_steal`.
#[inline(always)]
pub fn stolen_ns(current: Task) -> u64 {
    let Some(queue) = current.run_queue().map(Typed::address) else { return 0 };
    queue.at(config!(rq_to_steal) as u64)
}

#[inline(always)]
pub fn registers(regs: Typed) -> Registers {
    let at = |index| regs.at(arch_offset(POINTERS + index));
    Registers { ip: at(0), sp: at(1), fp: at(2), link: 0 }
}

/// A C function's first three arguments, at its entry, and its result, at its return.
#[inline(always)]
pub fn function_values(regs: Typed) -> ([u64; 3], u64) {
    (
        [argument(regs, false, 0), argument(regs, false, 1), argument(regs, false, 2)],
        regs.at(arch_offset(RESULT)),
    )
}

/// The thread's `pthread_t`: the address of its own storage, which lies just above its stack.
#[inline(always)]
pub fn thread_pointer(task: Task) -> u64 {
    task.0.at(arch_offset(THREAD_POINTER))
}

/// The running `g`, if the task is a thread of Go. It lies just below the thread pointer.
#[inline(always)]
pub fn running_goroutine(task: Task) -> u64 {
    word(thread_pointer(task).wrapping_sub(8))
}

/// Writes `word` so that whoever sees it sees all earlier writes too. The CPU keeps stores in
/// order, so only the compiler must be held back.
///
/// # Safety
/// `word` is aligned and valid to write.
#[inline(always)]
pub unsafe fn publish(word: *mut u32, value: u32) {
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Release);
    // SAFETY: the caller's promise.
    unsafe { word.write_volatile(value) };
}
