//! One ELF file: its sections, however they are compressed, and its links to other files.

use std::{
    cell::Cell,
    ffi::OsStr,
    fmt,
    fs::File,
    io::{self, BufReader, Read},
    ops::{Deref, Range},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::PathBuf,
    rc::Rc,
};

use gimli::{EndianSlice, LittleEndian, Reader as _};
use object::{
    CompressedFileRange, CompressionFormat, Object, ObjectSection, ObjectSegment, ReadCache,
    ReadRef, SectionFlags, elf,
};

/// Larger sections are mapped, so that only the pages in use take time and memory. Smaller ones
/// are read, since a mapping faults if its file is truncated.
const MAX_READ: u64 = 16 << 20;
/// The most that a section may take once it is unpacked.
pub const MAX_UNPACKED: u64 = 255 << 20;
const MAX_MINI_DEBUG_INFO: u64 = 64 << 20;
/// Enough for the dictionary of `xz -9`.
const MAX_XZ_KB: u32 = 80 << 10;

/// A section's contents. Clones share them.
#[derive(Clone)]
pub struct Bytes(Rc<dyn Deref<Target = [u8]>>);

impl Default for Bytes {
    fn default() -> Self {
        Self(Rc::new(Vec::new()))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.len())
    }
}

// SAFETY: the bytes are in a `Vec` or a mapping behind the `Rc`, where they stay until it is dropped.
unsafe impl gimli::StableDeref for Bytes {}
// SAFETY: a clone of the `Rc` has the same bytes.
unsafe impl gimli::CloneStableDeref for Bytes {}

pub struct Section {
    /// `.zdebug_info` is called `.debug_info` here, and so on.
    pub name: String,
    /// Where it is loaded.
    pub addresses: Range<u64>,
    pub is_code: bool,
    stored: CompressedFileRange,
}

impl Section {
    /// Its size once it is unpacked.
    pub fn size(&self) -> u64 {
        self.stored.uncompressed_size
    }

    pub fn is_compressed(&self) -> bool {
        self.stored.format != CompressionFormat::None
    }
}

/// Names another file, and what tells the right one from a stale one.
pub struct Link<Check> {
    pub path: PathBuf,
    pub check: Check,
}

enum Source {
    File { file: File, len: u64, is_mapped: Cell<bool> },
    Memory(Vec<u8>),
}

pub struct Image {
    source: Source,
    /// By index, less one: the null section is left out.
    sections: Vec<Section>,
    /// The loaded addresses that the file has bytes for, with their offset in it.
    segments: Vec<(Range<u64>, u64)>,
    /// The addresses from the first executable segment to the last.
    pub(crate) code: Range<u64>,
    pub(crate) is_64: bool,
    /// Its code is for this machine's architecture, at 64 bits.
    pub(crate) is_native: bool,
    /// Empty if it has none.
    pub build_id: Vec<u8>,
}

impl Image {
    /// Reads the headers, and keeps a duplicate of the descriptor.
    pub fn open(file: &File) -> Option<Self> {
        let (len, is_mapped) = (file.metadata().ok()?.len(), Cell::new(false));
        let source = Source::File { file: file.try_clone().ok()?, len, is_mapped };
        Some(Self { source, ..Self::headers(&ReadCache::new(file))? })
    }

