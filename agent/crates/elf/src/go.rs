//! The table of functions that the runtime of Go 1.18 and later keeps for its own tracebacks.
//!
//! It survives stripping, and has names, lines, inlining and the size of each frame. The layouts
//! are those of `pcHeader`, `_func`, `inlinedCall` and `moduledata` in Go's `runtime` package.

use gimli::{EndianSlice, LittleEndian, Reader};

use crate::{
    Frame, MAX_INLINED,
    arch::{FP, IP, LINK, QUANTUM, SP},
    image::{Bytes, Image, MAX_UNPACKED},
    rule::Rule,
    string_at,
};

/// A header's first bytes, for a machine with 8-byte pointers.
const MAGIC_1_18: &[u8; 8] = &[0xf0, 0xff, 0xff, 0xff, 0, 0, QUANTUM, 8];
const MAGIC_1_20: &[u8; 8] = &[0xf1, 0xff, 0xff, 0xff, 0, 0, QUANTUM, 8];
/// An external linker merges the table of a position-independent program into the last of these.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
const MODULE_SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];

/// Indexes of words in `moduledata`.
const MODULE_TEXT: usize = 22;
const MODULE_GOFUNC_1_18: usize = 38;
const MODULE_GOFUNC_1_20: usize = 40;

/// Offsets in `_func`.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const PCDATA_COUNT: usize = 28;
const UNIT: usize = 32;
/// The indexes of `PCDATA_InlTreeIndex` and `FUNCDATA_InlTree`.
const INLINE_INDEXES: usize = 2;
const INLINE_TREE: usize = 3;
/// `FuncFlagSPWrite` and `FuncFlagAsm`.
const WRITES_SP: u8 = 2;
const ASSEMBLY: u8 = 4;
/// A function makes its frame within this many bytes of code.
const PROLOGUE: u32 = 64;

/// What the table says of the frame at an instruction.
#[derive(Clone, Copy)]
pub struct GoFrame {
    /// How far the function has lowered the stack pointer.
    size: u32,
    /// How far below the caller's stack pointer it has saved a link register.
    link_depth: u32,
    /// The function moves the stack pointer in a way that `size` does not follow.
    pub writes_sp: bool,
}

impl GoFrame {
    /// Go sets the frame pointer in every function that has a frame.
    pub fn has_frame_pointer(self) -> bool {
        self.size > 0
    }

    pub fn rule(self) -> Rule {
        let (size, link) = (i64::from(self.size), -i64::from(self.link_depth));
        let rule = match LINK {
            _ if size == 0 => Rule::with_pushed(0),
            // The frame pointer is saved below the link register.
            Some(_) => Rule::saving(SP, size, &[(IP, link), (FP, link - 8)]),
            None => Rule::saving(SP, size + 8, &[(IP, -8), (FP, -16)]),
        };
        rule.saving_others()
    }
}

pub struct GoTable {
    bytes: Bytes,
    is_1_18: bool,
    count: usize,
    /// The address that functions' entries count from.
    text: u64,
    /// The address that the offsets of functions' data count from, if it was found.
    function_data: Option<u64>,
    /// These five are offsets in `bytes`.
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.as_chunks().0.get(index)?))
}

impl GoTable {
    pub fn read(image: &Image) -> Option<Self> {
        [".go.buildinfo", ".gopclntab"].into_iter().find_map(|name| image.section(name))?;
        let section = TABLE_SECTIONS.into_iter().find_map(|name| image.section(name))?;
        let bytes = image.load(Some(section).filter(|it| it.size() <= MAX_UNPACKED)?)?;
        let is_magic = |word| word == MAGIC_1_18 || word == MAGIC_1_20;
        let start = 8 * bytes.as_chunks().0.iter().position(is_magic)?;
        let (header, address) =
            (&bytes[start..], section.addresses.start.checked_add(start as u64)?);
        let offset = |index| Some(start + u32::try_from(word(header, index)?).ok()? as usize);
        let is_1_18 = header.starts_with(MAGIC_1_18);
        let module = module(image, [address, address.checked_add(word(header, 4)?)?]);
        let of_module = |index| word(module.as_ref()?, index);
        Some(Self {
            is_1_18,
            count: u32::try_from(word(header, 1)?).ok()? as usize,
            // The header lacks this from Go 1.26 on.
            text: of_module(MODULE_TEXT).or(word(header, 3)).filter(|text| *text != 0)?,
            function_data: of_module(if is_1_18 { MODULE_GOFUNC_1_18 } else { MODULE_GOFUNC_1_20 }),
            names: offset(4)?,
            units: offset(5)?,
            files: offset(6)?,
            values: offset(7)?,
            functions: offset(8)?,
            bytes,
        })
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        let (function, pc) = self.function(address)?;
        let size = function.value(FRAME_SIZES, pc)?;
        let flags = function.record.get(function.size() - 3)?;
        // A prologue saves the link register at the stack pointer, which assembly may lower again.
        let mut sizes = (0..pc.min(PROLOGUE)).filter_map(|pc| function.value(FRAME_SIZES, pc));
        let link_depth = match flags & ASSEMBLY {
            _ if LINK.is_none() => size,
            0 => size,
            // C calls Go through this, which has no prologue.
            _ if self.name(u32_at(function.record, NAME)?)? == "crosscall2" => 8,
            _ => sizes.find(|it| *it > 0).map_or(size, |first| first.min(size)),
        };
        Some(GoFrame { size, link_depth, writes_sp: flags & WRITES_SP != 0 })
    }

