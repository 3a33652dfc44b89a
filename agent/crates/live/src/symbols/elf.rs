//! Where the code of an ELF file is loaded. It is read for every file that is mapped.

use std::{fs::File, ops::Range};

use ktrail_trace::Name;
use object::{Object, ObjectSegment, ReadCache};

use crate::capture::Mapping;

#[derive(Default)]
pub struct Layout {
    /// Each executable segment's place in the file, and its link-time address.
    segments: Vec<(Range<u64>, u64)>,
    /// The link-time address at which its last segment ends.
    end: u64,
    pub entry: u64,
    pub build_id: Name,
}

impl Layout {
    pub fn read(file: &File) -> Option<Self> {
        let cache = ReadCache::new(file);
        let elf = object::File::parse(&cache).ok()?;
        let segments =
            elf.segments().filter(|segment| segment.permissions().executable()).map(|segment| {
                let (offset, size) = segment.file_range();
                (offset..offset.saturating_add(size), segment.address())
            });
        Some(Self {
            segments: segments.collect(),
            end: elf
                .segments()
                .map(|segment| segment.address().saturating_add(segment.size()))
                .max()?,
            entry: elf.entry(),
            build_id: Name::new(hex_id(elf.build_id().ok().flatten().unwrap_or_default())),
        })
    }

    /// The link-time address of the code at `offset` in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (range, address) = self.segments.iter().find(|segment| segment.0.contains(&offset))?;
        address.checked_add(offset - range.start)
    }

    /// The link-time address of `address`, if that lies in the file whose code `mapping` holds.
    pub fn variable(&self, mapping: &Mapping, address: u64) -> Option<u64> {
        let (range, linked) =
            self.segments.iter().find(|segment| segment.0.end > mapping.offset)?;
        let offset = (address - mapping.start).wrapping_add(mapping.offset);
        Some(offset.wrapping_sub(range.start).wrapping_add(*linked))
            .filter(|linked| *linked < self.end)
    }

    /// Where in the file [`Self::text`] starts.
    pub fn text_offset(&self) -> Option<u64> {
        self.segments.iter().min_by_key(|(_, address)| address).map(|(range, _)| range.start)
    }

    pub fn text(&self) -> Range<u64> {
        let ranges = self
            .segments
            .iter()
            .map(|(range, address)| *address..address.saturating_add(range.end - range.start));
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }
}

/// A build id, as paths and traces have it.
pub fn hex_id(bytes: &[u8]) -> String {
    bytes.iter().take(64).map(|byte| format!("{byte:02x}")).collect()
}
