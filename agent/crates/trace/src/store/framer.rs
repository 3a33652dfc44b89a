//! Lays blocks out as a file, with a description before each checkpoint and an index at the end.

use std::io::{self, Write};

use super::{
    block::{self, Block, kind},
    index::Index,
    record::Output,
};
use crate::{Meta, Time};

pub struct Framer<W> {
    pub output: W,
    pub meta: Meta,
    /// The bytes so far.
    pub offset: u64,
    index: Index,
    /// The last block is the description.
    is_described: bool,
}

impl<W: Write> Framer<W> {
    /// Begins a file that lacks the first `events_before` events of its recording.
    pub fn new(mut output: W, meta: &Meta, events_before: u64) -> io::Result<Self> {
        output.write_all(&block::file_header())?;
        let (offset, index) = (block::FILE_HEADER_SIZE as u64, Index::default());
        let mut framer = Self { output, meta: meta.clone(), offset, index, is_described: false };
        framer.describe(meta.start, events_before).map(|()| framer)
    }

    fn describe(&mut self, at: Time, events_before: u64) -> io::Result<()> {
        if !self.is_described {
            let json = serde_json::to_vec(&self.meta)?;
            self.write(&Block::instant(kind::META, at, events_before, &json)?)?;
        }
        Ok(())
    }

    pub fn write(&mut self, block: &Block) -> io::Result<()> {
        let header = &block.header;
        if block.begins_checkpoint() {
            self.describe(Time(header.from_ns), header.events_before)?;
            self.index.add(Time(header.from_ns), self.offset);
        }
        self.is_described = header.kind == kind::META;
        self.offset += block.size();
        block.write(&mut self.output)
    }

    /// Marks the file as whole.
    pub fn end(&mut self, at: Time, events: u64) -> io::Result<()> {
        let mut index_offset = Vec::new();
        Output(&mut index_offset).uint(self.offset);
        self.write(&Block::instant(kind::INDEX, at, events, &self.index.payload())?)?;
        self.write(&Block::instant(kind::END, at, events, &index_offset)?)?;
        self.output.flush()
    }
}
