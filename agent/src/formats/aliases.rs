//! Alias files, which give names to addresses: `[PID:]ADDRESS NAME` on each line.

use std::{collections::BTreeMap, io::Read};

use crate::model::{Lock, LockKind, Name, Tid};

const LARGEST_FILE: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct Aliases(BTreeMap<(Option<Tid>, u64), Name>);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("an alias file is at most 16 MiB")]
    TooLarge,
    #[error("line {0}: expected an address in hex and a name, as in `0x4040a0 queue lock`")]
    BadLine(usize),
    #[error("line {0}: the address has another name already, {1}")]
    Conflict(usize, Name),
}

impl Aliases {
    pub fn read(input: impl Read) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        if input.take(LARGEST_FILE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_FILE {
            return Err(Error::TooLarge);
        }
        let mut aliases = Self::default();
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let (key, name) = parse_line(line).ok_or(Error::BadLine(number))?;
            if let Some(other) = aliases.0.insert(key, name.clone()).filter(|other| *other != name)
            {
                return Err(Error::Conflict(number, other));
            }
        }
        Ok(aliases)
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

fn parse_line(line: &str) -> Option<((Option<Tid>, u64), Name)> {
    let (place, name) = line.split_once(char::is_whitespace)?;
    let (pid, address) = match place.split_once(':') {
        Some((pid, address)) => (Some(Tid(pid.parse().ok()?)), address),
        None => (None, place),
    };
    let address =
        u64::from_str_radix(address.to_ascii_lowercase().trim_start_matches("0x"), 16).ok()?;
    Some(((pid, address), Name::new(name.trim())))
}
