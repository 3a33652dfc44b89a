//! Reads a pid file, which names the ids of a log.

use std::io::{self, Read};

use foldhash::HashMap;
use ktrail_trace::{Name, Program, Tid};

use crate::text_file;

const LARGEST_MIB: u64 = 64;

struct Line {
    tid: Tid,
    command: Box<str>,
}

#[derive(Default)]
pub struct Names(HashMap<u16, Line>);

impl Names {
    pub fn read(input: impl Read) -> io::Result<Self> {
        let mut lines = HashMap::<u16, Line>::default();
        for (number, text) in text_file::lines(&text_file::read(input, LARGEST_MIB)?) {
            let (id, line) = parse(text).ok_or_else(|| {
                let expected = "expected an id up to 65535 and a command, as in `812 make;-j4;`";
                io::Error::other(format!("line {number}: {expected}"))
            })?;
            // The log does not say when an id passed from one thread to the next.
            let is_shared = lines.get(&id).is_some_and(|earlier| earlier.tid != line.tid);
            let tid = if is_shared || id == 0 { Tid(id.into()) } else { line.tid };
            lines.insert(id, Line { tid, ..line });
        }
        let mut users = HashMap::<Tid, u32>::default();
        lines.values().for_each(|line| *users.entry(line.tid).or_default() += 1);
        for (&id, line) in lines.iter_mut().filter(|(_, line)| users[&line.tid] > 1) {
            line.tid = Tid(id.into());
        }
        Ok(Self(lines))
    }

    /// The thread that an id stands for. An alias is kept unless it has one thread to itself.
    pub(super) fn tid(&self, id: u16) -> Tid {
        self.0.get(&id).map_or(Tid(id.into()), |line| line.tid)
    }

    /// The thread's name, and its program unless it is a kernel thread.
    pub(super) fn describe(&self, id: u16) -> Option<(Name, Option<Program>)> {
        let command = &*self.0.get(&id).filter(|_| id != 0)?.command;
        let comm = |name: &[u8]| Name::new(&name[..name.len().min(Name::COMM_LEN)]);
        if let Some(name) = command.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            return Some((comm(unescape(name).bytes()), None));
        }
        let whole = command.strip_suffix(";...;");
        let args: Vec<_> = whole.unwrap_or(command).split_terminator(';').map(unescape).collect();
        // A process that retitles itself may have a path in its title.
        let first = args.first()?.bytes();
        let word = first.split(|&byte| byte == b' ').next()?;
        let name =
            comm(&first[word.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1)..]);
        Some((name, Some(Program { exe: Name::default(), args, cut: whole.is_some() })))
    }
}

fn parse(line: &str) -> Option<(u16, Line)> {
    let (id, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let id: u16 = id.parse().ok()?;
    let real = rest.rsplit_once(" #tid=").and_then(|(rest, tid)| Some((rest, tid.parse().ok()?)));
    let (command, tid) = real.filter(|real| real.1 != 0).unwrap_or((rest, id.into()));
    Some((id, Line { tid: Tid(tid), command: command.trim().into() }))
}

/// Undoes [`Name::text`]. Any other backslash stands for itself, as in the original's files.
fn unescape(text: &str) -> Name {
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    let digit = |byte: u8| char::from(byte).to_digit(16);
    loop {
        let (byte, len) = match *rest {
            [] => return Name::new(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'x', high, low, ..] => digit(high)
                .zip(digit(low))
                .map_or((b'\\', 1), |(high, low)| ((high << 4 | low) as u8, 4)),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[len..];
    }
}
