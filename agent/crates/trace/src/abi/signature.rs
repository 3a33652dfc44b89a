//! What each syscall takes and does, and sets of syscalls.

use std::{str::FromStr, sync::LazyLock};

use foldhash::{HashMap, HashSet};

use crate::{Abi, Syscall};

/// No syscall has a name at or above this number.
pub const SYSCALL_NUMBERS: i32 = 1023;

macro_rules! arg_kinds {
    ($($letter:literal $name:ident,)+) => {
        /// The meaning of an argument.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ArgKind { $($name),+ }

        impl ArgKind {
            fn from_letter(letter: char) -> Option<Self> {
                match letter { $($letter => Some(Self::$name),)+ _ => None }
            }
        }
    };
}

arg_kinds! {
    'i' Int, 'l' Long, 'u' Unsigned, 'x' Hex, 'p' Pointer, 'o' Mode, 's' Path, 'f' Fd, 'd' DirFd,
    'O' OpenFlags, 'M' CreateMode, 'A' AtFlags, 'a' Access, 'w' Whence, 'c' Fcntl, 'X' FdFlags,
    'P' Protection, 'm' MapFlags, 'V' Advice, 'F' FutexOp, 'S' Signal, 'h' MaskHow, 'k' Clock,
    'C' CloneFlags, 'W' WaitFlags, 'D' Domain, 'T' SocketType, 'g' MessageFlags, 'e' EpollOp,
    'U' UnlinkFlags, 'E' AccessFlags, 'Y' SocketFlags, 'I' Ioctl, 'L' Flock, 'B' TimerFlags,
    'r' Resource, 'v' SocketLevel,
}

/// What a syscall does, as a set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits(u16);

impl Traits {
    /// One letter of the table for each bit, from the lowest.
    const LETTERS: &str = "fdnpsmiRWoaxrwzc";
    pub const FILE: Self = Self(1);
    pub const DESCRIPTOR: Self = Self(1 << 1);
    pub const NETWORK: Self = Self(1 << 2);
    pub const PROCESS: Self = Self(1 << 3);
    pub const SIGNAL: Self = Self(1 << 4);
    pub const MEMORY: Self = Self(1 << 5);
    pub const IPC: Self = Self(1 << 6);
    /// It reads or receives, and its result says how much.
    pub const READS: Self = Self(1 << 7);
    /// It writes or sends, and its result says how much.
    pub const WRITES: Self = Self(1 << 8);
    /// The result is a descriptor for the path.
    pub const OPENS: Self = Self(1 << 9);
    /// The result is an address.
    pub const MAPS: Self = Self(1 << 10);
    pub const EXECS: Self = Self(1 << 11);
    /// It ends a signal handler, and its result belongs to whatever was interrupted.
    pub const ENDS_HANDLER: Self = Self(1 << 12);
    /// Threads that have nothing to do wait in it.
    pub const AWAITS_WORK: Self = Self(1 << 13);
    /// It waits for time to pass.
    pub const SLEEPS: Self = Self(1 << 14);
    /// The result counts messages, and not their bytes.
    pub const COUNTS_MESSAGES: Self = Self(1 << 15);
}

#[derive(Clone, Debug)]
pub struct Signature {
    pub args: Vec<ArgKind>,
    traits: Traits,
}

impl Signature {
    pub fn has(&self, traits: Traits) -> bool {
        self.traits.0 & traits.0 != 0
    }

    /// Whether it reads or writes. [`crate::Outcome::bytes`] says how much.
    #[inline]
    pub fn moves_bytes(&self) -> bool {
        self.has(Traits::READS) || self.has(Traits::WRITES)
    }

    fn parse(text: &str) -> Option<Self> {
        let (args, letters) = text.split_once(':').unwrap_or((text, ""));
        let args: Vec<_> = args.chars().map(ArgKind::from_letter).collect::<Option<_>>()?;
        let mut traits = 0;
        for letter in letters.chars() {
            traits |= 1 << Traits::LETTERS.find(letter)?;
        }
        if args.contains(&ArgKind::Path) {
            traits |= Traits::FILE.0;
        }
        if args.iter().any(|arg| matches!(arg, ArgKind::Fd | ArgKind::DirFd))
            || traits & Traits::OPENS.0 != 0
        {
            traits |= Traits::DESCRIPTOR.0;
        }
        Some(Self { args, traits: Traits(traits) })
    }
}

fn entries() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).filter_map(|entry| entry.split_once(':'))
}

