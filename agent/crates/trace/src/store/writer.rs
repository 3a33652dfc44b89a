//! Writes a .ktr file as events arrive. It never seeks, so it can write to a pipe.

use std::io::{self, Write};

use super::{
    block::{self, Block},
    defined::Defined,
    packer::Packer,
};
use crate::{Event, Flow, Meta, Observer, SECOND, Time, Tracker};

const CHECKPOINT_INTERVAL: u64 = 10 * SECOND;
/// A checkpoint is also put off until there are this many events for each of its own.
const EVENTS_PER_CHECKPOINT_EVENT: u64 = 50;

pub struct Writer<W> {
    output: W,
    packer: Packer,
    meta: Meta,
    /// The time of the last checkpoint, and the event count at which another is worth its size.
    checkpoint: (Time, u64),
    /// Set from the second part of a rotated recording on. Its checkpoints leave out the
    /// definitions that are not in use, or each part would be larger than the one before.
    defined: Option<Defined>,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, meta: &Meta) -> io::Result<Self> {
        let (packer, checkpoint) = (Packer::new(meta.start)?, (meta.start, 0));
        let mut writer = Self { output, packer, meta: meta.clone(), checkpoint, defined: None };
        writer.output.write_all(&block::file_header())?;
        writer.describe()?;
        Ok(writer)
    }

    #[inline(always)]
    pub fn push(&mut self, event: &Event) -> io::Result<()> {
        if self.packer.push(event) { self.flush() } else { Ok(()) }
    }

    #[inline(always)]
    fn push_with_definitions(&mut self, event: &Event, tracker: &Tracker) -> io::Result<()> {
        if let Some(defined) = &mut self.defined {
            for kind in defined.missing_for(event, tracker) {
                self.push(&Event::global(event.ts, kind))?;
            }
        }
        self.push(event)
    }

    pub fn write_checkpoint(&mut self, tracker: &Tracker) -> io::Result<()> {
        self.flush()?;
        self.describe()?;
        let restated = match &mut self.defined {
            None => tracker.checkpoint(),
            Some(defined) => {
                let restated = tracker.live_checkpoint();
                *defined = Defined::default();
                restated.iter().for_each(|event| _ = defined.missing_for(event, tracker));
                restated
            }
        };
        let blocks = self.packer.checkpoint(&restated)?;
        let events: u64 = blocks.iter().map(|block| u64::from(block.header.events)).sum();
        self.checkpoint =
            (self.packer.to, self.packer.events + events * EVENTS_PER_CHECKPOINT_EVENT);
        blocks.iter().try_for_each(|block| self.write(block))
    }

    /// Completes the file, and goes on in one that can be read without it.
    pub fn continue_in(
        &mut self,
        next: impl FnOnce() -> io::Result<W>,
        tracker: &Tracker,
    ) -> io::Result<()> {
        self.end()?;
        (self.output, self.meta) = (next()?, self.meta.starting_at(self.packer.to));
        (self.packer.events, self.defined) = (0, Some(Defined::default()));
        self.output.write_all(&block::file_header())?;
        self.write_checkpoint(tracker)
    }

    /// Marks the file as whole.
    pub fn finish(mut self) -> io::Result<W> {
        self.end().map(|()| self.output)
    }

    fn end(&mut self) -> io::Result<()> {
        self.flush()?;
        self.write(&Block::end(self.packer.to, self.packer.events)?)
    }

    fn describe(&mut self) -> io::Result<()> {
        self.write(&Block::description(&self.meta, self.packer.to, self.packer.events)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.packer.take()?.map_or(Ok(()), |block| self.write(&block))
    }

    fn write(&mut self, block: &Block) -> io::Result<()> {
        block.write(&mut self.output, 0)?;
        self.output.flush()
    }
}

impl<W: Write> Observer for Writer<W> {
    #[inline(always)]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        Ok(self.push_with_definitions(event, tracker)?)
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        let (last, worthwhile) = self.checkpoint;
        if self.packer.to.since(last) >= CHECKPOINT_INTERVAL && self.packer.events >= worthwhile {
            self.write_checkpoint(tracker)?;
        }
        Ok(())
    }
}
