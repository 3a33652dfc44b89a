//! An open folder, and the rights with which ktrail works in it.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use anyhow::{Context, Result, ensure};
use ktrail_trace::Name;
use rustix::{
    fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, Stat},
    io::Errno,
    process::{Pid, geteuid, test_kill_process},
};

use super::{IN_USE, is_standard, lock, old};
use crate::{error::Usage, output::caller::Caller};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

/// A temporary name goes on with the writer's pid. It has a hash of the host's name, since a pid
/// means nothing to another machine that shares the folder.
static TEMPORARY_PREFIX: LazyLock<String> = LazyLock::new(|| {
    format!(".ktrail-tmp-{:08x}-", crc32fast::hash(rustix::system::uname().nodename().to_bytes()))
});

#[derive(Clone)]
enum Rights {
    /// ktrail does not run under sudo.
    Own,
    Caller(Caller),
    /// The caller of sudo may not write here. So no symlink was followed on the way, and no file
    /// is moved that is not the caller's.
    RootFor(Caller),
}

/// Who may enter a folder that ktrail creates.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Owner,
    Everyone,
}

#[derive(Clone)]
pub struct Folder {
    /// As the user gave it; empty for the current folder.
    pub path: PathBuf,
    /// The folder, or its nearest ancestor while some are `missing`.
    fd: Arc<OwnedFd>,
    missing: PathBuf,
    rights: Rights,
}

pub(super) fn in_use() -> io::Error {
    io::Error::other("that would displace a file which this command uses")
}

fn symlink() -> io::Error {
    io::Error::other("it leads through a symbolic link, which ktrail does not follow")
}

