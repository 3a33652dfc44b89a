//! ktrail, a Linux scheduler and syscall tracer. Its interface is the command line.

mod cli;
mod daemon;
mod doctor;
mod error;
mod export;
#[cfg(fuzzing)]
pub mod fuzz;
mod input;
mod legacy;
mod output;
mod render;
mod session;
mod top;

pub use cli::main;

/// Writes a line to standard error. Unlike `eprintln!` it does not panic if that is closed.
macro_rules! say {
    ($($text:tt)*) => {
        _ = std::io::Write::write_all(&mut std::io::stderr(), (format!($($text)*) + "\n").as_bytes())
    };
}

pub(crate) use say;
