//! The results of `report` and `info`. Each module has a `run` that replays a trace and returns
//! one value. Its JSON leaves out the fields that only rearrange or add up its rows.

pub mod files;
pub mod info;
pub mod locks;
pub mod processes;
pub mod profile;
pub mod requests;
pub mod sched;
pub mod syscalls;
pub mod tables;
