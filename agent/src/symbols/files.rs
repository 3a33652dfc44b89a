//! Opens mapped files, wherever their process saw them, and keeps each open once.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::Write,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use foldhash::HashMap;

use super::{debug_files::DebugFile, names::guarded};
use crate::{
    capture::Mapping,
    model::{Name, Tid},
};

/// Beyond this many, files that no process maps are closed. It is within the usual limit of 1024.
const MOST_OPEN: usize = 500;

pub struct MappedFile {
    /// Never reused.
    pub serial: u64,
    pub path: Name,
    /// None if it could not be found.
    pub file: Option<File>,
    pub debug_files: Vec<DebugFile>,
    version: Option<(u64, i64, i64)>,
}

fn version(file: &Metadata) -> (u64, i64, i64) {
    (file.len(), file.mtime(), file.mtime_nsec())
}

impl MappedFile {
    /// None too if it has been overwritten since it was mapped.
    pub fn unchanged(&self) -> Option<&File> {
        self.file.as_ref().filter(|file| file.metadata().ok().as_ref().map(version) == self.version)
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

#[derive(Default)]
pub struct Files {
    open: HashMap<((u32, u32), u64, Name), Arc<MappedFile>>,
    serials: u64,
}

impl Files {
    /// `relatives` are the process and its ancestors, whose roots are likely the same. Also returns
    /// whether the file is new.
    pub fn get(&mut self, mapping: &Mapping, relatives: &[Tid]) -> (Arc<MappedFile>, bool) {
        let key = (mapping.device, mapping.inode, mapping.path.clone());
        if let Some(known) = self.open.get(&key).filter(|known| known.unchanged().is_some()) {
            return (known.clone(), false);
        }
        if self.open.values().map(|file| 1 + file.debug_files.len()).sum::<usize>() >= MOST_OPEN {
            self.open.retain(|_, file| Arc::strong_count(file) > 1);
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
            guarded(|| {
                DebugFile::candidates(file, Path::new(OsStr::from_bytes(path.bytes())), &root)
            })
        });
        self.serials += 1;
        let file = Arc::new(MappedFile {
            serial: self.serials,
            path,
            file,
            debug_files: debug_files.unwrap_or_default(),
            version,
        });
        self.open.insert(key, file.clone());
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
