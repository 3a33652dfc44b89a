//! What each syscall takes and does.

#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use foldhash::HashMap;

use super::{Abi, FlagSet, Traits, calls::CALLS, constants::*};
use crate::{Call, Syscall};

/// No syscall has a name at or above this number.
const SYSCALL_NUMBERS: usize = 1024;

/// Which way the data behind a pointer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgDirection {
    /// The kernel reads it.
    In,
    /// The kernel writes it.
    Out,
    /// The kernel reads it and writes it, or the operation decides which.
    InOut,
}

/// The type of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgKind {
    /// A C `int`.
    Int,
    /// A C `long`, which has the ABI's word size.
    Long,
    /// A size or a count.
    Unsigned,
    /// Bits that have no names here.
    Hex,
    /// A pointer to data that the call reads or writes.
    Pointer(ArgDirection),
    /// An address that the call takes as a value, such as the start of a mapping.
    Address,
    /// A pointer to a path, which a recording keeps.
    Path,
    /// A file's permissions.
    Mode,
    /// The permissions of a new file, which are unused unless the flags before them create one.
    CreateMode,
    /// A file descriptor.
    Fd,
    /// A directory's descriptor, or `AT_FDCWD`.
    DirFd,
    /// Flags or a command, with names from this set.
    Named(FlagSet),
}

/// One of a syscall's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arg {
    /// The kernel's name for it.
    pub name: &'static str,
    /// Its type.
    pub kind: ArgKind,
}

/// What a syscall takes and does.
#[derive(Debug)]
pub struct Signature {
    name: &'static str,
    /// Its parameters, in order.
    pub args: &'static [Arg],
    traits: Traits,
}

/// Turns lines of `name(argument: Kind, ...) TRAIT | TRAIT;` into a slice of [`Signature`]s.
macro_rules! signatures {
    ($($name:ident($($arg:ident: $kind:expr),*) $($trait:ident)|*;)+) => {{
        use $crate::{Arg, ArgKind::*, ArgDirection::*, FlagSet::*, Traits};
        &[$(Signature::new(
            stringify!($name),
            &[$(Arg { name: stringify!($arg), kind: $kind }),*],
            Traits::NONE$(.with(Traits::$trait))*,
        )),+]
    }};
}
pub(super) use signatures;

impl Signature {
    /// Adds the traits that follow from the arguments.
    pub(super) const fn new(name: &'static str, args: &'static [Arg], mut traits: Traits) -> Self {
        let mut rest = args;
        while let [arg, others @ ..] = rest {
            match arg.kind {
                ArgKind::Path => traits = traits.with(Traits::FILE),
                ArgKind::Fd | ArgKind::DirFd => traits = traits.with(Traits::DESCRIPTOR),
                _ => {}
            }
            rest = others;
        }
        if traits.intersects(Traits::OPENS) {
            traits = traits.with(Traits::DESCRIPTOR);
        }
        if traits.intersects(Traits::OPENS.with(Traits::MAKES_SOCKET).with(Traits::DUPLICATES)) {
            traits = traits.with(Traits::RETURNS_DESCRIPTOR);
        }
        Self { name, args, traits }
    }

    /// Whether it has any of `traits`.
    #[inline]
    pub fn has(&self, traits: Traits) -> bool {
        self.traits.intersects(traits)
    }

    /// Whether it reads or writes. [`crate::Outcome::bytes`] says how much.
    #[inline]
    pub fn moves_bytes(&self) -> bool {
        self.has(Traits::READS | Traits::WRITES)
    }

    /// The type of the argument at `index`, if it has that many.
    pub fn kind(&self, index: usize) -> Option<ArgKind> {
        self.args.get(index).map(|arg| arg.kind)
    }

    /// The index of its first argument that is a descriptor, that of a directory included.
    pub fn first_descriptor(&self) -> Option<usize> {
        self.args.iter().position(|arg| matches!(arg.kind, ArgKind::Fd | ArgKind::DirFd))
    }

    /// The index of its last argument that is a pointer to data.
    pub fn last_pointer(&self) -> Option<usize> {
        self.args.iter().rposition(|arg| matches!(arg.kind, ArgKind::Pointer(_)))
    }

