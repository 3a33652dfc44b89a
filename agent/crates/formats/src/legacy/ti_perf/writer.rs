//! Writes a trace as a log for each thread.

use std::{collections::BTreeMap, io};

use foldhash::HashMap;
use ktrail_trace::{
    Bytes, Call, DescriptorKind, Ending, Entry, Event, Flow, Kind, Meta, Observer, Outcome,
    PerThread, Selection, Thread, Tid, Time, Tracker, Traits, WakeContext,
};

use super::{
    MICROS,
    mapping::{self, tag},
    record::{
        Buffer, Direction, FourCc, Header, Record, WordSize,
        boundary::{CLEANUP, COMPLETED, SETUP, STEADY},
    },
};

/// Of the components that get rates, only the video encoder merges buffers of all sizes.
const ID: FourCc = FourCc(*b"VE_T");
const VIDEO_ENCODING: u32 = 1 << 19;
/// TI's reader overflows in a log of 36 minutes.
const LONGEST_LOG: u64 = 30 * 60 * MICROS;
/// The most bytes that wait to be written, for all threads together.
const MOST_PENDING: usize = 8 << 20;

/// Where the logs go. It should keep no file open, since any number of logs grow at once.
pub trait Store {
    /// Adds to a file, which the first call for a name creates.
    fn append(&mut self, name: &str, bytes: &[u8]) -> io::Result<()>;
}

/// `count` numbers the logs of one thread id, from 1.
fn log_name(count: u32, tid: u32, pid: u32) -> String {
    let sequence = if count > 1 { format!(".{count}") } else { String::new() };
    format!("ktrail{sequence}-{tid:05}-{pid:08x}-{ID}.trace")
}

/// Whether an export could have given a log this name.
pub fn is_log_name(name: &str) -> bool {
    let rebuilt = || {
        let mut fields = name.split('-');
        let count =
            fields.next()?.split_once('.').map_or(Ok(1), |(_, count)| count.parse()).ok()?;
        let tid = fields.next()?.parse().ok()?;
        Some(log_name(count, tid, u32::from_str_radix(fields.next()?, 16).ok()?))
    };
    rebuilt().is_some_and(|rebuilt| rebuilt == name)
}

/// Times are microseconds since 1970.
struct Log {
    name: String,
    word_size: WordSize,
    start: u64,
    latest: u64,
    pending: Vec<u8>,
}

impl Log {
    /// Returns how many bytes they take.
    fn add(&mut self, now: u64, records: &[Record]) -> usize {
        let before = self.pending.len();
        for record in records {
            record.encode(
                now.saturating_sub(self.latest) as u32,
                self.word_size,
                &mut self.pending,
            );
            if !matches!(record, Record::Location(_)) {
                self.latest = self.latest.max(now);
            }
        }
        self.pending.len() - before
    }
}

#[derive(Default)]
struct Logged {
    /// When the trace first described it. Its log waits for the rest of the description.
    seen: Option<Time>,
    log: Option<Log>,
    waker: Tid,
}

pub struct Writer<S> {
    store: S,
    word_size: WordSize,
    selection: Selection,
    /// The start of the trace, and the same in nanoseconds since 1970.
    origin: (Time, u64),
    threads: PerThread<Logged>,
    logs_by_tid: HashMap<Tid, u32>,
    pending: usize,
    /// How many there were of each thing that the logs lack.
    pub omitted: BTreeMap<&'static str, u64>,
}

impl<S: Store> Writer<S> {
    pub fn new(store: S, word_size: WordSize, meta: &Meta, selection: Selection) -> Self {
        Self {
            store,
            word_size,
            selection,
            origin: (meta.start, meta.wall_start_ns),
            threads: PerThread::default(),
            logs_by_tid: HashMap::default(),
            pending: 0,
            omitted: BTreeMap::new(),
        }
    }

    fn micros(&self, at: Time) -> u64 {
        self.origin.1.saturating_add(at.since(self.origin.0)) / 1000
    }

    fn follows(&self, thread: &Thread) -> bool {
        thread.info.traced && self.selection.thread(thread)
    }

