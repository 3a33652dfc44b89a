//! The names that a JIT compiler lists in /tmp/perf-PID.map: start and length in hex, then a name.
//!
//! A line replaces whatever it overlaps. Code that runs before any line covers it takes its name
//! from the first that does.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt, sync::Arc};

use foldhash::HashMap;
use ktrail_trace::{Kind, LocationId, Name, ObjectId, Time, hex};

use super::{
    definitions::{Definitions, LocationKey, named},
    jit_files::{JitChange, JitProcess},
    roles::Role,
    tables::IN_USE,
};

const LARGEST_FILE: u64 = 64 << 20;
const LONGEST_LINE: usize = 4096;
/// The most addresses of one process that wait for a name.
const MAX_UNNAMED: usize = 1 << 18;
/// This many of the bytes that were read last show whether the file has been written anew.
const TAIL: usize = 256;

struct Function {
    end: u64,
    name: Name,
    /// Tells it from all other code that has been at its address, in any process.
    version: u64,
}

#[derive(Default)]
pub struct JitMap {
    /// By start. None overlap.
    functions: BTreeMap<u64, Function>,
    /// The locations that have no name yet, by their instruction and whether they return to it.
    unnamed: BTreeMap<(u64, bool), LocationKey>,
    /// Those that have just got one.
    named_late: Vec<(LocationKey, Name)>,
    /// The version of its code that has no name.
    unnamed_version: u64,
    /// With its length at the time of the stacks that are being named.
    file: Option<(Arc<File>, u64)>,
    /// The file has been read to here.
    read: u64,
    tail: Vec<u8>,
    is_behind: bool,
    last_use: Time,
}

#[derive(Default)]
pub struct JitMaps {
    maps: HashMap<JitProcess, JitMap>,
    last_version: u64,
}

impl JitMaps {
    /// Defines again, with their names, the locations that `change` has named.
    pub fn apply(
        &mut self,
        (process, change): &(JitProcess, JitChange),
        definitions: &mut Definitions,
        defined: &mut Vec<Kind>,
    ) {
        let map = self.maps.entry(*process).or_insert_with(|| {
            self.last_version += 1;
            JitMap { unnamed_version: self.last_version, ..JitMap::default() }
        });
        if let JitChange::Written(file, len) = change {
            (map.file, map.is_behind) = (Some((file.clone(), *len)), true);
        }
        if !map.unnamed.is_empty() {
            map.catch_up(&mut self.last_version);
        }
        for (key, name) in map.named_late.drain(..) {
            definitions.replace(key, named(Some(name), key.address), defined);
        }
        if let JitChange::Ended = change {
            self.maps.remove(process);
        }
    }

    pub fn location(
        &mut self,
        (process, now): (JitProcess, Time),
        (object, address, is_return): (ObjectId, u64, bool),
        definitions: &mut Definitions,
    ) -> LocationId {
        let mut key = LocationKey { object, address, is_return, version: 0 };
        let (instruction, mut name) = (address - u64::from(is_return), None);
        if let Some(map) = self.maps.get_mut(&process) {
            map.last_use = now;
            map.catch_up(&mut self.last_version);
            let function = map.function(instruction);
            name = function.map(|function| function.name.clone());
            key.version = function.map_or(map.unnamed_version, |function| function.version);
            if name.is_none() && map.unnamed.len() < MAX_UNNAMED {
                map.unnamed.insert((instruction, is_return), key);
            }
        }
        definitions.location(key, || (named(name, address), Role::Ordinary)).0
    }

    /// An estimate of their memory, in which a line takes about three times its length.
    pub fn bytes(&self) -> usize {
        let bytes = |map: &JitMap| 3 * map.read as usize + 80 * map.unnamed.len();
        self.maps.values().map(bytes).sum()
    }

    /// Their files are read again if they are needed.
    pub fn forget_idle(&mut self, now: Time) {
        for map in self.maps.values_mut().filter(|map| now.since(map.last_use) >= IN_USE) {
            map.unnamed.clear();
            map.rewind();
        }
    }

    /// The definitions have been forgotten, so none can be replaced.
    pub fn forget_locations(&mut self) {
        self.maps.values_mut().for_each(|map| map.unnamed.clear());
    }
}

impl JitMap {
    #[cfg(any(test, fuzzing))]
    pub fn find(&self, address: u64) -> Option<&Name> {
        Some(&self.function(address)?.name)
    }

    fn function(&self, address: u64) -> Option<&Function> {
        Some(self.functions.range(..=address).next_back()?.1).filter(|it| address < it.end)
    }

    fn rewind(&mut self) {
        (self.functions, self.read, self.tail) = Default::default();
        self.is_behind = true;
    }

