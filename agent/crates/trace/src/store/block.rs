//! The framing of a .ktr file: its header, and blocks that can be found again after damage.

use std::io::{self, Read, Write};

use bytemuck::{Pod, Zeroable};

use super::{MAGIC, VERSION};
use crate::{Meta, Time};

const _: () = assert!(cfg!(target_endian = "little"), "headers are copied as they lie in memory");

pub const FILE_HEADER_SIZE: usize = 16;
const MARKER: [u8; 4] = *b"\xb7KTB";
const HEADER_SIZE: usize = size_of::<Header>();
/// The most bytes in a payload, stored or unpacked.
pub const PAYLOAD_LIMIT: u32 = 16 << 20;
pub const EVENT_LIMIT: u32 = 1 << 18;
pub const COMPRESSION_LEVEL: i32 = 1;

pub mod kind {
    pub const META: u16 = 1;
    pub const EVENTS: u16 = 2;
    pub const CHECKPOINT: u16 = 3;
    pub const END: u16 = 4;
}

pub fn file_header() -> [u8; FILE_HEADER_SIZE] {
    let mut header = [0; FILE_HEADER_SIZE];
    header[..8].copy_from_slice(&MAGIC);
    header[8..10].copy_from_slice(&VERSION.to_le_bytes());
    let checksum = crc32fast::hash(&header[..12]);
    header[12..].copy_from_slice(&checksum.to_le_bytes());
    header
}

/// The version in an undamaged file header.
pub fn file_version(header: &[u8]) -> Option<u16> {
    let (fields, checksum) = header.get(..FILE_HEADER_SIZE)?.split_at(12);
    (fields.starts_with(&MAGIC) && checksum == crc32fast::hash(fields).to_le_bytes())
        .then(|| u16::from_le_bytes([fields[8], fields[9]]))
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Header {
    pub marker: [u8; 4],
    pub version: u16,
    pub kind: u16,
    pub stored_len: u32,
    pub unpacked_len: u32,
    pub from_ns: u64,
    pub to_ns: u64,
    /// Events in all event blocks before this one, which tells a reader exactly what damage cost.
    pub events_before: u64,
    pub events: u32,
    pub reserved: u32,
    pub payload_checksum: u32,
    pub checksum: u32,
}

impl Header {
    /// Fills in the members that frame `stored`.
    pub fn sealed(mut self, stored: &[u8]) -> Self {
        self.marker = MARKER;
        self.version = VERSION;
        self.stored_len = stored.len() as u32;
        self.payload_checksum = crc32fast::hash(stored);
        self.checksum = self.own_checksum();
        self
    }

    fn own_checksum(&self) -> u32 {
        crc32fast::hash(&bytemuck::bytes_of(self)[..HEADER_SIZE - 4])
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let header: Self = bytemuck::pod_read_unaligned(bytes.get(..HEADER_SIZE)?);
        (header.marker == MARKER
            && header.checksum == header.own_checksum()
            && header.stored_len.max(header.unpacked_len) <= PAYLOAD_LIMIT
            && header.events <= EVENT_LIMIT
            && header.from_ns <= header.to_ns)
            .then_some(header)
    }
}

/// A block before it is framed, which happens when its place in a file is known.
pub struct Block {
    pub header: Header,
    pub stored: Vec<u8>,
}

impl Block {
    /// The end of a whole file.
    pub fn end(at: Time, events_before: u64) -> io::Result<Self> {
        Self::instant(kind::END, at, events_before, &[])
    }

    pub fn description(meta: &Meta, at: Time, events_before: u64) -> io::Result<Self> {
        Self::instant(kind::META, at, events_before, &serde_json::to_vec(meta)?)
    }

    fn instant(kind: u16, at: Time, events_before: u64, payload: &[u8]) -> io::Result<Self> {
        let (unpacked_len, from_ns, to_ns) = (payload.len() as u32, at.0, at.0);
        Ok(Self {
            header: Header {
                kind,
                unpacked_len,
                from_ns,
                to_ns,
                events_before,
                ..Header::default()
            },
            stored: zstd::bulk::compress(payload, COMPRESSION_LEVEL)?,
        })
    }

    pub fn size(&self) -> u64 {
        (HEADER_SIZE + self.stored.len()) as u64
    }

    /// Writes it to a file that lacks the first `omitted` events of the stream.
    pub fn write(&self, output: &mut impl Write, omitted: u64) -> io::Result<()> {
        let header = Header { events_before: self.header.events_before - omitted, ..self.header };
        output.write_all(&[bytemuck::bytes_of(&header.sealed(&self.stored)), &self.stored].concat())
    }
}

/// Finds the whole blocks in a stream, holding one at a time.
pub struct Scanner<R> {
    input: R,
    buffer: Vec<u8>,
    /// How much of `buffer` has been used.
    used: usize,
    /// Where in the stream `buffer` starts.
    base: u64,
    /// Bytes that were part of no whole block, and where the first of them is.
    pub skipped: Option<(u64, u64)>,
    bad_payloads: u32,
}

impl<R: Read> Scanner<R> {
    /// A bad payload is searched for blocks, as bytes may be missing from it. After this many that
    /// stops, so that a crafted file cannot make the search quadratic.
    const MOST_SEARCHED_PAYLOADS: u32 = 64;

    pub fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), used: 0, base: 0, skipped: None, bad_payloads: 0 }
    }

    pub fn offset(&self) -> u64 {
        self.base + self.used as u64
    }

    /// The next `len` bytes, or fewer at the end. Reads no more than that, so a pipe's latest
    /// block is seen at once.
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        let held = self.buffer.len() - self.used;
        if held < len {
            self.base += self.used as u64;
            self.buffer.drain(..self.used);
            self.used = 0;
            (&mut self.input).take((len - held) as u64).read_to_end(&mut self.buffer)?;
        }
        let rest = &self.buffer[self.used..];
        Ok(&rest[..len.min(rest.len())])
    }

    pub fn consume(&mut self, len: usize) {
        self.used += len;
    }

    pub fn skip(&mut self, len: usize) {
        let offset = self.offset();
        self.skipped.get_or_insert((0, offset)).0 += len as u64;
        self.used += len;
    }

    /// The next whole block and its stored payload.
    pub fn next(&mut self) -> io::Result<Option<(Header, &[u8])>> {
        loop {
            let bytes = self.peek(HEADER_SIZE)?;
            if bytes.len() < HEADER_SIZE {
                return Ok(None);
            }
            let Some(header) = Header::parse(bytes) else {
                let ahead = &self.peek(1 << 16)?[1..];
                let distance =
                    ahead.iter().position(|&byte| byte == MARKER[0]).unwrap_or(ahead.len());
                self.skip(1 + distance);
                continue;
            };
            let size = HEADER_SIZE + header.stored_len as usize;
            let block = self.peek(size)?;
            let held = block.len();
            if held == size && crc32fast::hash(&block[HEADER_SIZE..]) == header.payload_checksum {
                self.used += size;
                return Ok(Some((header, &self.buffer[self.used - size + HEADER_SIZE..self.used])));
            }
            if held < size && !block[1..].windows(MARKER.len()).any(|bytes| bytes == MARKER) {
                return Ok(None);
            }
            self.bad_payloads += 1;
            self.skip(if self.bad_payloads > Self::MOST_SEARCHED_PAYLOADS { held } else { 1 });
        }
    }
}