    /// The index of its first argument of this type.
    pub fn position(&self, kind: ArgKind) -> Option<usize> {
        self.args.iter().position(|arg| arg.kind == kind)
    }
}

/// Stands for every call that the tables lack.
static UNKNOWN: Signature = {
    const fn hex(name: &'static str) -> Arg {
        Arg { name, kind: ArgKind::Hex }
    }
    const ARGS: &[Arg] =
        &[hex("arg1"), hex("arg2"), hex("arg3"), hex("arg4"), hex("arg5"), hex("arg6")];
    Signature::new("", ARGS, Traits::NONE)
};

type ByNumber = [&'static Signature; SYSCALL_NUMBERS];

/// In the order of the ABIs' codes.
static SIGNATURES: LazyLock<[ByNumber; Abi::ALL.len()]> = LazyLock::new(|| Abi::ALL.map(by_number));

fn by_number(abi: Abi) -> ByNumber {
    let own = abi.tables().into_iter().flat_map(|tables| tables.own_calls).copied().flatten();
    let by_name: HashMap<_, _> = CALLS.iter().chain(own).map(|call| (call.name, call)).collect();
    let find = |name: &str| {
        // A 32-bit ABI has second versions of the calls whose ids or times became wider.
        let plain = name.trim_end_matches("_time64").trim_end_matches("32").trim_end_matches("64");
        by_name.get(name).or_else(|| by_name.get(plain)).copied()
    };
    std::array::from_fn(|nr| abi.call_name(nr as i32).and_then(find).unwrap_or(&UNKNOWN))
}

impl Syscall {
    /// What it takes and does. A call that the tables lack has six arguments in hex, and no traits.
    #[inline]
    pub fn signature(self) -> &'static Signature {
        let table = SIGNATURES.get(usize::from(self.abi.code()));
        table.and_then(|table| table.get(self.nr as usize).copied()).unwrap_or(&UNKNOWN)
    }

    /// Whether it has any of `traits`.
    #[inline]
    pub fn has(self, traits: Traits) -> bool {
        self.signature().has(traits)
    }

    /// Every call that has a name.
    pub fn all_named() -> impl Iterator<Item = Self> {
        let numbers = |abi| (0..SYSCALL_NUMBERS as i32).map(move |nr| Self { abi, nr });
        Abi::ALL.into_iter().flat_map(numbers).filter(|call| call.known_name().is_some())
    }
}

impl Call {
    /// The value of the argument that the kernel calls `name`.
    pub fn arg(&self, name: &str) -> Option<u64> {
        let index = self.syscall.signature().args.iter().position(|arg| arg.name == name)?;
        self.args.get(index).copied()
    }

    /// The value of its first argument that has names from `set`.
    pub fn flags(&self, set: FlagSet) -> Option<u32> {
        let index = self.syscall.signature().position(ArgKind::Named(set))?;
        self.args.get(index).map(|&value| value as u32)
    }

    /// The arguments that the kernel looks at, with their values. Some operations use only the
    /// first few, and the other registers hold whatever they did before.
    pub fn used_args(&self) -> impl Iterator<Item = (Arg, u64)> {
        let signature = self.syscall.signature();
        let command = self.args.get(1).map(|&command| command as u32);
        let used = match signature.kind(1).zip(command) {
            Some((ArgKind::Named(FlagSet::FutexOp), operation)) => {
                match operation & !(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME) {
                    FUTEX_WAKE => 3,
                    FUTEX_WAIT => 4,
                    _ => usize::MAX,
                }
            }
            Some((ArgKind::Named(FlagSet::Fcntl), F_GETFD | F_GETFL)) => 2,
            _ => usize::MAX,
        };
        let creates = || self.flags(FlagSet::OpenFlags).unwrap_or(0) & (O_CREAT | __O_TMPFILE) != 0;
        let args = signature.args.iter().copied().zip(self.args.iter().copied()).take(used);
        args.take_while(move |(arg, _)| arg.kind != ArgKind::CreateMode || creates())
    }
}
