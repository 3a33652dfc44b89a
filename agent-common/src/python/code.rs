//! CPython's code objects, and the records that copy them.

use bytemuck::{Pod, Zeroable};

use super::{Layout, Memory};
use crate::record::Head;

/// Offsets in strings and `bytes` that are the same in every version.
const LENGTH: u16 = 16;
const STRING_STATE: u16 = 32;
const BYTES_HEADER: u16 = 32;

/// The contents of a string or of a `bytes`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Span {
    pub address: u64,
    /// In bytes.
    pub len: u32,
    /// The bytes of each character: 1 for Latin-1, 2 or 4.
    pub width: u32,
}

impl Span {
    #[inline(always)]
    fn of_string(memory: &impl Memory, layout: &Layout, string: u64) -> Option<Self> {
        const COMPACT: u32 = 1 << 5;
        const ASCII: u32 = 1 << 6;
        let state: u32 = memory.member(string, STRING_STATE)?;
        let header = if state & ASCII != 0 { layout.ascii_header } else { layout.unicode_header };
        let width = state >> 2 & 7;
        let len = memory.member::<u32>(string, LENGTH)?.wrapping_mul(width);
        // Only an instance of a subclass of `str` keeps its characters elsewhere.
        (state & COMPACT != 0).then_some(Self {
            address: string.wrapping_add(header.into()),
            len,
            width,
        })
    }

    #[inline(always)]
    fn of_bytes(memory: &impl Memory, bytes: u64) -> Option<Self> {
        let len = memory.member(bytes, LENGTH)?;
        Some(Self { address: bytes.wrapping_add(BYTES_HEADER.into()), len, width: 1 })
    }

    /// Of its length and its last bytes. Those of a short span include the end of its header.
    #[inline(always)]
    fn digest(self, memory: &impl Memory) -> Option<u64> {
        let end = self.address.wrapping_add(self.len.into());
        let [a, b, c]: [u64; 3] = memory.read(end.wrapping_sub(24))?;
        Some(mix(mix(mix(self.len.into(), a), b), c))
    }
}

#[inline(always)]
pub fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(29) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The parts of a code object that name its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Name,
    File,
    LineTable,
}

/// A code object in a process.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub layout: &'a Layout,
    pub address: u64,
}

impl Code<'_> {
    #[inline(always)]
    fn pointer(self, memory: &impl Memory, part: Part) -> Option<u64> {
        let Layout { name, file, line_table, .. } = *self.layout;
        let offset = match part {
            Part::Name => name,
            Part::File => file,
            Part::LineTable => line_table,
        };
        memory.member(self.address, offset)
    }

    #[inline(always)]
    fn span_at(self, memory: &impl Memory, part: Part, pointer: u64) -> Option<Span> {
        match part {
            Part::LineTable => Span::of_bytes(memory, pointer),
            Part::Name | Part::File => Span::of_string(memory, self.layout, pointer),
        }
    }

    #[inline(always)]
    pub fn span(self, memory: &impl Memory, part: Part) -> Option<Span> {
        self.span_at(memory, part, self.pointer(memory, part)?)
    }

    #[inline(always)]
    pub fn start(self, memory: &impl Memory) -> Option<CodeStart> {
        let line = memory.member(self.address, self.layout.first_line)?;
        let units: i32 = match self.layout.minor {
            ..=10 => -1,
            _ => memory.member(self.address, self.layout.first_traceable)?,
        };
        Some(CodeStart { line, traceable: units.wrapping_mul(2) })
    }

    /// One part's address, and the digest of its contents, which is 0 if they cannot be read.
    #[inline(always)]
    pub fn part_print(self, memory: &impl Memory, part: Part) -> Fingerprint {
        let pointer = self.pointer(memory, part).unwrap_or(0);
        let digest = self.span_at(memory, part, pointer).and_then(|span| span.digest(memory));
        Fingerprint(mix(0, pointer) & !CONTENTS | digest.map_or(0, |digest| digest >> 32 | 1))
    }

    /// `part_print` calls [`Self::part_print`], so that a probe can have that verified only once.
    #[inline(always)]
    pub fn fingerprint(
        self,
        memory: &impl Memory,
        part_print: impl Fn(Part) -> Fingerprint,
    ) -> Fingerprint {
        let line = memory.member::<u32>(self.address, self.layout.first_line).unwrap_or(0);
        let (mut places, mut contents) = (mix(mix(0, self.address), line.into()), 0);
        let mut is_readable = true;
        for part in [Part::Name, Part::File, Part::LineTable] {
            let print = part_print(part).0;
            places = mix(places, print >> 32);
            contents = mix(contents, print & CONTENTS);
            is_readable &= print & CONTENTS != 0;
        }
        Fingerprint(places & !CONTENTS | if is_readable { contents >> 32 | 1 } else { 0 })
    }
}

const CONTENTS: u64 = u32::MAX as u64;

/// Tells a code object from others that have had its address, as code that `exec` makes soon does.
///
/// The high half is of the addresses of its parts. The low half is of their contents, or 0 if those
/// are on a page that is not in memory, which a probe cannot read.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    /// Whether a `later` reading found the same object.
    pub fn matches(self, later: Self) -> bool {
        self == later || self.0 == later.0 & !CONTENTS
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeStart {
    pub line: i32,
    /// A frame at an earlier position is still being set up, and Python's tracebacks leave it out.
    pub traceable: i32,
}

/// The most bytes of each part that a probe copies. The agent reads larger ones from outside.
pub const NAME_LIMIT: usize = 256;
pub const FILE_LIMIT: usize = 512;
pub const LINE_TABLE_LIMIT: usize = 16 << 10;

/// A copy of a code object, which may be freed before the agent could read it. The line table
/// follows it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeRecord {
    pub head: Head,
    pub pid: u32,
    pub minor: u32,
    pub fingerprint: Fingerprint,
    pub start: CodeStart,
    /// In the order of [`Part`]. The width is 0 for a part that was not copied.
    pub spans: [Span; 3],
    pub name: [u8; NAME_LIMIT],
    pub file: [u8; FILE_LIMIT],
}
