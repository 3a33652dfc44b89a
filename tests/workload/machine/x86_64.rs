//! What the workloads do in the instructions of x86-64.

use std::arch::asm;

/// A function that counts its argument down.
pub const COUNT_DOWN: &[u8] = &[0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3];

/// Spins with its stack and frame pointers at `noise`.
///
/// # Safety
/// No signal's handler runs meanwhile.
pub unsafe fn spin_at(noise: *mut u64, turns: u64) {
    // SAFETY: both pointers are put back, and nothing uses the stack meanwhile.
    unsafe {
        asm!(
            "mov {sp}, rsp", "mov {fp}, rbp", "mov rsp, {noise}", "mov rbp, {noise}",
            "2:", "dec {turns}", "jnz 2b",
            "mov rsp, {sp}", "mov rbp, {fp}",
            noise = in(reg) noise, turns = inout(reg) turns => _, sp = out(reg) _, fp = out(reg) _,
        );
    }
}

/// i386's getpid, whose number is that of the native writev.
pub fn int80() {
    let pid: u64;
    // SAFETY: getpid touches no memory, and the registers that the kernel may clear are declared.
    unsafe {
        asm!("int 0x80", inout("rax") 20u64 => pid, out("r8") _, out("r9") _, out("r10") _, out("r11") _);
    }
    assert_eq!(pid, u64::from(std::process::id()));
}

/// Makes an i386 syscall whose fourth and fifth arguments are 0.
pub fn call_i386(nr: u32, [a, b, c]: [u32; 3]) -> i32 {
    let result;
    // SAFETY: the callers pass only numbers and their own memory. LLVM reserves rbx, so that is
    // swapped in and out.
    unsafe {
        asm!(
            "xchg {a}, rbx", "int 0x80", "xchg {a}, rbx", a = inout(reg) u64::from(a) => _,
            inout("eax") nr => result, in("ecx") b, in("edx") c, in("esi") 0, in("edi") 0,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    result
}
