//! Lines and inlining from DWARF, wherever its parts are kept.

// addr2line takes its DWARF in an `Arc`, though one thread has it.
#![allow(clippy::arc_with_non_send_sync)]

use std::{ffi::OsStr, fs::File, os::unix::ffi::OsStrExt, path::Path, rc::Rc, sync::Arc};

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use foldhash::HashMap;
use gimli::{DwarfPackage, EndianReader, LittleEndian, SectionId, UnitRef};

use crate::{
    Frame, MAX_INLINED,
    demangle::{demangled, is_mangled},
    image::{Bytes, Image, MAX_UNPACKED, Section},
    scopes::{self, Scopes},
};

/// A file with more of the DWARF that is needed here gives only its symbols. So does one with over
/// [`MAX_UNPACKED`] in compressed sections, which would take seconds to unpack.
const MAX_MAPPED: u64 = 4 << 30;
/// Once units of this size have been parsed, all are dropped and parsed again as they are needed.
const MAX_PARSED: usize = 192 << 20;
/// Code that the linker has dropped is described as if it were at address 0, so a large function
/// overlaps the first real ones. It is taken to reach no further than this.
const MAX_DROPPED: u64 = 1 << 20;

pub type Reader = EndianReader<LittleEndian, Bytes>;

/// Opens a `.dwo` file by the path that the compiler gave it.
pub type OpenSplit = Box<dyn Fn(&Path) -> Vec<File>>;

pub struct Dwarf {
    sections: Arc<gimli::Dwarf<Reader>>,
    package: Option<DwarfPackage<Reader>>,
    /// The address at which the program's code starts.
    code_start: u64,
    context: Context<Reader>,
    scopes: Scopes,
    /// The units that have been parsed. Each has the end of the dropped code that it describes,
    /// once that has been needed.
    parsed: HashMap<scopes::EntryId, Option<u64>>,
    parsed_bytes: usize,
    /// The size of the sections that are in use.
    pub bytes: usize,
}

/// What DWARF says of an address.
pub struct Description {
    /// Innermost first. The last has an empty name if only its line is known.
    pub frames: Vec<Frame>,
    /// Whether the name of the last frame was mangled, and so has its scope.
    pub has_linkage_name: bool,
}

/// Variables' locations and macros are much of DWARF, and say nothing about functions.
fn is_needed(id: SectionId) -> bool {
    use SectionId::*;
    !matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)
}

/// Loads the sections of one file, within the limits on size.
struct Loader<'a> {
    image: &'a Image,
    name: fn(SectionId) -> Option<&'static str>,
    load: fn(&Image, &Section) -> Option<Bytes>,
}

impl Loader<'_> {
    fn section(&self, id: SectionId) -> Option<&Section> {
        self.image.section((self.name)(id)?)
    }

    /// The size of the sections, or None if they are too large.
    fn size(&self) -> Option<u64> {
        let (mut size, mut packed) = (0u64, 0u64);
        // A first pass, which loads nothing, learns which sections gimli asks for.
        _ = gimli::DwarfSections::load(|id| {
            self.section(id).into_iter().for_each(|section| {
                size = size.saturating_add(section.size());
                packed = packed.saturating_add(section.size() * u64::from(section.is_compressed()));
            });
            Ok::<_, ()>(())
        });
        (size <= MAX_MAPPED && packed <= MAX_UNPACKED).then_some(size)
    }

    fn reader(&self, id: SectionId) -> gimli::Result<Reader> {
        let bytes = self.section(id).and_then(|section| (self.load)(self.image, section));
        Ok(Reader::new(bytes.unwrap_or_default(), LittleEndian))
    }

    fn dwarf(&self, total: &mut usize) -> Option<gimli::Dwarf<Reader>> {
        *total += self.size()? as usize;
        gimli::Dwarf::load(|id| self.reader(id)).ok()
    }
}

impl Dwarf {
    pub fn read(
        image: &Image,
        supplement: Option<&Rc<Image>>,
        package: Option<&Rc<Image>>,
    ) -> Option<Self> {
        let whole = |image| Loader {
            image,
            name: |id| Some(id.name()).filter(|_| is_needed(id)),
            load: Image::load,
        };
        let mut bytes = 0;
        let mut sections = whole(image).dwarf(&mut bytes)?;
        sections.sup = supplement.and_then(|image| whole(image).dwarf(&mut bytes)).map(Arc::new);
        let package = package.and_then(|image| {
            // gimli takes each unit's share of every section, so none can be left out.
            let loader = Loader { image, name: SectionId::dwo_name, load: Image::load };
            bytes += loader.size()? as usize;
            let empty = Reader::new(Bytes::default(), LittleEndian);
            DwarfPackage::load(|id| loader.reader(id), empty).ok()
        });
        let (sections, code) =
            (Arc::new(sections), image.sections().iter().filter(|it| it.is_code));
        Some(Self {
            context: Context::from_arc_dwarf(sections.clone()).ok()?,
            sections,
            package,
            code_start: code.map(|section| section.addresses.start).min()?,
            scopes: Scopes::default(),
            parsed: HashMap::default(),
            parsed_bytes: 0,
            bytes,
        })
    }

