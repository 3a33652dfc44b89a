//! Cuts a trace into intervals, by the events' own times, and makes a frame of each.

use std::io;

use ktrail_trace::{
    Call, Event, Flow, Kind, LockWait, LossCounts, Observer, Outcome, Span, Syscall, Thread, Time,
    Tracker, WaitEnd,
};

use crate::{
    files::{self, Files},
    load::{Load, ThreadLoad},
    locks::board::{Board, Line},
    profile::{self, By, Profile},
    syscalls::{Pairs, Row},
};

/// Keeps `top` within some 20 MB.
const MAX_PAIRS: usize = 1 << 14;
const MAX_FILES: usize = 1 << 12;
/// A stretch with no event at all that is longer than this many intervals gets no frames.
const MAX_EMPTY_FRAMES: u64 = 1000;

#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// From 1.
    pub number: u64,
    pub from: Time,
    pub to: Time,
    pub rows: Vec<Row>,
    pub threads: Vec<ThreadLoad>,
    /// The functions that were on a CPU, and the time of all samples.
    pub functions: (Vec<profile::Row>, u64),
    pub locks: Vec<Line>,
    pub files: Vec<files::Row>,
    /// In this interval.
    pub lost: LossCounts,
    pub counters: Counters,
}

/// Since the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub events: u64,
    pub syscall_events: u64,
    pub lost: LossCounts,
    /// When the latest gap ends.
    pub gap_until: Option<Time>,
    pub orphan_exits: u64,
    pub hand: u64,
    pub evicted: u64,
}

impl Frame {
    pub fn ns(&self) -> u64 {
        self.to.since(self.from)
    }

    pub fn calls(&self) -> u64 {
        self.rows.iter().map(|row| row.interval.calls).sum()
    }
}

pub trait Sink {
    fn frame(&mut self, frame: Frame) -> io::Result<()>;

    /// The length of an interval, which may change at any time.
    fn interval_ns(&self) -> u64;
}

pub struct Intervals<S> {
    pub sink: S,
    parts: ((Pairs, Files), Load),
    profile: Option<Profile>,
    locks: Board,
    /// The open interval.
    frame: Frame,
}

impl<S: Sink> Intervals<S> {
    pub fn new(start: Time, sink: S) -> Self {
        let frame = Frame {
            number: 1,
            from: start,
            to: start.plus(sink.interval_ns()),
            ..Frame::default()
        };
        Self {
            sink,
            locks: Board::new(start),
            parts: ((Pairs::new(MAX_PAIRS), Files::new(MAX_FILES)), Load::new(start)),
            profile: None,
            frame,
        }
    }

    fn close(&mut self, tracker: &Tracker) -> io::Result<()> {
        let ((pairs, files), load) = &mut self.parts;
        let Frame { number, to, mut counters, .. } = self.frame;
        (counters.orphan_exits, counters.hand, counters.evicted) =
            (tracker.orphan_exits, pairs.hand, pairs.evicted);
        let next = Frame {
            number: number + 1,
            from: to,
            to: to.plus(self.sink.interval_ns()),
            counters,
            ..Frame::default()
        };
        let (rows, threads) = (pairs.close(number, to, tracker), load.close(to, tracker));
        let by_function = |profile: Profile| {
            (
                profile.rows(&tracker.symbols, By::Function),
                profile.quality(&tracker.symbols).total_ns,
            )
        };
        let functions = self.profile.take().map(by_function).unwrap_or_default();
        let frame = Frame {
            rows,
            threads,
            functions,
            files: files.take_rows(),
            locks: self.locks.close(to, tracker),
            counters,
            ..std::mem::replace(&mut self.frame, next)
        };
        self.sink.frame(frame)?;
        Ok(())
    }

    fn catch_up(&mut self, now: Time, tracker: &Tracker) -> io::Result<()> {
        while now >= self.frame.to && self.frame.to != Time::MAX {
            self.close(tracker)?;
            let length = self.frame.ns().max(1);
            let empty = now.since(self.frame.from) / length;
            if empty > MAX_EMPTY_FRAMES {
                self.frame.number += empty;
                self.frame.from = self.frame.from.plus(empty * length);
                self.frame.to = self.frame.from.plus(length);
            }
        }
        Ok(())
    }

    /// Ends the last interval, which is shorter, at `end`.
    pub fn finish(mut self, end: Time, tracker: &Tracker) -> io::Result<S> {
        self.frame.to = end.max(self.frame.from);
        self.close(tracker)?;
        Ok(self.sink)
    }
}

impl<S: Sink> Observer for Intervals<S> {
    #[inline]
    fn advance(&mut self, now: Time, tracker: &Tracker) -> Flow {
        if now >= self.frame.to {
            self.catch_up(now, tracker)?;
        }
        Ok(())
    }

    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let counters = &mut self.frame.counters;
        match &event.kind {
            Kind::Tick => return Ok(()),
            Kind::SysEnter { .. } | Kind::SysExit { .. } => counters.syscall_events += 1,
            Kind::Loss(loss) => {
                self.frame.lost.add(loss.counts);
                counters.lost.add(loss.counts);
                counters.gap_until = counters.gap_until.max(Some(loss.until));
            }
            Kind::Sample { .. } => self
                .profile
                .get_or_insert_with(|| Profile::new(&tracker.meta, false))
                .event(event, tracker)?,
            _ => self.parts.event(event, tracker)?,
        }
        counters.events += 1;
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        self.parts.span(thread, span)?;
        Ok(())
    }

    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        self.parts.waited(thread, from, to)?;
        Ok(())
    }

    #[inline]
    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        self.parts.call_began(thread, call)?;
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.parts.call_ended(thread, call, outcome)?;
        Ok(())
    }

    fn call_interrupted(&mut self, thread: &Thread, syscall: Syscall, at: Time) -> Flow {
        self.parts.call_interrupted(thread, syscall, at)?;
        Ok(())
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        self.locks.ended(thread, wait, end);
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        self.parts.thread_ended(thread, at)?;
        self.locks.thread_ended(thread);
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        self.frame.to =
            self.frame.from.plus(self.sink.interval_ns()).max(tracker.now.min(self.frame.to));
        Ok(())
    }
}
