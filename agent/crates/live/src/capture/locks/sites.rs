//! Finds where in an ELF file the pthread functions begin and return.

use std::collections::{BTreeMap, BTreeSet};

use ktrail_elf::arch::{self, Flow};
use ktrail_trace::Function;
use object::{
    Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, read::elf::ElfFile64,
};

use super::Pieces;

/// Every program that uses the C library calls this first.
const START: &str = "__libc_start_main";
/// The most pieces of code that one function may jump through.
const MOST_PIECES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Entry(Function),
    Return,
    Start,
}

impl Site {
    pub fn cookie(self) -> u32 {
        match self {
            Self::Entry(function) => function.code().into(),
            Self::Return => 0x100,
            Self::Start => 0x101,
        }
    }

    pub fn from_cookie(cookie: u32) -> Option<Self> {
        match cookie {
            0x100 => Some(Self::Return),
            0x101 => Some(Self::Start),
            _ => Function::from_code(cookie.try_into().ok()?).map(Self::Entry),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Unprobeable {
    #[error("it is no 64-bit ELF file for this machine with unwind tables")]
    Foreign,
    #[error("it has no symbols of a C library; -e locks needs none")]
    NoSymbols,
    #[error("it lacks {0}, as glibc did before 2.34; -e locks works with any")]
    Lacks(&'static str),
    #[error("its {0} has an instruction that cannot be probed")]
    Instruction(&'static str),
}

struct Image<'a> {
    elf: ElfFile64<'a, Endianness>,
    pieces: Pieces,
}

/// The sites by their offsets in the file. A static program has only the functions that it uses.
pub fn find(bytes: &[u8], functions: &[Function]) -> Result<BTreeMap<u64, Site>, Unprobeable> {
    let image = Image::parse(bytes).ok_or(Unprobeable::Foreign)?;
    let is_library = image.exported(START).is_some();
    let address = |name| if is_library { image.exported(name) } else { image.linked(name) };
    let start =
        address(START).and_then(|start| image.offset(start)).ok_or(Unprobeable::NoSymbols)?;
    let mut sites = BTreeMap::from([(start, Site::Start)]);
    for &function in functions {
        let name = function.name();
        let Some(entry) = address(name) else {
            if is_library { return Err(Unprobeable::Lacks(name)) } else { continue }
        };
        let returns = image.returns(entry).ok_or(Unprobeable::Instruction(name))?;
        let found = returns
            .into_iter()
            .map(|at| (at, Site::Return))
            .chain([(entry, Site::Entry(function))]);
        sites.extend(found.filter_map(|(at, site)| Some((image.offset(at)?, site))));
    }
    Ok(sites)
}

impl<'a> Image<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let elf = ElfFile64::parse(bytes).ok().filter(|elf| elf.architecture() == arch::MACHINE)?;
        let section = elf.section_by_name(".eh_frame")?;
        let pieces = Pieces::parse(section.data().ok()?, section.address())?;
        Some(Self { elf, pieces })
    }

    /// The default version. Some names have an obsolete one too, at another address.
    fn exported(&self, name: &str) -> Option<u64> {
        let endian = self.elf.endian();
        let versions = self
            .elf
            .elf_section_table()
            .versions(endian, self.elf.data())
            .ok()?
            .unwrap_or_default();
        let mut symbols = self
            .elf
            .dynamic_symbols()
            .filter(|symbol| symbol.is_definition() && symbol.name() == Ok(name));
        Some(
            symbols
                .find(|symbol| !versions.version_index(endian, symbol.index()).is_hidden())?
                .address(),
        )
    }

    fn linked(&self, name: &str) -> Option<u64> {
        Some(
            self.elf
                .symbols()
                .find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))?
                .address(),
        )
    }

    fn offset(&self, address: u64) -> Option<u64> {
        self.elf.segments().find_map(|segment| {
            let (offset, size) = segment.file_range();
            offset.checked_add(
                address.checked_sub(segment.address()).filter(|within| *within < size)?,
            )
        })
    }

    /// The return instructions of the function at `entry` and of all that it jumps to. None if its
    /// code cannot be decoded, or a probe on one of them or on its first would never fire.
    fn returns(&self, entry: u64) -> Option<Vec<u64>> {
        let (mut left, mut seen, mut returns) =
            (vec![self.pieces.around(entry)?], BTreeSet::new(), Vec::new());
        while let Some(piece) = left.pop() {
            if !seen.insert(piece.start) {
                continue;
            }
            let code = self
                .elf
                .data()
                .get(self.offset(piece.start)? as usize..)?
                .get(..(piece.end - piece.start) as usize)?;
            for instruction in arch::instructions(code, piece.start) {
                let is_site = instruction.address == entry || instruction.flow == Flow::Return;
                if seen.len() > MOST_PIECES || is_site && !instruction.can_be_probed {
                    return None;
                }
                match instruction.flow {
                    Flow::Invalid => return None,
                    Flow::Return => returns.push(instruction.address),
                    Flow::Branch(target) | Flow::Jump(target) => {
                        left.extend(self.pieces.around(target))
                    }
                    _ => {}
                }
            }
        }
        Some(returns)
    }
}
