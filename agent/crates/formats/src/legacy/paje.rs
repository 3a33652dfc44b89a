//! PTT's timeline, in the Paje format: a row for each thread and for each mutex that is taken.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    io::{self, BufWriter, Write},
};

use foldhash::HashMap;
use ktrail_trace::{Lock, LockKind, Name, SECOND, Serial, Tid};

use super::ptt::{Actor, Event, Field, Inner, Sink, Step};
use crate::aliases::Aliases;

pub const MOST_MUTEXES: usize = 10_000;

/// An event's place here is its number in the file.
const DEFINITIONS: [(&str, &str); 11] = [
    ("DefineContainerType", "Alias Type Name"),
    ("DefineStateType", "Alias Type Name"),
    ("DefineEventType", "Alias Type Name"),
    ("DefineLinkType", "Alias Type StartContainerType EndContainerType Name"),
    ("DefineEntityValue", "Alias Type Name Color"),
    ("CreateContainer", "Time Alias Type Container Name"),
    ("DestroyContainer", "Time Type Name"),
    ("SetState", "Time Type Container Value"),
    ("NewEvent", "Time Type Container Value"),
    ("StartLink", "Time Type Container Value StartContainer Key"),
    ("EndLink", "Time Type Container Value EndContainer Key"),
];

#[derive(Clone, Copy)]
enum Op {
    Create = 5,
    Destroy,
    Set,
    Mark,
    StartLink,
    EndLink,
}

const TYPES: &str = r#"0 R 0 Trace
0 P R Process
0 T P Thread
0 M P Mutex
1 S T State
1 C T Call
1 H M Holder
2 L R Loss
3 W R T T Wake
4 active S Active "0.2 0.7 0.3"
4 unknown S Unknown "0.6 0.6 0.6"
4 none C None "1 1 1"
4 lost C Unknown "0.6 0.6 0.6"
4 free H Free "1 1 1"
4 unsure H Unknown "0.6 0.6 0.6"
5 0 r R 0 trace
"#;

#[derive(Default)]
struct Process {
    /// In its alias. With filters, a process can end and show again.
    number: u64,
    /// Those that have not exited.
    threads: BTreeSet<Serial>,
    /// Those that have done nothing since a gap.
    unsure: BTreeSet<Serial>,
    /// The number in each one's alias, by address.
    mutexes: BTreeMap<u64, u64>,
}

struct Lines<W: Write> {
    output: BufWriter<W>,
    ns: u64,
}

impl<W: Write> Lines<W> {
    fn add(&mut self, op: Op, fields: fmt::Arguments) -> io::Result<()> {
        let (seconds, ns) = (self.ns / SECOND, self.ns % SECOND);
        writeln!(self.output, "{} {seconds}.{ns:09} {fields}", op as u8)
    }
}

macro_rules! put {
    ($this:ident, $op:ident, $($fields:tt)+) => {
        $this.lines.add(Op::$op, format_args!($($fields)+))
    };
}

pub struct Writer<W: Write> {
    lines: Lines<W>,
    aliases: Aliases,
    processes: BTreeMap<Serial, Process>,
    /// The latest thread with each id. One that has exited may yet be named as a waker.
    by_tid: HashMap<Tid, Serial>,
    /// For aliases of processes and mutexes, and keys of links.
    numbers: u64,
    /// Some process had more than [`MOST_MUTEXES`].
    pub cut: bool,
}

