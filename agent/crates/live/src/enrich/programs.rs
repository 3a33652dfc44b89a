//! Command lines from /proc, for traced processes whose exec the trace does not have.
//!
//! Reading one takes the process's memory lock, which a hung process may hold for ever. So
//! another thread reads, and is left behind if it does not answer.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::ffi::OsStrExt,
    sync::{
        Arc,
        mpsc::{Receiver, Sender, channel},
    },
    thread,
    time::Duration,
};

use foldhash::{HashMap, HashSet};
use ktrail_common::record::ARGS_LIMIT;
use ktrail_trace::{Event, Kind, Name, Program, Tid};

use super::processes::{TracedProcesses, is_gone, is_proc_ours};

const PATIENCE: Duration = Duration::from_millis(300);
/// After this many readers have hung, /proc is left alone.
const MOST_READERS: u32 = 8;
/// Fewer processes than this are not worth a search for those that have gone.
const MIN_SWEPT: usize = 4096;

pub struct Programs {
    /// Live processes whose program the trace has, or cannot have.
    known: TracedProcesses,
    /// Those whose exec a gap may hide. Each is read again when the threads are next listed.
    stale: HashSet<Tid>,
    /// The size of `known` at which those whose exits were lost are next swept out.
    sweep_at: usize,
    /// Read ahead, before the events that call for them.
    early: HashMap<Tid, Program>,
    reader: Option<(Sender<Tid>, Receiver<Option<Program>>)>,
    readers_left: u32,
}

impl Programs {
    /// Reads those of `pids` at once, as they may be about to exit.
    pub fn new(known: TracedProcesses, pids: &[Tid]) -> Self {
        let readers_left = if is_proc_ours() { MOST_READERS } else { 0 };
        let mut programs = Self {
            known,
            stale: HashSet::default(),
            sweep_at: MIN_SWEPT,
            early: HashMap::default(),
            reader: None,
            readers_left,
        };
        programs.early = pids.iter().filter_map(|&pid| Some((pid, programs.ask(pid)?))).collect();
        programs
    }

    /// Returns the event that should follow `event`, if any.
    pub fn follow(&mut self, event: &Event) -> Option<Event> {
        match &event.kind {
            Kind::Program(_) => {
                self.stale.remove(&event.tid);
                self.known.lock().insert(event.tid);
            }
            Kind::Loss(loss) if loss.counts.breaks_lives() => {
                self.stale = self.known.lock().iter().copied().collect();
            }
            Kind::Exit { .. } => _ = self.known.lock().remove(&event.tid),
            Kind::Thread(info) if info.traced && !info.kernel => {
                self.sweep();
                let inherits = info.born && self.known.lock().contains(&info.ppid);
                // The command's own exec is about to come.
                let is_command = info.ppid.0 == std::process::id();
                let is_new = self.known.lock().insert(info.pid) && !inherits && !is_command;
                if self.stale.remove(&info.pid) || is_new {
                    let program = self.early.remove(&info.pid).or_else(|| self.ask(event.tid))?;
                    let kind = Kind::Program(Arc::new(program));
                    return Some(Event { kind, ..*event });
                }
            }
            _ => {}
        }
        None
    }

    fn sweep(&mut self) {
        let mut known = self.known.lock();
        if known.len() >= self.sweep_at {
            known.retain(|&pid| !is_gone(pid));
            self.sweep_at = MIN_SWEPT.max(2 * known.len());
        }
    }

    fn ask(&mut self, tid: Tid) -> Option<Program> {
        if self.reader.is_none() {
            self.readers_left = self.readers_left.checked_sub(1)?;
            let ((ask, questions), (answer, answers)) = (channel(), channel());
            let serve = move || questions.iter().try_for_each(|tid| answer.send(read(tid)));
            thread::Builder::new().name("ktrail-proc".into()).spawn(serve).ok()?;
            self.reader = Some((ask, answers));
        }
        let (ask, answers) = self.reader.take()?;
        ask.send(tid).ok()?;
        let program = answers.recv_timeout(PATIENCE).ok()?;
        self.reader = Some((ask, answers));
        program
    }
}

/// What these processes run. One that is hung, has gone or is the kernel's is left out.
pub fn read_programs(pids: &[Tid]) -> HashMap<Tid, Program> {
    Programs::new(TracedProcesses::default(), pids).early
}

fn read(tid: Tid) -> Option<Program> {
    let mut line = Vec::new();
    let file = File::open(format!("/proc/{tid}/cmdline")).ok()?;
    file.take(ARGS_LIMIT as u64 + 1).read_to_end(&mut line).ok().filter(|&len| len > 0)?;
    let exe = fs::read_link(format!("/proc/{tid}/exe")).unwrap_or_default();
    let kept = &line[..line.len().min(ARGS_LIMIT)];
    Some(Program::new(Name::new(exe.as_os_str().as_bytes()), kept, line.len() > ARGS_LIMIT))
}
