//! Keeps any number of growing files in one unnamed file until their commit.
//!
//! An unnamed file lasts only while it is open, and an export may have more files than a process
//! has descriptors.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use ktrail_trace::Name;
use rustix::fs::{FallocateFlags, fallocate};

use super::{Folder, cannot_write, lock};

/// Where a file's bytes lie in the spool, in order.
pub(super) type Extents = Vec<Range<u64>>;

#[derive(Clone)]
pub struct Spool(Arc<Mutex<Contents>>);

struct Contents {
    folder: PathBuf,
    file: File,
    len: u64,
    files: BTreeMap<OsString, Extents>,
}

impl Contents {
    /// Gives the space back, where the file system can.
    fn release(&self, extent: &Range<u64>) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        _ = fallocate(&self.file, flags, extent.start, extent.end - extent.start);
    }
}

impl Spool {
    pub(super) fn new(folder: &Folder) -> io::Result<Self> {
        let (file, folder) = (folder.unnamed_file()?, folder.path.clone());
        Ok(Self(Arc::new(Contents { folder, file, len: 0, files: BTreeMap::new() }.into())))
    }

    /// Adds to a file, which the first call for a name begins.
    pub fn append(&self, name: &OsStr, bytes: &[u8]) -> io::Result<()> {
        let Contents { folder, file, len, files } = &mut *lock(&self.0);
        file.write_all_at(bytes, *len)
            .map_err(|error| cannot_write(Name::from_os(folder.join(name)), error))?;
        let added = *len..*len + bytes.len() as u64;
        *len = added.end;
        let extents = files.entry(name.into()).or_default();
        match extents.last_mut() {
            Some(last) if last.end == added.start => last.end = added.end,
            _ => extents.push(added),
        }
        Ok(())
    }

    pub fn writer(&self, name: OsString) -> impl Write + use<> {
        Appender { spool: self.clone(), name }
    }

    pub fn discard(&self, name: &OsStr) {
        let mut contents = lock(&self.0);
        let extents = contents.files.remove(name).unwrap_or_default();
        extents.iter().for_each(|extent| contents.release(extent));
    }

    pub fn file_count(&self) -> u64 {
        lock(&self.0).files.len() as u64
    }

    /// All that was appended.
    pub fn bytes(&self) -> u64 {
        lock(&self.0).len
    }

    pub(super) fn take_files(&self) -> BTreeMap<OsString, Extents> {
        std::mem::take(&mut lock(&self.0).files)
    }

    pub(super) fn move_out(&self, extents: &Extents, to: &mut File) -> io::Result<()> {
        let contents = lock(&self.0);
        let mut file = &contents.file;
        for extent in extents {
            file.seek(SeekFrom::Start(extent.start))?;
            io::copy(&mut file.take(extent.end - extent.start), to)?;
            contents.release(extent);
        }
        Ok(())
    }
}

struct Appender {
    spool: Spool,
    name: OsString,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.spool.append(&self.name, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
