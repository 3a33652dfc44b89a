//! `ktrail legacy ptt-headers`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use ktrail_formats::legacy::ptt::headers;
use ktrail_trace::Name;

use crate::{output::write_folder, say};

/// Write the C headers and tables with which PTT's reader reads ktrail's exports
#[derive(clap::Args)]
#[command(after_help = "Example:
  ktrail legacy ptt-headers ptt
  cc -I ptt read.c ptt/tables.c your_program.c

read.c is from PTT's own sources.")]
pub struct Args {
    /// Where types.h, modules.h, version.h and tables.c go; it is created if need be
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<ExitCode> {
    let name = Name::from_os(&folder);
    write_folder(&folder, headers::files())?;
    say!("ktrail: wrote types.h, modules.h, version.h and tables.c to {name}");
    Ok(ExitCode::SUCCESS)
}
