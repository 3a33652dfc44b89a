//! The files of traced programs: their layout, symbols, DWARF, unwind tables and code.

use std::{
    fs::{self, File},
    process::Command,
};

use ktrail_elf::{Binary, Image, Parts, Unwinding};
use ktrail_live::{
    capture::{Mapping, find_sites},
    symbols::{elf, python::Interpreter, roles},
};
use ktrail_trace::Function;

use super::Seeds;

const SOURCE: &str = "int __libc_start_main(void) { return 0; }
static __attribute__((noinline)) int slow(int *lock) { while (*(volatile int *)lock); return 1; }
const long Py_Version = 0x030c00f0; int Py_GetVersion(void) { return 0; }
int pthread_mutex_lock(int *lock) { return *lock ? slow(lock) : 0; }
#ifdef __cplusplus
int imported();
namespace { struct Scope { static int inlined() { return imported() + 1; } }; }
int exported() { return Scope::inlined() * Scope::inlined(); }
#endif";
const MAPS: &[u8] = b"1000-9000 r-xp 00000000 fe:01 1 /a\n";

/// A C library in miniature: shared, static, as C++, and with each way to keep debug information.
pub fn seeds() -> Seeds {
    fs::write("seed.c", SOURCE).unwrap();
    let build = |flags: &str| {
        let script = format!("cc -O2 -nostdlib -Wl,-N,--build-id -o seed {flags}");
        assert!(Command::new("sh").args(["-ec", &script]).status().unwrap().success());
        fs::read("seed").unwrap()
    };
    [
        "seed.c -shared",
        "seed.c -static -e pthread_mutex_lock",
        "seed.c -shared -g -gz -fno-asynchronous-unwind-tables",
        "seed.c -shared -g -gsplit-dwarf",
        "-xc++ seed.c -shared -fPIC -g",
        "seed.c -shared -g; objcopy --compress-debug-sections=zstd seed",
        "seed.c -shared; xz -fk seed; objcopy -S --add-section .gnu_debugdata=seed.xz seed",
    ]
    .map(build)
    .into()
}

pub fn run(input: &[u8]) {
    let lock = Function::all().filter(|it| it.name().ends_with("mutex_lock"));
    _ = find_sites(input, &Vec::from_iter(lock));
    fs::write("file", input).unwrap();
    let file = File::open("file").unwrap();
    _ = Interpreter::read(&file);
    let (Some(layout), mapping) = (elf::Layout::read(&file), Mapping::parse(MAPS).next().unwrap())
    else {
        return;
    };
    describe(&file, layout.text().step_by(7).take(200).chain([0, u64::MAX - 1]));
    for offset in [0, 9, layout.entry, layout.text().start, u64::MAX] {
        _ = (layout.address(offset), layout.variable(&mapping, offset.clamp(0x1000, 0x8fff)));
        _ = (
            roles::Role::of_trampoline(&file, offset, false),
            roles::is_in_entry_code(&file, offset, 9),
        );
    }
}

/// Names and unwinds each address. The file also stands for its own supplement and package.
pub(super) fn describe(file: &File, addresses: impl Iterator<Item = u64>) {
    let Some(program) = Image::open(file) else { return };
    _ = (program.debug_link(), program.supplement_link());
    let mut binary = Binary::new(Parts {
        program,
        debug: None,
        supplements: Vec::from_iter(Image::open(file)),
        package: Image::open(file),
        open_split: Box::new(|_| Vec::from_iter(File::open("file").ok())),
    });
    for address in addresses {
        _ = (binary.frames(address), binary.variable(address), binary.call_before(address));
        let rule = match binary.unwinding(address, false) {
            Unwinding::Rule(rule) => rule,
            Unwinding::Go(frame) => frame.rule(),
            Unwinding::Unknown { .. } => continue,
        };
        rule.apply(&mut [Some(address); _], &|address| Some(!address));
    }
}
