//! The successors of the old decoders, with their text, warnings and exit statuses.

pub mod kmonparse;
pub mod perf_reader;
pub mod ptt_view;
