//! Creates output files: private, the caller's own, and never through a symlink.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, IsTerminal, Write},
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    sync::{
        Arc,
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
}

pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

impl Output {
    /// `-` is standard output. A file that is in the way becomes `NAME.old`.
    pub fn create(path: &Path) -> Result<Self> {
        let (file, name) = if is_standard(path) {
            (Ok(io::stdout().as_fd().try_clone_to_owned()?), "standard output".into())
        } else {
            (open(path), path.display().to_string())
        };
        let file = File::from(file.with_context(|| format!("cannot create {name}"))?);
        let is_file = !is_standard(path) && file.metadata()?.is_file();
        let folder = path.parent().filter(|_| is_file).map(Path::to_owned);
        Ok(Self { file, name, folder, written: Arc::default() })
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

fn open(path: &Path) -> io::Result<OwnedFd> {
    let Some(caller) = Caller::find() else { return open_plainly(path) };
    match caller.act(|| open_plainly(path)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => open_for(&caller, path),
        opened => opened,
    }
}

/// With no more rights than the user has.
fn open_plainly(path: &Path) -> io::Result<OwnedFd> {
    let kind = fs::stat(path).map(|found| FileType::from_raw_mode(found.st_mode));
    if matches!(kind, Ok(FileType::Fifo | FileType::CharacterDevice)) {
        return Ok(fs::open(
            path,
            OFlags::WRONLY | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?);
    }
    let (folder, name) = split(path)?;
    replace(&fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, name, |_| true)
}

/// As root, where the caller may not write. So no symlink is followed on the way, and no file is
/// moved that is not the caller's.
fn open_for(caller: &Caller, path: &Path) -> io::Result<OwnedFd> {
    let (folder, name) = split(path)?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let folder = match fs::openat2(fs::CWD, folder, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    {
        Err(rustix::io::Errno::LOOP) => return Err(symlink()),
        folder => folder?,
    };
    let file = replace(&folder, name, |owner| owner == caller.uid.as_raw())?;
    fs::fchown(&file, Some(caller.uid), Some(caller.gid))?;
    Ok(file)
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

fn replace(folder: &OwnedFd, name: &OsStr, may_move: impl Fn(u32) -> bool) -> io::Result<OwnedFd> {
    let find = |name| fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    if let Some(found) = find(name) {
        let old = [name, OsStr::new(".old")].join(OsStr::new(""));
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Symlink => return Err(symlink()),
            FileType::Directory => return Err(io::ErrorKind::IsADirectory.into()),
            FileType::RegularFile
                if may_move(found.st_uid) && find(&old).is_none_or(|old| may_move(old.st_uid)) =>
            {
                fs::renameat(folder, name, folder, &old)?;
            }
            _ => return Err(io::Error::other("something that is not your file is in the way")),
        }
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?)
}
