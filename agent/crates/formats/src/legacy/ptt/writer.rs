//! Writes records to one file, or to parts of a given size.

use std::io::{self, BufWriter, Write};

use ktrail_trace::Time;

use super::layout::{self, HEADER_SIZE, Record, Width};

/// PTT's reader overflows a buffer when it looks for the part after 9999.
pub const LAST_PART: u32 = 9998;

pub struct Writer<W: Write, F> {
    /// Creates the part with a given number, which is 0 for a whole trace.
    create: F,
    width: Width,
    start: Time,
    part_size: Option<u64>,
    output: Option<BufWriter<W>>,
    size: u64,
    bytes: Vec<u8>,
    /// The number of the part being written.
    pub part: u32,
}

impl<W: Write, F: FnMut(u32) -> io::Result<W>> Writer<W, F> {
    pub fn new(width: Width, start: Time, part_size: Option<u64>, create: F) -> Self {
        Self { create, width, start, part_size, output: None, size: 0, bytes: Vec::new(), part: 0 }
    }

    /// A part is begun only for a record, and takes that one whatever its size: PTT's reader
    /// cannot cope with an empty part.
    pub fn push(&mut self, record: &Record) -> io::Result<()> {
        record.encode(self.width, self.start, &mut self.bytes);
        let len = self.bytes.len() as u64;
        if self.part_size.is_some_and(|most| self.size + len > most) {
            self.close()?;
        }
        let output = match &mut self.output {
            Some(output) => output,
            None if self.part == LAST_PART => {
                return Err(io::Error::other(format!(
                    "the trace does not fit in {LAST_PART} parts, the most that PTT reads; \
                     give --split a larger size"
                )));
            }
            None => {
                self.part += u32::from(self.part_size.is_some());
                self.size = HEADER_SIZE as u64;
                let output = self.output.insert(BufWriter::new((self.create)(self.part)?));
                output.write_all(&layout::header(self.width, self.part, self.start))?;
                output
            }
        };
        self.size += len;
        output.write_all(&self.bytes)
    }

    pub fn close(&mut self) -> io::Result<()> {
        self.output.take().map_or(Ok(()), |mut output| output.flush())
    }
}
