//! Other programs' formats, one module each.

pub mod kmon;
pub mod ktop;
pub mod perfetto;
mod protobuf;