    fn catch_up(&mut self, last_version: &mut u64) {
        let Some((file, len)) = self.file.as_ref().filter(|_| self.is_behind).cloned() else {
            return;
        };
        let bytes = |from: u64, to: u64| {
            let mut bytes = vec![0; to.saturating_sub(from) as usize];
            file.read_exact_at(&mut bytes, from).ok().map(|()| bytes)
        };
        let tail = bytes(self.read - self.tail.len() as u64, self.read);
        if len < self.read || tail.as_ref() != Some(&self.tail) {
            self.rewind();
        }
        self.add(&bytes(self.read, len.min(LARGEST_FILE)).unwrap_or_default(), last_version);
        self.is_behind = false;
    }

    /// A last line without its end may be half written, so it is left for next time, unless it is
    /// already too long to be used.
    pub fn add(&mut self, text: &[u8], last_version: &mut u64) {
        let unfinished = text.iter().rev().take_while(|&&byte| byte != b'\n').count();
        let text = &text[..text.len() - if unfinished > LONGEST_LINE { 0 } else { unfinished }];
        self.read += text.len() as u64;
        self.tail.extend(&text[text.len().saturating_sub(TAIL)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL));
        for line in text.split(|&byte| byte == b'\n').filter(|line| line.len() <= LONGEST_LINE) {
            let mut rest = line.trim_ascii();
            let mut number = || {
                let word = rest.split_off(..rest.iter().position(u8::is_ascii_whitespace)?)?;
                rest = rest.trim_ascii_start();
                hex(str::from_utf8(word).ok()?)
            };
            if let (Some(start), Some(len @ 1..)) = (number(), number()) {
                *last_version += 1;
                let (end, version) = (start.saturating_add(len), *last_version);
                self.insert(start, Function { end, name: Name::new(rest), version });
            }
        }
    }

    fn insert(&mut self, start: u64, function: Function) {
        while let Some((&old, _)) =
            self.functions.range(..function.end).next_back().filter(|(_, old)| old.end > start)
        {
            self.functions.remove(&old);
        }
        let waiting = self.unnamed.extract_if((start, false)..(function.end, false), |_, _| true);
        self.named_late.extend(waiting.map(|(_, key)| (key, function.name.clone())));
        self.functions.insert(start, function);
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::{Stack, Symbols, Tid};

    use super::*;

    fn names<const N: usize>(map: &JitMap, addresses: [u64; N]) -> [String; N] {
        addresses.map(|address| map.find(address).map(Name::to_string).unwrap_or_default())
    }

    #[test]
    fn whole_lines_are_read_however_they_are_spaced() {
        let mut map = JitMap::default();
        map.add(b"1000 10 first one\r\nnonsense\n0x2000\t0x20  JS:*f a.js:1\n3000 10 hal", &mut 0);
        assert_eq!(
            names(&map, [0x100f, 0x1010, 0x2000, 0x3000]),
            ["first one", "", "JS:*f a.js:1", ""]
        );
    }

    #[test]
    fn a_line_replaces_all_that_it_overlaps() {
        let mut map = JitMap::default();
        map.add(b"10 10 a\n20 10 b\n30 10 c\n40 10 d\n18 20 new\n", &mut 0);
        assert_eq!(names(&map, [0x10, 0x20, 0x37, 0x38, 0x40]), ["", "new", "new", "", "d"]);
    }

    #[test]
    fn an_endless_line_is_neither_kept_nor_read_again() {
        let (mut map, text) =
            (JitMap::default(), format!("10 1 a\n20 1 {}", "b".repeat(LONGEST_LINE)));
        map.add(text.as_bytes(), &mut 0);
        assert_eq!(names(&map, [0x10, 0x20]), ["a", ""]);
        assert_eq!(map.read, text.len() as u64);
    }

    #[test]
    fn a_stack_has_the_name_of_its_time_or_else_the_next() {
        let (process, file) =
            (JitProcess { pid: Tid(1), serial: 1 }, tempfile::tempfile().unwrap());
        let (file, mut maps) = (Arc::new(file), JitMaps::default());
        let (mut definitions, mut defined) = (Definitions::default(), Vec::new());
        // The third file is the second one written anew. Each has more than its stack may see.
        let stacks =
            ["", "10 8 late\n10 8 reused\n", "08 9 dumped\n30 8 another one\n"].map(|text| {
                file.write_all_at(format!("{text}10 8 future\n").as_bytes(), 0).unwrap();
                let change = (process, JitChange::Written(file.clone(), text.len() as u64));
                maps.apply(&change, &mut definitions, &mut defined);
                let at = (definitions.home("[jit]"), 0x10, false);
                let locations = vec![maps.location((process, Time(0)), at, &mut definitions)];
                definitions.stack(Stack { locations, cut: false }, &mut defined)
            });
        let mut symbols = Symbols::default();
        defined.iter().for_each(|kind| symbols.define(kind));
        let names = stacks.map(|stack| symbols.outline(stack, 1)[0].to_string());
        assert_eq!(names, ["late", "reused", "dumped"]);
    }
}
