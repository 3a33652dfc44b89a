//! Syscall numbers, names and results.

use std::{borrow::Cow, fmt, sync::LazyLock};

/// The calling convention of one call. A program can use more than one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Abi {
    /// 64-bit x86.
    X86_64,
    /// 32-bit x86, also under a 64-bit kernel.
    I386,
    /// One that a later release knows, by its [code](Self::code). Its calls have no names.
    Unknown(u8),
}

impl Abi {
    /// The ABIs that this release has tables for, in the order of their codes.
    pub const ALL: [Self; 2] = [Self::X86_64, Self::I386];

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
            Self::Unknown(code) => code,
        }
    }

    /// The name that results show.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::I386 => "i386",
            Self::Unknown(_) => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Syscall {
    pub abi: Abi,
    pub nr: i32,
}

impl Syscall {
    pub fn known_name(self) -> Option<&'static str> {
        let nr = usize::try_from(self.nr).ok()?;
        match self.abi {
            Abi::X86_64 => syscalls::x86_64::Sysno::new(nr).map(|call| call.name()),
            Abi::I386 => syscalls::x86::Sysno::new(nr).map(|call| call.name()),
            Abi::Unknown(_) => None,
        }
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
            Abi::X86_64 => f.pad(&self.name()),
            abi => f.pad(&format!("{}[{}]", self.name(), abi.name())),
        }
    }
}

/// Up to six arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Args {
    values: [u64; 6],
    len: u8,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Errno(pub u16);

impl Errno {
    pub const INTERRUPTED: Self = Self(4);

    /// The error that a raw result stands for, if any.
    pub fn of(result: i64) -> Option<Self> {
        (-4095..0).contains(&result).then(|| Self(-result as u16))
    }

    /// One of the kernel's restart codes. A program never sees them: either the call is made
    /// again, or it returns EINTR after a signal handler.
    pub fn is_restart(self) -> bool {
        matches!(self.0, 512..=514 | 516)
    }

    pub fn name(self) -> Cow<'static, str> {
        let name = syscalls::Errno::new(self.0.into()).name();
        name.map_or_else(|| format!("errno {}", self.0).into(), Cow::from)
    }

    /// In the C library's words.
    pub fn description(self) -> Option<&'static str> {
        static TEXTS: LazyLock<Vec<String>> = LazyLock::new(|| {
            (0..=libc::EHWPOISON)
                .map(|errno| std::io::Error::from_raw_os_error(errno).to_string())
                .collect()
        });
        Some(TEXTS.get(usize::from(self.0))?.rsplit_once(" (")?.0)
    }
}
