//! What a syscall's number, arguments and result mean, by the ABI that it was made in.
//!
//! Nothing here comes from the machine that reads the trace. `calls`, `constants`, `flags` and
//! `errno` hold what ABIs share, and each ABI has a file with its [`Tables`] for the rest.

mod aarch64;
mod arm;
mod calls;
pub mod constants;
pub mod errno;
mod flags;
mod i386;
mod narrow;
mod set;
mod signature;
mod traits;
mod x86_64;

pub use flags::{FlagSet, Flags, signal_name};
pub use set::SyscallSet;
pub use signature::{Arg, ArgDirection, ArgKind, Signature};
pub use traits::Traits;

/// All that is particular to one ABI.
struct Tables {
    name: &'static str,
    word_bytes: u8,
    call_name: fn(usize) -> Option<&'static str>,
    /// These add to the shared signatures, and each takes the place of any earlier one with its name.
    own_calls: &'static [&'static [Signature]],
    /// These take the place of the generic values.
    own_flags: &'static [(FlagSet, Flags)],
}

/// The calling convention of one call. A program can use more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Abi {
    /// 64-bit x86.
    X86_64,
    /// 32-bit x86, also under a 64-bit kernel.
    I386,
    /// 64-bit Arm.
    Aarch64,
    /// 32-bit Arm with the EABI, also under a 64-bit kernel.
    Arm,
    /// One that a later release knows, by its [code](Self::code). Its calls have no names.
    Unknown(u8),
}

impl Abi {
    /// The ABIs that this release has tables for, in the order of their codes.
    pub const ALL: [Self; 4] = [Self::X86_64, Self::I386, Self::Aarch64, Self::Arm];

    /// The ABI that has this number in a trace file.
    #[inline]
    pub fn from_code(code: u8) -> Self {
        Self::ALL.get(usize::from(code)).copied().unwrap_or(Self::Unknown(code))
    }

    /// Its number in a trace file.
    #[inline]
    pub fn code(self) -> u8 {
        match self {
            Self::X86_64 => 0,
            Self::I386 => 1,
            Self::Aarch64 => 2,
            Self::Arm => 3,
            Self::Unknown(code) => code,
        }
    }

    fn tables(self) -> Option<&'static Tables> {
        match self {
            Self::X86_64 => Some(&x86_64::TABLES),
            Self::I386 => Some(&i386::TABLES),
            Self::Aarch64 => Some(&aarch64::TABLES),
            Self::Arm => Some(&arm::TABLES),
            Self::Unknown(_) => None,
        }
    }

    /// The name that results show.
    pub fn name(self) -> &'static str {
        self.tables().map_or("unknown", |tables| tables.name)
    }

    /// Whether a pointer and a `long` have 32 bits.
    pub fn is_32_bit(self) -> bool {
        self.tables().is_some_and(|tables| tables.word_bytes == 4)
    }

    /// Whether it is the ABI of a 64-bit kernel itself. Text marks the calls of any other.
    pub fn is_native(self) -> bool {
        self.tables().is_some_and(|tables| tables.word_bytes == 8)
    }

    pub(crate) fn call_name(self, nr: i32) -> Option<&'static str> {
        (self.tables()?.call_name)(usize::try_from(nr).ok()?)
    }

    /// The values of `set` in this ABI. None if the ABI is unknown.
    pub fn flags(self, set: FlagSet) -> Option<Flags> {
        let own = self.tables()?.own_flags.iter().find(|own| own.0 == set);
        Some(own.map_or_else(|| set.generic(), |own| own.1))
    }

    /// Appends an argument as the names of `set` that it is made of, joined by `|`.
    pub fn write_flags(self, line: &mut String, set: FlagSet, value: u64) {
        match self.flags(set) {
            // Each is a C `int`, whose register may hold anything in its upper half.
            Some(flags) => flags.write(line, value as u32, set == FlagSet::Ioctl),
            None => *line += &format!("{value:#x}"),
        }
    }
}
