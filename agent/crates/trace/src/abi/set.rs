//! Sets of syscalls, as a user lists them.

use std::str::FromStr;

use foldhash::HashSet;

use crate::{Syscall, Traits};

/// Syscalls chosen by a list of names and classes, in every ABI.
#[derive(Clone, Debug)]
pub struct SyscallSet {
    /// The list as it was given.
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

    /// Whether the list chooses `syscall`.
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
    use crate::Abi;

    #[test]
    fn a_list_selects_by_name_and_class_in_both_abis() {
        let set: SyscallSet = "getpid, %FILE".parse().unwrap();
        let has = |abi, nr| set.contains(Syscall { abi, nr });
        assert!(has(Abi::X86_64, 39) && has(Abi::I386, 20) && has(Abi::X86_64, 257));
        assert!(!has(Abi::X86_64, 20) && !has(Abi::X86_64, 0));
        assert!("reed".parse::<SyscallSet>().unwrap_err().contains("'reed'"));
    }
}
