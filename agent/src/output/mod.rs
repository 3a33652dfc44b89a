//! Creates output files: private, the caller's own, never through a symlink, and never at the cost
//! of an earlier file.
//!
//! A command adds its files to an [`Outputs`] and writes them while they have no name, so the
//! kernel reclaims them however the process ends. [`Outputs::commit`] then names all or none.

pub mod caller;
mod commit;
mod folder;
pub mod kmon_files;
mod printing;
pub mod profile_files;
mod publisher;
pub mod rotation;
mod spool;

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, IsTerminal, Seek, Write},
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, ensure};
use commit::{Batch, Content};
pub use folder::{Access, Folder};
use ktrail_trace::Name;
pub use printing::{print, print_json, standard_output};
pub use publisher::Publisher;
use rustix::fs::{self, FileType, Mode, OFlags};
pub use spool::Spool;

use crate::{error::Usage, output::caller::Caller};

/// The files that this command reads or writes, by device and inode.
pub(super) static IN_USE: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());

/// Keeps any output from taking the file's place.
pub fn protect(file: &File) -> io::Result<()> {
    let found = fs::fstat(file)?;
    lock(&IN_USE).push((found.st_dev, found.st_ino));
    Ok(())
}

pub fn is_standard(path: &Path) -> bool {
    ["-", "/dev/stdout"].iter().any(|name| path.as_os_str() == *name)
}

/// The contents of a regular file of at most 64 MiB, to decide whether an output may replace it.
pub fn read_earlier(path: &Path) -> Option<Vec<u8>> {
    path.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= 64 << 20)?;
    std::fs::read(path).ok()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn old(name: &OsStr) -> OsString {
    [name, OsStr::new(".old")].join(OsStr::new(""))
}

fn cannot_write(name: impl std::fmt::Display, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {name}: {error}"))
}

/// Files that take their names together. Dropping it leaves every folder as it was.
#[derive(Default)]
#[must_use = "the files get their names only from `commit`"]
pub struct Outputs {
    batches: Vec<Batch>,
}

impl Outputs {
    /// `-` is standard output. That, a FIFO and a character device are written directly.
    pub fn create(&mut self, path: &Path) -> Result<Output> {
        if is_standard(path) {
            return Output::standard();
        }
        let name = Name::from_os(path);
        let mut create = || {
            if let Some(stream) = open_stream(path)? {
                return Ok(Output::new(stream, name.clone(), None));
            }
            let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
            let file_name =
                path.file_name().filter(|_| !is_folder).ok_or(io::ErrorKind::IsADirectory)?;
            self.add(&Folder::containing(path)?, file_name)
        };
        create().with_context(|| format!("cannot create {name}"))
    }

    pub fn create_binary(&mut self, path: &Path) -> Result<Output> {
        let output = self.create(path)?;
        ensure!(
            !lock(&output.file).is_terminal(),
            Usage("this output is binary; give -o a file, or redirect it")
        );
        Ok(output)
    }

    pub fn create_in(&mut self, folder: &Folder, name: &str) -> Result<Output> {
        self.add(folder, name.as_ref())
            .with_context(|| format!("cannot create {}", Name::from_os(folder.path.join(name))))
    }

    /// For any number of files in one folder.
    pub fn spool(&mut self, folder: &Folder) -> Result<Spool> {
        let spool = Spool::new(folder)
            .with_context(|| format!("cannot create files in {}", folder.shown()))?;
        self.batch(folder).spools.push(spool.clone());
        Ok(spool)
    }

    /// Makes the commit rename an earlier run's files to `.old`, so that no reader takes them for
    /// a part of this run's.
    pub fn retire(&mut self, folder: &Folder, is_earlier: impl Fn(&OsStr) -> bool) -> Result<()> {
        let names = folder.names().with_context(|| format!("cannot list {}", folder.shown()))?;
        for name in names.into_iter().filter(|name| is_earlier(name)) {
            folder.check_replaceable(&name).with_context(|| {
                format!("cannot replace {}", Name::from_os(folder.path.join(&name)))
            })?;
            self.batch(folder).files.entry(name).or_insert(Content::Absent);
        }
        Ok(())
    }

    /// Retires the numbered parts of an earlier run. `number` gives a name's number, if it has the
    /// form of a part's. One above 999 may be a year or a date, so it must follow other parts.
    pub fn retire_parts(
        &mut self,
        folder: &Folder,
        number: impl Fn(&OsStr) -> Option<u64>,
    ) -> Result<()> {
        const MAX_MISSING: u64 = 100;
        let names = folder.names().with_context(|| format!("cannot list {}", folder.shown()))?;
        let numbers = BTreeSet::from_iter(names.iter().filter_map(|name| number(name)));
        let follow =
            |last: u64, next| if next < 1000 || next - last <= MAX_MISSING { next } else { last };
        let last = numbers.into_iter().fold(0, follow);
        self.retire(folder, |name| number(name).is_some_and(|number| number <= last))
    }

