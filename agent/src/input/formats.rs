//! Tells a .ktr file from a kmon log, and opens the reader for it.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek, SeekFrom},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use ktrail_formats::{known::Known, legacy::kmon};
use ktrail_trace::{
    Name, Source,
    store::{self, OpenError, Reader},
};
use memmap2::Mmap;

use crate::error::Usage;

enum Opened {
    Ktr(Box<Reader<Peeked>>),
    Kmon(Box<kmon::Reader<Mmap>>),
}

/// A file whose first bytes have been looked at. Those of a pipe are kept in `start`.
struct Peeked {
    start: Cursor<Vec<u8>>,
    file: File,
}

impl Read for Peeked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&mut self.start).chain(&self.file).read(buffer)
    }
}

impl Seek for Peeked {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match self.start.get_ref().is_empty() {
            true => self.file.seek(to),
            false => Err(io::ErrorKind::NotSeekable.into()),
        }
    }
}

/// Returns the source, the name of its format and its version.
pub fn open(
    files: Vec<(File, Name)>,
    names: Option<Arc<kmon::Names>>,
) -> Result<(Box<dyn Source + Send>, &'static str, Option<u16>)> {
    let (is_alone, mut parts) = (files.len() == 1, Vec::new());
    for (file, name) in files {
        match recognise(file, names.clone()).with_context(|| name.clone())? {
            Opened::Ktr(reader) => parts.push((name.to_string(), *reader)),
            Opened::Kmon(reader) if is_alone => {
                let format = if reader.extended { "kmon-extended" } else { "kmon" };
                return Ok((reader, format, None));
            }
            Opened::Kmon(_) => bail!("{name} is a kmon log; only .ktr files can be read together"),
        }
    }
    let reader = if is_alone { parts.remove(0).1 } else { Reader::join(parts)? };
    let version = reader.version();
    Ok((Box::new(reader), "ktr", Some(version)))
}

fn recognise(mut file: File, names: Option<Arc<kmon::Names>>) -> Result<Opened> {
    let mut start = Vec::new();
    (&mut file).take(store::RECOGNISABLE_WITHIN as u64).read_to_end(&mut start)?;
    ensure!(!start.is_empty(), "the file is empty");
    let is_regular = file.metadata()?.is_file();
    if store::recognises(&start) {
        ensure!(names.is_none(), Usage("it has its own names; --pids is for kmon logs"));
        if is_regular {
            file.seek_relative(-(start.len() as i64))?;
            start.clear();
        }
        let reader = Reader::open_indexed(Peeked { start: Cursor::new(start), file })?;
        return Ok(Opened::Ktr(Box::new(reader)));
    }
    Known::Kmon.or_unknown(&start)?;
    if !is_regular {
        // A kmon log has to be sorted, so it cannot be read as a stream.
        file = spool(&mut start.chain(file))?;
    }
    // SAFETY: the reader checks every access, so bytes that change give at worst wrong events.
    let log = unsafe { Mmap::map(&file)? };
    ensure!(kmon::recognises(&log), OpenError::NotATrace);
    Ok(Opened::Kmon(Box::new(kmon::Reader::open(log, names.unwrap_or_default())?)))
}

/// Copies a stream to a temporary file, unless its start shows that it is no trace.
pub fn spool(input: &mut impl Read) -> Result<File> {
    let mut start = Vec::new();
    input.take(kmon::RECOGNISABLE_WITHIN).read_to_end(&mut start)?;
    if !store::recognises(&start) {
        Known::Kmon.or_unknown(&start)?;
        ensure!(kmon::recognises(&start), OpenError::NotATrace);
    }
    let mut copy = tempfile::tempfile().context("cannot create a temporary file")?;
    io::copy(&mut start.chain(input), &mut copy).context("cannot copy it to a temporary file")?;
    copy.rewind()?;
    Ok(copy)
}
