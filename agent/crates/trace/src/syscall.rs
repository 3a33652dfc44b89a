//! Syscall numbers, names and results.

use std::{borrow::Cow, fmt};

use crate::{Abi, errno};

/// Which syscall a call is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Syscall {
    /// The ABI that gives the number its meaning.
    pub abi: Abi,
    /// The number as the kernel saw it, which may be that of no call.
    pub nr: i32,
}

impl Syscall {
    /// The kernel's name for it. To tell what a call does, ask [`Self::has`] instead.
    pub fn known_name(self) -> Option<&'static str> {
        self.abi.call_name(self.nr)
    }

    /// The name, or the number as text.
    pub fn name(self) -> Cow<'static, str> {
        self.known_name().map_or_else(|| self.nr.to_string().into(), Cow::from)
    }
}

/// The name, marked if the call is not native.
impl fmt::Display for Syscall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.abi {
            abi if abi.is_native() => f.pad(&self.name()),
            abi => f.pad(&format!("{}[{}]", self.name(), abi.name())),
        }
    }
}

/// Up to six arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Args {
    /// Those past `len` are 0.
    pub(crate) values: [u64; 6],
    pub(crate) len: u8,
}

impl Args {
    /// Takes the first six of `values`.
    #[inline]
    pub fn new(values: impl IntoIterator<Item = u64>) -> Self {
        let (mut given, mut len) = (values.into_iter().fuse(), 0);
        let values = std::array::from_fn(|_| given.next().inspect(|_| len += 1).unwrap_or(0));
        Self { values, len }
    }
}

impl std::ops::Deref for Args {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.values[..usize::from(self.len)]
    }
}

/// An error number. [`errno`] lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Errno(pub u16);

impl Errno {
    /// `EINTR`.
    pub const INTERRUPTED: Self = Self(errno::EINTR as u16);

    /// The error that a raw result stands for, if any.
    pub fn of(result: i64) -> Option<Self> {
        (-4095..0).contains(&result).then(|| Self(-result as u16))
    }

    /// One of the kernel's restart codes. A program never sees them: either the call is made
    /// again, or it returns EINTR after a signal handler.
    pub fn is_restart(self) -> bool {
        use errno::*;
        matches!(
            self.0.into(),
            ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND | ERESTART_RESTARTBLOCK
        )
    }

    /// Such as `ENOENT`, or else `errno` and the number.
    pub fn name(self) -> Cow<'static, str> {
        let name = errno::name(self.0.into());
        name.map_or_else(|| format!("errno {}", self.0).into(), Cow::from)
    }

    /// In glibc's words.
    pub fn description(self) -> Option<&'static str> {
        errno::description(self.0.into())
    }
}
