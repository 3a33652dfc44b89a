//! Cgroups of the unified hierarchy, by path and by id. The id is the folder's inode number.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use ktrail_trace::{CgroupId, Name};
use walkdir::{DirEntryExt, WalkDir};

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

struct Known {
    path: Name,
    /// The trace has been given the path.
    is_sent: bool,
    /// It was created or used since the last sweep, so events that need it may still be on their way.
    is_recent: bool,
}

/// The paths of the cgroups that exist, and of those that did a moment ago.
#[derive(Default)]
pub(super) struct Paths {
    known: HashMap<CgroupId, Known>,
    /// The number of entries at which removed cgroups are next swept out.
    sweep_at: usize,
    walked: Option<Instant>,
}

impl Paths {
    const WALK_INTERVAL: Duration = Duration::from_secs(1);
    const MIN_CREATIONS_BETWEEN_SWEEPS: usize = 1024;

    pub fn created(&mut self, id: CgroupId, path: Name) {
        if self.known.len() >= self.sweep_at {
            self.sweep();
        }
        self.known.insert(id, Known { path, is_sent: false, is_recent: true });
    }

    /// The cgroup's path, if it can be given. Unless `again` is set, it is given only once.
    pub fn path_to_send(&mut self, id: CgroupId, again: bool) -> Option<Name> {
        if !self.known.contains_key(&id)
            && self.walked.is_none_or(|at| at.elapsed() >= Self::WALK_INTERVAL)
        {
            self.walk();
            self.walked = Some(Instant::now());
        }
        let known = self.known.get_mut(&id)?;
        known.is_recent = true;
        (!std::mem::replace(&mut known.is_sent, true) || again).then(|| known.path.clone())
    }

    fn sweep(&mut self) {
        let mount = mount_point().unwrap_or_default();
        let exists = |id: CgroupId, path: &Name| {
            let path = OsStr::from_bytes(path.bytes().strip_prefix(b"/").unwrap_or_default());
            mount.join(path).metadata().is_ok_and(|folder| folder.ino() == id.0)
        };
        self.known
            .retain(|&id, known| std::mem::take(&mut known.is_recent) || exists(id, &known.path));
        let len = self.known.len();
        self.sweep_at = len + (len / 4).max(Self::MIN_CREATIONS_BETWEEN_SWEEPS);
    }

    fn walk(&mut self) {
        let Some(mount) = mount_point() else { return };
        let folders =
            WalkDir::new(&mount).into_iter().filter_entry(|entry| entry.file_type().is_dir());
        for folder in folders.flatten() {
            let path = Path::new("/").join(folder.path().strip_prefix(&mount).unwrap_or(&mount));
            self.known.entry(CgroupId(folder.ino())).or_insert_with(|| {
                let path = Name::new(path.as_os_str().as_bytes());
                Known { path, is_sent: false, is_recent: false }
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_cgroups_are_forgotten_but_not_at_once() {
        let (mut paths, id) = (Paths::default(), |n: u64| CgroupId(u64::MAX - n));
        for n in 0..20_000 {
            paths.created(id(n), Name::new(format!("/gone-{n}")));
            assert!(
                paths.known.contains_key(&id(n.saturating_sub(1000))) && paths.known.len() < 3000
            );
        }
    }
}
