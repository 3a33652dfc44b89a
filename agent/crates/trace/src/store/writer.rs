//! Writes a .ktr file as events arrive. It never seeks, so it can write to a pipe.

use std::io::{self, Write};

use super::{
    CallStreams,
    block::{Block, flag, kind},
    framer::Framer,
    packer::{LONGEST_BLOCK, Packer},
};
use crate::{Event, Flow, Meta, Observer, SECOND, Symbols, Time, Tracker};

/// A checkpoint is due after this long, or after this many events.
const CHECKPOINT_INTERVAL: u64 = 10 * SECOND;
const EVENTS_PER_CHECKPOINT: u64 = 1 << 17;
/// It is put off until the file has this many bytes of events for each byte that checkpoints cost.
const BYTES_PER_OVERHEAD: u64 = 40;
/// Roughly what the description before a checkpoint takes, and a stack or location that is defined
/// again after it.
const DESCRIPTION_SIZE: u64 = 400;
const DEFINITION_SIZE: u64 = 16;
/// The most bytes that wait in the writer or in a reader for all streams to be written.
const MAX_UNSETTLED: u64 = 16 << 20;
/// A cut file ends where all its streams were last written. So they are written at the latest when
/// one in this many of its bytes waits for that.
const BYTES_PER_UNSETTLED: u64 = 4;

/// The streams after the first. They are [sparse](Meta::sparse_streams).
#[derive(Default)]
struct Further {
    sources: Vec<CallStreams>,
    /// How many events of each the file has.
    counts: Vec<u64>,
    /// Blocks of the first stream, which must not come before the others' blocks of their time.
    held: Vec<Block>,
    /// When all streams were last written, and the size of the blocks since.
    settled: Time,
    unsettled_bytes: u64,
    /// Their later blocks belong in the next file.
    is_cut: bool,
}

/// Writes the events that it observes as a .ktr file. Call [`Writer::finish`] at the end.
pub struct Writer<W> {
    framer: Framer<W>,
    packer: Packer,
    further: Further,
    /// The time and the event count at the latest checkpoint.
    latest: (Time, u64),
    /// The size of the file's event blocks.
    event_bytes: u64,
    /// The size of the file's checkpoints and repeated definitions, but for a first checkpoint.
    overhead: u64,
    /// The size of the latest checkpoint that was made, whether or not it was written.
    checkpoint_bytes: u64,
}

impl<W: Write> Writer<W> {
    /// Begins a recording, and writes its description.
    pub fn new(output: W, meta: &Meta) -> io::Result<Self> {
        Self::with_calls(output, meta, &[])
    }

    /// As [`Self::new`], for a source that puts some of its syscalls in these streams.
    pub fn with_calls(output: W, meta: &Meta, calls: &[CallStreams]) -> io::Result<Self> {
        // Its events are counted from here, even if it continues the work of some tracker.
        let recording_start = meta.recording_start.and(Some(meta.start));
        let counts = vec![0; calls.iter().map(|it| it.lock().cpus()).sum()];
        let streams = (!counts.is_empty()).then_some(1 + counts.len() as u16);
        let meta =
            Meta { recording_start, streams, sparse_streams: streams.is_some(), ..meta.clone() };
        let mut framer = Framer::new(output, &meta, 0)?;
        framer.output.flush()?;
        Ok(Self {
            framer,
            packer: Packer::new(meta.start)?,
            further: Further {
                sources: calls.into(),
                counts,
                settled: meta.start,
                ..Further::default()
            },
            latest: (meta.start, 0),
            event_bytes: 0,
            overhead: 0,
            checkpoint_bytes: 0,
        })
    }

    /// Adds an event with no tracker at hand. A file that is written this way has no checkpoints.
    #[inline(always)]
    pub fn push(&mut self, event: &Event) -> io::Result<()> {
        if self.packer.push(event) { self.end_block() } else { Ok(()) }
    }

    /// Writes a checkpoint now. The writer has been given every event that `tracker` has applied.
    pub fn write_checkpoint(&mut self, tracker: &Tracker) -> io::Result<()> {
        self.flush()?;
        let blocks = self.packer.checkpoint(tracker, &self.further.counts)?;
        self.begin_segment(&blocks, tracker)
    }

    fn begin_segment(&mut self, checkpoint: &[Block], tracker: &Tracker) -> io::Result<()> {
        self.packer.begin_segment(tracker);
        self.latest = (self.packer.to, self.events());
        checkpoint.iter().try_for_each(|block| self.framer.write(block))?;
        self.framer.output.flush()
    }

    fn write_checkpoint_if_affordable(&mut self, tracker: &Tracker) -> io::Result<()> {
        let Symbols { locations, stacks, .. } =
            self.packer.recent_symbols().unwrap_or(&tracker.symbols);
        let definitions = (locations.len() + stacks.len()) as u64 * DEFINITION_SIZE;
        let can_afford = |this: &Self| {
            let cost = this.checkpoint_bytes + DESCRIPTION_SIZE + definitions;
            (this.overhead + cost) * BYTES_PER_OVERHEAD <= this.event_bytes
        };
        if !can_afford(self) {
            return Ok(());
        }
        self.flush()?;
        let blocks = self.packer.checkpoint(tracker, &self.further.counts)?;
        self.checkpoint_bytes = blocks.iter().map(Block::size).sum();
        if can_afford(self) {
            self.overhead += self.checkpoint_bytes + DESCRIPTION_SIZE;
            return self.begin_segment(&blocks, tracker);
        }
        // The margin keeps a state that grows from being saved in vain after every batch.
        self.checkpoint_bytes += self.checkpoint_bytes / 4;
        Ok(())
    }