/// Paje has no escapes of its own, so a quote must not appear at all.
fn quoted(text: impl fmt::Display) -> String {
    format!("\"{}\"", text.to_string().replace('"', "\\x22"))
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, aliases: Aliases) -> io::Result<Self> {
        let mut output = BufWriter::new(output);
        for (number, (name, fields)) in DEFINITIONS.into_iter().enumerate() {
            writeln!(output, "%EventDef Paje{name} {number}")?;
            for field in fields.split(' ') {
                let of = match field {
                    "Time" => "date",
                    "Color" => "color",
                    _ => "string",
                };
                writeln!(output, "% {field} {of}")?;
            }
            writeln!(output, "%EndEventDef")?;
        }
        output.write_all(TYPES.as_bytes())?;
        let (lines, processes, by_tid) = (Lines { output, ns: 0 }, BTreeMap::new(), <_>::default());
        Ok(Self { lines, aliases, processes, by_tid, numbers: 0, cut: false })
    }

    /// Ends every row `ns` after the start of the trace.
    pub fn finish(mut self, ns: u64) -> io::Result<()> {
        self.lines.ns = self.lines.ns.max(ns);
        while let Some((&process, _)) = self.processes.first_key_value() {
            self.end_process(process)?;
        }
        put!(self, Destroy, "R r")?;
        self.lines.output.flush()
    }

    fn end_process(&mut self, process: Serial) -> io::Result<()> {
        let Process { number, threads, mutexes, .. } =
            self.processes.remove(&process).unwrap_or_default();
        threads.iter().try_for_each(|thread| put!(self, Destroy, "T t{thread}"))?;
        mutexes.values().try_for_each(|mutex| put!(self, Destroy, "M m{mutex}"))?;
        put!(self, Destroy, "P p{number}")
    }

    fn begin_thread(&mut self, actor: &Actor, id: u64) -> io::Result<()> {
        let (Actor { serial, process, .. }, label) = (actor, actor.label.borrow());
        let Process { number, threads, .. } = self.processes.entry(*process).or_default();
        if *number == 0 {
            self.numbers += 1;
            *number = self.numbers;
            put!(self, Create, "p{number} P r \"process {}\"", label.pid)?;
        }
        let process = *number;
        if threads.insert(*serial) {
            self.by_tid.insert(label.tid, *serial);
            let name = quoted(self.thread_name(actor, id));
            put!(self, Create, "t{serial} T p{process} {name}")?;
            put!(self, Set, "S t{serial} active")?;
        }
        Ok(())
    }

    fn thread_name(&self, actor: &Actor, id: u64) -> String {
        let label = actor.label.borrow();
        self.aliases.get(label.pid, id).map_or_else(|| label.to_string(), Name::to_string)
    }

    fn object_name(&self, step: &Step, kind: LockKind) -> Name {
        let address = step.record.get(Field::Object).unwrap_or_default();
        let bare = Lock { address, kind, ..Lock::default() };
        self.aliases.name(step.record.pid, step.lock.as_deref().unwrap_or(&bare))
    }

    fn set_holder(&mut self, step: &Step, process: Serial, holder: &str) -> io::Result<()> {
        let Process { number, mutexes, .. } = self.processes.entry(process).or_default();
        let process = *number;
        let address = step.record.get(Field::Object).unwrap_or_default();
        let mutex = match mutexes.get(&address) {
            Some(&mutex) => mutex,
            None if mutexes.len() >= MOST_MUTEXES => {
                self.cut = true;
                return Ok(());
            }
            None => {
                self.numbers += 1;
                mutexes.insert(address, self.numbers);
                let name = quoted(self.object_name(step, LockKind::Mutex));
                put!(self, Create, "m{} M p{process} {name}", self.numbers)?;
                self.numbers
            }
        };
        put!(self, Set, "H m{mutex} {holder}")
    }

    fn gap(&mut self, lost: u64) -> io::Result<()> {
        let text = if lost == 0 { "INCOMPLETE".into() } else { format!("{lost} lost") };
        put!(self, Mark, "L r \"{text}\"")?;
        for Process { threads, unsure, mutexes, .. } in self.processes.values_mut() {
            for thread in threads.iter().filter(|&&thread| unsure.insert(thread)) {
                put!(self, Set, "S t{thread} unknown")?;
                put!(self, Set, "C t{thread} lost")?;
            }
            mutexes.values().try_for_each(|mutex| put!(self, Set, "H m{mutex} unsure"))?;
        }
        Ok(())
    }
}

impl<W: Write> Sink for Writer<W> {
    fn step(&mut self, step: &Step) -> io::Result<()> {
        let record = &step.record;
        self.lines.ns = record.ns;
        let Some(actor) = &step.actor else {
            return record.get(Field::Lost).map_or(Ok(()), |lost| self.gap(lost));
        };
        let (thread, process) = (actor.serial, actor.process);
        let own = self.processes.get_mut(&process).filter(|own| own.threads.contains(&thread));
        let is_live = own.is_some();
        if own.is_some_and(|own| own.unsure.remove(&thread)) {
            put!(self, Set, "S t{thread} active")?;
        }
        match record.event {
            Event::Inner(Inner::ThreadInit) => self.begin_thread(actor, record.thread),
            _ if !is_live => Ok(()),
            Event::Inner(Inner::ThreadDead) => {
                let threads = &mut self.processes.entry(process).or_default().threads;
                if threads.len() == 1 {
                    return self.end_process(process);
                }
                threads.remove(&thread);
                put!(self, Destroy, "T t{thread}")
            }
            Event::Inner(Inner::Wait | Inner::WaitBarrier) => {
                let name = self.object_name(step, LockKind::Futex);
                put!(self, Set, "S t{thread} {}", quoted(format_args!("Waits for {name}")))
            }
            Event::Inner(Inner::Wake | Inner::WakeBarrier) => {
                let waker = Tid(record.get(Field::Waker).unwrap_or_default() as u32);
                if let Some(&waker) = self.by_tid.get(&waker) {
                    self.numbers += 1;
                    put!(self, StartLink, "W r wake t{waker} {}", self.numbers)?;
                    put!(self, EndLink, "W r wake t{thread} {}", self.numbers)?;
                }
                put!(self, Set, "S t{thread} active")
            }
            Event::Inner(Inner::MutexTaken) => {
                let holder = self.thread_name(actor, record.thread);
                self.set_holder(step, process, &quoted(format_args!("Held by {holder}")))
            }
            Event::Inner(Inner::MutexFree) => self.set_holder(step, process, "free"),
            Event::Inner(_) => Ok(()),
            Event::In(function) => put!(self, Set, "C t{thread} {}", function.name()),
            Event::Out(_) => put!(self, Set, "C t{thread} none"),
        }
    }
}
