//! The alias file, which names locks.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use ktrail_formats::aliases::Aliases;
use ktrail_trace::Name;

use crate::output::protect;

#[derive(clap::Args)]
pub struct AliasArgs {
    /// Names for locks: `[PID:]ADDRESS NAME` on each line
    #[arg(long, value_name = "FILE")]
    pub aliases: Option<PathBuf>,
}

impl AliasArgs {
    pub fn read(&self) -> Result<Aliases> {
        read(self.aliases.as_deref())
    }
}

pub fn read(path: Option<&Path>) -> Result<Aliases> {
    let Some(path) = path else { return Ok(Aliases::default()) };
    let file = File::open(path).with_context(|| format!("cannot open {}", Name::from_os(path)))?;
    protect(&file)?;
    Aliases::read(file).with_context(|| Name::from_os(path).to_string())
}
