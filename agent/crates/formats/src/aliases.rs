//! Alias files, which give names to addresses: `[PID:]ADDRESS NAME` on each line.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use ktrail_trace::{Lock, LockKind, Name, Tid, hex};

use crate::text_file;

const LARGEST_MIB: u64 = 16;
const LONGEST_LINE: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Aliases(BTreeMap<(Option<Tid>, u64), Name>);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),

    #[error("line {0}: expected an address in hex and a name, as in `0x4040a0 queue lock`")]
    BadLine(usize),
    #[error("line {0} is longer than {LONGEST_LINE} bytes")]
    LongLine(usize),
    #[error("line {0}: the address has another name already, {1}")]
    Conflict(usize, Name),
}

impl Aliases {
    pub fn read(input: impl Read) -> Result<Self, Error> {
        let mut aliases = Self::default();
        for (number, line) in text_file::lines(&text_file::read(input, LARGEST_MIB)?) {
            aliases.add_line(line, number)?;
        }
        Ok(aliases)
    }

    fn add_line(&mut self, line: &str, number: usize) -> Result<(), Error> {
        // A name may be `worker #2`, so only a `#` that stands alone begins a comment after it.
        let line = [" # ", "\t# "]
            .iter()
            .fold(line, |line, mark| line.split_once(mark).map_or(line, |parts| parts.0));
        let line = line.trim_end();
        if line.len() > LONGEST_LINE {
            return Err(Error::LongLine(number));
        }
        let (key, name) = parse_line(line).ok_or(Error::BadLine(number))?;
        match self.0.insert(key, name.clone()) {
            Some(other) if other != name => Err(Error::Conflict(number, other)),
            _ => Ok(()),
        }
    }

    pub fn or_address(&self, pid: Tid, address: u64) -> String {
        self.get(pid, address).map_or_else(|| format!("{address:#x}"), ToString::to_string)
    }

    pub fn get(&self, pid: Tid, address: u64) -> Option<&Name> {
        self.0.get(&(Some(pid), address)).or_else(|| self.0.get(&(None, address)))
    }

    /// Its alias, else its symbol, else its kind and address.
    pub fn name(&self, pid: Tid, lock: &Lock) -> Name {
        let symbol =
            Some(&lock.symbol).filter(|symbol| !symbol.is_empty() && lock.kind != LockKind::Join);
        let given = self.get(pid, lock.address).or(symbol).cloned();
        given.unwrap_or_else(|| Name::new(format!("{} {:#x}", lock.kind.name(), lock.address)))
    }
}

/// Collects names for an alias file that [`Aliases::read`] is sure to accept.
#[derive(Default)]
pub struct Collected {
    /// None where an address has had two names, as either would be wrong some of the time.
    names: BTreeMap<(Tid, u64), Option<Name>>,
}

impl Collected {
    /// Names that come when the file is full are left out.
    pub fn add(&mut self, pid: Tid, address: u64, name: &Name) {
        const MOST_NAMES: usize = 50_000;
        let has_room = self.names.len() < MOST_NAMES;
        match self.names.get_mut(&(pid, address)) {
            Some(known) => _ = known.take_if(|known| known != name),
            None if has_room => _ = self.names.insert((pid, address), Some(name.clone())),
            None => {}
        }
    }

    /// The names under a comment with their checksum, by which [`is_unedited`] knows the file.
    pub fn file(&self) -> String {
        let text = self.text();
        checksum_line(text.as_bytes()) + &text
    }

    pub fn text(&self) -> String {
        const LONGEST_NAME: usize = 300;
        let lines = self.names.iter().filter_map(|((pid, address), name)| {
            let name = name.as_ref()?.printable_without(&['#']);
            let name = name[..name.floor_char_boundary(LONGEST_NAME)].trim();
            (!name.is_empty()).then(|| format!("{pid}:{address:#x} {name}\n"))
        });
        lines.collect()
    }
}

fn checksum_line(names: &[u8]) -> String {
    let checksum = crc32fast::hash(names);
    format!("# ktrail replaces this file only while it is unedited (CRC-32 {checksum:08x}).\n")
}

