//! The symbol tables of a program and of its debug files, as one.

use std::{cell::OnceCell, hash::BuildHasher, ops::Range};

use object::{LittleEndian, elf, pod, read::elf::Sym};

use crate::{
    demangle::{is_mangled, is_rust},
    image::{Bytes, Image, MAX_UNPACKED},
    string_at,
};

/// How far back a symbol is looked for that has smaller ones inside it.
const MAX_NESTED: usize = 8;
/// Bounds the work for a hostile table in which all symbols have one name.
const MAX_ALIKE: usize = 4096;
/// What compilers append to the name of a part or a specialised copy of a function.
const CLONE_SUFFIXES: [&[u8]; 7] =
    [b"cold", b"part", b"isra", b"constprop", b"lto_priv", b"llvm", b"localalias"];

#[derive(Clone, Copy)]
pub struct Symbol {
    pub start: u64,
    /// For a symbol without a size, the end of its section.
    end: u64,
    /// These two are offsets in the string table. `source` is the name of the source file of a
    /// local symbol, or 0.
    name: u32,
    source: u32,
    /// Tells apart source files of the same name. It is 0 if `source` is.
    unit: u32,
    /// An index in [`Symbols::strings`].
    table: u8,
    is_local: bool,
}

#[derive(Default)]
pub struct Symbols {
    strings: Vec<Bytes>,
    /// These three are in order of address.
    functions: Vec<Symbol>,
    /// Code without a size, as assemblers make it.
    labels: Vec<Symbol>,
    variables: Vec<Symbol>,
    /// Indexes in `functions`, in order of the hash of their stems.
    by_stem: OnceCell<Vec<(u32, u32)>>,
}

