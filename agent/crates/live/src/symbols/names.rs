//! Functions, lines and inlining for an address, from blazesym.

use std::{
    os::{fd::AsRawFd, unix::ffi::OsStrExt},
    panic::{self, AssertUnwindSafe},
};

use blazesym::symbolize::{
    CodeInfo, Input, Sym, Symbolizer,
    source::{Elf, Source},
};
use ktrail_trace::{Frame, Name};

use super::{elf::Layout, files::MappedFile};

/// With more DWARF than this, a file gives only its symbols. Parsing takes several times its size.
const MOST_DEBUG_BYTES: u64 = 256 << 20;
const LONGEST_NAME: usize = 1024;
const MOST_INLINED: usize = 24;

/// The names of one object. Dropping it frees what was parsed.
pub struct Names {
    symbolizer: Symbolizer,
    /// Each is tried in turn. One that fails is dropped, so that it costs its time once.
    sources: Vec<Source<'static>>,
    /// An estimate of the memory that is taken once the sources are parsed, from their sizes.
    pub bytes: usize,
}

fn elf(file: &std::fs::File, debug_syms: bool) -> Source<'static> {
    Source::Elf(Elf { debug_syms, ..Elf::new(format!("/proc/self/fd/{}", file.as_raw_fd())) })
}

impl Names {
    /// It reads through the descriptors of `mapped`, so it is of use only while that lives.
    pub fn of(mapped: &MappedFile, layout: &Layout) -> Self {
        let separate = mapped
            .debug_files
            .iter()
            .find_map(|debug| Some((&debug.file, debug.verified(layout)?)));
        let separate = separate.as_ref().map(|(file, layout)| (*file, layout));
        let (mut sources, mut bytes) = (Vec::new(), 0);
        for (file, layout) in
            separate.into_iter().chain(mapped.file.iter().map(|file| (file, layout)))
        {
            // Asked for DWARF that is not there, blazesym would follow the debug link on its own.
            if sources.is_empty() && (1..=MOST_DEBUG_BYTES).contains(&layout.debug_bytes) {
                sources.push(elf(file, true));
                bytes += layout.debug_bytes;
            }
            sources.push(elf(file, false));
            bytes += layout.symbol_bytes.min(MOST_DEBUG_BYTES);
        }
        let symbolizer = Symbolizer::builder().enable_auto_reload(false).build();
        Self { symbolizer, sources, bytes: bytes as usize }
    }

    /// The frames, innermost first, and the offset in the function.
    pub fn look_up(&mut self, address: u64) -> Option<(Vec<Frame>, u64)> {
        let mut found = None;
        self.sources.retain(|source| {
            if found.is_some() {
                return true;
            }
            let result = guarded(|| {
                self.symbolizer
                    .symbolize_single(source, Input::VirtOffset(address))
                    .map(|symbolized| symbolized.as_sym().map(frames))
            });
            result.and_then(Result::ok).map(|frames| found = frames).is_some()
        });
        found
    }
}

/// The parsers were not written for hostile files, and may panic on one.
pub fn guarded<T>(parse: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(parse)).ok()
}

/// Without the check of its start, a C function called `f` would be taken for the type `float`.
fn demangled(name: &str) -> Option<String> {
    if let Ok(rust) = rustc_demangle::try_demangle(name)
        && name.starts_with('_')
    {
        return Some(format!("{rust:#}"));
    }
    cpp_demangle::Symbol::new(Some(name).filter(|name| name.starts_with("_Z"))?)
        .ok()?
        .demangle()
        .ok()
}

fn frames(symbol: &Sym) -> (Vec<Frame>, u64) {
    let short = |bytes: &[u8]| Name::new(&bytes[..bytes.len().min(LONGEST_NAME)]);
    let frame = |function: &str, code: Option<&CodeInfo>| Frame {
        function: short(demangled(function).as_deref().unwrap_or(function).as_bytes()),
        file: code.map(|code| short(code.to_path().as_os_str().as_bytes())).unwrap_or_default(),
        line: code.and_then(|code| code.line).unwrap_or(0),
    };
    let inlined = symbol
        .inlined
        .iter()
        .rev()
        .take(MOST_INLINED)
        .map(|inlined| frame(&inlined.name, inlined.code_info.as_ref()));
    (
        inlined.chain([frame(&symbol.name, symbol.code_info.as_deref())]).collect(),
        symbol.offset as u64,
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_mangled_names_are_demangled() {
        let names = ["f", "Pi", "ZN3fooE", "_Z1fi", "_ZN3foo3bar17h0123456789abcdefE"]
            .map(super::demangled);
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [None, None, None, Some("f(int)"), Some("foo::bar")]
        );
    }
}
