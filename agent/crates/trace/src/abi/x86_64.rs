//! 64-bit x86. Its calls and constants are the generic ones.

use super::Tables;

pub(super) static TABLES: Tables = Tables {
    name: "x86_64",
    word_bytes: 8,
    call_name: |nr| syscalls::x86_64::Sysno::new(nr).map(|call| call.name()),
    own_calls: &[],
    own_flags: &[],
};
