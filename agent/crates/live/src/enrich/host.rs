//! The host's files, also where ktrail itself runs in a container.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// The kernel's fixed inode numbers for the first pid namespace and for a hierarchy's top cgroup.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
const TOP_CGROUP: u64 = 1;
/// It can be entered with CAP_SYS_PTRACE.
const ROOT_OF_INIT: &str = "/proc/1/root";

pub fn shares_pids() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == FIRST_PID_NAMESPACE)
}

/// The root folder of the first process if that is within reach, and else ktrail's own.
pub fn root() -> &'static Path {
    Path::new(if fs::read_dir(ROOT_OF_INIT).is_ok() { ROOT_OF_INIT } else { "/" })
}

/// Whether [`root`] is known to be the host's.
pub fn has_files() -> bool {
    // A mount is listed with its device and the folder of it that is mounted.
    let root_mount = |process| {
        let mounts = fs::read_to_string(format!("/proc/{process}/mountinfo")).ok()?;
        mounts.lines().rev().find_map(|line| match Vec::from_iter(line.split(' '))[..] {
            [_, _, device, folder, "/", ..] => Some(format!("{device} {folder}")),
            _ => None,
        })
    };
    shares_pids() && (root() != Path::new("/") || root_mount("1") == root_mount("self"))
}

fn is_top(folder: &Path) -> bool {
    folder.metadata().is_ok_and(|it| it.ino() == TOP_CGROUP)
}

/// Whether [`cgroups`] has them all. A container's own mount usually has only the container's.
pub fn has_all_cgroups() -> bool {
    cgroups().is_some_and(|folder| is_top(&folder))
}

/// Where the unified hierarchy is mounted, or as much of it as can be seen.
pub fn cgroups() -> Option<PathBuf> {
    let mounted_for = |process: &str, root: &Path| {
        let mounts = fs::read_to_string(format!("/proc/{process}/mounts")).ok()?;
        mounts.lines().find_map(|line| match Vec::from_iter(line.split(' '))[..] {
            [_, point, "cgroup2", ..] => Some(root.join(point.strip_prefix('/')?)),
            _ => None,
        })
    };
    let own = mounted_for("self", Path::new("/"));
    if own.as_deref().is_some_and(is_top) {
        return own;
    }
    mounted_for("1", Path::new(ROOT_OF_INIT)).filter(|folder| is_top(folder)).or(own)
}