    fn omit(&mut self, what: &'static str) {
        *self.omitted.entry(what).or_default() += 1;
    }

    fn open(&mut self, thread: &Thread, start: u64) -> Log {
        let (tid, pid) = (thread.tid, thread.info.pid.0);
        let count = self.logs_by_tid.entry(tid).or_default();
        *count += 1;
        let (name, word_size) = (log_name(*count, tid.0, pid), self.word_size);
        let mut log = Log { name, word_size, start, latest: start, pending: Vec::new() };
        let kind = VIDEO_ENCODING | u32::from(thread.info.kernel);
        Header { kind, id: ID, pid: tid.0, start }.encode(word_size, &mut log.pending);
        log.add(start, &introduction(thread));
        let parents = Record::Log(tag::PARENTS, pid.into(), thread.info.ppid.0.into());
        log.add(start, &[parents, Record::Boundary(STEADY)]);
        if tid.0 > Record::LARGEST_TID {
            self.omit("thread ids above 26 bits");
        }
        self.pending += log.pending.len();
        log
    }

    fn close(&mut self, mut log: Log) -> io::Result<()> {
        log.add(log.latest, &[Record::Done]);
        self.store.append(&log.name, &log.pending)?;
        Ok(())
    }

    fn write(&mut self, thread: &Thread, at: Time, records: &[Record]) -> io::Result<()> {
        let (now, logged) = (self.micros(at), self.threads.entry(thread));
        let (log, seen) = (logged.log.take(), logged.seen.unwrap_or(at));
        let mut log = log.unwrap_or_else(|| self.open(thread, self.micros(seen)));
        if now.saturating_sub(log.start) >= LONGEST_LOG {
            log.add(log.latest, &[Record::Boundary(STEADY | COMPLETED)]);
            self.close(log)?;
            log = self.open(thread, now);
        }
        self.pending += log.add(now, records);
        self.threads.entry(thread).log = Some(log);
        if self.pending >= MOST_PENDING {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.pending = 0;
        for log in self.threads.values_mut().filter_map(|logged| logged.log.as_mut()) {
            let bytes = std::mem::take(&mut log.pending);
            if !bytes.is_empty() {
                self.store.append(&log.name, &bytes)?;
            }
        }
        Ok(())
    }

    /// The part of an event that belongs to the log of its own thread.
    fn own_event(&mut self, event: &Event, thread: &Thread, tracker: &Tracker) -> io::Result<()> {
        let is_in_exec =
            || thread.call().is_some_and(|call| call.syscall.signature().has(Traits::EXECS));
        let records: &[Record] = match &event.kind {
            Kind::Switch(switch) => &[
                mapping::scheduling(mapping::SWITCHED_OUT, event.cpu, switch.next),
                mapping::state(switch.state, switch.prev_prio),
            ],
            Kind::Wakeup { queue, .. } => {
                let waker = std::mem::take(&mut self.threads.entry(thread).waker);
                &[mapping::scheduling(mapping::WOKEN, *queue, waker)]
            }
            Kind::Fork { child } => {
                let comm = &tracker.thread(*child).unwrap_or(thread).info.comm;
                &mapping::thread(*child, exe(thread), comm)
            }
            Kind::Exec { filename, .. } => {
                let [location, named] =
                    mapping::thread(thread.tid, filename.bytes(), &thread.info.comm);
                &[Record::Boundary(SETUP), location, named, Record::Boundary(SETUP | COMPLETED)]
            }
            Kind::Rename { .. } if !is_in_exec() => &introduction(thread),
            Kind::Sample { stack, .. } => &mapping::sample(*stack, &tracker.symbols),
            Kind::Thread(_) | Kind::Status(_) | Kind::Program(_) | Kind::Exit { .. } => {
                self.threads.entry(thread).seen.get_or_insert(event.ts);
                return Ok(());
            }
            Kind::SysEnter { .. } | Kind::SysExit { .. } => return Ok(()),
            Kind::Rename { .. } | Kind::Waking { .. } => return Ok(()),
            Kind::OwnPacket { .. } | Kind::MessageBytes { .. } | Kind::Operand(_) => return Ok(()),
            Kind::Path(_) => {
                self.omit("paths");
                &[]
            }
            Kind::Migrate { .. } => {
                self.omit("migrations");
                &[]
            }
            Kind::OffCpu { .. } => {
                self.omit("off-CPU stacks");
                &[]
            }
            Kind::Ran { .. } => {
                self.omit("run times without a switch");
                &[]
            }
            _ => {
                self.omit("lock events");
                &[]
            }
        };
        if records.is_empty() { Ok(()) } else { self.write(thread, event.ts, records) }
    }
}

fn exe(thread: &Thread) -> &[u8] {
    thread.program.as_ref().map_or(&[], |program| program.exe.bytes())
}

fn introduction(thread: &Thread) -> [Record; 2] {
    mapping::thread(thread.tid, exe(thread), &thread.info.comm)
}

impl<S: Store> Observer for Writer<S> {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let [own, other] = [Some(event.tid), event.other_tid()]
            .map(|tid| tracker.thread(tid?).filter(|thread| self.follows(thread)));
        if let Some(thread) = own {
            self.own_event(event, thread, tracker)?;
        }
        match (&event.kind, other) {
            (Kind::Switch(_), Some(next)) => {
                let record = mapping::scheduling(mapping::SWITCHED_IN, event.cpu, event.tid);
                self.write(next, event.ts, &[record])?;
            }
            (Kind::Waking { context, .. }, Some(target)) => {
                let by_thread = *context == WakeContext::Task;
                self.threads.entry(target).waker = if by_thread { event.tid } else { Tid::IDLE };
            }
            // The lost events may have been any thread's.
            (Kind::Loss(loss), _) => {
                let record = mapping::wide(tag::LOST, loss.counts.total());
                for thread in tracker.threads() {
                    if self.follows(thread) {
                        self.write(thread, event.ts.max(self.selection.from), &[record])?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        if matches!(call.entry, Entry::Recorded | Entry::Refused) {
            let first = call.args.first().copied().unwrap_or(0);
            self.write(thread, call.since, &mapping::syscall(call, Direction::Sending, first))?;
        }
        Ok(())
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        let Outcome { at, result: Some(result), .. } = *outcome else { return Ok(()) };
        self.write(thread, at, &mapping::syscall(call, Direction::Received, result as u64))?;
        if i32::try_from(result).is_err() {
            self.write(thread, at, &[mapping::wide(tag::RESULT, result as u64)])?;
        }
        if let Some(Bytes::Exactly(bytes @ 1..)) = outcome.bytes(call) {
            let descriptor = call.args.first().and_then(|&fd| thread.descriptors().get(fd as i32));
            let on_socket = descriptor.is_some_and(|it| it.kind == DescriptorKind::Socket)
                || call.resource.as_ref().is_some_and(|it| it.kind.is_socket());
            let record = mapping::transfer(call, bytes, on_socket);
            self.write(thread, at, &[record])?;
            if bytes > Buffer::LARGEST.into() {
                self.omit("buffer sizes above 24 bits");
            }
        } else if outcome.bytes(call) == Some(Bytes::Unknown) {
            self.omit("frames of sendmmsg and recvmmsg whose sizes the trace lacks");
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        let at = at.min(self.selection.to);
        if self
            .threads
            .get(thread)
            .is_some_and(|logged| logged.log.is_some() || logged.seen.is_some())
        {
            self.write(thread, at, &[Record::Boundary(STEADY | COMPLETED)])?;
            if let Some((_, status)) = thread.exit.filter(|exit| exit.0 <= at) {
                let [signal, code] = [Ending::signal, Ending::code]
                    .map(|part| part(Ending::of(status)).unwrap_or(0));
                let exit = Record::Log(tag::EXIT, signal.into(), code.into());
                let [begin, end] = [CLEANUP, CLEANUP | COMPLETED].map(Record::Boundary);
                self.write(thread, at, &[begin, exit, end])?;
            }
        }
        if let Some(log) = self.threads.take(thread).and_then(|logged| logged.log) {
            self.close(log)?;
        }
        Ok(())
    }
}
