//! Every thread's spans, written out so that they can be walked backwards without being in memory.

use std::io::{self, Write};

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;
use ktrail_trace::{
    Activity, Behind, Event, Flow, Kind, Observer, PerThread, Serial, Span, Thread, Time, Tracker,
    WakeSource,
};

use super::{Awaited, Cause, Place};

/// Past this many kinds of sleep, new ones lose their file.
const MAX_CAUSES: usize = 1 << 16;
const NONE: u64 = u64::MAX;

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
    cause: u64,
}

/// A traced thread's life.
#[derive(Clone, Copy)]
pub struct Life {
    pub from: Time,
    pub to: Time,
    pub creator: Option<Serial>,
    last: u64,
}

pub struct Journal<W> {
    output: W,
    /// Only the spans that touch this time are written.
    window: (Time, Time),
    records: u64,
    /// Interned causes. A cause holds no thread id, so the table stays small.
    causes: HashMap<Cause, u64>,
    live: PerThread<Life>,
    creators: PerThread<Serial>,
    lives: HashMap<Serial, Life>,
}

impl<W: Write> Journal<W> {
    pub fn new(output: W, window: (Time, Time)) -> Self {
        Self {
            output,
            window,
            records: 0,
            causes: HashMap::default(),
            live: PerThread::default(),
            creators: PerThread::default(),
            lives: HashMap::default(),
        }
    }

    /// `load` gives back the bytes that were written.
    pub fn finish<B>(self, load: impl FnOnce(W) -> io::Result<B>) -> io::Result<Segments<B>> {
        let mut causes = vec![Cause::Unknown; self.causes.len()];
        self.causes.into_iter().for_each(|(cause, index)| causes[index as usize] = cause);
        Ok(Segments { bytes: load(self.output)?, causes, lives: self.lives })
    }
}

impl<W: Write> Observer for Journal<W> {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Kind::Fork { child } = event.kind
            && let Some((parent, child)) = tracker.thread(event.tid).zip(tracker.thread(child))
        {
            *self.creators.entry(child) = parent.serial;
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let life = self.live.slot(thread.slot).get_or_insert(Life {
            from: span.from,
            to: span.to,
            creator: None,
            last: NONE,
        });
        life.to = span.to;
        if span.to <= self.window.0 || span.from >= self.window.1 {
            return Ok(());
        }
        let (mut waker, mut woken_at) = (0, span.to);
        let cause = match span.activity {
            Activity::Running => Cause::Running(Place::Unknown),
            Activity::Runnable(Behind::Quota) => Cause::Runnable(Behind::Quota),
            Activity::Runnable(behind) => {
                if let Behind::Thread(peer) = behind {
                    waker = peer.serial.0;
                }
                Cause::Runnable(Behind::Unknown)
            }
            Activity::Blocked(sleep, woken) => {
                let mut by = woken.map(|woken| woken.source());
                if let (Some(WakeSource::Thread(peer)), Some(woken)) = (by, woken) {
                    (waker, woken_at, by) = (peer.serial.0, woken.at, None);
                }
                let mut object = Awaited::of(thread).filter(|_| self.causes.len() < MAX_CAUSES);
                // Where no thread ended the wait, the path goes on through the lock's holder.
                if let Some(Awaited::Lock(_, holder)) = &mut object
                    && let Some(holder) = holder.take()
                    && waker == 0
                {
                    (waker, by) = (holder.serial.0, None);
                }
                Cause::Blocked { sleep, place: Place::of(thread), object, by }
            }
            Activity::Unknown => Cause::Unknown,
        };
        let known = self.causes.len() as u64;
        let cause = *self.causes.entry(cause).or_insert(known);
        let record = Record {
            from: span.from.0,
            to: span.to.0,
            previous: life.last,
            waker,
            woken_at: woken_at.0,
            cause,
        };
        life.last = self.records;
        self.records += 1;
        self.output.write_all(bytemuck::bytes_of(&record)).map_err(|error| {
            io::Error::other(format!("cannot write a temporary file (see TMPDIR): {error}"))
        })?;
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        let creator = self.creators.take(thread);
        self.lives
            .extend(self.live.take(thread).map(|life| (thread.serial, Life { creator, ..life })));
        Ok(())
    }
}

/// A finished journal.
pub struct Segments<B> {
    bytes: B,
    causes: Vec<Cause>,
    pub lives: HashMap<Serial, Life>,
}

pub struct Segment<'a> {
    pub from: Time,
    pub to: Time,
    pub cause: &'a Cause,
    pub waker: Option<(Serial, Time)>,
}

/// A place in one thread's segments, which only ever moves back.
#[derive(Clone, Copy)]
pub struct Cursor(u64);

impl<B: AsRef<[u8]>> Segments<B> {
    pub fn end_of(&self, thread: Serial) -> Cursor {
        Cursor(self.lives.get(&thread).map_or(NONE, |life| life.last))
    }

    /// The last segment that starts before `time`.
    pub fn before(&self, time: Time, Cursor(cursor): &mut Cursor) -> Option<Segment<'_>> {
        loop {
            let bytes =
                self.bytes.as_ref().chunks_exact(size_of::<Record>()).nth(*cursor as usize)?;
            let record: Record = bytemuck::pod_read_unaligned(bytes);
            if record.from < time.0 {
                let waker =
                    (record.waker != 0).then_some((Serial(record.waker), Time(record.woken_at)));
                let cause = self.causes.get(record.cause as usize)?;
                return Some(Segment {
                    from: Time(record.from),
                    to: Time(record.to),
                    cause,
                    waker,
                });
            }
            *cursor = record.previous;
        }
    }
}
