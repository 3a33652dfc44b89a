//! 32-bit x86.

use super::{
    FlagSet, Tables, narrow,
    signature::{Signature, signatures},
};

pub(super) static TABLES: Tables = Tables {
    name: "i386",
    word_bytes: 4,
    // The crate spells `break` as a raw identifier.
    call_name: |nr| syscalls::x86::Sysno::new(nr).map(|call| call.name().trim_start_matches("r#")),
    own_calls: &[narrow::CALLS, CALLS],
    own_flags: &[(FlagSet::Fcntl, narrow::FCNTL)],
};

/// Older calls that only this ABI has, and those that split a 64-bit value in its own way.
static CALLS: &[Signature] = signatures! {
    waitpid(pid: Int, stat_addr: Pointer(Out), options: Named(WaitFlags)) PROCESS | AWAITS_WORK;
    oldstat(filename: Path, statbuf: Pointer(Out));
    oldlstat(filename: Path, statbuf: Pointer(Out));
    oldfstat(fd: Fd, statbuf: Pointer(Out));
    mmap(arg: Pointer(In)) MEMORY | MAPS;
    select(arg: Pointer(In)) DESCRIPTOR | AWAITS_WORK | POLLS;
    socketcall(call: Int, args: Pointer(In)) NETWORK | SOCKETCALL;
    ipc(call: Int, first: Hex, second: Hex, third: Hex, ptr: Pointer(InOut), fifth: Hex) IPC;
    umount(name: Path);
    stime(tptr: Pointer(In));
    readdir(fd: Fd, dirent: Pointer(Out), count: Unsigned);
    signal(sig: Named(Signal), handler: Address) SIGNAL;
    sgetmask() SIGNAL;
    ssetmask(newmask: Hex) SIGNAL;
    olduname(name: Pointer(Out));
    oldolduname(name: Pointer(Out));
    truncate64(filename: Path, offset_low: Unsigned, offset_high: Unsigned);
    ftruncate64(fd: Fd, offset_low: Unsigned, offset_high: Unsigned);
    pread64(fd: Fd, ubuf: Pointer(Out), count: Unsigned, poslo: Unsigned, poshi: Unsigned) READS | NEEDS_SEEK;
    pwrite64(fd: Fd, ubuf: Pointer(In), count: Unsigned, poslo: Unsigned, poshi: Unsigned) WRITES;
    readahead(fd: Fd, off_lo: Unsigned, off_hi: Unsigned, count: Unsigned);
    fadvise64(fd: Fd, offset_lo: Unsigned, offset_hi: Unsigned, len: Unsigned, advice: Int);
    fadvise64_64(fd: Fd, offset_low: Unsigned, offset_high: Unsigned, len_low: Unsigned, len_high: Unsigned, advice: Int);
    sync_file_range(fd: Fd, off_low: Unsigned, off_hi: Unsigned, n_low: Unsigned, n_hi: Unsigned, flags: Hex) SYNCS;
};
