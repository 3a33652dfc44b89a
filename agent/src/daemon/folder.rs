//! The folder of snapshots: files appear in it whole, and only the daemon's own are ever removed.

use std::{
    fs::File,
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use ktrail_trace::{
    Meta, Name, Source, Trigger,
    store::{Excerpt, Reader},
};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use super::findings;
use crate::{
    output::{self, Access, Outputs},
    render::units::bytes,
    say,
};

const PREFIX: &str = "ktrail-";

pub struct Folder {
    pub path: PathBuf,
    limit: u64,
}

struct Snapshot {
    name: String,
    /// The file of its findings, if the daemon wrote one.
    findings: Option<String>,
    /// Of both files.
    size: u64,
}

impl Folder {
    /// Fails now if a snapshot would.
    pub fn open(path: &Path, limit: u64) -> Result<Self> {
        let try_out = || Outputs::default().spool(&output::Folder::create(path, Access::Everyone)?);
        try_out().with_context(|| format!("cannot write snapshots to {}", Name::from_os(path)))?;
        Ok(Self { path: path.into(), limit })
    }

    /// `ktrail-20260131T140327.512345Z-runq.ktr`, which sorts by time.
    pub fn name_for(trigger: &Trigger, wall_ns: u64) -> String {
        let time = jiff::Timestamp::from_nanosecond(wall_ns.into()).unwrap_or_default();
        let kind = trigger.rule.split([':', '>']).next().unwrap_or_default().to_ascii_lowercase();
        format!("{PREFIX}{}-{kind}.ktr", time.strftime("%Y%m%dT%H%M%S%.6fZ"))
    }

    /// Writes a snapshot, and then removes the oldest to stay within the limit. Returns its size.
    pub fn add(&self, name: &str, meta: &Meta, excerpt: &Excerpt) -> Result<u64> {
        let failed = || format!("cannot write {}", Name::from_os(self.path.join(name)));
        let mut counter = ByteCounter(0);
        excerpt.write(&mut counter, meta)?;
        let ByteCounter(size) = counter;
        ensure!(
            size <= self.limit,
            "{}: it takes {}, more than --max-size allows for all snapshots",
            failed(),
            bytes(size)
        );
        // The folder is looked up anew each time, as it may have been removed or replaced.
        let folder = output::Folder::create(&self.path, Access::Everyone).with_context(failed)?;
        let mut surplus = surplus(&folder, &meta.host, self.limit - size).with_context(failed)?;
        let write = || {
            let mut outputs = Outputs::default();
            let mut file = outputs.create_in(&folder, name)?;
            excerpt.write(&mut file, meta)?;
            file.sync()?;
            outputs.commit()?;
            // The commit may have put a copy in the file's place.
            file.sync()?;
            folder.sync().with_context(failed)
        };
        match write() {
            // Only snapshots that the limit removes anyway go early, and only if that is enough.
            Err(error) if is_full(&error) && makes_room(&folder, &surplus, size) => {
                surplus.drain(..).for_each(|snapshot| remove(&folder, &snapshot));
                write()?;
            }
            written => written?,
        }
        surplus.iter().for_each(|snapshot| remove(&folder, snapshot));
        Ok(size)
    }

    /// Explains a snapshot that has been added, and writes its findings beside it.
    pub fn add_findings(&self, name: &str, host: &str) -> Result<()> {
        let folder = output::Folder::create(&self.path, Access::Everyone)?;
        let (snapshot, _) = open_regular(&folder, name).context("the snapshot is gone")?;
        let (json, mut outputs) = (findings::of(name, snapshot)?, Outputs::default());
        outputs.create_in(&folder, &findings::name_for(name))?.write_all(&json)?;
        outputs.commit()?;
        let older = surplus(&folder, host, self.limit)?.into_iter().filter(|it| it.name != name);
        older.for_each(|snapshot| remove(&folder, &snapshot));
        Ok(())
    }
}

struct ByteCounter(u64);

impl Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_full(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

/// Whether the disk has `size` bytes free once these snapshots are gone.
fn makes_room(folder: &output::Folder, snapshots: &[Snapshot], size: u64) -> bool {
    fs::fstatvfs(folder).is_ok_and(|disk| {
        let blocks = |size: u64| size.div_ceil(disk.f_frsize.max(1));
        let freed: u64 = snapshots.iter().map(|snapshot| blocks(snapshot.size)).sum();
        disk.f_bavail + freed >= blocks(size)
    })
}

fn remove(folder: &output::Folder, snapshot: &Snapshot) {
    for name in snapshot.findings.iter().chain([&snapshot.name]) {
        if let Err(error) = fs::unlinkat(folder, name, AtFlags::empty()) {
            say!("ktrail: warning: cannot remove {}: {error}", Name::new(name));
        }
    }
}

/// The oldest snapshots, which must go for the rest to fit in `room`.
fn surplus(folder: &output::Folder, host: &str, room: u64) -> io::Result<Vec<Snapshot>> {
    let mut names = folder.names()?;
    names.sort();
    let newest_first = names.into_iter().rev();
    let own = newest_first.filter_map(|name| own_snapshot(folder, name.to_str()?, host));
    let mut total = 0;
    let fits = |snapshot: &Snapshot| {
        total += snapshot.size;
        total <= room
    };
    Ok(own.skip_while(fits).collect())
}

/// The file and its size. It follows no link.
fn open_regular(folder: &output::Folder, name: &str) -> Option<(File, u64)> {
    let found = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok();
    let found = found.filter(|found| FileType::from_raw_mode(found.st_mode).is_file())?;
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Some((fs::openat(folder, name, flags, Mode::empty()).ok()?.into(), found.st_size as u64))
}

/// None unless the file says that a daemon on this host wrote it under this very name.
fn own_snapshot(folder: &output::Folder, name: &str, host: &str) -> Option<Snapshot> {
    let (file, size) = open_regular(folder, Some(name).filter(|it| it.starts_with(PREFIX))?)?;
    let reader = Reader::open(file).ok()?;
    let meta = reader.meta();
    let is_own = meta.trigger.as_ref()?.file == name && meta.host == host;
    let (beside, opening) = (findings::name_for(name), findings::opening(name));
    let findings_size = open_regular(folder, &beside).and_then(|(mut file, size)| {
        let mut start = vec![0; opening.len()];
        (file.read_exact(&mut start).is_ok() && start == opening.as_bytes()).then_some(size)
    });
    is_own.then(|| Snapshot {
        name: name.into(),
        findings: findings_size.map(|_| beside),
        size: size + findings_size.unwrap_or(0),
    })
}