    pub fn describe(&mut self, address: u64, open: &OpenSplit) -> Option<Description> {
        if self.parsed_bytes > MAX_PARSED {
            self.context = Context::from_arc_dwarf(self.sections.clone()).ok()?;
            (self.parsed, self.scopes, self.parsed_bytes) = Default::default();
        }
        let mut lookup = self.context.find_dwarf_and_unit(address);
        let unit = loop {
            match lookup {
                LookupResult::Output(unit) => break unit?,
                LookupResult::Load { load, continuation } => {
                    let split =
                        split_unit(self.package.as_ref(), &load, open, &mut self.parsed_bytes);
                    lookup = continuation.resume(split.map(Arc::new));
                }
            }
        };
        let id = scopes::entry_id(unit, gimli::UnitOffset(0));
        let dropped = self.parsed.entry(id).or_insert_with(|| {
            self.parsed_bytes += unit.header.length_including_self();
            None
        });
        let find_dropped = || dropped_end(unit, self.code_start).unwrap_or(0);
        if address < MAX_DROPPED && address < *dropped.get_or_insert_with(find_dropped) {
            return None;
        }
        let mut found = self.context.find_frames(address).skip_all_loads().ok()?;
        let (mut frames, mut has_linkage_name) = (Vec::new(), false);
        while let Some(frame) = found.next().ok()? {
            let name = frame.function.as_ref().map_or(&[][..], |it| it.name.bytes());
            has_linkage_name = is_mangled(name);
            let may_have_scope = frame.function.as_ref().is_some_and(|it| has_scopes(it.language));
            let entry = frame.dw_die_offset.filter(|_| may_have_scope && !has_linkage_name);
            let scoped = entry.and_then(|entry| self.scopes.name(unit, entry));
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: scoped.unwrap_or_else(|| demangled(name)),
                file: location.and_then(|it| it.file).unwrap_or_default().into(),
                line: location.and_then(|it| it.line).unwrap_or(0),
            });
        }
        // A name is missing if the supplement is. What was inlined there would gain a false caller.
        let inlined = &frames[..frames.len().checked_sub(1)?];
        let unnamed = inlined.iter().rposition(|frame| frame.function.is_empty());
        let skipped = unnamed.map_or(0, |at| at + 1).max(inlined.len().saturating_sub(MAX_INLINED));
        Some(Description { frames: frames.split_off(skipped), has_linkage_name })
    }
}

/// The language of a split unit is unknown here.
fn has_scopes(language: Option<gimli::DwLang>) -> bool {
    use gimli::{DW_LANG_C, DW_LANG_C11, DW_LANG_C17, DW_LANG_C89, DW_LANG_C99, DW_LANG_Go};
    let flat = [DW_LANG_C, DW_LANG_C89, DW_LANG_C99, DW_LANG_C11, DW_LANG_C17, DW_LANG_Go];
    language.is_none_or(|it| !flat.contains(&it) && it != gimli::DW_LANG_Mips_Assembler)
}

/// The part of a unit that `-gsplit-dwarf` has left in a `.dwo` file, or that is in a package.
fn split_unit(
    package: Option<&DwarfPackage<Reader>>,
    load: &SplitDwarfLoad<Reader>,
    open: &OpenSplit,
    bytes: &mut usize,
) -> Option<gimli::Dwarf<Reader>> {
    if let Some(unit) = package.and_then(|it| it.find_cu(load.dwo_id, &load.parent).ok()?) {
        return Some(unit);
    }
    let folder = OsStr::from_bytes(load.comp_dir.as_ref().map_or(&[][..], |it| it.bytes()));
    let path = Path::new(folder).join(OsStr::from_bytes(load.path.as_ref()?.bytes()));
    open(&path).iter().find_map(|file| {
        let image = Image::open(file)?;
        let loader = Loader { image: &image, name: SectionId::dwo_name, load: Image::copy };
        let mut split = loader.dwarf(bytes)?;
        split.make_dwo(&load.parent);
        let id = split.unit(split.units().next().ok()??).ok()?.dwo_id?;
        (id == load.dwo_id).then_some(split)
    })
}

/// Where the dropped functions of a unit end, if they were where its DWARF says.
fn dropped_end(unit: UnitRef<Reader>, code_start: u64) -> Option<u64> {
    let (mut entries, mut end) = (unit.entries_raw(None).ok()?, 0);
    while !entries.is_empty() {
        let offset = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
        let attributes = abbreviation.attributes();
        entries.skip_attributes(attributes).ok()?;
        if abbreviation.tag() == gimli::DW_TAG_subprogram
            && attributes
                .iter()
                .any(|it| matches!(it.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges))
            && let Ok(mut ranges) = unit.entry(offset).and_then(|entry| unit.die_ranges(&entry))
        {
            while let Ok(Some(range)) = ranges.next() {
                end = end.max(if range.begin < code_start { range.end } else { 0 });
            }
        }
    }
    Some(end)
}
