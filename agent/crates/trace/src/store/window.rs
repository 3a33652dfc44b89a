//! The latest events, compressed, in bounded memory.
//!
//! They are kept in segments that each begin with a checkpoint. So the oldest can be dropped, and
//! what is left becomes a file with no more work than framing its blocks.

use std::{
    collections::VecDeque,
    io::{self, Write},
    sync::Arc,
};

use super::{block::Block, framer::Framer, packer::Packer};
use crate::{Event, Flow, Meta, Observer, Time, Tracker};

/// A segment ends at this fraction of the window's length or of its memory.
const SEGMENTS: u64 = 8;

#[derive(Clone, Default)]
struct Segment {
    start: Time,
    events_before: u64,
    blocks: Vec<Arc<Block>>,
    bytes: u64,
}

/// Keeps the latest events that it observes, for a flight recorder.
pub struct Window {
    length_ns: u64,
    /// The most bytes that it keeps, unless two segments take more.
    pub memory: u64,
    packer: Packer,
    closed: VecDeque<Segment>,
    open: Segment,
    /// Of the open segment's checkpoint.
    restated_bytes: u64,
    /// Of all the blocks that there have been.
    pub packed_bytes: u64,
    /// While this is set, the window's length is counted back from here and not from the present.
    pub anchor: Option<Time>,
}

/// What a window held at one moment. It shares the window's blocks.
pub struct Excerpt {
    segments: Vec<Segment>,
    /// When it begins.
    pub start: Time,
    /// When it was taken.
    pub end: Time,
    events_to_end: u64,
}

impl Window {
    /// An empty window at the time `start`, which will keep `length_ns` in `memory` bytes.
    pub fn new(start: Time, length_ns: u64, memory: u64) -> io::Result<Self> {
        Ok(Self {
            length_ns,
            memory,
            packer: Packer::new(start)?,
            closed: VecDeque::new(),
            open: Segment { start, ..Segment::default() },
            restated_bytes: 0,
            packed_bytes: 0,
            anchor: None,
        })
    }

    /// The earliest time that it still has.
    pub fn start(&self) -> Time {
        self.closed.front().unwrap_or(&self.open).start
    }

    /// The size of what it has.
    pub fn bytes(&self) -> u64 {
        self.closed.iter().map(|segment| segment.bytes).sum::<u64>() + self.open.bytes
    }

    /// Whether the next call of [`Observer::batch_ended`] begins a new segment.
    pub fn is_segment_full(&self) -> bool {
        self.open.bytes - self.restated_bytes >= self.memory / SEGMENTS
            || self.packer.to.since(self.open.start) >= self.length_ns / SEGMENTS
    }

    /// All that it has now.
    pub fn excerpt(&mut self) -> io::Result<Excerpt> {
        self.flush()?;
        let segments = self.closed.iter().chain([&self.open]).cloned().collect();
        Ok(Excerpt {
            segments,
            start: self.start(),
            end: self.packer.to,
            events_to_end: self.packer.events,
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.packer.take()?.into_iter().for_each(|block| self.keep(block));
        Ok(())
    }

    fn keep(&mut self, block: Block) {
        // The compressor leaves room for the worst case. Shrunk in place, that would be a hole.
        let block = Block { stored: block.stored.as_slice().into(), ..block };
        self.open.bytes += block.size();
        self.packed_bytes += block.size();
        self.open.blocks.push(Arc::new(block));
        let now = self.anchor.unwrap_or(self.packer.to);
        // The last to close stays, or a new segment would have no past at all.
        while let Some(second) = self.closed.get(1)
            && (now.since(second.start) >= self.length_ns || self.bytes() > self.memory)
        {
            self.closed.pop_front();
        }
    }

    fn cut(&mut self, tracker: &Tracker) -> io::Result<()> {
        self.flush()?;
        let next = Segment {
            start: self.packer.to,
            events_before: self.packer.events,
            ..Segment::default()
        };
        self.closed.push_back(std::mem::replace(&mut self.open, next));
        self.packer.checkpoint(tracker, &[])?.into_iter().for_each(|block| self.keep(block));
        self.packer.begin_segment(tracker);
        self.restated_bytes = self.open.bytes;
        Ok(())
    }
}

impl Observer for Window {
    #[inline(always)]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.packer.prepare(event, tracker);
        if self.packer.push(event) {
            self.flush()?;
        }
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        if self.is_segment_full() {
            self.cut(tracker)?;
        }
        Ok(())
    }
}

impl Excerpt {
    /// Writes a whole file. `meta` describes a trace that begins at this excerpt's start.
    pub fn write(&self, output: &mut impl Write, meta: &Meta) -> io::Result<()> {
        let omitted = self.segments.first().map_or(0, |first| first.events_before);
        let mut framer = Framer::new(output, meta, omitted)?;
        for segment in &self.segments {
            segment.blocks.iter().try_for_each(|block| framer.write(block))?;
        }
        framer.end(self.end, self.events_to_end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{MILLISECOND, SECOND, Source, Tid, replay, store::Reader, testing::*};

    /// Ten seconds with a call each millisecond, and a gap from 2 s to `gap_end`.
    fn read_back(mut window: Window, gap_end: u64) -> Tracker {
        let mut script = Script::new();
        let mut tracker = Tracker::new(script.thread(7, 7, "early").meta.clone());
        for ms in 0..10_000u64 {
            let noise = ms.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            script.at(ms * MILLISECOND).enter(7, "lseek", &[noise]).leave(7, "lseek", 0);
            if ms == 2000 {
                script.gap(gap_end);
            }
            script.events.drain(..).for_each(|event| tracker.apply(&event, &mut window).unwrap());
            window.batch_ended(&tracker).unwrap();
            assert!(window.bytes() <= window.memory);
        }
        let (excerpt, mut file) = (window.excerpt().unwrap(), Vec::new());
        excerpt.write(&mut file, &tracker.meta.starting_at(excerpt.start)).unwrap();
        let mut reader = Reader::open(&file[..]).unwrap();
        let read = replay(&mut reader, &mut ()).unwrap();
        assert_eq!(read.latest(Tid(7)).unwrap().1.bytes(), b"early");
        assert_eq!((reader.faults(), read.now), (vec![], tracker.now));
        read
    }

    #[test]
    fn it_keeps_its_length_and_little_more() {
        let read = read_back(Window::new(Time(0), 4 * SECOND, 1 << 20).unwrap(), 3 * SECOND);
        assert!((4 * SECOND..5 * SECOND).contains(&read.duration_ns()));
        assert_eq!((read.events / 2, read.lost.total()), (read.duration_ns() / MILLISECOND, 0));
    }

    #[test]
    fn memory_shortens_it() {
        let read = read_back(Window::new(Time(0), 60 * SECOND, 40_000).unwrap(), 3 * SECOND);
        assert!((SECOND..5 * SECOND).contains(&read.duration_ns()));
    }

    #[test]
    fn a_gap_that_began_before_it_is_declared() {
        let read = read_back(Window::new(Time(0), 4 * SECOND, 1 << 20).unwrap(), 8 * SECOND);
        assert_eq!(read.lost.total(), 1);
    }
}