/// It goes a name at a time, since sandboxes such as systemd's refuse `openat2`.
fn open_without_symlinks(path: &Path) -> io::Result<OwnedFd> {
    path.iter().try_fold(
        fs::open(".", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
        |parent, name| {
            fs::openat(&parent, name, FOLDER | OFlags::NOFOLLOW, Mode::empty()).map_err(|error| {
                if fs::readlinkat(&parent, name, []).is_ok() { symlink() } else { error.into() }
            })
        },
    )
}

fn or_current(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

pub(super) fn temporary_name() -> OsString {
    // It starts from the time, so that it misses the names that a dead process with this pid left.
    static NEXT: LazyLock<AtomicU64> = LazyLock::new(|| {
        AtomicU64::new(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
    });
    format!("{}{}-{:x}", *TEMPORARY_PREFIX, std::process::id(), NEXT.fetch_add(1, Relaxed)).into()
}

impl Folder {
    /// The folder that a file is to go in, which must exist.
    pub fn containing(file: &Path) -> io::Result<Self> {
        Self::open(file.parent().unwrap_or(file))
    }

    /// If the folder does not exist, the commit of its files creates it.
    pub fn for_outputs(path: &Path) -> Result<Self> {
        ensure!(!is_standard(path), Usage("this output is a folder; give its path"));
        Self::nearest(path)
            .with_context(|| format!("cannot create the folder {}", Name::from_os(path)))
    }

    /// Opens the folder, and creates it now if need be.
    pub fn create(path: &Path, access: Access) -> io::Result<Self> {
        let mut folder = Self::nearest(path)?;
        folder.create_missing(access, &mut Vec::new()).map(|()| folder)
    }

    fn nearest(path: &Path) -> io::Result<Self> {
        for ancestor in path.ancestors() {
            match Self::open(ancestor) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                found => {
                    let missing = path.strip_prefix(ancestor).map_err(io::Error::other)?.into();
                    return Ok(Self { path: path.into(), missing, ..found? });
                }
            }
        }
        Err(Errno::NOENT.into())
    }

    fn open(path: &Path) -> io::Result<Self> {
        let place = or_current(path);
        let plainly = || io::Result::Ok(fs::open(place, FOLDER, Mode::empty())?);
        let if_writable = || {
            let (fd, needed) = (plainly()?, fs::Access::WRITE_OK | fs::Access::EXEC_OK);
            fs::accessat(&fd, ".", needed, AtFlags::empty())?;
            Ok(fd)
        };
        let (fd, rights) = match Caller::find() {
            None => (plainly()?, Rights::Own),
            Some(caller) => match caller.act(if_writable) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    (open_without_symlinks(place)?, Rights::RootFor(caller))
                }
                fd => (fd?, Rights::Caller(caller)),
            },
        };
        Ok(Self { path: path.into(), fd: fd.into(), missing: PathBuf::new(), rights })
    }

    /// Adds each folder that it creates to `created`, as its parent and its name.
    pub(super) fn create_missing(
        &mut self,
        access: Access,
        created: &mut Vec<(Self, OsString)>,
    ) -> io::Result<()> {
        let mode = Mode::from_raw_mode(if access == Access::Owner { 0o700 } else { 0o755 });
        for name in &std::mem::take(&mut self.missing) {
            let fd = self.act(|| {
                let is_new = match fs::mkdirat(&*self, name, mode) {
                    Err(Errno::EXIST) => false,
                    made => made.map(|()| true)?,
                };
                let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let fd = fs::openat(&*self, name, flags, Mode::empty())?;
                created.extend(is_new.then(|| (self.clone(), name.into())));
                if is_new && access == Access::Owner { self.give_to_caller(fd) } else { Ok(fd) }
            })?;
            self.fd = fd.into();
        }
        Ok(())
    }

    /// Runs `action` with the rights that this folder was opened with.
    pub(super) fn act<T: Send>(
        &self,
        action: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        match &self.rights {
            Rights::Caller(caller) => caller.act(action),
            Rights::Own | Rights::RootFor(_) => action(),
        }
    }

    fn give_to_caller(&self, fd: OwnedFd) -> io::Result<OwnedFd> {
        if let Rights::RootFor(caller) = &self.rights {
            fs::fchown(&fd, Some(caller.uid), Some(caller.gid))?;
        }
        Ok(fd)
    }

    /// A file on this folder's file system that vanishes when it is closed.
    pub(super) fn unnamed_file(&self) -> io::Result<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let created = self.act(|| match fs::openat(self, ".", flags, PRIVATE) {
            // NFS, FAT and most FUSE file systems lack O_TMPFILE.
            Err(Errno::OPNOTSUPP | Errno::ISDIR) => {
                let name = temporary_name();
                let file = self.new_file(&name);
                _ = fs::unlinkat(self, &name, AtFlags::empty());
                file
            }
            fd => Ok(self.give_to_caller(fd?)?.into()),
        });
        // A recording has its name while it grows. The lock keeps other runs from displacing it.
        created.inspect(|file| _ = fs::flock(file, FlockOperation::NonBlockingLockExclusive))
    }

    /// To be called within [`Self::act`].
    pub(super) fn new_file(&self, name: &OsStr) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(self.give_to_caller(fs::openat(self, name, flags, PRIVATE)?)?.into())
    }

    /// It has none if it is yet to be created, or may be written but not read.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        if !self.exists() {
            return Ok(Vec::new());
        }
        let entries = match self.reopen() {
            Err(Errno::ACCESS) => return Ok(Vec::new()),
            fd => fs::Dir::new(fd?)?,
        };
        entries.map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).into())).collect()
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(fs::fsync(self.reopen()?)?)
    }

    /// An `O_PATH` descriptor can be neither listed nor synced.
    fn reopen(&self) -> Result<OwnedFd, Errno> {
        fs::openat(self, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
    }

    /// Removes the temporary names of a ktrail that was killed in the middle of a commit. To be
    /// called within [`Self::act`].
    pub(super) fn remove_leftovers(&self) -> io::Result<()> {
        let writer = |name: &OsStr| {
            let (pid, _) = name.to_str()?.strip_prefix(&*TEMPORARY_PREFIX)?.split_once('-')?;
            Pid::from_raw(pid.parse().ok()?)
        };
        for name in self.names()? {
            if writer(&name).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
                && self.check_replaceable(&name).is_ok()
            {
                _ = fs::unlinkat(self, &name, AtFlags::empty());
            }
        }
        Ok(())
    }

    fn exists(&self) -> bool {
        self.missing.as_os_str().is_empty()
    }

    fn find(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        match fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            found => Ok(Some(found?).filter(|_| self.exists())),
        }
    }

    pub(super) fn has(&self, name: &OsStr) -> bool {
        matches!(self.find(name), Ok(Some(_)))
    }

    /// Fails unless `name` is free, or may become `NAME.old` in place of the one before.
    pub(super) fn check_replaceable(&self, name: &OsStr) -> io::Result<()> {
        let Some(found) = self.find(name)? else { return Ok(()) };
        let (older, folder) = (self.find(&old(name))?, fs::fstat(self)?);
        let displaced = || std::iter::once(found).chain(older);
        let kind = |file: Stat| FileType::from_raw_mode(file.st_mode);
        let may_move = |file: Stat| {
            let user = match &self.rights {
                Rights::RootFor(caller) => return file.st_uid == caller.uid.as_raw(),
                Rights::Caller(caller) => caller.uid.as_raw(),
                Rights::Own => geteuid().as_raw(),
            };
            let is_sticky = Mode::from_raw_mode(folder.st_mode).contains(Mode::SVTX);
            !is_sticky || [0, file.st_uid, folder.st_uid].contains(&user)
        };
        match kind(found) {
            FileType::Symlink => Err(symlink()),
            FileType::Directory => Err(io::ErrorKind::IsADirectory.into()),
            _ if displaced().any(|file| lock(&IN_USE).contains(&(file.st_dev, file.st_ino))) => {
                Err(in_use())
            }
            _ if [name, &old(name)].into_iter().any(|name| self.is_being_written(name)) => Err(
                io::Error::other("another ktrail is writing it, or its .old; give -o another name"),
            ),
            _ if older.is_some_and(|file| kind(file).is_dir()) => {
                Err(io::Error::other(format!("{} is a folder", Name::from_os(old(name)))))
            }
            FileType::RegularFile if displaced().all(may_move) => Ok(()),
            _ => Err(io::Error::other("something that is not your file is in the way")),
        }
    }

    /// Whether a running ktrail holds the lock that [`Self::unnamed_file`] takes.
    fn is_being_written(&self, name: &OsStr) -> bool {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = self.act(|| Ok(fs::openat(self, name, flags, Mode::empty())?));
        file.is_ok_and(|file| {
            fs::flock(file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK)
        })
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let identity = |folder| fs::fstat(folder).map(|found| (found.st_dev, found.st_ino));
        identity(self) == identity(other) && self.missing == other.missing
    }

    /// For messages.
    pub(super) fn shown(&self) -> Name {
        Name::from_os(or_current(&self.path))
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
