//! The framing of a .ktr file: its header, and blocks that can be found again after damage.

use std::io::{self, Read, Seek, SeekFrom, Write};

use bytemuck::{Pod, Zeroable};

use super::{MAGIC, Malformed, VERSION};
use crate::Time;

const _: () = assert!(cfg!(target_endian = "little"), "headers are copied as they lie in memory");

/// The first block comes after this many bytes.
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
    pub const DEFINITIONS: u16 = 5;
    pub const INDEX: u16 = 6;
}

pub mod flag {
    /// The stream has no later block in this file.
    pub const LAST: u16 = 1;
    /// The next block goes on with this one's payload.
    pub const CONTINUED: u16 = 2;
    pub const CONTINUATION: u16 = 4;
    /// A reader ignores other flags, but cannot use a payload that has one of these.
    pub const REQUIRED: u16 = 0xff00;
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

/// What stands before each payload. "Blocks" in docs/ktr-format.md gives its members.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[allow(missing_docs, reason = "only the fuzz targets see it")]
pub struct Header {
    pub marker: [u8; 4],
    pub version: u16,
    pub kind: u16,
    pub stored_len: u32,
    pub unpacked_len: u32,
    pub from_ns: u64,
    pub to_ns: u64,
    /// The stream's events before this block, which tells a reader exactly what damage cost.
    pub events_before: u64,
    pub events: u32,
    pub stream: u16,
    pub flags: u16,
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

    /// The header at the start of `bytes`, if it is whole and within the limits.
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
    /// A block that covers no time.
    pub fn instant(kind: u16, at: Time, events_before: u64, payload: &[u8]) -> io::Result<Self> {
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

    pub fn begins_checkpoint(&self) -> bool {
        self.header.kind == kind::CHECKPOINT && self.header.flags & flag::CONTINUATION == 0
    }

    pub fn write(&self, output: &mut impl Write) -> io::Result<()> {
        let header = self.header.sealed(&self.stored);
        output.write_all(&[bytemuck::bytes_of(&header), &self.stored].concat())
    }
}

/// Decompresses one payload at a time.
pub struct Unpacker {
    decompressor: zstd::bulk::Decompressor<'static>,
    payload: Vec<u8>,
}

impl Unpacker {
    pub fn new() -> io::Result<Self> {
        Ok(Self { decompressor: zstd::bulk::Decompressor::new()?, payload: Vec::new() })
    }

    pub fn unpack(&mut self, Block { header, stored }: &Block) -> Result<&[u8], Malformed> {
        self.payload.clear();
        self.payload.reserve(header.unpacked_len as usize);
        let unpacked = self.decompressor.decompress_to_buffer(stored, &mut self.payload);
        let is_usable = header.flags & flag::REQUIRED == 0
            && unpacked.is_ok_and(|len| len == header.unpacked_len as usize);
        is_usable.then_some(&*self.payload).ok_or(Malformed)
    }
}

/// Finds the whole blocks in a stream, holding one at a time.
pub struct Scanner<R> {
    input: R,
    /// None if the input cannot seek.
    seek: Option<fn(&mut R, SeekFrom) -> io::Result<u64>>,
    buffer: Vec<u8>,
    /// How much of `buffer` has been used.
    used: usize,
    /// Where in the stream `buffer` starts.
    base: u64,
    /// Bytes that were part of no whole block, and where the first of them is.
    pub skipped: Option<(u64, u64)>,
    bad_payloads: u32,
}

impl<R: Read + Seek> Scanner<R> {
    /// Offsets count from the start of the input, so it seeks only if that is where it stands.
    pub fn seeking(mut input: R) -> Self {
        let can_seek = input.stream_position().is_ok_and(|offset| offset == 0);
        Self { seek: can_seek.then_some(R::seek), ..Self::new(input) }
    }
}

impl<R: Read> Scanner<R> {
    /// A bad payload is searched for blocks, as bytes may be missing from it. After this many that
    /// stops, so that a crafted file cannot make the search quadratic.
    const MOST_SEARCHED_PAYLOADS: u32 = 64;

    pub fn new(input: R) -> Self {
        let (seek, buffer) = (None, Vec::new());
        Self { input, seek, buffer, used: 0, base: 0, skipped: None, bad_payloads: 0 }
    }

    pub fn can_seek(&self) -> bool {
        self.seek.is_some()
    }

    pub fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let seek = self.seek.ok_or(io::ErrorKind::NotSeekable)?;
        (self.base, self.used) = (seek(&mut self.input, to)?, 0);
        self.buffer.clear();
        Ok(self.base)
    }

    /// The whole block that starts exactly at `offset`, which may be any number.
    pub fn block_at(&mut self, offset: u64) -> io::Result<Option<Block>> {
        if offset >= self.seek(SeekFrom::End(0))? {
            return Ok(None);
        }
        self.seek(SeekFrom::Start(offset))?;
        let Some(header) = Header::parse(self.peek(HEADER_SIZE)?) else { return Ok(None) };
        self.whole(header)
    }

    /// Takes the block that `header`, which comes next, begins, unless its payload is bad.
    fn whole(&mut self, header: Header) -> io::Result<Option<Block>> {
        let size = HEADER_SIZE + header.stored_len as usize;
        let stored = &self.peek(size)?[HEADER_SIZE..];
        let is_whole = HEADER_SIZE + stored.len() == size
            && crc32fast::hash(stored) == header.payload_checksum;
        let block = is_whole.then(|| Block { header, stored: stored.into() });
        self.used += if is_whole { size } else { 0 };
        Ok(block)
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

    /// The next whole block.
    pub fn next(&mut self) -> io::Result<Option<Block>> {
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
            if let Some(block) = self.whole(header)? {
                return Ok(Some(block));
            }
            let size = HEADER_SIZE + header.stored_len as usize;
            let block = self.peek(size)?;
            let held = block.len();
            if held < size && !block[1..].windows(MARKER.len()).any(|bytes| bytes == MARKER) {
                return Ok(None);
            }
            self.bad_payloads += 1;
            self.skip(if self.bad_payloads > Self::MOST_SEARCHED_PAYLOADS { held } else { 1 });
        }
    }
}
