//! Opens mapped files, wherever their process saw them, and keeps each open once.
//!
//! An open file holds its disk space and keeps its file system busy, so one that no process maps
//! any more is closed soon.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::Write,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::SystemTime,
};

use foldhash::HashMap;
use ktrail_trace::{Name, SECOND, Tid, Time};

use super::{debug_files::DebugFiles, names::guarded, python::Interpreter};
use crate::capture::Mapping;

/// Beyond this many, files that no process maps are closed. It is within the usual limit of 1024.
const MAX_OPEN: usize = 500;
/// A file that nothing maps stays open this long, so that a build does not have its compiler's
/// symbols parsed again for each run.
const IDLE_LIMIT: u64 = SECOND;

/// Stands for a file from when it is opened until it is closed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ModuleId(u32);

pub struct MappedFile {
    pub module: ModuleId,
    pub path: Name,
    /// None if it could not be found.
    pub file: Option<File>,
    pub debug_files: DebugFiles,
    pub version: Option<Version>,
    /// Whether it holds a Python interpreter, once a stack has led to it.
    pub interpreter: OnceLock<Option<Interpreter>>,
}

/// Tells a file's contents from earlier ones under the same name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Version {
    inode: u64,
    len: u64,
    /// A new file may be given the inode and the modification time of a deleted one.
    created: Option<SystemTime>,
    modified: Option<SystemTime>,
}

fn version(file: &Metadata) -> Version {
    let (created, modified) = (file.created().ok(), file.modified().ok());
    Version { inode: file.ino(), len: file.len(), created, modified }
}

impl MappedFile {
    /// None too if it has been overwritten since it was mapped.
    pub fn unchanged(&self) -> Option<&File> {
        self.file.as_ref().filter(|file| file.metadata().ok().as_ref().map(version) == self.version)
    }

    /// Whether it, or one of its debug files, has lost its last name.
    pub fn is_deleted(&self) -> bool {
        let mut files = self.file.iter().chain(self.debug_files.files());
        files.any(|file| file.metadata().is_ok_and(|file| file.nlink() == 0))
    }
}

/// Opens nothing but a regular file, and never waits for a FIFO's writer.
pub fn open_regular(path: &Path, flags: i32) -> Option<File> {
    fs::metadata(path).ok().filter(Metadata::is_file)?;
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY | flags)
        .open(path)
        .ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    device: (u32, u32),
    inode: u64,
    path: Name,
}

struct Entry {
    file: Arc<MappedFile>,
    /// Since when no process has mapped it and no stack has been waiting for it.
    idle_since: Option<Time>,
}

impl Entry {
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.file) == 1
    }
}

#[derive(Default)]
pub struct Files {
    open: HashMap<Key, Entry>,
    last_module: u32,
}

impl Files {
    /// Closes the files that are not in use: deleted ones at once, and others after a while.
    pub fn close_idle(&mut self, now: Time) {
        self.open.retain(|_, entry| {
            entry.idle_since = entry.is_idle().then(|| entry.idle_since.unwrap_or(now));
            let is_wanted = |since| now.since(since) < IDLE_LIMIT && !entry.file.is_deleted();
            entry.idle_since.is_none_or(is_wanted)
        });
    }

    /// `relatives` are the process and its ancestors, whose roots are likely the same. Also returns
    /// whether the file is new.
    pub fn get(&mut self, mapping: &Mapping, relatives: &[Tid]) -> (Arc<MappedFile>, bool) {
        let key = Key { device: mapping.device, inode: mapping.inode, path: mapping.path.clone() };
        if let Some(known) = self.open.get_mut(&key).filter(|it| it.file.unchanged().is_some()) {
            known.idle_since = None;
            return (known.file.clone(), false);
        }
        if self.open.values().map(|it| 1 + it.file.debug_files.files().count()).sum::<usize>()
            >= MAX_OPEN
        {
            self.open.retain(|_, entry| !entry.is_idle());
        }
        let (file, root) = if mapping.inode == 0 {
            own_vdso().map(|file| (file, "/".into()))
        } else {
            find(mapping, relatives)
        }
        .unzip();
        let version = file.as_ref().and_then(|file| file.metadata().ok()).as_ref().map(version);
        let path = Name::new(
            mapping.path.bytes().strip_suffix(b" (deleted)").unwrap_or(mapping.path.bytes()),
        );
        let debug_files = file.as_ref().zip(root).and_then(|(file, root)| {
            guarded(|| DebugFiles::find(file, Path::new(OsStr::from_bytes(path.bytes())), &root))?
        });
        self.last_module = self.last_module.checked_add(1).unwrap_or(1);
        let file = Arc::new(MappedFile {
            module: ModuleId(self.last_module),
            path,
            file,
            debug_files: debug_files.unwrap_or_default(),
            version,
            interpreter: OnceLock::new(),
        });
        self.open.insert(key, Entry { file: file.clone(), idle_since: None });
        (file, true)
    }
}

/// The file and the root that it lies under.
///
/// A path may lead to another file by now, or in another namespace, so the inode must agree.
fn find(mapping: &Mapping, relatives: &[Tid]) -> Option<(File, PathBuf)> {
    let path = Path::new(OsStr::from_bytes(mapping.path.bytes())).strip_prefix("/").ok()?;
    let root = |pid: &Tid| PathBuf::from(format!("/proc/{pid}/root"));
    let own = relatives.first()?;
    let mapped =
        (format!("/proc/{own}/map_files/{:x}-{:x}", mapping.start, mapping.end).into(), root(own));
    let by_path =
        relatives.iter().map(root).chain(["/".into()]).map(|root: PathBuf| (root.join(path), root));
    std::iter::once(mapped).chain(by_path).find_map(|(path, root): (PathBuf, _)| {
        Some((
            open_regular(&path, 0)
                .filter(|file| file.metadata().is_ok_and(|file| file.ino() == mapping.inode))?,
            root,
        ))
    })
}

/// Every 64-bit process has the same vDSO as the agent.
fn own_vdso() -> Option<File> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let vdso = Mapping::parse(&maps).find(|mapping| mapping.path.bytes() == b"[vdso]")?;
    // SAFETY: the kernel keeps the vDSO mapped, readable and unchanged.
    let image = unsafe {
        std::slice::from_raw_parts(vdso.start as *const u8, (vdso.end - vdso.start) as usize)
    };
    let mut file =
        File::from(rustix::fs::memfd_create("vdso", rustix::fs::MemfdFlags::CLOEXEC).ok()?);
    file.write_all(image).ok().map(|()| file)
}
