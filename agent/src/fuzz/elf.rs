//! The files of traced programs: their layout, unwind tables and code.

use std::{
    fs::{self, File},
    process::Command,
};

use ktrail_live::{
    capture::{Mapping, find_sites},
    symbols::{elf, roles},
};
use ktrail_trace::Function;

use super::Seeds;

const SOURCE: &str = "int __libc_start_main(void) { return 0; }
static __attribute__((noinline)) int slow(int *lock) { while (*(volatile int *)lock); return 1; }
int pthread_mutex_lock(int *lock) { return *lock ? slow(lock) : 0; }";
const MAPS: &[u8] = b"1000-9000 r-xp 00000000 fe:01 1 /a\n";

/// A C library in miniature: shared, static, and with compressed debug sections.
pub fn seeds() -> Seeds {
    fs::write("seed.c", SOURCE).unwrap();
    let build = |flags: &str| {
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-nostdlib", "-Wl,-N,--build-id", "seed.c", "-o", "seed"]);
        assert!(compiler.args(flags.split(' ')).status().unwrap().success());
        fs::read("seed").unwrap()
    };
    ["-shared", "-static -e pthread_mutex_lock", "-shared -g -gz -fno-asynchronous-unwind-tables"]
        .map(build)
        .into()
}

pub fn run(input: &[u8]) {
    let lock = Function::all().filter(|it| it.name().ends_with("mutex_lock"));
    _ = find_sites(input, &Vec::from_iter(lock));
    fs::write("file", input).unwrap();
    let file = File::open("file").unwrap();
    _ = (elf::pieces(&file), elf::unwind_tables(&file));
    let (Some(layout), mapping) = (elf::Layout::read(&file), Mapping::parse(MAPS).next().unwrap())
    else {
        return;
    };
    for offset in [0, 9, layout.entry, layout.text().start, u64::MAX] {
        _ = (layout.address(offset), layout.variable(&mapping, offset.clamp(0x1000, 0x8fff)));
        _ = (
            roles::Role::of_trampoline(&file, offset, false),
            roles::is_in_entry_code(&file, offset, 9),
        );
    }
}
