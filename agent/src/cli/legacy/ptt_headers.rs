//! `ktrail legacy ptt-headers`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::{
    cli::output::{Output, create_folder},
    formats::ptt::headers,
    model::Name,
    ui::say,
};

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
    let name = Name::new(folder.as_os_str().as_encoded_bytes());
    create_folder(&folder)?;
    for (file, text) in headers::files() {
        Output::create(&folder.join(file))?.write_all(text.as_bytes())?;
    }
    say!("ktrail: wrote types.h, modules.h, version.h and tables.c to {name}");
    Ok(ExitCode::SUCCESS)
}
