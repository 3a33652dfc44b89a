//! 32-bit Arm, with the EABI.

use super::{
    FlagSet, Tables, aarch64, narrow,
    signature::{Signature, signatures},
};

pub(super) static TABLES: Tables = Tables {
    name: "arm",
    word_bytes: 4,
    call_name: |nr| syscalls::arm::Sysno::new(nr).map(|call| call.name()),
    own_calls: &[narrow::CALLS, CALLS],
    own_flags: &[(FlagSet::Fcntl, narrow::FCNTL), (FlagSet::OpenFlags, aarch64::OPEN_FLAGS)],
};

/// A 64-bit value takes two registers, of which the first has an even number.
static CALLS: &[Signature] = signatures! {
    truncate64(filename: Path, unused: Hex, offset_low: Unsigned, offset_high: Unsigned);
    ftruncate64(fd: Fd, unused: Hex, offset_low: Unsigned, offset_high: Unsigned);
    pread64(fd: Fd, ubuf: Pointer(Out), count: Unsigned, unused: Hex, poslo: Unsigned, poshi: Unsigned) READS | NEEDS_SEEK;
    pwrite64(fd: Fd, ubuf: Pointer(In), count: Unsigned, unused: Hex, poslo: Unsigned, poshi: Unsigned) WRITES;
    readahead(fd: Fd, unused: Hex, off_lo: Unsigned, off_hi: Unsigned, count: Unsigned);
    arm_fadvise64_64(fd: Fd, advice: Int, offset_low: Unsigned, offset_high: Unsigned, len_low: Unsigned, len_high: Unsigned);
    arm_sync_file_range(fd: Fd, flags: Hex, off_low: Unsigned, off_hi: Unsigned, n_low: Unsigned, n_hi: Unsigned) SYNCS;
    send(fd: Fd, buff: Pointer(In), len: Unsigned, flags: Named(MessageFlags)) WRITES | NETWORK | SENDS_PACKETS;
    recv(fd: Fd, ubuf: Pointer(Out), size: Unsigned, flags: Named(MessageFlags)) READS | NETWORK;
};
