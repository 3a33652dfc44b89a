//! Finds the holder of a file lock that its locker has passed on. In a shell, `flock 9` locks the
//! shell's own descriptor and exits, and the kernel knows only the id of the process that has gone.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::Instant,
};

use ktrail_trace::{Name, ProcessLabel, Resource, Tid};

/// The rings are not drained during a search, and each descriptor takes a few microseconds.
const MAX_DESCRIPTORS: usize = 4096;
/// The time from one search to the next is at least this many times the length of the first.
const PAUSE: u32 = 20;

#[derive(Default)]
pub struct Heirs {
    /// The latest holder, and its file in /proc/PID/fdinfo.
    latest: Option<(Tid, PathBuf)>,
    next_search: Option<Instant>,
}

impl Heirs {
    /// A process that has the lock which `locker` took on `file`.
    pub fn find(&mut self, locker: u32, file: &Resource) -> Option<ProcessLabel> {
        let has_lock = |info: &Path| {
            fs::read_to_string(info).is_ok_and(|text| shows_lock(&text, locker, file.inode))
        };
        if !self.latest.as_ref().is_some_and(|latest| has_lock(&latest.1)) {
            let began = Instant::now();
            if locker == 0 || self.next_search.is_some_and(|next| began < next) {
                return None;
            }
            let name = Path::new(OsStr::from_bytes(file.name.bytes())).file_name();
            let mut open = descriptors(locker).take(MAX_DESCRIPTORS);
            self.latest = open.find_map(|(pid, link)| {
                // Following the link could hang on a remote file system.
                fs::read_link(&link).ok().filter(|path| path.file_name() == name)?;
                let info = Path::new(&format!("/proc/{pid}/fdinfo")).join(link.file_name()?);
                has_lock(&info).then_some((pid, info))
            });
            self.next_search = Some(began + began.elapsed() * PAUSE);
        }
        let pid = self.latest.as_ref()?.0;
        let comm = fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(ProcessLabel { pid, comm: Name::new(comm.strip_suffix(b"\n")?) })
    }
}

/// Every link in /proc/PID/fd, with its process. The processes that were started last before
/// `locker` come first, since its parent is the likely holder.
fn descriptors(locker: u32) -> impl Iterator<Item = (Tid, PathBuf)> {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let pids = list(Path::new("/proc")).filter_map(|it| it.file_name().to_str()?.parse().ok());
    let mut pids: Vec<u32> = pids.collect();
    pids.sort_unstable_by_key(|&pid| locker.wrapping_sub(pid));
    pids.into_iter().flat_map(move |pid| {
        list(Path::new(&format!("/proc/{pid}/fd"))).map(move |link| (Tid(pid), link.path()))
    })
}

/// A line is like `lock: 1: FLOCK ADVISORY WRITE 4321 fe:00:1234 0 EOF`.
fn shows_lock(fdinfo: &str, locker: u32, inode: u64) -> bool {
    fdinfo.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["lock:", .., pid, file, _, _] => {
            pid.parse() == Ok(locker) && file.ends_with(&format!(":{inode}"))
        }
        _ => false,
    })
}
