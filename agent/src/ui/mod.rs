//! What people read: tables, decoded events and screens.

mod call;
pub mod clock;
pub mod dump;
mod flags;
pub mod grid;
mod histogram;
pub mod kmonparse;
pub mod overview;
pub mod ptt;
pub mod report;
pub mod status;
pub mod table;
pub mod top;
pub mod trigger;
pub mod units;
pub mod why;

/// Writes a line to standard error. Unlike `eprintln!` it does not panic if that is closed.
macro_rules! say {
    ($($text:tt)*) => {
        _ = std::io::Write::write_all(&mut std::io::stderr(), (format!($($text)*) + "\n").as_bytes())
    };
}

pub(crate) use say;
