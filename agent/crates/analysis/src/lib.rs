//! Folds over events. Nothing here does I/O, so each works alike on a file and on a live system.

pub mod cpus;
pub mod directory;
pub mod histogram;
pub mod intervals;
pub mod ledger;
pub mod load;
pub mod locks;
pub mod metrics;
pub mod overview;
pub mod processes;
pub mod profile;
pub mod sched;
pub mod syscalls;
pub mod tally;
pub mod triggers;
pub mod unprobed;
pub mod why;
