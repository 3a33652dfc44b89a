//! Other programs' formats, one module each.

pub mod aliases;
pub mod folded;
pub mod known;
pub mod legacy;
pub mod openmetrics;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
mod protobuf;
mod text_file;