    /// Names the files that were added since the last commit, and renames those in their way to
    /// `.old`. If it fails, every name is as it was. An [`Output`] can still be written afterwards.
    pub fn commit(&mut self) -> io::Result<()> {
        commit::run(std::mem::take(&mut self.batches))
    }

    fn displaces_nothing(&self) -> bool {
        let is_free = |batch: &Batch| batch.files.keys().all(|name| !batch.folder.has(name));
        self.batches.iter().all(is_free)
    }

    /// Fails now if the commit would, so that no long run is wasted.
    fn add(&mut self, folder: &Folder, name: &OsStr) -> io::Result<Output> {
        folder.check_replaceable(name)?;
        let files = &mut self.batch(folder).files;
        let clashes = |other: &OsStr| other == name || other == old(name) || old(other) == name;
        if files.iter().any(|(other, content)| content.is_file() && clashes(other)) {
            return Err(folder::in_use());
        }
        let shown = Name::from_os(folder.path.join(name));
        let output = Output::new(folder.unnamed_file()?, shown, Some(folder.path.join(name)));
        files.insert(name.into(), Content::Unnamed(output.file.clone()));
        Ok(output)
    }

    fn batch(&mut self, folder: &Folder) -> &mut Batch {
        let found = self.batches.iter().position(|batch| batch.folder.is_same_as(folder));
        let index = found.unwrap_or_else(|| {
            let (folder, files, spools) = (folder.clone(), BTreeMap::new(), Vec::new());
            self.batches.push(Batch { folder, files, spools });
            self.batches.len() - 1
        });
        &mut self.batches[index]
    }
}

/// Writes a set of small files, and creates their folder if need be.
pub fn write_folder<N: AsRef<OsStr>, B: AsRef<[u8]>>(
    path: &Path,
    files: impl IntoIterator<Item = (N, B)>,
) -> Result<()> {
    let mut outputs = Outputs::default();
    let spool = outputs.spool(&Folder::for_outputs(path)?)?;
    files.into_iter().try_for_each(|(name, bytes)| spool.append(name.as_ref(), bytes.as_ref()))?;
    Ok(outputs.commit()?)
}

/// Opens a FIFO or a character device, with no more rights than the user has.
fn open_stream(path: &Path) -> io::Result<Option<File>> {
    let open = || {
        let kind = fs::stat(path).map(|found| FileType::from_raw_mode(found.st_mode));
        if !matches!(kind, Ok(FileType::Fifo | FileType::CharacterDevice)) {
            return Ok(None);
        }
        let flags = OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC;
        Ok(Some(fs::open(path, flags, Mode::empty())?.into()))
    };
    Caller::find().map_or_else(open, |caller| caller.act(open))
}

pub struct Output {
    /// Shared with the commit, which puts a copy in its place where it cannot link the file.
    file: Arc<Mutex<File>>,
    /// For messages.
    pub name: Name,
    /// None for a stream.
    pub path: Option<PathBuf>,
    pub written: Arc<AtomicU64>,
}

impl Output {
    fn new(file: File, name: Name, path: Option<PathBuf>) -> Self {
        Self { file: Arc::new(file.into()), name, path, written: Arc::default() }
    }

    pub fn standard() -> Result<Self> {
        let file = io::stdout().as_fd().try_clone_to_owned()?.into();
        protect(&file)?;
        Ok(Self::new(file, Name::new("standard output"), None))
    }

    /// A file that has no name and never gets one, with a second descriptor to read it back.
    pub fn temporary() -> Result<(Self, File)> {
        let file = tempfile::tempfile().context("cannot create a temporary file")?;
        Ok((Self::new(file.try_clone()?, Name::new("a temporary file"), None), file))
    }

    /// Whether it is a device such as `/dev/null`, from which nothing can be read back.
    pub fn is_device(&self) -> bool {
        fs::fstat(&*lock(&self.file))
            .is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_char_device())
    }

    /// Replaces all that a file holds, or on a full disk none of it. A stream gets `bytes` added.
    pub fn rewrite(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.path.is_none() {
            return self.write_all(bytes);
        }
        let (mut file, len) = (lock(&self.file), bytes.len() as u64);
        if fs::fallocate(&*file, fs::FallocateFlags::KEEP_SIZE, 0, len)
            == Err(rustix::io::Errno::NOSPC)
        {
            return Err(io::Error::other(format!(
                "{} lacks the last names: no space is left",
                self.name
            )));
        }
        let written = file.rewind().and_then(|()| file.write_all(bytes));
        written.and_then(|()| file.set_len(len)).map_err(|error| cannot_write(&self.name, error))
    }

    pub fn sync(&self) -> io::Result<()> {
        lock(&self.file).sync_all().map_err(|error| cannot_write(&self.name, error))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = lock(&self.file).write(bytes).map_err(|error| cannot_write(&self.name, error))?;
        self.written.fetch_add(len as u64, Relaxed);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
