//! A copy of a file that only the traced command sees.
//!
//! A uprobe belongs to a file, and one that is limited to a process does not follow its children.
//! On the machine's own C library it would stop every other process at each call.

use std::{
    env,
    ffi::CString,
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    thread,
};

use rustix::{
    fs::CWD,
    mount::{
        MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change,
        move_mount, open_tree,
    },
    thread::{UnshareFlags, unshare_unsafe},
};

pub struct PrivateFile {
    original: CString,
    /// A mount of the copy, which is attached nowhere yet.
    copy: OwnedFd,
}

/// Mounts made elsewhere still arrive, and none made here leaves.
fn leave_the_mount_namespace() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors is unsafe, and that stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    Ok(mount_change(c"/", MountPropagationFlags::REC | MountPropagationFlags::DOWNSTREAM)?)
}

impl PrivateFile {
    /// The copy lives in memory, on a file system that goes with its last user.
    pub fn new(original: &Path, bytes: &[u8]) -> io::Result<Self> {
        let metadata = original.metadata()?;
        let make = || -> io::Result<OwnedFd> {
            leave_the_mount_namespace()?;
            let folder = env::temp_dir();
            mount("ktrail", &folder, "tmpfs", MountFlags::NOSUID, None)?;
            let copy = folder.join("copy");
            fs::write(&copy, bytes)?;
            std::os::unix::fs::chown(&copy, Some(metadata.uid()), Some(metadata.gid()))?;
            fs::set_permissions(&copy, metadata.permissions())?;
            Ok(open_tree(
                CWD,
                &copy,
                OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC,
            )?)
        };
        let copy = thread::scope(|threads| threads.spawn(make).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        Ok(Self { original: CString::new(original.as_os_str().as_bytes())?, copy })
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.copy.as_raw_fd()).into()
    }

    /// Puts each copy in the place of its original, for this process. It allocates nothing, so it
    /// may run between fork and exec.
    pub fn substitute(files: &[Self]) -> io::Result<()> {
        if !files.is_empty() {
            leave_the_mount_namespace()?;
        }
        for file in files {
            move_mount(
                &file.copy,
                c"",
                CWD,
                &*file.original,
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
            )?;
        }
        Ok(())
    }
}
