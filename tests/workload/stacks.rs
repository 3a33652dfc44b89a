//! Code and stacks that no unwind table describes.

use std::{arch::asm, fs};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Spins with its stack and frame pointers in noise.
pub fn garbage() {
    let mut noise: Vec<u64> =
        (1..20_000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 40)).collect();
    let middle = &raw mut noise[10_000];
    // SAFETY: both pointers are put back, and nothing uses the stack meanwhile.
    unsafe {
        asm!(
            "mov {sp}, rsp", "mov {fp}, rbp", "mov rsp, {middle}", "mov rbp, {middle}",
            "2:", "dec {turns}", "jnz 2b",
            "mov rsp, {sp}", "mov rbp, {fp}",
            middle = in(reg) middle, turns = inout(reg) 400_000_000u64 => _, sp = out(reg) _, fp = out(reg) _,
        );
    }
}

/// Runs a loop in anonymous memory, and names it as a JIT compiler would.
pub fn jit() {
    let count_down = [0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3];
    let (map, access) = (
        format!("/tmp/perf-{}.map", std::process::id()),
        ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC,
    );
    // SAFETY: the page is new, and the code is a function that counts its argument down.
    unsafe {
        let page = mmap_anonymous(std::ptr::null_mut(), 4096, access, MapFlags::PRIVATE).unwrap();
        page.cast::<[u8; 6]>().write(count_down);
        fs::write(&map, format!("{:x} 6 compiled;function\n", page as usize)).unwrap();
        std::mem::transmute::<*mut std::ffi::c_void, extern "C" fn(u64)>(page)(800_000_000);
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    fs::remove_file(map).unwrap();
}