    /// Innermost first.
    pub fn frames(&self, image: &Image, address: u64) -> Option<Vec<Frame>> {
        let (function, pc) = self.function(address)?;
        // The padding after a function has no frame size, and nor has C code.
        function.value(FRAME_SIZES, pc)?;
        let name = self.name(u32_at(function.record, NAME)?)?;
        // The line may be one of an inlined function, so it goes if the inlining is unknown.
        let bare = || vec![Frame { function: name.clone(), ..Frame::default() }];
        Some(function.frames(image, &name, pc).unwrap_or_else(bare))
    }

    /// With the offset of `address` in it.
    fn function(&self, address: u64) -> Option<(Function<'_>, u32)> {
        let offset = u32::try_from(address.checked_sub(self.text)?).ok()?;
        let table = self.bytes.get(self.functions..)?;
        // Each entry has the offsets of a function's code and of its record.
        let entries = table.as_chunks::<8>().0.get(..self.count)?;
        let after = entries.partition_point(|entry| u32_at(entry, 0) <= Some(offset));
        let entry = entries[..after].last()?;
        let record = table.get(u32_at(entry, 4)? as usize..)?;
        Some((Function { table: self, record }, offset.checked_sub(u32_at(entry, 0)?)?))
    }

    fn name(&self, offset: u32) -> Option<String> {
        let at = self.names + offset as usize;
        let starts_a_name = offset == 0 || self.bytes.get(at - 1) == Some(&0);
        let name = string_at(self.bytes.get(..self.units)?, at).filter(|it| !it.is_empty())?;
        starts_a_name.then(|| String::from_utf8_lossy(name).into_owned())
    }
}

/// The runtime's `moduledata`, which starts with pointers to the header and to its names.
fn module(image: &Image, first_words: [u64; 2]) -> Option<Vec<u8>> {
    let wanted = first_words.map(u64::to_le_bytes);
    MODULE_SECTIONS.into_iter().find_map(|name| {
        let bytes = image.load(image.section(name).filter(|it| it.size() <= MAX_UNPACKED)?)?;
        let words = bytes.as_chunks::<8>().0;
        let start = words.windows(2).position(|pair| pair == wanted)?;
        Some(words.get(start..=start + MODULE_GOFUNC_1_20)?.concat())
    })
}

struct Function<'a> {
    table: &'a GoTable,
    /// Its `_func`, and all that follows.
    record: &'a [u8],
}

impl Function<'_> {
    /// The size of `_func`, which the offsets of its tables and then of its data follow.
    fn size(&self) -> usize {
        if self.table.is_1_18 { 40 } else { 44 }
    }

    /// The value at `pc` in the table whose offset is at `member`. None if it is negative.
    fn value(&self, member: usize, pc: u32) -> Option<u32> {
        let offset = u32_at(self.record, member).filter(|offset| *offset != 0)?;
        let bytes = self.table.bytes.get(self.table.values + offset as usize..)?;
        let mut steps = EndianSlice::new(bytes, LittleEndian);
        let (mut value, mut end) = (-1i32, 0u32);
        // Each step has a change of the value, in zigzag form, and the length of code that has it.
        while end <= pc {
            let change = steps.read_uleb128_u32().ok().filter(|it| *it != 0 || end == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            end = end.checked_add(steps.read_uleb128_u32().ok()?.checked_mul(QUANTUM.into())?)?;
        }
        value.try_into().ok()
    }

    fn frames(&self, image: &Image, name: &str, mut pc: u32) -> Option<Vec<Frame>> {
        let pcdata_count = u32_at(self.record, PCDATA_COUNT)? as usize;
        let mut frames = Vec::new();
        while pcdata_count > INLINE_INDEXES
            && let Some(index) = self.value(self.size() + 4 * INLINE_INDEXES, pc)
        {
            let data_count = usize::from(*self.record.get(self.size() - 1)?);
            let tree = u32_at(self.record, self.size() + 4 * (pcdata_count + INLINE_TREE))
                .filter(|_| data_count > INLINE_TREE && frames.len() < MAX_INLINED)?;
            // The size of `inlinedCall`, and the offset of its name, which the place of its call follows.
            let (size, name_at) = if self.table.is_1_18 { (20, 12) } else { (16, 4) };
            let offset = u64::from(tree) + u64::from(index) * size + name_at;
            let call: [u8; 8] = image.loaded(self.table.function_data?.checked_add(offset)?)?;
            frames.push(self.frame(self.table.name(u32_at(&call, 0)?)?, pc));
            pc = u32_at(&call, 4)?;
        }
        frames.push(self.frame(name.into(), pc));
        Some(frames)
    }

    fn frame(&self, function: String, pc: u32) -> Frame {
        let place = || {
            let GoTable { bytes, units, files, .. } = self.table;
            let index = u32_at(self.record, UNIT)? as usize + self.value(FILES, pc)? as usize;
            let file = string_at(bytes, files + u32_at(bytes, units + 4 * index)? as usize)?;
            Some((file.to_vec(), self.value(LINES, pc)?))
        };
        let (file, line) = place().unwrap_or_default();
        Frame { function, file, line }
    }
}
