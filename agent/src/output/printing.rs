//! Results on standard output.

use std::io::{self, Write};

use anyhow::Result;

use super::Output;

pub fn standard_output() -> Result<io::BufWriter<Output>> {
    Output::standard().map(io::BufWriter::new)
}

/// Prints a command's result.
pub fn print(text: impl std::fmt::Display) -> Result<()> {
    let mut output = standard_output()?;
    Ok(write!(output, "{text}").and_then(|()| output.flush())?)
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let mut output = standard_output()?;
    serde_json::to_writer_pretty(&mut output, value).map_err(io::Error::from)?;
    Ok(writeln!(output).and_then(|()| output.flush())?)
}
