//! What the 32-bit ABIs share.

use super::{
    constants::*,
    flags::{Flags, names},
    signature::{Signature, signatures},
};

const F_GETLK64: u32 = 12;
const F_SETLK64: u32 = 13;
const F_SETLKW64: u32 = 14;

pub(super) const FCNTL: Flags = Flags::one_of(names!(
    F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN F_GETLK64
    F_SETLK64 F_SETLKW64 F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_DUPFD_CLOEXEC F_SETPIPE_SZ
    F_GETPIPE_SZ F_ADD_SEALS
));

/// Older calls, and those that split a 64-bit value over two registers.
pub(super) static CALLS: &[Signature] = signatures! {
    stat64(filename: Path, statbuf: Pointer(Out));
    lstat64(filename: Path, statbuf: Pointer(Out));
    fstat64(fd: Fd, statbuf: Pointer(Out));
    fstatat64(dfd: DirFd, filename: Path, statbuf: Pointer(Out), flag: Named(AtFlags));
    statfs64(pathname: Path, sz: Unsigned, buf: Pointer(Out));
    fstatfs64(fd: Fd, sz: Unsigned, buf: Pointer(Out));
    _llseek(fd: Fd, offset_high: Unsigned, offset_low: Unsigned, result: Pointer(Out), whence: Named(Whence));
    _newselect(n: Int, inp: Pointer(InOut), outp: Pointer(InOut), exp: Pointer(InOut), tvp: Pointer(InOut)) DESCRIPTOR | AWAITS_WORK | POLLS;
    mmap2(addr: Address, len: Unsigned, prot: Named(Protection), flags: Named(MapFlags), fd: Fd, pgoff: Hex) MEMORY | MAPS;
    nice(increment: Int);
    fcntl64(fd: Fd, cmd: Named(Fcntl), arg: Hex) CONTROLS | MAY_LOCK_FILE;
    sigaction(sig: Named(Signal), act: Pointer(In), oact: Pointer(Out)) SIGNAL;
    sigreturn() SIGNAL | ENDS_HANDLER;
    sigsuspend(unused1: Hex, unused2: Hex, mask: Hex) SIGNAL | AWAITS_WORK;
    sigpending(uset: Pointer(Out)) SIGNAL;
    sigprocmask(how: Named(MaskHow), nset: Pointer(In), oset: Pointer(Out)) SIGNAL;
    ugetrlimit(resource: Int, rlim: Pointer(Out));
    sendfile64(out_fd: Fd, in_fd: Fd, offset: Pointer(InOut), count: Unsigned) WRITES | NETWORK;
    fallocate(fd: Fd, mode: Hex, offset_lo: Unsigned, offset_hi: Unsigned, len_lo: Unsigned, len_hi: Unsigned);
    fanotify_mark(fanotify_fd: Fd, flags: Hex, mask_lo: Hex, mask_hi: Hex, dfd: DirFd, pathname: Pointer(In));
    clone(clone_flags: Named(CloneFlags), newsp: Address, parent_tidptr: Pointer(Out), tls: Hex, child_tidptr: Pointer(Out)) PROCESS;
};
