//! Cgroups of the unified hierarchy, by path and by id. The id is the folder's inode number.

use std::{
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use walkdir::{DirEntryExt, WalkDir};

use crate::model::{CgroupId, Name};

fn mount_point() -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, point, "cgroup2", ..] => Some(point.into()),
        _ => None,
    })
}

/// Finds a cgroup from its folder, or from its path as /proc/PID/cgroup and systemd give it.
pub fn find(path: &Path) -> io::Result<(CgroupId, PathBuf)> {
    let is_unified = |folder: &Path| {
        rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == libc::CGROUP2_SUPER_MAGIC)
    };
    let below_mount = mount_point().map(|mount| mount.join(path.strip_prefix("/").unwrap_or(path)));
    let mut candidates = [Some(path.to_owned()), below_mount].into_iter().flatten();
    match candidates.find(|folder| is_unified(folder) && folder.is_dir()) {
        Some(folder) => Ok((CgroupId(folder.metadata()?.ino()), folder.canonicalize()?)),
        None if path.exists() => Err(io::Error::other("not a folder of the cgroup v2 hierarchy")),
        None => Err(io::Error::other("no such cgroup")),
    }
}

#[derive(Default)]
pub(super) struct Paths {
    /// Those that the trace has not needed yet.
    unused: HashMap<CgroupId, Name>,
    used: HashSet<CgroupId>,
    walked: Option<Instant>,
}

impl Paths {
    const WALK_INTERVAL: Duration = Duration::from_secs(1);
    /// A cgroup that is forgotten can be found again for as long as it exists.
    const MOST_UNUSED: usize = 1 << 15;

    pub fn created(&mut self, id: CgroupId, path: Name) {
        if self.unused.len() >= Self::MOST_UNUSED {
            self.unused.clear();
        }
        self.unused.insert(id, path);
    }

    /// The cgroup's path, the first time that it can be given.
    pub fn first_use(&mut self, id: CgroupId) -> Option<Name> {
        if self.used.contains(&id) {
            return None;
        }
        if !self.unused.contains_key(&id)
            && self.walked.is_none_or(|at| at.elapsed() >= Self::WALK_INTERVAL)
        {
            self.walk();
            self.walked = Some(Instant::now());
        }
        let path = self.unused.remove(&id)?;
        self.used.insert(id);
        Some(path)
    }

    fn walk(&mut self) {
        let Some(mount) = mount_point() else { return };
        let folders =
            WalkDir::new(&mount).into_iter().filter_entry(|entry| entry.file_type().is_dir());
        for folder in folders.flatten() {
            let path = Path::new("/").join(folder.path().strip_prefix(&mount).unwrap_or(&mount));
            self.unused.insert(CgroupId(folder.ino()), Name::new(path.as_os_str().as_bytes()));
        }
    }
}
