//! Where a file's checkpoints are. A reader takes nothing on the index's word: it only looks there.

use std::io::{self, Read, SeekFrom};

use super::{
    Malformed,
    block::{Block, Scanner, Unpacker, kind},
    record::{Input, Output},
};
use crate::Time;

/// Past this many, every second checkpoint is left out, so that the index fits a block.
const MAX_ENTRIES: usize = 1 << 18;
/// The end block lies within this many bytes of the end of the file.
const TAIL: u64 = 256;

/// The time of each checkpoint and the offset of its first block, in the order of the file.
#[derive(Default)]
pub struct Index(pub Vec<(Time, u64)>);

impl Index {
    pub fn add(&mut self, time: Time, offset: u64) {
        if self.0.len() >= MAX_ENTRIES {
            self.0 = self.0.iter().step_by(2).copied().collect();
        }
        self.0.push((time, offset));
    }

    pub fn payload(&self) -> Vec<u8> {
        let (mut payload, mut last) = (Vec::new(), (Time(0), 0));
        Output(&mut payload).uint(self.0.len() as u64);
        for &(time, offset) in &self.0 {
            Output(&mut payload).uint(time.since(last.0)).uint(offset.saturating_sub(last.1));
            last = (time, offset);
        }
        payload
    }

    pub fn parse(payload: &[u8]) -> Result<Self, Malformed> {
        let (mut input, mut last) = (Input(payload), (Time(0), 0u64));
        let count = input.uint::<usize>()?.min(MAX_ENTRIES);
        let entry = |_| {
            last = (last.0.plus(input.uint()?), last.1.saturating_add(input.uint()?));
            Ok(last)
        };
        (0..count).map(entry).collect::<Result<_, _>>().map(Self)
    }

    /// Finds the index through the end block. None if there is no whole one. It moves `scanner`.
    pub fn find<R: Read>(
        scanner: &mut Scanner<R>,
        unpacker: &mut Unpacker,
    ) -> io::Result<Option<Self>> {
        let size = scanner.seek(SeekFrom::End(0))?;
        scanner.seek(SeekFrom::Start(size.saturating_sub(TAIL)))?;
        let mut last = None;
        while let Some(block) = scanner.next()? {
            last = Some(block);
        }
        let mut payload = |block: Option<Block>, kind| {
            let block = block.filter(|block| block.header.kind == kind)?;
            unpacker.unpack(&block).ok().map(<[u8]>::to_vec)
        };
        let offset = payload(last, kind::END).and_then(|end| Input(&end).uint().ok());
        let Some(offset) = offset.filter(|&offset| offset < size) else { return Ok(None) };
        let index = payload(scanner.block_at(offset)?, kind::INDEX);
        Ok(index.and_then(|index| Self::parse(&index).ok()))
    }
}
