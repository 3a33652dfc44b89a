//! Every thread's spans, written out so that they can be walked backwards without being in memory.

use std::{
    io::{self, Write},
    sync::Arc,
};

use bytemuck::{Pod, Zeroable};
use foldhash::{HashMap, HashSet};
use ktrail_trace::{
    Activity, Behind, Event, Flow, Kind, LockWait, Observer, PerThread, ProcessLabel, Serial,
    Sleep, Span, StackId, Thread, Tid, Time, Tracker, WaitEnd, WakeSource, Waker, errno,
};

use super::{
    Awaited, Cause, Place,
    situation::{Connection, Details, Situation, in_general},
};

/// Past this many situations, new ones lose their objects. Past half of it, sockets lose their ports.
const MAX_SITUATIONS: usize = 1 << 16;
/// One in this many of a thread's records is in its index.
const INDEX_STRIDE: u64 = 64;
/// A thread remembers the stack of this many kinds of wait.
const MAX_REMEMBERED: usize = 8;
/// `SIGSTOP`, `SIGTSTP`, `SIGTTIN` and `SIGTTOU`.
const STOP_SIGNALS: std::ops::RangeInclusive<u8> = 19..=22;
const NONE: u64 = u64::MAX;
const NO_STACK: u32 = u32::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Record {
    from: u64,
    to: u64,
    /// The index of the thread's record before this one.
    previous: u64,
    /// The serial of the thread that woke it or had its CPU, or 0; and when it was woken.
    waker: u64,
    woken_at: u64,
    situation: u32,
    stack: u32,
    connection: u32,
    /// The part of a disk wait that was spent behind untraced processes.
    behind: f32,
}

/// A traced thread's life.
#[derive(Clone, Default)]
pub struct Life {
    pub from: Time,
    pub to: Time,
    pub creator: Option<Serial>,
    last: Option<u64>,
    records: u64,
    /// Where some of its records start, and their indexes.
    index: Vec<(Time, u64)>,
}

#[derive(Default)]
struct Live {
    life: Life,
    /// The index of its latest record of a wait.
    last_wait: Option<u64>,
    /// Stacks are rationed. A wait that has none gets that of the thread's latest like it.
    stacks: Vec<((Place, Option<Awaited>), StackId)>,
}

impl Live {
    fn stack(&mut self, thread: &Thread, cause: &Cause) -> Option<StackId> {
        let Cause::Blocked { place, object, .. } = cause else { return None };
        let known = self.stacks.iter().position(|(wait, _)| wait.0 == *place && wait.1 == *object);
        let Some(stack) = thread.stack.or_else(|| thread.lock_wait.as_ref()?.stack) else {
            return Some(self.stacks[known?].1);
        };
        if let Some(stale) = known.or((self.stacks.len() >= MAX_REMEMBERED).then_some(0)) {
            self.stacks.remove(stale);
        }
        self.stacks.push(((*place, object.clone()), stack));
        Some(stack)
    }
}

pub struct Journal<W> {
    output: W,
    /// Only the spans that touch this time are written.
    window: (Time, Time),
    records: u64,
    /// Interned situations. One holds no thread id, so the table stays small.
    situations: HashMap<Situation, u32>,
    live: PerThread<Live>,
    creators: PerThread<Serial>,
    lives: HashMap<Serial, Life>,
    /// Who last sent each process a stop signal.
    stoppers: HashMap<Tid, Option<ProcessLabel>>,
    traced_pids: HashSet<Tid>,
    /// By the index of a record, what stands in for its waker. See `lock_wait_ended`.
    corrections: HashMap<u64, u64>,
}

impl<W: Write> Journal<W> {
    pub fn new(output: W, window: (Time, Time)) -> Self {
        let (situations, live, creators, lives, stoppers, traced_pids, corrections) =
            Default::default();
        Self {
            output,
            window,
            records: 0,
            situations,
            live,
            creators,
            lives,
            stoppers,
            traced_pids,
            corrections,
        }
    }

    /// `load` gives back the bytes that were written.
    pub fn finish<B>(self, load: impl FnOnce(W) -> io::Result<B>) -> io::Result<Segments<B>> {
        let mut numbered = Vec::from_iter(self.situations);
        numbered.sort_unstable_by_key(|entry| entry.1);
        let labelled = numbered.into_iter().map(|(mut situation, _)| {
            if let Cause::Blocked { object: object @ None, .. } = &mut situation.cause {
                *object = situation.details.resource.as_ref().map(|it| Awaited::File(it.label()));
            }
            situation
        });
        Ok(Segments {
            bytes: load(self.output)?,
            situations: labelled.collect(),
            lives: self.lives,
            corrections: self.corrections,
        })
    }