    /// The events in the blocks that are done, and in the further streams.
    fn events(&self) -> u64 {
        self.packer.events + self.further.sources.iter().map(|it| it.lock().events).sum::<u64>()
    }

    /// Whether all streams stand at one time, as a checkpoint needs.
    fn is_level(&self) -> bool {
        self.further.sources.iter().all(|it| it.lock().level == Some(self.packer.to))
    }

    /// Call this between batches until [`Self::can_continue`]. No event may come between that and
    /// [`Self::continue_in`].
    pub fn prepare_to_continue(&mut self) -> io::Result<()> {
        if !self.can_continue() && self.is_level() {
            self.flush()?;
            self.further.is_cut = true;
        }
        Ok(())
    }

    /// Whether the file can end here. With one stream it can anywhere.
    #[inline]
    pub fn can_continue(&self) -> bool {
        self.further.is_cut || self.further.sources.is_empty()
    }

    /// Completes the file, and goes on in one that can be read without it.
    pub fn continue_in(
        &mut self,
        next: impl FnOnce() -> io::Result<W>,
        tracker: &Tracker,
    ) -> io::Result<()> {
        self.end()?;
        let meta = self.framer.meta.starting_at(self.packer.to);
        self.framer = Framer::new(next()?, &meta, self.packer.events)?;
        (self.event_bytes, self.overhead) = (0, 0);
        self.write_checkpoint(tracker)?;
        self.further.is_cut = false;
        Ok(())
    }

    /// Writes the index, and marks the file as whole.
    pub fn finish(mut self) -> io::Result<W> {
        self.further.is_cut = false;
        self.end().map(|()| self.framer.output)
    }

    fn end(&mut self) -> io::Result<()> {
        self.flush()?;
        // These show if a stream's last block is missing.
        for (stream, &count) in (1..).zip(&self.further.counts).filter(|it| *it.1 > 0) {
            let mut last = Block::instant(kind::EVENTS, self.further.settled, count, &[])?;
            (last.header.stream, last.header.flags) = (stream, flag::LAST);
            self.framer.write(&last)?;
        }
        self.framer.end(self.packer.to, self.packer.events)
    }

    fn end_block(&mut self) -> io::Result<()> {
        if self.further.sources.is_empty() { self.flush() } else { self.hold() }
    }

    /// Ends the first stream's open block.
    fn hold(&mut self) -> io::Result<()> {
        for block in self.packer.take()? {
            match block.header.kind {
                kind::EVENTS => self.event_bytes += block.size(),
                _ => self.overhead += block.size(),
            }
            self.further.unsettled_bytes += block.size();
            self.further.held.push(block);
        }
        Ok(())
    }

    /// Writes the full blocks of the further streams, and if `all` their open ones too.
    fn write_calls(&mut self, all: bool) -> io::Result<()> {
        let Further { sources, counts, settled, unsettled_bytes, is_cut: false, .. } =
            &mut self.further
        else {
            return Ok(());
        };
        for source in sources {
            for block in source.lock().take_blocks(all)? {
                counts[usize::from(block.header.stream) - 1] += u64::from(block.header.events);
                *unsettled_bytes += block.size();
                self.event_bytes += block.size();
                if all {
                    *settled = Time(block.header.to_ns).max(*settled);
                }
                self.framer.write(&block)?;
            }
        }
        Ok(())
    }

    /// Writes all that every stream has.
    fn flush(&mut self) -> io::Result<()> {
        self.hold()?;
        self.write_calls(true)?;
        self.further.held.drain(..).try_for_each(|block| self.framer.write(&block))?;
        self.further.settled = self.further.settled.max(self.packer.to);
        self.further.unsettled_bytes = 0;
        self.framer.output.flush()
    }
}

impl<W: Write> Observer for Writer<W> {
    #[inline(always)]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.packer.prepare(event, tracker);
        Ok(self.push(event)?)
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        self.write_calls(false)?;
        let Further { settled, unsettled_bytes, .. } = self.further;
        let most_unsettled = MAX_UNSETTLED.min(self.event_bytes / BYTES_PER_UNSETTLED);
        if self.packer.to.since(settled) >= LONGEST_BLOCK || unsettled_bytes > most_unsettled {
            self.flush()?;
        }
        if self.further.is_cut || !self.is_level() {
            return Ok(());
        }
        // A checkpoint ends the open blocks early, and on this thread.
        let open: usize = self.further.sources.iter().map(|it| it.lock().open_blocks()).sum();
        let (time, events) = self.latest;
        let is_due = self.packer.to.since(time) >= CHECKPOINT_INTERVAL
            || self.events() - events >= EVENTS_PER_CHECKPOINT * open.max(1) as u64;
        // At the end the tracker has ended every thread, which is no state of the trace.
        if is_due && !tracker.has_finished {
            self.write_checkpoint_if_affordable(tracker)?;
        }
        Ok(())
    }
}
