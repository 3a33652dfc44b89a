//! kmon's 16-bit thread ids, and the pid file that says whom they stand for.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{self, Write},
};

use crate::model::{Thread, Tid};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Never,
    /// The thread whose real id this is has exited.
    OwnExited,
    Live,
    AliasExited,
}

pub struct Ids {
    uses: Vec<Use>,
    /// Aliases are handed out downwards from here, away from the ids that are most often real.
    unused_below: u32,
    exited: VecDeque<u16>,
    /// The lines for each id, in time order.
    lines: BTreeMap<u16, Vec<String>>,
}

impl Ids {
    pub fn new() -> Self {
        let mut uses = vec![Use::Never; 1 << 16];
        uses[0] = Use::Live;
        Self { uses, unused_below: 1 << 16, exited: VecDeque::new(), lines: BTreeMap::new() }
    }

    pub fn idle(&mut self) -> u16 {
        self.lines.entry(0).or_insert_with(|| vec!["[IDLE]".into()]);
        0
    }

    pub fn assign(&mut self, tid: Tid) -> io::Result<u16> {
        let own = u16::try_from(tid.0).ok();
        let own =
            own.filter(|&id| matches!(self.uses[usize::from(id)], Use::Never | Use::OwnExited));
        let id = own.or_else(|| self.unused()).or_else(|| self.reusable()).ok_or_else(|| {
            io::Error::other("more than 65535 threads are alive, which kmon's ids cannot express")
        })?;
        self.uses[usize::from(id)] = Use::Live;
        Ok(id)
    }

    fn unused(&mut self) -> Option<u16> {
        let id = (1..self.unused_below).rfind(|&id| self.uses[id as usize] == Use::Never);
        self.unused_below = id.unwrap_or(0);
        id.map(|id| id as u16)
    }

    fn reusable(&mut self) -> Option<u16> {
        let mut oldest_first = std::iter::from_fn(|| self.exited.pop_front());
        oldest_first.find(|&id| self.uses[usize::from(id)] != Use::Live)
    }

    /// Writes the thread's line, now that its last name is known.
    pub fn release(&mut self, id: u16, thread: &Thread) {
        let args = thread.program.as_ref().map_or(&[][..], |program| &program.args);
        // A process that retitles itself leaves a tail of empty arguments.
        let args = &args[..args.iter().rposition(|arg| !arg.is_empty()).map_or(0, |last| last + 1)];
        let comm = thread.info.comm.text_without(';');
        let mut line = match args {
            [] if thread.info.kernel => format!("[{comm}]"),
            [] => format!("{comm};"),
            _ => args.iter().map(|arg| arg.text_without(';') + ";").collect(),
        };
        let is_alias = u32::from(id) != thread.tid.0;
        if is_alias {
            line += &format!(" #tid={}", thread.tid);
        }
        self.lines.entry(id).or_default().push(line);
        self.uses[usize::from(id)] = if is_alias { Use::AliasExited } else { Use::OwnExited };
        self.exited.push_back(id);
    }

    pub fn write(&self, output: impl Write) -> io::Result<()> {
        let mut output = io::BufWriter::new(output);
        for (id, lines) in &self.lines {
            lines.iter().try_for_each(|line| writeln!(output, "{id:<8}{line}"))?;
        }
        output.flush()
    }
}
