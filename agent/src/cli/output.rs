//! Creates output files: private, the caller's own, and never through a symlink.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, IsTerminal, Seek, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::DirBuilderExt,
    },
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};

use super::{Usage, caller::Caller};

pub struct Output {
    file: File,
    /// For messages.
    pub name: String,
    /// The folder that it is in, if it is a file.
    pub folder: Option<PathBuf>,
    pub written: Arc<AtomicU64>,
    pub placed: Option<Placed>,
}

/// The files that this command reads or writes, by device and inode.
pub(super) static IN_USE: Mutex<Vec<(u64, u64)>> = Mutex::new(Vec::new());

/// Keeps any output from taking the file's place.
pub fn protect(file: &File) -> io::Result<()> {
    let found = fs::fstat(file)?;
    IN_USE.lock().unwrap_or_else(PoisonError::into_inner).push((found.st_dev, found.st_ino));
    Ok(())
}

/// Where a file was created.
pub struct Placed {
    folder: OwnedFd,
    name: OsString,
    displaced: bool,
}

fn old(name: &OsStr) -> OsString {
    [name, OsStr::new(".old")].join(OsStr::new(""))
}

impl Placed {
    /// Removes the file, and leaves what it displaced as `.old`.
    pub fn remove(self) {
        Self { displaced: false, ..self }.undo();
    }

    /// Takes the file away, and puts back the one that it displaced.
    pub fn undo(self) {
        let Self { folder, name, displaced } = &self;
        _ = if *displaced {
            fs::renameat(folder, old(name), folder, name)
        } else {
            fs::unlinkat(folder, name, AtFlags::empty())
        };
    }
}

type Opened = io::Result<(OwnedFd, Option<Placed>)>;

pub fn is_standard(path: &Path) -> bool {
    ["-", "/dev/stdout"].iter().any(|name| path.as_os_str() == *name)
}

impl Output {
    /// `-` is standard output. A file that is in the way becomes `NAME.old`.
    pub fn create(path: &Path) -> Result<Self> {
        let (file, name) = if is_standard(path) {
            (Ok((io::stdout().as_fd().try_clone_to_owned()?, None)), "standard output".into())
        } else {
            (open(path), path.display().to_string())
        };
        let (file, placed) = file.with_context(|| format!("cannot create {name}"))?;
        let (file, folder) =
            (File::from(file), placed.as_ref().and(path.parent()).map(Path::to_owned));
        protect(&file)?;
        Ok(Self { file, name, folder, written: Arc::default(), placed })
    }

    /// Replaces all that a file holds, or on a full disk none of it. Anything else gets `bytes` added.
    pub fn rewrite(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.folder.is_none() {
            return self.write_all(bytes);
        }
        let len = bytes.len() as u64;
        if fs::fallocate(&self.file, fs::FallocateFlags::KEEP_SIZE, 0, len)
            == Err(rustix::io::Errno::NOSPC)
        {
            return Err(io::Error::other(format!(
                "{} lacks the last names: no space is left",
                self.name
            )));
        }
        self.file
            .rewind()
            .and_then(|()| self.write_all(bytes))
            .and_then(|()| self.file.set_len(len))
    }

    pub fn into_file(self) -> File {
        self.file
    }

    pub fn create_binary(path: &Path) -> Result<Self> {
        let output = Self::create(path)?;
        ensure!(
            !output.file.is_terminal(),
            Usage("this output is binary; give -o a file, or redirect it")
        );
        Ok(output)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot write {}: {error}", self.name))
        };
        let len = self.file.write(bytes).map_err(named)?;
        self.written.fetch_add(len as u64, Relaxed);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn open(path: &Path) -> Opened {
    let Some(caller) = Caller::find() else { return open_plainly(path) };
    match caller.act(|| open_plainly(path)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => open_for(&caller, path),
        opened => opened,
    }
}

/// With no more rights than the user has.
fn open_plainly(path: &Path) -> Opened {
    let kind = fs::stat(path).map(|found| FileType::from_raw_mode(found.st_mode));
    if matches!(kind, Ok(FileType::Fifo | FileType::CharacterDevice)) {
        return Ok((
            fs::open(path, OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?,
            None,
        ));
    }
    let (folder, name) = split(path)?;
    replace(fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, name, |_| true)
}

/// As root, where the caller may not write. So no symlink is followed on the way, and no file is
/// moved that is not the caller's.
fn open_for(caller: &Caller, path: &Path) -> Opened {
    let (folder, name) = split(path)?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let folder = match fs::openat2(fs::CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    {
        Err(rustix::io::Errno::LOOP) => return Err(symlink()),
        folder => folder?,
    };
    let (file, placed) = replace(folder, name, |owner| owner == caller.uid.as_raw())?;
    fs::fchown(&file, Some(caller.uid), Some(caller.gid))?;
    Ok((file, placed))
}

fn symlink() -> io::Error {
    io::Error::other("it leads through a symbolic link, which ktrail does not follow")
}

fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    let is_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let name = path.file_name().filter(|_| !is_folder).ok_or(io::ErrorKind::IsADirectory)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    Ok((folder.unwrap_or(Path::new(".")), name))
}

fn replace(folder: OwnedFd, name: &OsStr, may_move: impl Fn(u32) -> bool) -> Opened {
    let find = |name: &OsStr| fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    let (found, older) = (find(name), find(&old(name)));
    if let Some(found) = found {
        let in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let displaced = || std::iter::once(found).chain(older);
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Symlink => return Err(symlink()),
            FileType::Directory => return Err(io::ErrorKind::IsADirectory.into()),
            _ if displaced().any(|file| in_use.contains(&(file.st_dev, file.st_ino))) => {
                return Err(io::Error::other("that would displace a file which this command uses"));
            }
            FileType::RegularFile if displaced().all(|file| may_move(file.st_uid)) => {
                fs::renameat(&folder, name, &folder, old(name))?;
            }
            _ => return Err(io::Error::other("something that is not your file is in the way")),
        }
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = fs::openat(&folder, name, flags, Mode::RUSR | Mode::WUSR)?;
    Ok((file, Some(Placed { folder, name: name.into(), displaced: found.is_some() })))
}

/// Creates a folder for outputs, by the rules for files. One that exists is used as it is.
pub fn create_folder(path: &Path) -> Result<()> {
    ensure!(!is_standard(path), Usage("this output is a folder; give its path"));
    let plainly = || std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
    let as_root = |caller: &Caller| {
        let path = path.components().as_path();
        let ((parent, name), flags) = (split(path)?, OFlags::DIRECTORY | OFlags::CLOEXEC);
        let safely = ResolveFlags::NO_SYMLINKS;
        let parent = fs::openat2(fs::CWD, parent, flags, Mode::empty(), safely)?;
        fs::mkdirat(&parent, name, Mode::RWXU)?;
        let made = fs::openat2(&parent, name, flags, Mode::empty(), safely)?;
        io::Result::Ok(fs::fchown(made, Some(caller.uid), Some(caller.gid))?)
    };
    let made = Caller::find().map_or_else(plainly, |caller| match caller.act(plainly) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => as_root(&caller),
        made => made,
    });
    made.with_context(|| format!("cannot create the folder {}", path.display()))
}