    fn headers<'a>(data: impl ReadRef<'a>) -> Option<Self> {
        let elf = object::File::parse(data).ok()?;
        let span = |start: u64, size| start..start.saturating_add(size);
        let sections = elf.sections().map(|section| Section {
            name: section.name().unwrap_or_default().replacen(".zdebug_", ".debug_", 1),
            addresses: span(section.address(), section.size()),
            is_code: matches!(section.flags(), SectionFlags::Elf { sh_flags }
                if sh_flags & u64::from(elf::SHF_EXECINSTR) != 0),
            stored: section.compressed_file_range().unwrap_or(CompressedFileRange::none(None)),
        });
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (span(segment.address(), size), offset)
        });
        let code = elf.segments().filter(|segment| segment.permissions().executable());
        Some(Self {
            source: Source::Memory(Vec::new()),
            sections: sections.collect(),
            segments: segments.collect(),
            code: code
                .map(|segment| span(segment.address(), segment.size()))
                .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
                .unwrap_or_default(),
            is_64: elf.is_64(),
            is_native: elf.architecture() == crate::arch::MACHINE,
            build_id: elf.build_id().ok().flatten().unwrap_or_default().to_vec(),
        })
    }

    /// The file in `.gnu_debugdata`, in which Fedora and RHEL keep the symbols that they strip.
    pub(crate) fn mini_debug_info(&self) -> Option<Self> {
        let (packed, mut bytes) = (self.contents(".gnu_debugdata")?, Vec::new());
        let reader = lzma_rust2::XzReader::new_mem_limit(&packed[..], true, MAX_XZ_KB);
        reader.take(MAX_MINI_DEBUG_INFO).read_to_end(&mut bytes).ok()?;
        let headers = Self::headers(&bytes[..])?;
        Some(Self { source: Source::Memory(bytes), ..headers })
    }

    /// The separate debug file, with its CRC-32.
    pub fn debug_link(&self) -> Option<Link<u32>> {
        let bytes = self.contents(".gnu_debuglink")?;
        let path = crate::string_at(&bytes, 0)?;
        let check = bytes.get((path.len() + 1).next_multiple_of(4)..)?.first_chunk()?;
        Some(Link { path: OsStr::from_bytes(path).into(), check: u32::from_le_bytes(*check) })
    }

    /// The file to which dwz moved the DWARF that this one shares with others, with its id.
    pub fn supplement_link(&self) -> Option<Link<Vec<u8>>> {
        let Some(bytes) = self.contents(".gnu_debugaltlink") else { return self.debug_sup(false) };
        let path = crate::string_at(&bytes, 0)?;
        Some(Link { path: OsStr::from_bytes(path).into(), check: bytes[path.len() + 1..].into() })
    }

    pub(crate) fn is_supplement_of(&self, other: &Self) -> bool {
        let own = self.debug_sup(true).map_or(self.build_id.clone(), |link| link.check);
        other.supplement_link().is_some_and(|link| link.check == own)
    }

    /// DWARF 5's form of the link, which both files have.
    fn debug_sup(&self, is_supplement: bool) -> Option<Link<Vec<u8>>> {
        let bytes = self.contents(".debug_sup")?;
        let mut rest = EndianSlice::new(bytes.get(2..)?, LittleEndian);
        rest.read_u8().ok().filter(|flag| *flag == u8::from(is_supplement))?;
        let path = OsStr::from_bytes(rest.read_null_terminated_slice().ok()?.slice()).into();
        let len = rest.read_uleb128().ok()?;
        Some(Link { path, check: rest.get(..len as usize)?.into() })
    }

    pub fn has_dwarf(&self) -> bool {
        self.section(".debug_info").is_some()
    }

    pub(crate) fn sections(&self) -> &[Section] {
        &self.sections
    }

    pub(crate) fn section_by_index(&self, index: u16) -> Option<&Section> {
        self.sections.get(usize::from(index).checked_sub(1)?).filter(|_| index < elf::SHN_LORESERVE)
    }

    /// None too if the file does not have its contents.
    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && section.size() > 0)
    }

    /// The result may be a mapping, which is safe to use only while [`Self::is_intact`].
    pub(crate) fn contents(&self, name: &str) -> Option<Bytes> {
        self.load(self.section(name)?)
    }

    /// As [`Self::contents`].
    pub(crate) fn load(&self, section: &Section) -> Option<Bytes> {
        let (offset, size) = (section.stored.offset, section.size());
        match &self.source {
            Source::File { file, len, is_mapped }
                if size > MAX_READ && !section.is_compressed() =>
            {
                offset.checked_add(size).filter(|end| end <= len && self.is_intact())?;
                is_mapped.set(true);
                let mut options = memmap2::MmapOptions::new();
                // SAFETY: the range is within the file, and `is_intact` is asked before each use.
                let map = unsafe { options.offset(offset).len(size as usize).map(file) };
                Some(Bytes(Rc::new(map.ok()?)))
            }
            _ => self.copy(section),
        }
    }

    /// The contents, in memory of their own.
    pub(crate) fn copy(&self, section: &Section) -> Option<Bytes> {
        let CompressedFileRange { format, offset, compressed_size, uncompressed_size: size } =
            section.stored;
        offset.checked_add(compressed_size).filter(|end| *end <= self.len())?;
        let stored = BufReader::with_capacity(64 << 10, Cursor(self, offset).take(compressed_size));
        let mut reader: Box<dyn Read> = match format {
            _ if size > MAX_UNPACKED => return None,
            CompressionFormat::None => Box::new(stored),
            CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(stored)),
            CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(stored).ok()?),
            _ => return None,
        };
        let mut bytes = vec![0; size as usize];
        reader.read_exact(&mut bytes).ok()?;
        Some(Bytes(Rc::new(bytes)))
    }

    /// False once a file with mapped sections has another length, since they may then fault.
    pub(crate) fn is_intact(&self) -> bool {
        match &self.source {
            Source::File { file, len, is_mapped } if is_mapped.get() => {
                file.metadata().is_ok_and(|now| now.len() == *len)
            }
            _ => true,
        }
    }

    /// The bytes that are loaded at `address`, with zeroes past the end of the file.
    pub(crate) fn loaded<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let (range, offset) = self.segments.iter().find(|it| it.0.contains(&address))?;
        let mut bytes = [0; N];
        let cursor = Cursor(self, offset.checked_add(address - range.start)?);
        io::copy(&mut cursor.take(N as u64), &mut &mut bytes[..]).ok()?;
        Some(bytes)
    }

    fn len(&self) -> u64 {
        match &self.source {
            Source::File { len, .. } => *len,
            Source::Memory(bytes) => bytes.len() as u64,
        }
    }
}

/// Reads from an offset of its own, since other threads share the descriptor's.
struct Cursor<'a>(&'a Image, u64);

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match &self.0.source {
            Source::File { file, .. } => file.read_at(buffer, self.1)?,
            Source::Memory(bytes) => {
                Read::read(&mut bytes.get(self.1 as usize..).unwrap_or(&[]), buffer)?
            }
        };
        self.1 += len as u64;
        Ok(len)
    }
}
