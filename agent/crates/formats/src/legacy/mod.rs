//! The formats of the programs that ktrail succeeds, exactly as their own decoders read them.

pub mod gmon;
pub mod kmon;
pub mod ktop;
pub mod ozone;
pub mod paje;
pub mod ptt;
pub mod ti_perf;
