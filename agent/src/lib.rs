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

/// Writes a line to standard error. Unlike `eprintln!` it does not panic if that is closed.
macro_rules! say {
    ($($text:tt)*) => {
        _ = std::io::Write::write_all(&mut std::io::stderr(), (format!($($text)*) + "\n").as_bytes())
    };
}

pub(crate) use say;
