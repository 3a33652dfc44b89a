//! The names that a JIT compiler lists in /tmp/perf-PID.map: start and length in hex, then a name.

use std::{
    collections::BTreeMap,
    io::{Read, Seek, SeekFrom},
    path::PathBuf,
};

use ktrail_trace::{Name, Tid, hex};

use super::files::open_regular;

const LARGEST_FILE: u64 = 64 << 20;
const LONGEST_LINE: usize = 4096;

#[derive(Default)]
pub struct JitMap {
    /// By start: the end, and the name.
    functions: BTreeMap<u64, (u64, Name)>,
    /// The file only grows, and has been read to here.
    read: u64,
}

impl JitMap {
    /// `own_pid` is the process's id in its own namespace.
    pub fn name(&mut self, pid: Tid, own_pid: Tid, address: u64) -> Option<Name> {
        let paths =
            [format!("/proc/{pid}/root/tmp/perf-{own_pid}.map"), format!("/tmp/perf-{pid}.map")];
        if let Some(mut file) =
            paths.into_iter().find_map(|path| open_regular(&PathBuf::from(path), libc::O_NOFOLLOW))
        {
            let mut text = Vec::new();
            _ = file
                .seek(SeekFrom::Start(self.read))
                .and_then(|_| file.take(LARGEST_FILE - self.read).read_to_end(&mut text));
            self.add(&text);
        }
        self.find(address)
    }

    /// An estimate of its memory, in which a line takes about three times its length.
    pub fn bytes(&self) -> usize {
        3 * self.read as usize
    }

    pub fn find(&self, address: u64) -> Option<Name> {
        let (end, name) = self.functions.range(..=address).next_back()?.1;
        (address < *end).then(|| name.clone())
    }

    /// A last line without its end may be half written, so it is read again next time, unless
    /// it is already too long to be used.
    pub fn add(&mut self, text: &[u8]) {
        let unfinished = text.iter().rev().take_while(|&&byte| byte != b'\n').count();
        self.read += (text.len() - if unfinished > LONGEST_LINE { 0 } else { unfinished }) as u64;
        let lines = text.split(|&byte| byte == b'\n');
        for line in lines.filter(|line| line.len() <= LONGEST_LINE) {
            let mut rest = line.trim_ascii();
            let mut number = || {
                let word = rest.split_off(..rest.iter().position(u8::is_ascii_whitespace)?)?;
                rest = rest.trim_ascii_start();
                hex(str::from_utf8(word).ok()?)
            };
            if let (Some(start), Some(len)) = (number(), number()) {
                self.functions.insert(start, (start.saturating_add(len), Name::new(rest)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_read_however_they_are_spaced() {
        let mut map = JitMap::default();
        map.add(b"1000 10 first one\r\nnonsense\n0x2000\t0x20  LazyCompile:*f a.js:1");
        let mut name =
            |address| map.name(Tid(u32::MAX), Tid(0), address).map(|name| name.to_string());
        assert_eq!(
            [0x100f, 0x1010, 0x2000].map(&mut name),
            [Some("first one".into()), None, Some("LazyCompile:*f a.js:1".into())]
        );
    }

    #[test]
    fn an_endless_line_is_neither_kept_nor_read_again() {
        let (mut map, text) =
            (JitMap::default(), format!("10 1 a\n20 1 {}", "b".repeat(LONGEST_LINE)));
        map.add(text.as_bytes());
        assert_eq!((map.find(0x10), map.find(0x20)), (Some(Name::new("a")), None));
        assert_eq!(map.read, text.len() as u64);
    }
}
