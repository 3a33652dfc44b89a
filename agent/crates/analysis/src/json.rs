//! How the results' fields of `ktrail-trace`'s types are serialised, for `serialize_with`.

use std::borrow::Cow;

use ktrail_trace::{Interrupt, LockKind, Syscall};
use serde::{Serialize, Serializer};

/// The members `syscall` and `abi`, for a flattened field.
pub fn syscall<S: Serializer>(syscall: &Syscall, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Members {
        syscall: Cow<'static, str>,
        abi: &'static str,
    }
    Members { syscall: syscall.name(), abi: syscall.abi.name() }.serialize(serializer)
}

pub fn interrupt<S: Serializer>(interrupt: &Interrupt, serializer: S) -> Result<S::Ok, S::Error> {
    interrupt.name().serialize(serializer)
}

pub fn lock_kind<S: Serializer>(kind: &LockKind, serializer: S) -> Result<S::Ok, S::Error> {
    kind.name().serialize(serializer)
}