    /// Whether a user of a disk is neither traced nor one of the kernel's own writers. What those
    /// write is everybody's.
    fn is_outsider(&self, ProcessLabel { pid, comm }: &ProcessLabel) -> bool {
        let writers = [ktrail_trace::DiskQueue::WRITE_BACK, "kworker", "jbd2", "xfsaild", "kswapd"];
        !self.traced_pids.contains(pid)
            && !writers.iter().any(|start| comm.bytes().starts_with(start.as_bytes()))
    }

    fn wait(
        &self,
        thread: &Thread,
        sleep: Sleep,
        woken: Option<Waker>,
        record: &mut Record,
    ) -> Situation {
        let mut by = woken.map(|woken| woken.source());
        if let (Some(WakeSource::Thread(peer)), Some(woken)) = (by, woken) {
            (record.waker, record.woken_at, by) = (peer.serial.0, woken.at.0, None);
        }
        let mut details = Details { is_woken: woken.is_some(), ..Details::of_wait(thread) };
        // `finish` labels each resource, which is cheaper than doing so for each wait.
        let mut object = details.resource.is_none().then(|| Awaited::of(thread)).flatten();
        // Where no thread ended the wait, the path goes on through the lock's holder.
        if let Some(Awaited::Lock(_, holder)) = &mut object
            && let Some(holder) = holder.take()
            && record.waker == 0
        {
            (record.waker, by) = (holder.serial.0, None);
        }
        if sleep == Sleep::Stopped {
            details.culprit = self.stoppers.get(&thread.info.pid).cloned().flatten();
        }
        if let Some(queue) = thread.waiting.as_ref().and_then(|waiting| waiting.disk.as_ref()) {
            let outsiders = queue.others.iter().filter(|(other, _)| self.is_outsider(other));
            details.culprit = outsiders.clone().max_by_key(|it| it.1).map(|it| it.0.clone());
            let behind_ns: f32 = outsiders.map(|other| other.1 as f32).sum();
            record.behind = (behind_ns / (record.to - record.from) as f32).min(1.0);
        }
        if let Some(resource) = details.resource.as_mut().filter(|it| it.kind.is_socket()) {
            record.connection = Connection::of(resource).0;
            if self.situations.len() >= MAX_SITUATIONS / 2 {
                *resource = Arc::new(in_general(resource));
            }
        }
        Situation { cause: Cause::Blocked { sleep, place: Place::of(thread), object, by }, details }
    }

    fn intern(&mut self, mut situation: Situation) -> u32 {
        if self.situations.len() >= MAX_SITUATIONS
            && !self.situations.contains_key(&situation)
            && let Cause::Blocked { object, .. } = &mut situation.cause
        {
            let Details { is_timed, is_woken, .. } = situation.details;
            (*object, situation.details) =
                (None, Details { is_timed, is_woken, ..Details::default() });
        }
        let known = self.situations.len() as u32;
        *self.situations.entry(situation).or_insert(known)
    }
}

impl<W: Write> Observer for Journal<W> {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        match &event.kind {
            Kind::Fork { child } => {
                if let Some((parent, child)) = tracker.thread(event.tid).zip(tracker.thread(*child))
                {
                    *self.creators.entry(child) = parent.serial;
                }
            }
            Kind::Signal { signal, sender, .. } if STOP_SIGNALS.contains(signal) => {
                self.stoppers
                    .extend(tracker.thread(event.tid).map(|it| (it.info.pid, sender.clone())));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let new = || {
            self.traced_pids.insert(thread.info.pid);
            Live {
                life: Life { from: span.from, ..Life::default() },
                last_wait: None,
                stacks: Vec::new(),
            }
        };
        self.live.slot(thread.slot).get_or_insert_with(new).life.to = span.to;
        if span.to <= self.window.0 || span.from >= self.window.1 {
            return Ok(());
        }
        let (from, to) = (span.from.0, span.to.0);
        let mut record = Record { from, to, woken_at: to, ..Record::zeroed() };
        let plain = |cause| Situation { cause, details: Details::default() };
        let situation = match span.activity {
            Activity::Running => plain(Cause::Running(Place::Unknown)),
            Activity::Runnable(Behind::Thread(peer)) => {
                record.waker = peer.serial.0;
                plain(Cause::Runnable(Behind::Unknown))
            }
            Activity::Runnable(Behind::Quota) => Situation {
                cause: Cause::Runnable(Behind::Quota),
                details: Details { subject: thread.quota_cgroup.clone(), ..Details::default() },
            },
            Activity::Runnable(behind) => plain(Cause::Runnable(behind)),
            Activity::Blocked(sleep, woken) => self.wait(thread, sleep, woken, &mut record),
            Activity::Unknown => plain(Cause::Unknown),
        };
        let live = self.live.entry(thread);
        record.stack = live.stack(thread, &situation.cause).map_or(NO_STACK, |stack| stack.0);
        record.previous = live.life.last.replace(self.records).unwrap_or(NONE);
        live.life.records += 1;
        if matches!(situation.cause, Cause::Blocked { .. }) {
            live.last_wait = Some(self.records);
        }
        if live.life.records.is_multiple_of(INDEX_STRIDE) {
            live.life.index.push((span.from, self.records));
        }
        record.situation = self.intern(situation);
        self.records += 1;
        self.output.write_all(bytemuck::bytes_of(&record))?;
        Ok(())
    }

