//! `ktrail legacy kmonparse`.

use std::{
    ffi::OsStr,
    io::{self, Read, Write},
    num::NonZeroU64,
    os::unix::ffi::OsStrExt,
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result};
use ktrail_formats::known::Known;
use ktrail_trace::{Errno, Name};

use crate::{input, output::Outputs, render::kmonparse::Lines, say};

/// The longest record is half of this.
const CHUNK: usize = 128 << 10;

/// Reports a failure as C's `perror` does, and gives the original's status for it.
fn fail(what: impl AsRef<OsStr>, error: anyhow::Error, status: u8) -> Result<ExitCode> {
    let errno = error.downcast_ref().and_then(io::Error::raw_os_error);
    let known = errno.and_then(|errno| Errno(errno as u16).description());
    let cause = known.map_or_else(|| error.root_cause().to_string(), String::from);
    say!("{}: {cause}", Name::new(what.as_ref().as_bytes()));
    Ok(status.into())
}

/// `scale` is the nanoseconds in a unit of time.
pub fn run(input: &Path, output: &Path, scale: NonZeroU64, extended: bool) -> Result<ExitCode> {
    let (file, name) = match input::open_file(input) {
        Ok(opened) => opened,
        Err(error) => return fail(input, error, 3),
    };
    // If this fails, so does the next read, which reports it.
    let start = Known::start(&file).unwrap_or_default();
    Known::Kmon.or_unknown(&start).with_context(|| name.clone())?;
    let is_replacing = output.exists();
    let mut outputs = Outputs::default();
    let mut output = match outputs.create(output) {
        Ok(output) => output,
        Err(error) => return fail(output, error, 4),
    };
    let (mut input, mut lines) = (start.chain(file), Lines::new(scale, extended));
    let (mut chunk, mut held, mut offset) = (vec![0; CHUNK], 0, 0);
    loop {
        let read = input.read(&mut chunk[held..]);
        held += read.as_ref().unwrap_or(&0);
        let whole = lines.add(&chunk[..held])?;
        chunk.copy_within(whole..held, 0);
        (held, offset) = (held - whole, offset + whole);
        _ = io::stderr().write_all(&lines.warnings);
        output.write_all(&lines.text)?;
        lines.warnings.clear();
        lines.text.clear();
        match read {
            Ok(0) => break,
            Ok(_) => {}
            Err(error) => return fail("reading kmon log data", error.into(), 0),
        }
    }
    // Input with no whole record is no log, and its empty text must not displace a file.
    if offset > 0 || held == 0 || !is_replacing {
        outputs.commit()?;
    }
    if held > 0 {
        say!("ktrail: warning: {name}: the record at offset {offset} is cut short");
    }
    Ok(ExitCode::SUCCESS)
}
