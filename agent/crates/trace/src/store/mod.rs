//! The .ktr file. docs/ktr-format.md is its specification.

mod block;
mod call_columns;
mod calls;
mod columns;
mod defined;
mod framer;
mod index;
mod packer;
mod part;
mod reader;
pub mod record;
mod streams;
#[cfg(test)]
mod tests;
mod window;
mod writer;

#[cfg(fuzzing)]
pub use block::{FILE_HEADER_SIZE, Header};
pub use call_columns::WholeCall;
pub use calls::{CallPacker, CallStreams};
pub(crate) use defined::Defined;
pub use reader::{OpenError, RECOGNISABLE_WITHIN, Reader, recognises};
pub use window::{Excerpt, Window};
pub use writer::Writer;

/// The version that is written, and the latest that is read.
pub const VERSION: u16 = 2;
/// The first bytes of every .ktr file.
pub const MAGIC: [u8; 8] = *b"\x89KTR\r\n\x1a\n";

/// Bytes that do not decode as what they should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;
