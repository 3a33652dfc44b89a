//! The flight recorder.
//!
//! The draining thread does no I/O. Snapshots are written and scrapers are served by threads of
//! their own, so neither a disk nor a client can hold up the capture.

pub mod folder;
pub mod memory;
mod reading;
pub mod recorder;
pub mod server;
pub mod snapshots;
