//! 64-bit Arm.

use syscalls::aarch64::Sysno;

use super::{
    FlagSet, Flags, Tables,
    constants::*,
    flags::names,
    signature::{Signature, signatures},
};

pub(super) static TABLES: Tables = Tables {
    name: "aarch64",
    word_bytes: 8,
    call_name,
    own_calls: &[CALLS],
    own_flags: &[(FlagSet::OpenFlags, OPEN_FLAGS)],
};

/// The crate lists the generic table, which also has the calls of 32-bit machines.
fn call_name(nr: usize) -> Option<&'static str> {
    const WITH_WIDER_TIMES: std::ops::RangeInclusive<usize> = 403..=423;
    match Sysno::new(nr).filter(|_| !WITH_WIDER_TIMES.contains(&nr))? {
        Sysno::fstatat => Some("newfstatat"),
        call => Some(call.name()),
    }
}

const O_DIRECTORY: u32 = 0o40000;
const O_NOFOLLOW: u32 = 0o100000;
const O_DIRECT: u32 = 0o200000;
const O_LARGEFILE: u32 = 0o400000;
const O_TMPFILE: u32 = __O_TMPFILE | O_DIRECTORY;

/// 32-bit Arm has the same.
pub(super) const OPEN_FLAGS: Flags = Flags {
    mask: 3,
    choices: names!(O_RDONLY O_WRONLY O_RDWR),
    bits: names!(
        O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC O_DIRECT O_NOFOLLOW
        O_NOATIME O_CLOEXEC O_PATH O_TMPFILE O_DIRECTORY O_LARGEFILE
    ),
};

static CALLS: &[Signature] = signatures! {
    clone(clone_flags: Named(CloneFlags), newsp: Address, parent_tidptr: Pointer(Out), tls: Hex, child_tidptr: Pointer(Out)) PROCESS;
};
