//! Names and unwind rules for the code of an ELF file.
//!
//! A [`Binary`] joins a program with the files that hold its debug information. Every address is a
//! link-time address. The files are untrusted: each table has a size limit, and a part that is
//! missing or corrupt gives no answer.

pub mod arch;
mod binary;
mod cfi;
mod demangle;
mod dwarf;
mod go;
mod image;
mod plt;
mod rule;
mod scopes;
mod symbols;

pub use binary::{Binary, Parts, Unwinding};
pub use go::GoFrame;
pub use image::{Image, Link};
pub use rule::{Memory, Registers, Rule, Step};

/// Deeper inlining is left out, from the inside.
const MAX_INLINED: usize = 64;

/// A place in source code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// Demangled.
    pub function: String,
    /// Empty, and line 0, if it is unknown.
    pub file: Vec<u8>,
    pub line: u32,
}

/// The string that starts at `offset` in a table of C strings.
fn string_at(table: &[u8], offset: usize) -> Option<&[u8]> {
    Some(std::ffi::CStr::from_bytes_until_nul(table.get(offset..)?).ok()?.to_bytes())
}
