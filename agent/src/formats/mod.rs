//! Other programs' formats, one module each.

pub mod kmon;
pub mod ktop;
