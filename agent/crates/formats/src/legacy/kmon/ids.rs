//! kmon's 16-bit thread ids, and the pid file that says whom they stand for.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
};

use ktrail_trace::{Thread, Tid};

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

    /// Keeps the thread's line, now that its last name is known.
    pub fn release(&mut self, id: u16, thread: &Thread) {
        self.lines.entry(id).or_default().push(line(id, thread));
        let is_alias = u32::from(id) != thread.tid.0;
        self.uses[usize::from(id)] = if is_alias { Use::AliasExited } else { Use::OwnExited };
        self.exited.push_back(id);
    }

    /// The pid file, with a line for each of `live` as it is now.
    pub fn file<'a>(&self, live: impl Iterator<Item = (u16, &'a Thread)>) -> String {
        let ended = self
            .lines
            .iter()
            .flat_map(|(&id, lines)| lines.iter().map(move |line| (id, line.clone())));
        let mut lines: Vec<_> =
            ended.chain(live.map(|(id, thread)| (id, line(id, thread)))).collect();
        lines.sort_by_key(|line| line.0);
        lines.into_iter().map(|(id, line)| format!("{id:<8}{line}\n")).collect()
    }
}

fn line(id: u16, thread: &Thread) -> String {
    let args = thread.program.as_ref().map_or(&[][..], |program| &program.args);
    // A process that retitles itself leaves a tail of empty arguments.
    let args = &args[..args.iter().rposition(|arg| !arg.is_empty()).map_or(0, |last| last + 1)];
    let comm = thread.info.comm.text_without(';');
    let mut line = match args {
        [] if thread.info.kernel => format!("[{comm}]"),
        [] => format!("{comm};"),
        _ => args.iter().map(|arg| arg.text_without(';') + ";").collect(),
    };
    if thread.program.as_ref().is_some_and(|program| program.cut) {
        line += "...;";
    }
    if u32::from(id) != thread.tid.0 {
        line += &format!(" #tid={}", thread.tid);
    }
    line
}
