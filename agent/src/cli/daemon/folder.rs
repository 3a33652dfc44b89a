//! The folder of snapshots: files appear in it whole, and only the daemon's own are ever removed.

use std::{
    ffi::{CStr, CString},
    fs::File,
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags},
    io::Errno,
};

use crate::{
    cli::caller::Caller,
    model::{Meta, Source, Trigger},
    store::{Excerpt, Reader},
};

const PREFIX: &str = "ktrail-";
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub struct Folder {
    pub path: PathBuf,
    limit: u64,
    caller: Option<Caller>,
}

impl Folder {
    /// Fails now if a snapshot would.
    pub fn open(path: &Path, limit: u64) -> Result<Self> {
        let folder = Self { path: path.into(), limit, caller: Caller::find() };
        folder.create().with_context(|| format!("cannot write snapshots to {}", path.display()))?;
        Ok(folder)
    }

    /// `ktrail-20260131T140327.512345Z-runq.ktr`, which sorts by time.
    pub fn name_for(trigger: &Trigger, wall_ns: u64) -> String {
        let time = jiff::Timestamp::from_nanosecond(wall_ns.into()).unwrap_or_default();
        let kind = trigger.rule.split([':', '>']).next().unwrap_or_default().to_ascii_lowercase();
        format!("{PREFIX}{}-{kind}.ktr", time.strftime("%Y%m%dT%H%M%S%.6fZ"))
    }

    /// The file has no name until it is on the disk, so no failure leaves a part of it behind.
    /// Returns its size.
    pub fn add(&self, name: &str, meta: &Meta, excerpt: &Excerpt) -> io::Result<u64> {
        loop {
            match self.add_once(name, meta, excerpt) {
                Err(error) if is_full(&error) && self.make_way(&meta.host, excerpt.bytes()) => {}
                added => return added,
            }
        }
    }

    /// Removes the oldest snapshot, if all but the newest could make room for that many bytes.
    fn make_way(&self, host: &str, bytes: u64) -> bool {
        let Ok((folder, _)) = self.create() else { return false };
        let own = own_files(&folder, host).unwrap_or_default();
        let (older, Ok(disk)) = (own.get(1..).unwrap_or_default(), fs::fstatvfs(&folder)) else {
            return false;
        };
        let room = disk.f_bavail * disk.f_frsize + older.iter().map(|file| file.0).sum::<u64>();
        room >= bytes && older.last().is_some_and(|(_, oldest)| remove(&folder, oldest))
    }

    fn add_once(&self, name: &str, meta: &Meta, excerpt: &Excerpt) -> io::Result<u64> {
        let (folder, mut file) = self.create()?;
        excerpt.write(&mut file, meta)?;
        file.sync_all()?;
        let size = file.metadata()?.len();
        prune(&folder, &meta.host, self.limit.saturating_sub(size))?;
        let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
        fs::linkat(fs::CWD, unnamed, &folder, name, AtFlags::SYMLINK_FOLLOW)?;
        fs::fsync(&folder)?;
        Ok(size)
    }

    /// The folder is looked up anew each time, as it may have been removed or replaced.
    fn create(&self) -> io::Result<(OwnedFd, File)> {
        let plainly = || {
            std::fs::create_dir_all(&self.path)?;
            unnamed_file(fs::open(&self.path, FOLDER, Mode::empty())?)
        };
        let Some(caller) = &self.caller else { return plainly() };
        match caller.act(plainly) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let (folder, file) = unnamed_file(open_as_root(&self.path)?)?;
                fs::fchown(&file, Some(caller.uid), Some(caller.gid))?;
                Ok((folder, file))
            }
            created => created,
        }
    }
}

/// Where the caller of sudo may not write, no symlink is followed.
fn open_as_root(path: &Path) -> io::Result<OwnedFd> {
    let open = |path| fs::openat2(fs::CWD, path, FOLDER, Mode::empty(), ResolveFlags::NO_SYMLINKS);
    let path = std::path::absolute(path)?;
    if let Some((parent, name)) = path.parent().zip(path.file_name()) {
        match fs::mkdirat(open(parent)?, name, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(open(&path)?)
}

fn unnamed_file(folder: OwnedFd) -> io::Result<(OwnedFd, File)> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    match fs::openat(&folder, ".", flags, Mode::RUSR | Mode::WUSR) {
        Err(Errno::OPNOTSUPP) => {
            Err(io::Error::other("its file system lacks O_TMPFILE; choose a local one"))
        }
        file => Ok((folder, file?.into())),
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Removes the oldest snapshots until the rest fit in `room`.
fn prune(folder: &OwnedFd, host: &str, room: u64) -> io::Result<()> {
    let mut total = 0;
    for (size, name) in own_files(folder, host)? {
        total += size;
        if total > room {
            remove(folder, &name);
        }
    }
    Ok(())
}

/// Returns whether it is gone.
fn remove(folder: &OwnedFd, name: &CStr) -> bool {
    let warn = |error: &Errno| {
        let name = name.to_string_lossy();
        crate::ui::say!("ktrail: warning: cannot remove {}: {error}", name.escape_debug());
    };
    fs::unlinkat(folder, name, AtFlags::empty()).inspect_err(warn).is_ok()
}

/// With their sizes, the newest first.
fn own_files(folder: &OwnedFd, host: &str) -> io::Result<Vec<(u64, CString)>> {
    let names = fs::Dir::read_from(folder)?.flatten().map(|entry| CString::from(entry.file_name()));
    let mut own: Vec<_> =
        names.filter_map(|name| Some((own_size(folder, &name, host)?, name))).collect();
    own.sort_by(|a, b| b.1.cmp(&a.1));
    Ok(own)
}

/// The file's size, if it says that a daemon on this host wrote it under this very name.
fn own_size(folder: &OwnedFd, name: &CStr, host: &str) -> Option<u64> {
    let name = name.to_str().ok().filter(|name| name.starts_with(PREFIX))?;
    let found = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    let found = found.filter(|found| FileType::from_raw_mode(found.st_mode).is_file())?;
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let reader =
        Reader::open(File::from(fs::openat(folder, name, flags, Mode::empty()).ok()?)).ok()?;
    let meta = reader.meta();
    (meta.trigger.as_ref()?.file == name && meta.host == host).then_some(found.st_size as u64)
}