/// Whether an alias file is exactly as [`Collected::file`] made it.
pub fn is_unedited(file: &[u8]) -> bool {
    let first_line = file.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    let (comment, names) = file.split_at(first_line);
    comment == checksum_line(names).as_bytes()
}

fn parse_line(line: &str) -> Option<((Option<Tid>, u64), Name)> {
    let (place, name) = line.split_once(char::is_whitespace)?;
    let (pid, address) = match place.split_once(':') {
        Some((pid, address)) => (Some(Tid(pid.parse().ok()?)), address),
        None => (None, place),
    };
    Some(((pid, hex(address)?), Name::new(name.trim())))
}

#[cfg(test)]
mod tests {
    use ktrail_trace::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    fn read(bytes: impl AsRef<[u8]>) -> Result<Aliases, String> {
        Aliases::read(bytes.as_ref()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_gives_the_same_names_however_it_was_saved() {
        let clean = "0x4040a0 queue lock\n7:0x4040a0 café #2\n";
        let utf16 =
            "\u{feff}".encode_utf16().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes);
        let typed = "\u{feff}# names\r\n\r\n 0X004040A0\tqueue lock  # hot\r7:4040a0   café #2 ";
        for bytes in [clean.into(), typed.into(), utf16.collect::<Vec<_>>()] {
            let aliases = read(bytes).unwrap();
            let names = [1, 7].map(|pid| aliases.get(Tid(pid), 0x4040a0).unwrap().to_string());
            assert_eq!(names, ["queue lock", "café #2"]);
        }
    }

    #[test]
    fn a_bad_file_is_refused_with_its_line_and_cause() {
        for (bytes, cause) in [
            (&b"0x10 a\nqueue 0x20"[..], "line 2: expected an address"),
            (b"0x10", "line 1: expected an address"),
            (b"0x10 a\n\n0x10 b", "line 3: the address has another name already, a"),
        ] {
            assert!(read(bytes).unwrap_err().starts_with(cause), "{cause}");
        }
        assert!(matches!(Aliases::read(io::repeat(b'a').take(5000)), Err(Error::LongLine(1))));
        assert!(Aliases::read(io::repeat(b'a')).unwrap_err().to_string().contains("16 MiB"));
        assert!(read("0x10 a\r".repeat(1000) + "b").unwrap_err().starts_with("line 1001:"));
    }

    #[test]
    fn an_address_with_two_names_gets_neither() {
        let mut collected = Collected::default();
        for (address, name) in [(1, "a"), (2, "b # \n"), (1, "c"), (1, "a"), (2, "b # \n")] {
            collected.add(Tid(7), address, &Name::new(name));
        }
        assert_eq!(collected.text(), "7:0x2 b \\x23 \\n\n");
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn names_come_back_and_a_cut_keeps_the_whole_lines(
            names in prop::collection::btree_map(any::<(u32, u64)>(), 0..9999u32, 0..20),
            cut in any::<prop::sample::Index>(),
        ) {
            let mut collected = Collected::default();
            let name = |number| Name::new(format!("é lock {number}"));
            names.iter().for_each(|(&(pid, at), n)| collected.add(Tid(pid), at, &name(n)));
            let text = collected.text().into_bytes();
            for text in [&text[..], &text[..cut.index(text.len() + 1)]] {
                let whole = text.iter().filter(|&&byte| byte == b'\n').count();
                match read(text) {
                    Ok(aliases) => for (&(pid, at), n) in names.iter().take(whole) {
                        prop_assert_eq!(aliases.get(Tid(pid), at), Some(&name(n)));
                    },
                    Err(cause) => {
                        prop_assert!(!text.ends_with(b"\n"));
                        prop_assert_eq!(cause.split(':').next().unwrap(), format!("line {}", whole + 1));
                    }
                }
            }
        }

        #[test]
        fn whatever_is_collected_can_be_read(name in prop::collection::vec(any::<u8>(), 0..900)) {
            let mut collected = Collected::default();
            collected.add(Tid(1), 2, &Name::new([b"x", &name[..]].concat()));
            prop_assert!(read(collected.text()).unwrap().get(Tid(1), 2).is_some());
        }
    }
}