impl Symbols {
    /// Reads the `.dynsym` of `program`, and the first `.symtab` among `images`.
    pub fn read<'a>(program: &Image, images: impl IntoIterator<Item = &'a Image>) -> Self {
        let mut all = Self::default();
        images.into_iter().find_map(|image| all.add(image, ".symtab", ".strtab"));
        all.add(program, ".dynsym", ".dynstr");
        for list in [&mut all.functions, &mut all.labels, &mut all.variables] {
            list.sort_unstable_by_key(|symbol| symbol.start);
        }
        all
    }

    fn add(&mut self, image: &Image, symbols: &str, strings: &str) -> Option<()> {
        let symbols = image.load(image.section(symbols).filter(|it| it.size() <= MAX_UNPACKED)?)?;
        self.strings.push(image.contents(strings)?);
        if image.is_64 {
            self.add_all::<elf::Sym64<_>>(image, pod::slice_from_all_bytes(&symbols).ok()?);
        } else {
            self.add_all::<elf::Sym32<_>>(image, pod::slice_from_all_bytes(&symbols).ok()?);
        }
        Some(())
    }

    fn add_all<S: Sym<Endian = LittleEndian>>(&mut self, image: &Image, symbols: &[S]) {
        let table = self.strings.len() - 1;
        let mut file = (0, 0);
        for (index, raw) in symbols.iter().enumerate() {
            let name = raw.st_name(LittleEndian);
            if raw.st_type() == elf::STT_FILE {
                let is_named = self.strings[table].get(name as usize).is_some_and(|it| *it != 0);
                file = if is_named { (name, index as u32) } else { (0, 0) };
            }
            let (start, size) =
                (raw.st_value(LittleEndian).into(), raw.st_size(LittleEndian).into());
            let section = image.section_by_index(raw.st_shndx(LittleEndian));
            let Some(section) = section.filter(|it| name != 0 && it.addresses.contains(&start))
            else {
                continue;
            };
            // On Arm, `$x` and `$d` only say where code and data begin.
            let is_mark = self.strings[table].get(name as usize) == Some(&b'$');
            let list = match (raw.st_type(), section.is_code, size) {
                (elf::STT_NOTYPE, _, 0) if is_mark => continue,
                (elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE, true, 0) => &mut self.labels,
                (elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE, true, _) => {
                    &mut self.functions
                }
                (elf::STT_OBJECT, false, 1..) => &mut self.variables,
                _ => continue,
            };
            let end = if size == 0 { u64::MAX } else { start.saturating_add(size) };
            let (end, is_local) = (end.min(section.addresses.end), raw.st_bind() == elf::STB_LOCAL);
            let (source, unit) = if is_local { file } else { (0, 0) };
            list.push(Symbol { start, end, name, source, unit, table: table as u8, is_local });
        }
    }

    /// An estimate of its memory.
    pub fn bytes(&self) -> usize {
        let count = self.functions.len() + self.labels.len() + self.variables.len();
        count * size_of::<Symbol>() + self.strings.iter().map(|table| table.len()).sum::<usize>()
    }

    /// Without any version, such as `@@GLIBC_2.34`.
    pub fn name(&self, symbol: &Symbol) -> &[u8] {
        self.string(symbol, symbol.name).split(|&byte| byte == b'@').next().unwrap_or_default()
    }

    fn string(&self, symbol: &Symbol, offset: u32) -> &[u8] {
        string_at(&self.strings[usize::from(symbol.table)], offset as usize).unwrap_or_default()
    }

    pub fn variable(&self, address: u64) -> Option<&Symbol> {
        self.covering(&self.variables, address, MAX_NESTED)
    }

    /// `piece` gives the range of the unwind entry for an address. A symbol without a size reaches
    /// no further than its section, the next function, or its own unwind entry.
    pub fn function(
        &self,
        address: u64,
        piece: impl Fn(u64) -> Option<Range<u64>>,
    ) -> Option<&Symbol> {
        self.covering(&self.functions, address, MAX_NESTED).or_else(|| {
            let label = self.covering(&self.labels, address, 1)?;
            let last = up_to(&self.functions, address).last();
            let is_nearest = last.is_none_or(|function| function.end <= label.start);
            (is_nearest && piece(label.start) == piece(address)).then_some(label)
        })
    }

    /// Looks at the last `depth` addresses at which symbols start. Of aliases it takes the one that
    /// a program would call: `malloc`, and not `__libc_malloc`.
    fn covering<'a>(&self, list: &'a [Symbol], address: u64, depth: usize) -> Option<&'a Symbol> {
        let places = up_to(list, address).chunk_by(|a, b| a.start == b.start);
        places.rev().take(depth).find_map(|aliases| {
            aliases.iter().take(MAX_ALIKE).filter(|it| address < it.end).min_by_key(|symbol| {
                let name = self.name(symbol);
                let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
                (symbol.is_local, underscores, name.len(), name)
            })
        })
    }

    /// What tells a local function from others of its name: its source file, or else its address.
    pub fn distinction(&self, symbol: &Symbol) -> Option<String> {
        let name = self.name(symbol);
        if !symbol.is_local || is_copy_of_shared_function(name) {
            return None;
        }
        let is_namesake = |other: &&Symbol| {
            let other_name = self.name(other);
            let are_whole = is_whole(name) && is_whole(other_name);
            let units_differ = symbol.unit != other.unit && symbol.unit != 0 && other.unit != 0;
            other.start != symbol.start
                && stem(other_name) == stem(name)
                && (are_whole || units_differ)
        };
        let namesakes = Vec::from_iter(self.with_stem(stem(name)).filter(is_namesake));
        let source = self.string(symbol, symbol.source);
        let is_telling = symbol.source != 0
            && namesakes.iter().all(|other| self.string(other, other.source) != source);
        (!namesakes.is_empty()).then(|| match is_telling {
            true => String::from_utf8_lossy(source).into_owned(),
            false => format!("{:#x}", symbol.start),
        })
    }

    /// The functions whose stems have the same hash as `wanted`.
    fn with_stem(&self, wanted: &[u8]) -> impl Iterator<Item = &Symbol> {
        let hash = |stem: &[u8]| foldhash::fast::FixedState::default().hash_one(stem) as u32;
        let index = self.by_stem.get_or_init(|| {
            let hashes = self.functions.iter().map(|symbol| hash(stem(self.name(symbol))));
            let mut index = Vec::from_iter(hashes.zip(0..));
            index.sort_unstable();
            index
        });
        let wanted = hash(wanted);
        let from = &index[index.partition_point(|entry| entry.0 < wanted)..];
        let found = from.iter().take_while(move |entry| entry.0 == wanted).take(MAX_ALIKE);
        found.map(|entry| &self.functions[entry.1 as usize])
    }
}

fn up_to(list: &[Symbol], address: u64) -> &[Symbol] {
    &list[..list.partition_point(|symbol| symbol.start <= address)]
}

/// The name of the function that a symbol is, or was made from: `f` for `f.isra.0.cold`.
pub fn stem(name: &[u8]) -> &[u8] {
    let Some(dot) = name.iter().position(|&byte| byte == b'.') else { return name };
    let word = name[dot + 1..].split(|&byte| byte == b'.').next().unwrap_or_default();
    if CLONE_SUFFIXES.contains(&word) { &name[..dot] } else { name }
}

/// Whether it is no part or copy of another function. Link-time optimisation renames whole ones.
fn is_whole(name: &[u8]) -> bool {
    let suffix = &name[stem(name).len()..];
    let number = [&b".lto_priv."[..], b".llvm."].iter().find_map(|it| suffix.strip_prefix(*it));
    number.unwrap_or(suffix).iter().all(u8::is_ascii_digit)
}

/// Compilers put local copies of one inline function or template in many units.
fn is_copy_of_shared_function(name: &[u8]) -> bool {
    let is_internal = name.starts_with(b"_ZL") || name.windows(11).any(|it| it == b"_GLOBAL__N_");
    is_rust(name) || is_mangled(name) && !is_internal && !is_whole(name)
}
