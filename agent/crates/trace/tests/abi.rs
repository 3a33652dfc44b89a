//! The ABI tables against the kernel's headers and the C library.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

use std::{
    collections::HashSet,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    process::{Command, ExitStatus, Stdio},
};

use ktrail_trace::{Abi, ArgKind, Ending, Errno, FlagSet, Syscall, constants};

const KERNEL_HEADERS: &str = "linux/fcntl.h linux/fs.h linux/mman.h linux/futex.h linux/sched.h \
    linux/wait.h linux/time.h linux/resource.h linux/eventpoll.h linux/errno.h asm/ioctls.h \
    asm/signal.h asm/unistd.h";
const LIBC_HEADERS: &str = "unistd.h sys/socket.h netinet/in.h netinet/tcp.h netinet/udp.h";

/// The kernel exports no header with these.
const LIBC_SETS: [FlagSet; 6] = {
    use FlagSet::*;
    [Access, Domain, SocketType, SocketFlags, SocketLevel, MessageFlags]
};

fn equals(name: &str, value: u32) -> String {
    format!("_Static_assert((unsigned)({name}) == {value}u, \"{name}\");\n")
}

/// Has the C compiler check `assertions`, and fails with its complaints.
fn compile(compiler: &[&str], headers: &str, assertions: &str) {
    let mut gcc = Command::new(compiler[0])
        .args(&compiler[1..])
        .arg("-D_GNU_SOURCE")
        .args(["-Werror", "-fsyntax-only", "-xc", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .expect("`cargo xtask test` installs the compilers");
    let includes: String = headers.split(' ').map(|name| format!("#include <{name}>\n")).collect();
    gcc.stdin.take().unwrap().write_all((includes + assertions).as_bytes()).unwrap();
    assert!(gcc.wait().unwrap().success(), "{compiler:?} disagrees");
}

#[test]
fn every_name_has_the_value_that_the_headers_give_it() {
    const ARM64: &[&str] = &["aarch64-linux-gnu-gcc"];
    // Debian keeps `asm/` in a folder that `-m32` does not search.
    let i386: &[&str] = &["gcc", "-m32", "-idirafter", "/usr/include/x86_64-linux-gnu"];
    // Only the headers' numbers matter, so any compiler for 32 bits will do.
    let arm: &[&str] = &["gcc", "-m32", "-D__ARM_EABI__", "-I/usr/arm-linux-gnueabihf/include"];
    // The C library's 32-bit headers are packages of their own, and give the same values.
    for (abi, for_kernel, for_libc) in [
        (Abi::X86_64, &["gcc"][..], &["gcc"][..]),
        (Abi::I386, i386, &["gcc"]),
        (Abi::Aarch64, ARM64, ARM64),
        (Abi::Arm, arm, ARM64),
    ] {
        let (mut kernel, mut libc, mut sets) = (String::new(), String::new(), HashSet::new());
        for call in Syscall::all_named().filter(|call| call.abi == abi) {
            // The headers may be older than a call. Linux 6.1 has all up to 450, but for the uprobes' own.
            let is_old = call.nr <= 450 && !["uprobe", "uretprobe"].contains(&&*call.name());
            let name = format!("__NR_{}", call.name());
            let check = equals(&name, call.nr as u32);
            kernel += &if is_old { check } else { format!("#ifdef {name}\n{check}#endif\n") };
            sets.extend(call.signature().args.iter().filter_map(|arg| match arg.kind {
                ArgKind::Named(set) => Some(set),
                _ => None,
            }));
        }
        assert!(sets.len() > 25);
        for set in sets {
            let source = if LIBC_SETS.contains(&set) { &mut libc } else { &mut kernel };
            source.extend(abi.flags(set).unwrap().names().map(|(value, name)| equals(name, value)));
        }
        for errno in (1..512).map(Errno).filter(|errno| errno.description().is_some()) {
            kernel += &equals(&errno.name(), errno.0.into());
        }
        kernel.extend([
            equals("AT_FDCWD", constants::AT_FDCWD),
            equals("FD_CLOEXEC", constants::FD_CLOEXEC),
            equals("FUTEX_PRIVATE_FLAG", constants::FUTEX_PRIVATE_FLAG),
            equals("__O_TMPFILE", constants::__O_TMPFILE),
        ]);
        compile(for_kernel, KERNEL_HEADERS, &kernel);
        compile(for_libc, LIBC_HEADERS, &libc);
    }
}

#[test]
fn errors_are_described_in_glibcs_words() {
    for number in 1..=libc::EHWPOISON {
        let ours = Errno(number as u16).description();
        let ours = ours.map_or_else(|| format!("Unknown error {number}"), String::from);
        let theirs = io::Error::from_raw_os_error(number).to_string();
        assert_eq!(format!("{ours} (os error {number})"), theirs);
    }
}

#[test]
fn every_wait_status_reads_as_the_standard_library_reads_it() {
    for raw in 0..=0xffff {
        let (ours, theirs) = (Ending::of(raw as u32), ExitStatus::from_raw(raw));
        assert_eq!(ours.signal(), theirs.signal().map(i32::cast_unsigned), "{raw:#x}");
        if let Some(code) = theirs.code() {
            assert_eq!(ours.code(), Some(code.cast_unsigned()), "{raw:#x}");
        }
    }
}
