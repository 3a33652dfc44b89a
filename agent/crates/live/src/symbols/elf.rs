//! What unwinding needs of an ELF file. It is read and not mapped, and any part may be missing.

use std::{fs::File, ops::Range};

use ktrail_trace::Name;
use object::{Object, ObjectSection, ObjectSegment, ReadCache};

use crate::capture::{Mapping, Pieces};

/// Larger unwind tables are taken for corrupt.
const LARGEST_TABLE: u64 = 96 << 20;

#[derive(Default)]
pub struct Layout {
    /// Each executable segment's place in the file, and its link-time address.
    segments: Vec<(Range<u64>, u64)>,
    /// The link-time address at which its last segment ends.
    end: u64,
    pub entry: u64,
    pub build_id: Name,
    pub debug_bytes: u64,
    /// The size of its symbol tables, without their strings.
    pub symbol_bytes: u64,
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
        let debug = elf
            .sections()
            .filter(|section| section.name().is_ok_and(|name| name.starts_with(".debug_")));
        Some(Self {
            segments: segments.collect(),
            end: elf
                .segments()
                .map(|segment| segment.address().saturating_add(segment.size()))
                .max()?,
            entry: elf.entry(),
            build_id: Name::new(build_id(&elf)),
            symbol_bytes: [".symtab", ".dynsym"]
                .into_iter()
                .filter_map(|name| elf.section_by_name(name))
                .fold(0, |sum, section| section.size().saturating_add(sum)),
            debug_bytes: debug
                .flat_map(|section| section.compressed_file_range())
                .fold(0, |sum, range| range.uncompressed_size.saturating_add(sum)),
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

/// In hex; empty if it has none.
pub fn build_id<'a>(elf: &impl Object<'a>) -> String {
    let bytes = elf.build_id().ok().flatten().unwrap_or_default();
    bytes.iter().take(64).map(|byte| format!("{byte:02x}")).collect()
}

fn table<'a>(section: &impl ObjectSection<'a>) -> Option<Vec<u8>> {
    section
        .compressed_file_range()
        .ok()
        .filter(|range| range.uncompressed_size <= LARGEST_TABLE)?;
    Some(section.uncompressed_data().ok()?.into_owned())
}

pub fn pieces(file: &File) -> Option<Pieces> {
    let cache = ReadCache::new(file);
    let elf = object::File::parse(&cache).ok().filter(Object::is_64)?;
    let section = elf.section_by_name(".eh_frame")?;
    Pieces::parse(&table(&section)?, section.address())
}

pub fn unwind_tables(file: &File) -> Option<framehop::ExplicitModuleSectionInfo<Vec<u8>>> {
    let cache = ReadCache::new(file);
    let elf = object::File::parse(&cache)
        .ok()
        .filter(|elf| elf.architecture() == object::Architecture::X86_64)?;
    let section = |name| elf.section_by_name(name);
    let range = |name| {
        section(name)
            .map(|section| section.address()..section.address().saturating_add(section.size()))
    };
    let data = |name| table(&section(name)?);
    let eh_frame = data(".eh_frame");
    Some(framehop::ExplicitModuleSectionInfo {
        text_svma: range(".text"),
        got_svma: range(".got"),
        eh_frame_svma: range(".eh_frame"),
        eh_frame_hdr_svma: range(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        debug_frame: eh_frame.is_none().then(|| data(".debug_frame")).flatten(),
        eh_frame,
        ..Default::default()
    })
}
