//! Follows a path as a process with another root directory would.
//!
//! `openat2` with `RESOLVE_IN_ROOT` does the same, but systemd's `DynamicUser` and
//! `RestrictSUIDSGID` make that call fail, as do the seccomp filters of some containers.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::fs::{FileType, Mode, OFlags, fstat, openat, readlinkat};

use super::files::open_regular;

/// The kernel's `MAXSYMLINKS`.
const MAX_LINKS: usize = 40;

/// Opens a regular file. Neither `..` nor a symbolic link leads out of `root`.
pub fn open_in_root(root: &Path, path: &Path) -> Option<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    // From the root down to where the walk is.
    let mut trail: Vec<OwnedFd> = vec![rustix::fs::open(root, flags, Mode::empty()).ok()?];
    let last_first = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut ahead, mut links_left) = (last_first(path), MAX_LINKS);
    while let Some(name) = ahead.pop() {
        match name.as_bytes() {
            b"/" => trail.truncate(1),
            b"." => {}
            b".." => trail.truncate((trail.len() - 1).max(1)),
            _ => {
                let next =
                    openat(trail.last()?, &name, flags | OFlags::NOFOLLOW, Mode::empty()).ok()?;
                if FileType::from_raw_mode(fstat(&next).ok()?.st_mode) == FileType::Symlink {
                    links_left = links_left.checked_sub(1)?;
                    let target = readlinkat(&next, "", Vec::new()).ok()?;
                    ahead.extend(last_first(OsStr::from_bytes(target.as_bytes()).as_ref()));
                } else {
                    trail.push(next);
                }
            }
        }
    }
    open_regular(format!("/proc/self/fd/{}", trail.last()?.as_raw_fd()).as_ref(), 0)
}

#[cfg(test)]
mod tests {
    use std::{fs, io, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn links_and_parents_stay_in_the_root() {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("root");
        fs::create_dir_all(root.join("a/b")).unwrap();
        fs::write(root.join("file"), "inside").unwrap();
        fs::write(outer.path().join("file"), "outside").unwrap();
        for (link, target) in
            [("a/absolute", "/file"), ("a/up", "../../file"), ("deep", "a/b"), ("loop", "loop")]
        {
            symlink(target, root.join(link)).unwrap();
        }
        symlink(outer.path().join("file"), root.join("escape")).unwrap();
        let read = |path: &str| io::read_to_string(open_in_root(&root, path.as_ref())?).ok();
        for path in ["/file", "/../file", "/a/absolute", "a/up", "/deep/../up"] {
            assert_eq!(read(path).as_deref(), Some("inside"), "{path}");
        }
        assert_eq!(["/loop", "/escape", "/a", "/none"].map(read), [None, None, None, None]);
    }
}
