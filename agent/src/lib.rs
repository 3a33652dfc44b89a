//! ktrail, a Linux scheduler and syscall tracer. Its interface is the command line.

mod analysis;
mod capture;
mod cli;
mod enrich;
mod formats;
mod model;
mod store;
mod symbols;
mod ui;

pub use cli::main;