/// For each ABI, by number. The last of each stands for all unknown calls.
static SIGNATURES: LazyLock<[Vec<Signature>; 2]> = LazyLock::new(|| {
    let table: HashMap<_, _> = entries().collect();
    let find = |syscall: Syscall| {
        let name = syscall.known_name()?;
        // i386 has second versions of calls whose ids or times became wider.
        let plain = name.trim_end_matches("_time64").trim_end_matches("32").trim_end_matches("64");
        let names = [&format!("{name}/{}", syscall.abi.name()), name, plain];
        Signature::parse(names.iter().find_map(|name| table.get(name))?)
    };
    let unknown = || Signature { args: vec![ArgKind::Hex; 6], traits: Traits::default() };
    Abi::ALL.map(|abi| {
        (0..=SYSCALL_NUMBERS).map(|nr| find(Syscall { abi, nr }).unwrap_or_else(unknown)).collect()
    })
});

impl Syscall {
    #[inline]
    pub fn signature(self) -> &'static Signature {
        let known = SIGNATURES.get(usize::from(self.abi.code()));
        let known = known.and_then(|table| table.get(self.nr as usize));
        known.unwrap_or_else(|| &SIGNATURES[0][SYSCALL_NUMBERS as usize])
    }

    /// Every call that has a name.
    pub fn all_named() -> impl Iterator<Item = Self> {
        let numbers = |abi| (0..SYSCALL_NUMBERS).map(move |nr| Self { abi, nr });
        Abi::ALL.into_iter().flat_map(numbers).filter(|call| call.known_name().is_some())
    }
}

/// Syscalls chosen by a list of names and classes, in every ABI.
#[derive(Clone, Debug)]
pub struct SyscallSet {
    pub list: String,
    members: HashSet<Syscall>,
}

impl SyscallSet {
    const CLASSES: [(&str, Traits); 8] = [
        ("%file", Traits::FILE),
        ("%desc", Traits::DESCRIPTOR),
        ("%net", Traits::NETWORK),
        ("%network", Traits::NETWORK),
        ("%process", Traits::PROCESS),
        ("%signal", Traits::SIGNAL),
        ("%memory", Traits::MEMORY),
        ("%ipc", Traits::IPC),
    ];

    pub fn contains(&self, syscall: Syscall) -> bool {
        self.members.contains(&syscall)
    }
}

impl FromStr for SyscallSet {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut members = HashSet::default();
        for word in
            list.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty())
        {
            let word = word.to_ascii_lowercase();
            let class = Self::CLASSES.iter().find(|(name, _)| *name == word);
            let chosen = Syscall::all_named().filter(|call| match class {
                Some((_, traits)) => call.signature().has(*traits),
                None => call.known_name() == Some(&word),
            });
            let chosen: Vec<_> = chosen.collect();
            if chosen.is_empty() {
                let classes = Self::CLASSES.map(|(name, _)| name).join(" ");
                return Err(format!("'{word}' is neither a syscall nor one of {classes}"));
            }
            members.extend(chosen);
        }
        if members.is_empty() {
            return Err("the list is empty".into());
        }
        Ok(Self { list: list.to_owned(), members })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_parses_and_names_a_real_call() {
        for (name, text) in entries() {
            let signature = Signature::parse(text).unwrap_or_else(|| panic!("{name}"));
            let name = name.split('/').next();
            assert!(Syscall::all_named().any(|call| call.known_name() == name), "{name:?}");
            // The probes look no further for paths.
            assert!(!signature.args.iter().skip(4).any(|&arg| arg == ArgKind::Path), "{name:?}");
        }
    }

    #[test]
    #[ignore = "needs tracefs, which the VM has"]
    fn each_call_has_as_many_arguments_as_the_kernel_says() {
        let mut compared = 0;
        for call in Syscall::all_named().filter(|call| call.abi == Abi::X86_64) {
            let path = format!("/sys/kernel/tracing/events/syscalls/sys_enter_{call}/format");
            if let Ok(format) = std::fs::read_to_string(path) {
                let fields =
                    format.lines().skip_while(|line| !line.contains("__syscall_nr")).skip(1);
                assert_eq!(
                    call.signature().args.len(),
                    fields.filter(|line| line.contains("field:")).count(),
                    "{call}"
                );
                compared += 1;
            }
        }
        assert!(compared > 300);
    }

    #[test]
    fn a_list_selects_by_name_and_class_in_both_abis() {
        let set: SyscallSet = "getpid, %FILE".parse().unwrap();
        let has = |abi, nr| set.contains(Syscall { abi, nr });
        assert!(has(Abi::X86_64, 39) && has(Abi::I386, 20) && has(Abi::X86_64, 257));
        assert!(!has(Abi::X86_64, 20) && !has(Abi::X86_64, 0));
        assert!("reed".parse::<SyscallSet>().unwrap_err().contains("'reed'"));
    }
}