    /// A thread that ends a wait by a signal, as an exit of the process does, has released nothing.
    /// That is known only after the wait's record was written.
    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        const MAX_CORRECTIONS: usize = 1 << 16;
        let is_signalled = end.slept()
            && end
                .result
                .is_some_and(|result| result < 0 && result != -i64::from(errno::ETIMEDOUT));
        if is_signalled
            && self.corrections.len() < MAX_CORRECTIONS
            && end.at <= self.window.1
            && let Some(record) =
                self.live.slot(thread.slot).as_mut().and_then(|live| live.last_wait.take())
        {
            self.corrections.insert(record, wait.holder.map_or(0, |holder| holder.serial.0));
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        let creator = self.creators.take(thread);
        let life = self.live.take(thread).map(|live| Life { creator, ..live.life });
        self.lives.extend(life.map(|life| (thread.serial, life)));
        Ok(())
    }
}

/// A finished journal.
pub struct Segments<B> {
    bytes: B,
    corrections: HashMap<u64, u64>,
    situations: Vec<Situation>,
    pub lives: HashMap<Serial, Life>,
}

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub from: Time,
    pub to: Time,
    pub cause: &'a Cause,
    pub details: &'a Details,
    /// The thread that woke it, holds its lock or had its CPU; and when it was woken.
    pub waker: Option<(Serial, Time)>,
    pub stack: Option<StackId>,
    /// That of [`Details::resource`], if it is a socket.
    pub connection: Connection,
    /// The part of a disk wait that was spent behind untraced processes.
    pub behind: f32,
}

/// A place in one thread's segments, which only ever moves back.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor(u64);

impl<B: AsRef<[u8]>> Segments<B> {
    /// A place that is at most a few segments after `time`.
    pub fn near(&self, thread: Serial, time: Time) -> Cursor {
        let place = self.lives.get(&thread).and_then(|life| {
            let next = life.index.get(life.index.partition_point(|entry| entry.0 < time));
            next.map(|entry| entry.1).or(life.last)
        });
        Cursor(place.unwrap_or(NONE))
    }

    /// The last segment that starts before `time`.
    pub fn before(&self, time: Time, Cursor(cursor): &mut Cursor) -> Option<Segment<'_>> {
        loop {
            let bytes =
                self.bytes.as_ref().chunks_exact(size_of::<Record>()).nth(*cursor as usize)?;
            let mut record: Record = bytemuck::pod_read_unaligned(bytes);
            if record.from < time.0 {
                record.waker = self.corrections.get(cursor).copied().unwrap_or(record.waker);
                let Situation { cause, details } =
                    self.situations.get(record.situation as usize)?;
                return Some(Segment {
                    from: Time(record.from),
                    to: Time(record.to),
                    cause,
                    details,
                    waker: (record.waker != 0)
                        .then_some((Serial(record.waker), Time(record.woken_at))),
                    stack: (record.stack != NO_STACK).then_some(StackId(record.stack)),
                    connection: Connection(record.connection),
                    behind: record.behind,
                });
            }
            *cursor = record.previous;
        }
    }

    /// The thread's segments that touch the time from `from` to `to`, the last one first.
    pub fn between(
        &self,
        thread: Serial,
        from: Time,
        to: Time,
    ) -> impl Iterator<Item = Segment<'_>> {
        let (mut cursor, mut at) = (self.near(thread, to), to);
        std::iter::from_fn(move || {
            let segment = self.before(at, &mut cursor).filter(|segment| segment.to > from)?;
            at = segment.from;
            Some(segment)
        })
    }
}
