//! Other programs' formats, one module each.

pub mod aliases;
pub mod folded;
pub mod gmon;
pub mod kmon;
pub mod known;
pub mod ktop;
pub mod openmetrics;
pub mod ozone;
pub mod paje;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
mod protobuf;
pub mod ptt;
mod text_file;
pub mod ti_perf;
