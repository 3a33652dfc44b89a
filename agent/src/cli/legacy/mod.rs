//! `ktrail legacy`: the successors of old tools, a file for each.

mod kmonlog;
mod kmonparse;
mod perf_reader;
mod ptt_headers;
mod ptt_view;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Tool {
    Kmonlog(kmonlog::Args),
    Kmonparse(kmonparse::Args),
    PerfReader(perf_reader::Args),
    PttHeaders(ptt_headers::Args),
    PttView(ptt_view::Args),
}

impl Tool {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Kmonlog(args) => kmonlog::run(args),
            Self::Kmonparse(args) => kmonparse::run(args),
            Self::PerfReader(args) => perf_reader::run(args),
            Self::PttHeaders(args) => ptt_headers::run(args),
            Self::PttView(args) => ptt_view::run(args),
        }
    }
}
