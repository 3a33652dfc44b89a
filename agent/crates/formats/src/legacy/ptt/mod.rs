//! The files of Bull's POSIX Thread Trace Toolkit. docs/ptt.md describes them.
//!
//! A file does not describe itself: its reader is compiled against a table of events. PTT's own
//! table is not known, so `table` is ours, and `headers` writes it as C.

mod calls;
pub mod headers;
mod layout;
mod raw;
mod reader;
mod stats;
mod table;
#[cfg(test)]
pub mod tests;
mod translate;
mod writer;

pub use layout::{Record, Width, part_path};
pub use raw::raw;
pub use reader::{Fault, Problem, Reader};
pub use stats::Stats;
pub use table::{Event, Field, Inner};
pub use translate::{Actor, Sink, Step, Translator};
pub use writer::{LAST_PART, Writer};
