//! 32-bit x86.

use super::{
    Tables,
    constants::*,
    flags::{FlagSet, Flags, names},
    signature::{Signature, signatures},
};

pub(super) static TABLES: Tables = Tables {
    name: "i386",
    word_bytes: 4,
    // The crate spells `break` as a raw identifier.
    call_name: |nr| syscalls::x86::Sysno::new(nr).map(|call| call.name().trim_start_matches("r#")),
    own_calls: CALLS,
    own_flags: &[(FlagSet::Fcntl, FCNTL)],
};

const F_GETLK64: u32 = 12;
const F_SETLK64: u32 = 13;
const F_SETLKW64: u32 = 14;

const FCNTL: Flags = Flags::one_of(names!(
    F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN F_GETLK64
    F_SETLK64 F_SETLKW64 F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_DUPFD_CLOEXEC F_SETPIPE_SZ
    F_GETPIPE_SZ F_ADD_SEALS
));

/// Older calls that only this ABI has, and those that split a 64-bit value over two registers.
static CALLS: &[Signature] = signatures! {
    waitpid(pid: Int, stat_addr: Pointer(Out), options: Named(WaitFlags)) PROCESS | AWAITS_WORK;
    oldstat(filename: Path, statbuf: Pointer(Out));
    oldlstat(filename: Path, statbuf: Pointer(Out));
    oldfstat(fd: Fd, statbuf: Pointer(Out));
    stat64(filename: Path, statbuf: Pointer(Out));
    lstat64(filename: Path, statbuf: Pointer(Out));
    fstat64(fd: Fd, statbuf: Pointer(Out));
    fstatat64(dfd: DirFd, filename: Path, statbuf: Pointer(Out), flag: Named(AtFlags));
    statfs64(pathname: Path, sz: Unsigned, buf: Pointer(Out));
    fstatfs64(fd: Fd, sz: Unsigned, buf: Pointer(Out));
    _llseek(fd: Fd, offset_high: Unsigned, offset_low: Unsigned, result: Pointer(Out), whence: Named(Whence));
    _newselect(n: Int, inp: Pointer(InOut), outp: Pointer(InOut), exp: Pointer(InOut), tvp: Pointer(InOut)) DESCRIPTOR | AWAITS_WORK | POLLS;
    mmap2(addr: Address, len: Unsigned, prot: Named(Protection), flags: Named(MapFlags), fd: Fd, pgoff: Hex) MEMORY | MAPS;
    mmap(arg: Pointer(In)) MEMORY | MAPS;
    select(arg: Pointer(In)) DESCRIPTOR | AWAITS_WORK | POLLS;
    socketcall(call: Int, args: Pointer(In)) NETWORK | SOCKETCALL;
    ipc(call: Int, first: Hex, second: Hex, third: Hex, ptr: Pointer(InOut), fifth: Hex) IPC;
    umount(name: Path);
    nice(increment: Int);
    stime(tptr: Pointer(In));
    readdir(fd: Fd, dirent: Pointer(Out), count: Unsigned);
    fcntl64(fd: Fd, cmd: Named(Fcntl), arg: Hex) CONTROLS | MAY_LOCK_FILE;
    signal(sig: Named(Signal), handler: Address) SIGNAL;
    sigaction(sig: Named(Signal), act: Pointer(In), oact: Pointer(Out)) SIGNAL;
    sigreturn() SIGNAL | ENDS_HANDLER;
    sigsuspend(unused1: Hex, unused2: Hex, mask: Hex) SIGNAL | AWAITS_WORK;
    sigpending(uset: Pointer(Out)) SIGNAL;
    sigprocmask(how: Named(MaskHow), nset: Pointer(In), oset: Pointer(Out)) SIGNAL;
    sgetmask() SIGNAL;
    ssetmask(newmask: Hex) SIGNAL;
    ugetrlimit(resource: Int, rlim: Pointer(Out));
    olduname(name: Pointer(Out));
    oldolduname(name: Pointer(Out));
    truncate64(filename: Path, offset_low: Unsigned, offset_high: Unsigned);
    ftruncate64(fd: Fd, offset_low: Unsigned, offset_high: Unsigned);
    sendfile64(out_fd: Fd, in_fd: Fd, offset: Pointer(InOut), count: Unsigned) WRITES | NETWORK;
    pread64(fd: Fd, ubuf: Pointer(Out), count: Unsigned, poslo: Unsigned, poshi: Unsigned) READS | NEEDS_SEEK;
    pwrite64(fd: Fd, ubuf: Pointer(In), count: Unsigned, poslo: Unsigned, poshi: Unsigned) WRITES;
    readahead(fd: Fd, off_lo: Unsigned, off_hi: Unsigned, count: Unsigned);
    fadvise64(fd: Fd, offset_lo: Unsigned, offset_hi: Unsigned, len: Unsigned, advice: Int);
    fadvise64_64(fd: Fd, offset_low: Unsigned, offset_high: Unsigned, len_low: Unsigned, len_high: Unsigned, advice: Int);
    fallocate(fd: Fd, mode: Hex, offset_lo: Unsigned, offset_hi: Unsigned, len_lo: Unsigned, len_hi: Unsigned);
    sync_file_range(fd: Fd, off_low: Unsigned, off_hi: Unsigned, n_low: Unsigned, n_hi: Unsigned, flags: Hex) SYNCS;
    fanotify_mark(fanotify_fd: Fd, flags: Hex, mask_lo: Hex, mask_hi: Hex, dfd: DirFd, pathname: Pointer(In));
    clone(clone_flags: Named(CloneFlags), newsp: Address, parent_tidptr: Pointer(Out), tls: Hex, child_tidptr: Pointer(Out)) PROCESS;
};
