//! Cgroups of the unified hierarchy, by path and by id. The id is the folder's inode number.

mod search;

use std::{
    ffi::OsStr,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use ktrail_trace::{CgroupId, Container, Kind, Name};
pub use search::{Folder, Wanted};
use walkdir::{DirEntryExt, WalkDir};

use super::{containers, host};

/// The id and the path of each cgroup that can be seen, parents first.
fn all(mount: &Path) -> impl Iterator<Item = (CgroupId, Name)> {
    let folders = WalkDir::new(mount).into_iter().filter_entry(|entry| entry.file_type().is_dir());
    folders.flatten().map(move |folder| {
        let path = Path::new("/").join(folder.path().strip_prefix(mount).unwrap_or(mount));
        (CgroupId(folder.ino()), Name::from_os(&path))
    })
}

fn folder_of(mount: &Path, path: &Name) -> std::path::PathBuf {
    mount.join(OsStr::from_bytes(path.bytes().strip_prefix(b"/").unwrap_or_default()))
}

struct Known {
    path: Name,
    /// None until the trace has been given the path. A runtime has written its files by the time
    /// that a thread is in the cgroup.
    sent: Option<Option<Arc<Container>>>,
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
        self.known.insert(id, Known { path, sent: None, is_recent: true });
    }

    /// The event that names the cgroup, if it can be given. Unless `again` is set, it is given only once.
    pub fn definition(&mut self, id: CgroupId, again: bool) -> Option<Kind> {
        if !self.known.contains_key(&id)
            && self.walked.is_none_or(|at| at.elapsed() >= Self::WALK_INTERVAL)
        {
            self.walk();
            self.walked = Some(Instant::now());
        }
        let known = self.known.get_mut(&id)?;
        known.is_recent = true;
        if known.sent.is_some() && !again {
            return None;
        }
        let find =
            || Some(containers::of_cgroup(host::root(), &known.path.unicode())?.container.into());
        let container = known.sent.get_or_insert_with(find).clone();
        Some(Kind::Cgroup { id, path: known.path.clone(), container })
    }

    fn sweep(&mut self) {
        let mount = host::cgroups().unwrap_or_default();
        let exists = |id: CgroupId, path: &Name| {
            folder_of(&mount, path).metadata().is_ok_and(|folder| folder.ino() == id.0)
        };
        self.known
            .retain(|&id, known| std::mem::take(&mut known.is_recent) || exists(id, &known.path));
        let len = self.known.len();
        self.sweep_at = len + (len / 4).max(Self::MIN_CREATIONS_BETWEEN_SWEEPS);
    }

    fn walk(&mut self) {
        for (id, path) in host::cgroups().iter().flat_map(|mount| all(mount)) {
            self.known.entry(id).or_insert(Known { path, sent: None, is_recent: false });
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
