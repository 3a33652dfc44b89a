//! The logs of PERF, Texas Instruments' instrumentation for OMAP. docs/legacy.md describes them.

mod ini;
mod location;
mod mapping;
mod rates;
mod reader;
mod record;
mod shots;
mod statistics;
#[cfg(test)]
mod tests;
mod text;
mod writer;

pub use ini::{Destination, Settings};
pub use rates::Realtime;
pub use reader::{Fault, Reader, recognises};
pub use record::{Header, Record, WordSize};
pub use text::Printer;
pub use writer::{Store, Writer, is_log_name};

/// Microseconds in a second.
const MICROS: u64 = 1_000_000;
