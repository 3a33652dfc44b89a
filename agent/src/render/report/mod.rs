//! The reports as text. Each displays a value of `ktrail_analysis::report`.

pub mod files;
pub mod info;
pub mod locks;
pub mod processes;
pub mod profile;
pub mod requests;
pub mod sched;
pub mod syscalls;
