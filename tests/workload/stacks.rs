//! Code and stacks that no unwind table describes.

use std::fs;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::machine::{COUNT_DOWN, spin_at};

/// Spins with its stack and frame pointers in noise.
pub fn garbage() {
    let mut noise: Vec<u64> =
        (1..20_000u64).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 40)).collect();
    // SAFETY: this workload handles no signal.
    unsafe { spin_at(&raw mut noise[10_000], 400_000_000) };
}

/// Runs a loop in anonymous memory, and names it as a JIT compiler would.
pub fn jit() {
    let (map, access) = (
        format!("/tmp/perf-{}.map", std::process::id()),
        ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC,
    );
    // SAFETY: the page is new, and the code is a function that counts its argument down.
    unsafe {
        let page = mmap_anonymous(std::ptr::null_mut(), 4096, access, MapFlags::PRIVATE).unwrap();
        page.cast::<u8>().copy_from(COUNT_DOWN.as_ptr(), COUNT_DOWN.len());
        fs::write(&map, format!("{:x} {:x} compiled;function\n", page as usize, COUNT_DOWN.len()))
            .unwrap();
        std::mem::transmute::<*mut std::ffi::c_void, extern "C" fn(u64)>(page)(800_000_000);
    }
    std::thread::sleep(std::time::Duration::from_secs(1));
    fs::remove_file(map).unwrap();
}
