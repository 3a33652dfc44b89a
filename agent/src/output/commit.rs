//! Gives a set of unnamed files their names: all of them, or none.
//!
//! Each file first gets a temporary name, which is the step that may need space. Then the earlier
//! files all leave before any new one arrives, so that two runs' files never stand side by side.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Seek},
    os::fd::{AsRawFd, IntoRawFd},
    sync::{Arc, Mutex},
};

use ktrail_trace::Name;
use rustix::fs::{self, AtFlags};

use super::{
    Access, Folder, Spool, cannot_write, folder::temporary_name, lock, old, spool::Extents,
};

/// What a name is to hold after the commit.
pub(super) enum Content {
    Unnamed(Arc<Mutex<File>>),
    Spooled(Spool, Extents),
    /// The name is an earlier run's, and is only vacated.
    Absent,
}

impl Content {
    pub fn is_file(&self) -> bool {
        !matches!(self, Self::Absent)
    }

    fn store_as(&self, folder: &Folder, name: &OsStr) -> io::Result<()> {
        match self {
            Self::Unnamed(file) => {
                let mut file = lock(file);
                let link = format!("/proc/self/fd/{}", file.as_raw_fd());
                // Only a file that was opened with O_TMPFILE can be linked.
                if fs::linkat(fs::CWD, link, folder, name, AtFlags::SYMLINK_FOLLOW).is_err() {
                    let mut copy = folder.new_file(name)?;
                    file.rewind()?;
                    io::copy(&mut *file, &mut copy)?;
                    *file = copy;
                }
                check_written(&file)
            }
            Self::Spooled(spool, extents) => {
                let mut file = folder.new_file(name)?;
                spool.move_out(extents, &mut file)?;
                check_written(&file)
            }
            Self::Absent => Ok(()),
        }
    }
}

/// NFS reports a failed write only when a descriptor of the file is closed.
fn check_written(file: &File) -> io::Result<()> {
    let copy = file.try_clone()?.into_raw_fd();
    // SAFETY: nothing else owns the copy.
    Ok(unsafe { rustix::io::try_close(copy) }?)
}

/// Holds back the signals that would end the process, on this thread, until it is dropped.
struct HeldSignals {
    earlier_mask: libc::sigset_t,
}

impl HeldSignals {
    fn new() -> Self {
        // SAFETY: both sets are plain integers. The calls fail only for an unknown signal or action.
        unsafe {
            let (mut held, mut earlier_mask) = std::mem::zeroed();
            libc::sigemptyset(&mut held);
            for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
                libc::sigaddset(&mut held, signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &held, &mut earlier_mask);
            Self { earlier_mask }
        }
    }
}

impl Drop for HeldSignals {
    fn drop(&mut self) {
        // SAFETY: the mask is one that `pthread_sigmask` gave.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.earlier_mask, std::ptr::null_mut())
        };
    }
}

/// The files that go in one folder.
pub(super) struct Batch {
    pub folder: Folder,
    pub files: BTreeMap<OsString, Content>,
    pub spools: Vec<Spool>,
}

pub(super) fn run(batches: Vec<Batch>) -> io::Result<()> {
    // A signal that would end the process waits until the folders are in order.
    let _held = HeldSignals::new();
    let mut changes: Vec<_> = batches.into_iter().map(Change::new).collect();
    let steps = [Change::create_folder, Change::stage, Change::vacate, Change::place];
    let result = steps.iter().try_for_each(|step| changes.iter_mut().try_for_each(step));
    for change in changes.into_iter().rev() {
        change.end(result.is_ok());
    }
    result
}

/// A batch on its way into its folder.
struct Change {
    folder: Folder,
    files: Vec<Entry>,
    /// Each with its parent.
    created_folders: Vec<(Folder, OsString)>,
    /// From and to, in the order in which they were done.
    renames: Vec<(OsString, OsString)>,
}

struct Entry {
    name: OsString,
    content: Content,
    /// The temporary name of the new file.
    staged: OsString,
    /// The temporary name of the earlier `NAME.old`, which a failure brings back.
    dropped: OsString,
}

impl Change {
    fn new(Batch { folder, mut files, spools }: Batch) -> Self {
        for spool in spools {
            let spooled = spool.take_files().into_iter();
            files.extend(spooled.map(|(name, at)| (name, Content::Spooled(spool.clone(), at))));
        }
        let entry = |(name, content)| Entry {
            name,
            content,
            staged: temporary_name(),
            dropped: temporary_name(),
        };
        let files = files.into_iter().map(entry).collect();
        Self { folder, files, created_folders: Vec::new(), renames: Vec::new() }
    }

    fn create_folder(&mut self) -> io::Result<()> {
        let created = self.folder.create_missing(Access::Owner, &mut self.created_folders);
        created.map_err(|error| cannot_write(self.folder.shown(), error))
    }

    fn stage(&mut self) -> io::Result<()> {
        _ = self.folder.act(|| self.folder.remove_leftovers());
        self.for_each(|folder, entry| {
            folder.check_replaceable(&entry.name)?;
            entry.content.store_as(folder, &entry.staged).map(|()| Vec::new())
        })
    }

    fn vacate(&mut self) -> io::Result<()> {
        self.for_each(|folder, Entry { name, dropped, .. }| {
            let renames = [(old(name), dropped.clone()), (name.clone(), old(name))];
            Ok(renames
                .into_iter()
                .filter(|(from, _)| folder.has(name) && folder.has(from))
                .collect())
        })
    }

    fn place(&mut self) -> io::Result<()> {
        self.for_each(|_, Entry { name, content, staged, .. }| {
            Ok(Vec::from_iter(content.is_file().then(|| (staged.clone(), name.clone()))))
        })
    }

    /// Runs `step` on each entry with the folder's rights, and does the renames that it returns.
    fn for_each(
        &mut self,
        step: impl Fn(&Folder, &Entry) -> io::Result<Vec<(OsString, OsString)>> + Sync,
    ) -> io::Result<()> {
        let Self { folder, files, renames, .. } = self;
        let folder = &*folder;
        let mut run = |entry| {
            for (from, to) in step(folder, entry)? {
                fs::renameat(folder, &from, folder, &to)?;
                renames.push((from, to));
            }
            Ok(())
        };
        let failed = |entry: &Entry, error| {
            cannot_write(Name::from_os(folder.path.join(&entry.name)), error)
        };
        folder.act(|| {
            files.iter().try_for_each(|entry| run(entry).map_err(|error| failed(entry, error)))
        })
    }

    /// Removes the temporary names. After a failure it first puts everything back.
    fn end(self, is_committed: bool) {
        let folder = &self.folder;
        _ = folder.act(|| {
            if !is_committed {
                // If one fails, the next would overwrite the file that could not be moved.
                for (from, to) in self.renames.iter().rev() {
                    fs::renameat(folder, to, folder, from)?;
                }
            }
            for name in self.files.iter().flat_map(|entry| [&entry.staged, &entry.dropped]) {
                _ = fs::unlinkat(folder, name, AtFlags::empty());
            }
            Ok(())
        });
        for (parent, name) in self.created_folders.iter().rev().filter(|_| !is_committed) {
            _ = parent.act(|| Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?));
        }
    }
}
