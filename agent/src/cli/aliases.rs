//! The flag that names locks.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result};

use crate::formats::aliases::Aliases;

#[derive(clap::Args)]
pub struct AliasArgs {
    /// Names for locks: `[PID:]ADDRESS NAME` on each line
    #[arg(long, value_name = "FILE")]
    aliases: Option<PathBuf>,
}

impl AliasArgs {
    pub fn read(&self) -> Result<Aliases> {
        let Some(path) = &self.aliases else { return Ok(Aliases::default()) };
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Aliases::read(file).with_context(|| path.display().to_string())
    }
}
