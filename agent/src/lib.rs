//! ktrail, a Linux scheduler and syscall tracer. Its interface is the command line.

mod analysis;
mod capture;
mod cli;
mod enrich;
mod formats;
#[cfg(fuzzing)]
pub mod fuzz;
mod model;
mod store;
mod symbols;
mod ui;

pub use cli::main;
