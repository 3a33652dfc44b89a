//! Recognises the file that holds a Python interpreter, by what it exports.

use std::{
    fs::File,
    ops::Range,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use object::{
    LittleEndian, Object, ObjectSection, ObjectSegment, ReadCache, elf::Sym64, read::elf::Sym,
};

/// A larger table of exports is not an interpreter's.
const LARGEST_TABLE: u64 = 16 << 20;

/// The native function that runs Python frames.
pub const EVAL: &str = "_PyEval_EvalFrameDefault";

pub struct Interpreter {
    /// The 12 of CPython 3.12. None for a release before 3.9, a beta, a build without the GIL, or
    /// another implementation.
    pub minor: Option<u32>,
    /// Where in the file [`EVAL`] is. A compiler may have moved its rare paths elsewhere.
    pub eval: Range<u64>,
    /// How many of its stacks have lacked Python frames, or [`u32::MAX`] once one has had them.
    failures: AtomicU32,
}

impl Interpreter {
    pub fn read(file: &File) -> Option<Self> {
        let cache = ReadCache::new(file);
        let elf = object::File::parse(&cache).ok().filter(Object::is_64)?;
        let table = |name| {
            elf.section_by_name(name).filter(|table| table.size() <= LARGEST_TABLE)?.data().ok()
        };
        let (names, symbols) = (table(".dynstr")?, table(".dynsym")?);
        let symbols: &[Sym64<LittleEndian>] = object::slice_from_all_bytes(symbols).ok()?;
        let export = |name: &str| {
            symbols.iter().filter(|symbol| !symbol.is_undefined(LittleEndian)).find(|symbol| {
                let found = names.get(symbol.st_name(LittleEndian) as usize..);
                let rest = found.and_then(|found| found.strip_prefix(name.as_bytes()));
                rest.is_some_and(|rest| rest.first() == Some(&0))
            })
        };
        let in_file = |name| {
            let symbol = export(name)?;
            let start = elf.segments().find_map(|segment| {
                let (offset, size) = segment.file_range();
                let within = symbol.st_value(LittleEndian).checked_sub(segment.address())?;
                offset.checked_add(within).filter(|_| within < size)
            })?;
            Some(start..start.checked_add(symbol.st_size(LittleEndian))?)
        };
        export("Py_GetVersion").or_else(|| export("PyPy_GetVersion"))?;
        let minor = match in_file("Py_Version") {
            _ if export("_Py_DecRefShared").is_some() => None,
            Some(version) => released_minor(file, version.start),
            // 3.11 was the first to export its version. These two came with 3.10 and 3.9.
            None if export("Py_NewRef").is_some() => Some(10),
            None => export("PyCMethod_New").map(|_| 9),
        };
        Some(Self { minor, eval: in_file(EVAL).unwrap_or_default(), failures: AtomicU32::new(0) })
    }

    pub fn note_success(&self) {
        self.failures.store(u32::MAX, Relaxed);
    }

    /// Returns how many failures there have been, unless there has been a success.
    pub fn note_failure(&self) -> Option<u32> {
        let before = self.failures.fetch_update(Relaxed, Relaxed, |count| count.checked_add(1));
        before.ok().map(|count| count + 1)
    }
}

/// From `PY_VERSION_HEX`. CPython's structures are fixed from the first release candidate on.
fn released_minor(file: &File, offset: u64) -> Option<u32> {
    const RELEASE_CANDIDATE: u8 = 0xc0;
    let mut version = [0; 4];
    file.read_exact_at(&mut version, offset).ok()?;
    let [level, _, minor, major] = version;
    (major == 3 && level >= RELEASE_CANDIDATE).then_some(minor.into())
}
