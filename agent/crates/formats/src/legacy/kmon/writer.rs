//! Writes events as a kmon log.

use std::io::{self, Write};

use ktrail_trace::{
    Cpu, Event, Flow, Integrity, Kind, Meta, Observer, PerThread, RunState, Thread, Tid, Time,
    Tracker, WakeContext, store::record::Output,
};

use super::{HEADER_SIZE, ids::Ids, kind, records};

const BUFFER_SIZE: usize = 64 << 10;

#[derive(Default)]
struct Logged {
    id: Option<u16>,
    /// Whether the log has it on a run queue; None at the start and after loss.
    queued: Option<bool>,
    introduced: bool,
}

pub struct Writer<W> {
    output: W,
    buffer: Vec<u8>,
    /// Where in `buffer` the latest record starts.
    latest: usize,
    extended: bool,
    /// False if the source is cut or damaged. The log then gets no end record, so it says so too.
    is_complete: bool,
    /// How many more bytes the log may take.
    room: u64,
    ids: Ids,
    threads: PerThread<Logged>,
    now: Time,
}

impl<W: Write> Writer<W> {
    /// An `extended` log keeps every event, in a way that the original decoder steps over.
    pub fn new(output: W, meta: &Meta, extended: bool) -> io::Result<Self> {
        let mut writer = Self {
            output,
            buffer: Vec::new(),
            latest: 0,
            extended,
            is_complete: true,
            room: u64::MAX,
            ids: Ids::new(),
            threads: PerThread::default(),
            now: meta.start,
        };
        if extended {
            writer.record(Cpu(0), kind::META, &[])?;
            serde_json::to_writer(&mut writer.buffer, meta)?;
            writer.seal()?;
        }
        Ok(writer)
    }

    /// Ends the log at the last whole record within `bytes`.
    pub fn limit(&mut self, bytes: u64) {
        self.room = bytes;
    }

    pub fn is_full(&self) -> bool {
        self.room == 0
    }

    /// The pid file for the log so far. `tracker` has the threads that have not ended.
    pub fn pids(&self, tracker: Option<&Tracker>) -> String {
        let live = tracker.into_iter().flat_map(Tracker::threads);
        self.ids.file(live.filter_map(|thread| Some((self.threads.get(thread)?.id?, thread))))
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.extended && self.is_complete {
            self.record(Cpu(0), kind::END, &[])?;
        }
        self.flush()
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.buffer.len() as u64 > self.room {
            let ends = records(&self.buffer).scan(0, |end, record| {
                *end += record.size();
                Some(*end)
            });
            let fits = ends.take_while(|&end| end as u64 <= self.room).last().unwrap_or(0);
            self.buffer.truncate(fits);
            self.room = fits as u64;
        }
        self.room -= self.buffer.len() as u64;
        let written = self.output.write_all(&self.buffer);
        self.buffer.clear();
        written.and_then(|()| self.output.flush())
    }

    fn record(&mut self, cpu: Cpu, kind: u8, ids: &[u16]) -> io::Result<()> {
        let cpu = u8::try_from(cpu.0).map_err(|_| {
            io::Error::other(format!("CPU {cpu} does not fit kmon's format, which stops at 255"))
        })?;
        self.latest = self.buffer.len();
        self.buffer.push(cpu);
        self.buffer.extend(self.now.0.to_le_bytes());
        self.buffer.extend([1 + 2 * ids.len() as u8, 0, kind]);
        self.buffer.extend(ids.iter().flat_map(|id| id.to_le_bytes()));
        Ok(())
    }

    /// Makes the latest record take in the bytes that were added after it.
    fn seal(&mut self) -> io::Result<()> {
        let blob = self.latest + HEADER_SIZE;
        let len = u16::try_from(self.buffer.len() - blob);
        let len = len.map_err(|_| io::Error::other("an event is too long for a kmon record"))?;
        self.buffer[blob - 2..blob].copy_from_slice(&len.to_le_bytes());
        Ok(())
    }

    /// Adds the event to the latest record if that `carries` it, and else to one of its own.
    fn extend(&mut self, event: &Event, carries: bool) -> io::Result<()> {
        if !carries {
            self.record(event.cpu, kind::EVENT, &[])?;
        }
        let mut output = Output(&mut self.buffer);
        output.uint(event.kind.number()).uint(event.cpu.0).uint(event.tid.0).body(event);
        self.seal()
    }

