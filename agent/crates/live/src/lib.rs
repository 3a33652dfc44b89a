//! Turns a running Linux system into a stream of events.
//!
//! [`capture`] loads the probes and merges their rings. [`enrich`] adds what only /proc and /sys
//! know, and [`symbols`] unwinds and names stacks. Each stage is a `Source` that wraps the last.

pub mod capture;
pub mod enrich;
pub mod symbols;
