//! `ktrail legacy`: the successors of old tools, a file for each.

mod kmonlog;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Tool {
    Kmonlog(kmonlog::Args),
}

impl Tool {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Kmonlog(args) => kmonlog::run(args),
        }
    }
}