    fn id(&mut self, tid: Tid, tracker: &Tracker) -> io::Result<u16> {
        let Some(thread) = tracker.thread(tid) else { return Ok(self.ids.idle()) };
        match &mut self.threads.entry(thread).id {
            Some(id) => Ok(*id),
            none => Ok(*none.insert(self.ids.assign(tid)?)),
        }
    }

    /// Writes QUE or DEQ unless it would repeat the thread's last. Returns whether it did. A
    /// bystander has neither, because the trace has only some of its events.
    fn queue(&mut self, tid: Tid, cpu: Cpu, queued: bool, tracker: &Tracker) -> io::Result<bool> {
        let Some(thread) = tracker.thread(tid).filter(|thread| thread.info.traced) else {
            return Ok(false);
        };
        if self.threads.entry(thread).queued.replace(queued) == Some(queued) {
            return Ok(false);
        }
        let id = self.id(tid, tracker)?;
        self.record(cpu, if queued { kind::QUEUE } else { kind::DEQUEUE }, &[id])?;
        Ok(true)
    }

    /// The thread is on a run queue, though the log may not have seen it join.
    fn seen_queued(&mut self, tid: Tid, tracker: &Tracker) {
        if let Some(thread) = tracker.thread(tid) {
            self.threads.entry(thread).queued.get_or_insert(true);
        }
    }

    /// Writes the event's original records. Returns whether the last of them stands for it.
    fn original(&mut self, event: &Event, tracker: &Tracker) -> io::Result<bool> {
        let state = || tracker.thread(event.tid).and_then(|thread| thread.state);
        match &event.kind {
            Kind::Switch(switch) => {
                if switch.state == RunState::Runnable {
                    self.seen_queued(event.tid, tracker);
                } else if switch.state != RunState::Unknown {
                    self.queue(event.tid, event.cpu, false, tracker)?;
                }
                self.seen_queued(switch.next, tracker);
                self.queue(switch.next, event.cpu, true, tracker)?;
                let ids = [self.id(event.tid, tracker)?, self.id(switch.next, tracker)?];
                self.record(event.cpu, kind::SWITCH, &ids)?;
                return Ok(true);
            }
            Kind::Waking { target, context } => {
                let by_thread = *context == WakeContext::Task;
                let from = if by_thread { event.tid } else { Tid::IDLE };
                let ids = [self.id(from, tracker)?, self.id(*target, tracker)?];
                self.record(event.cpu, kind::WAKEUP, &ids)?;
                return Ok(true);
            }
            Kind::Wakeup { queue, .. } if state() != Some(RunState::Running) => {
                return self.queue(event.tid, *queue, true, tracker);
            }
            Kind::Migrate { from, to, .. } if state() == Some(RunState::Runnable) => {
                self.queue(event.tid, *from, false, tracker)?;
                self.queue(event.tid, *to, true, tracker)?;
            }
            Kind::Loss(loss) if loss.counts.breaks_states() => {
                self.threads.values_mut().for_each(|logged| logged.queued = None);
            }
            _ => {}
        }
        Ok(false)
    }

    /// A selection may have left out the events that said who a thread is.
    fn introduce(&mut self, event: &Event, tracker: &Tracker) -> io::Result<()> {
        for thread in
            [event.tid].into_iter().chain(event.other_tid()).filter_map(|tid| tracker.thread(tid))
        {
            if !std::mem::replace(&mut self.threads.entry(thread).introduced, true)
                && !matches!(event.kind, Kind::Thread(_))
            {
                tracker.introduction(thread).try_for_each(|event| self.extend(&event, false))?;
            }
        }
        Ok(())
    }

    fn write(&mut self, event: &Event, tracker: &Tracker) -> io::Result<()> {
        self.now = tracker.now;
        if self.extended {
            self.introduce(event, tracker)?;
        }
        let carries = self.original(event, tracker)?;
        let tick = event.kind == Kind::Tick;
        if self.extended && !tick {
            self.extend(event, carries)?;
        }
        if tick || self.buffer.len() >= BUFFER_SIZE { self.flush() } else { Ok(()) }
    }
}

impl<W: Write> Observer for Writer<W> {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if !self.is_full() {
            self.write(event, tracker)?;
        }
        Ok(())
    }

    fn input_ended(&mut self, integrity: &Integrity, _: &Tracker) -> Flow {
        self.is_complete = integrity.complete;
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        if let Some(id) = self.threads.take(thread).and_then(|logged| logged.id) {
            self.ids.release(id, thread);
        }
        Ok(())
    }
}
