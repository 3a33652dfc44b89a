//! Watches the `/tmp/perf-PID.map` of each process that may have a JIT compiler.
//!
//! The lines of such a file have no times. So the thread that drains the rings notes its length
//! before each batch of stacks, and those stacks are named from that much of it.

use std::{
    fs::{self, File, Metadata},
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use foldhash::HashMap;
use ktrail_trace::Tid;
use rustix::time::{ClockId, clock_gettime};

use super::{files::open_regular, spaces::Space};
use crate::enrich::is_gone;

/// Each takes two descriptors. Beyond this many, the one that has been idle longest is dropped.
const MAX_WATCHED: usize = 64;
/// How often the file of a process without new stacks is looked at.
const IDLE_PERIOD: Duration = Duration::from_millis(250);

/// A process, for as long as it runs one program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct JitProcess {
    pub pid: Tid,
    /// That of its address space.
    pub serial: u64,
}

pub enum JitChange {
    /// It is watched from now on.
    Began,
    /// The file has this length now. It may be another file, or have been written anew.
    Written(Arc<File>, u64),
    Ended,
}

struct Watched {
    /// The process's `/tmp`. Holding it keeps a container's file readable after its exit.
    _folder: Option<File>,
    /// As the process sees it, and as the agent does.
    paths: Vec<PathBuf>,
    /// An older file was left by another process with the same id.
    started: Option<SystemTime>,
    last: Option<(Arc<File>, Metadata)>,
    last_stack: Instant,
    /// None if it is due.
    looked_at: Option<Instant>,
}

#[derive(Default)]
pub struct JitFiles {
    watched: HashMap<JitProcess, Watched>,
    changes: Vec<(JitProcess, JitChange)>,
}

impl JitFiles {
    /// The next batch has a stack of this process.
    pub fn note_stack(&mut self, pid: Tid, space: &Space) {
        let process = JitProcess { pid, serial: space.serial };
        if let Some(watched) = self.watched.get_mut(&process) {
            (watched.last_stack, watched.looked_at) = (Instant::now(), None);
            return;
        }
        self.changes.push((process, JitChange::Began));
        self.watched.insert(process, Watched::new(pid, space.own_pid));
    }

    pub fn note_exit(&mut self, pid: Tid) {
        let own = self.watched.iter_mut().filter(|(process, _)| process.pid == pid);
        own.for_each(|(_, watched)| watched.looked_at = None);
    }

    /// What has changed since the last call. With `is_last`, every file is looked at.
    pub fn changes(&mut self, is_last: bool) -> Vec<(JitProcess, JitChange)> {
        let is_full = self.watched.len() > MAX_WATCHED;
        let uses = self.watched.values().map(|watched| watched.last_stack);
        let mut uses = if is_full { Vec::from_iter(uses) } else { Vec::new() };
        uses.sort_unstable_by(|a, b| b.cmp(a));
        let (now, evicted_until) = (Instant::now(), uses.get(MAX_WATCHED));
        self.watched.retain(|&process, watched| {
            let is_evicted = Some(&watched.last_stack) <= evicted_until;
            let is_due = watched.looked_at.is_none_or(|then| now - then >= IDLE_PERIOD);
            if !is_due && !is_last && !is_evicted {
                return true;
            }
            // The last stacks of a process may be drained after it has gone.
            let has_ended = now - watched.last_stack >= IDLE_PERIOD && is_gone(process.pid);
            watched.looked_at = Some(now);
            self.changes.extend(watched.look().map(|change| (process, change)));
            self.changes.extend((has_ended || is_evicted).then_some((process, JitChange::Ended)));
            !has_ended && !is_evicted
        });
        std::mem::take(&mut self.changes)
    }
}

impl Watched {
    /// `own_pid` is the process's id in its own namespace.
    fn new(pid: Tid, own_pid: Tid) -> Self {
        let folder = File::options()
            .read(true)
            .custom_flags(libc::O_PATH | libc::O_DIRECTORY)
            .open(format!("/proc/{pid}/root/tmp"))
            .ok();
        let own =
            folder.iter().map(|it| format!("/proc/self/fd/{}/perf-{own_pid}.map", it.as_raw_fd()));
        Self {
            paths: own.chain([format!("/tmp/perf-{pid}.map")]).map(PathBuf::from).collect(),
            _folder: folder,
            started: start_time(pid),
            last: None,
            last_stack: Instant::now(),
            looked_at: None,
        }
    }

    fn look(&mut self) -> Option<JitChange> {
        let (path, now) = self.paths.iter().find_map(|path| {
            let file = fs::symlink_metadata(path).ok().filter(Metadata::is_file)?;
            (file.modified().ok() >= self.started).then_some((path, file))
        })?;
        let same =
            self.last.take().filter(|(_, last)| (last.dev(), last.ino()) == (now.dev(), now.ino()));
        let stamp = |file: &Metadata| (file.len(), file.modified().ok());
        let has_changed = same.as_ref().is_none_or(|(_, last)| stamp(last) != stamp(&now));
        let file =
            same.map(|it| it.0).or_else(|| open_regular(path, libc::O_NOFOLLOW).map(Arc::new))?;
        let change = has_changed.then(|| JitChange::Written(file.clone(), now.len()));
        self.last = Some((file, now));
        change
    }
}

/// A little before the process started, since the times of files are coarse.
fn start_time(pid: Tid) -> Option<SystemTime> {
    const SLACK: Duration = Duration::from_secs(2);
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let ticks: u64 = after_name.split_whitespace().nth(19)?.parse().ok()?;
    let started = Duration::from_secs(ticks / rustix::param::clock_ticks_per_second());
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    SystemTime::now().checked_sub(uptime.checked_sub(started)? + SLACK)
}
