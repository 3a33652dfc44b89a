//! What the workloads do in the instructions of arm64.

use std::arch::asm;

/// A function that counts its argument down: `subs x0, x0, #1; b.ne; ret`.
pub const COUNT_DOWN: &[u8] = b"\x00\x04\x00\xf1\xe1\xff\xff\x54\xc0\x03\x5f\xd6";

/// Spins with its stack and frame pointers at `noise`.
///
/// # Safety
/// No signal's handler runs meanwhile.
pub unsafe fn spin_at(noise: *mut u64, turns: u64) {
    // SAFETY: both pointers are put back, and nothing uses the stack meanwhile.
    unsafe {
        asm!(
            "mov {sp}, sp", "mov {fp}, x29", "mov sp, {noise}", "mov x29, {noise}",
            "2:", "subs {turns}, {turns}, #1", "b.ne 2b",
            "mov sp, {sp}", "mov x29, {fp}",
            noise = in(reg) noise, turns = inout(reg) turns => _, sp = out(reg) _, fp = out(reg) _,
        );
    }
}
