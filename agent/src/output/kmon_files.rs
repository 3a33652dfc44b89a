//! A kmon log with its pid file.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use ktrail_formats::legacy::kmon;
use ktrail_live::capture::Gate;
use ktrail_trace::{Event, Flow, Integrity, Meta, Observer, Thread, Time, Tracker};

use super::{Output, Outputs, read_earlier};

const PIDS: &str = "pids.dat";
/// How stale the pid file may be after a kill, while it is quick to write.
const PIDS_INTERVAL: Duration = Duration::from_millis(400);

/// Where a log's pid file goes.
#[derive(Clone, Copy)]
pub enum PidsPlace<'a> {
    Given(&'a Path),
    /// `LOG.pids`, with a copy as `pids.dat` beside the log.
    BesideLog,
    /// `LOG.pids`, with a copy as `pids.dat` in the current folder, where kmonlog put it.
    CurrentFolder,
    /// `LOG.pids` alone, for a log whose threads have no names.
    OwnOnly,
}

impl PidsPlace<'_> {
    /// Creates the pid file, and then its copy if it has one.
    pub fn create(self, log: &Output, outputs: &mut Outputs) -> Result<Vec<Output>> {
        let own = log.path.as_ref().map(|log| log.with_added_extension("pids"));
        let shared = match (self, &log.path) {
            (Self::Given(path), _) => return Ok(vec![outputs.create(path)?]),
            (Self::OwnOnly, _) => None,
            (_, None) if log.is_device() => None,
            (Self::BesideLog, Some(log)) => Some(log.with_file_name(PIDS)),
            (Self::BesideLog | Self::CurrentFolder, _) => Some(PIDS.into()),
        };
        if let Some(shared) = &shared {
            keep_if_unique(shared, own.as_deref(), outputs)?;
        }
        own.iter().chain(&shared).map(|path| outputs.create(path)).collect()
    }
}

/// All logs in a folder share `pids.dat`, and one `.old` cannot keep them all. So names that no
/// other pid file has are saved as `pids.1.dat` and so on.
fn keep_if_unique(shared: &Path, own: Option<&Path>, outputs: &mut Outputs) -> Result<()> {
    let Some(names) = read_earlier(shared) else { return Ok(()) };
    let neighbours = Path::new(".").join(shared).with_file_name(".").read_dir();
    let neighbours = neighbours.into_iter().flatten().flatten().map(|entry| entry.path());
    let own_files = neighbours.filter(|path| path.extension().is_some_and(|end| end == "pids"));
    let numbered = (1u64..).map(|number| shared.with_extension(format!("{number}.dat")));
    let exists = |path: &PathBuf| path.symlink_metadata().is_ok();
    let mut others =
        own_files.chain(own.map(Path::to_owned)).chain(numbered.clone().take_while(exists));
    if !others.any(|path| read_earlier(&path).as_ref() == Some(&names))
        && let Some(free) = numbered.clone().find(|path| !exists(path))
    {
        outputs.create(&free)?.write_all(&names)?;
    }
    Ok(())
}

/// The line that tells the user where the names went.
pub fn pids_notice(pids: &[Output]) -> Option<String> {
    let names: Vec<_> = pids.iter().map(|output| output.name.to_string()).collect();
    (!names.is_empty())
        .then(|| format!("ktrail: the threads' names are in {}", names.join(" and ")))
}

pub struct KmonFiles {
    pub log: kmon::Writer<Output>,
    pids: Vec<Output>,
    /// Of a live capture, which ends when the log has reached its limit.
    gate: Option<Arc<Gate>>,
    pids_due: Instant,
}

impl KmonFiles {
    pub fn new(
        log: Output,
        pids: Vec<Output>,
        meta: &Meta,
        extended: bool,
        gate: Option<Arc<Gate>>,
    ) -> io::Result<Self> {
        Ok(Self {
            log: kmon::Writer::new(log, meta, extended)?,
            pids,
            gate,
            pids_due: Instant::now(),
        })
    }

    /// Writes the pid file even if the log has failed, since what that holds is still of use.
    pub fn finish(mut self) -> io::Result<()> {
        let pids = self.write_pids(None);
        self.log.finish().and(pids)
    }

    fn write_pids(&mut self, tracker: Option<&Tracker>) -> io::Result<()> {
        let text = self.log.pids(tracker);
        self.pids.iter_mut().try_for_each(|file| file.rewrite(text.as_bytes()))
    }
}

impl Observer for KmonFiles {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.log.event(event, tracker)?;
        Ok(())
    }

    fn input_ended(&mut self, integrity: &Integrity, tracker: &Tracker) -> Flow {
        self.log.input_ended(integrity, tracker)?;
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        self.log.thread_ended(thread, at)?;
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        self.log.batch_ended(tracker)?;
        let Some(gate) = &self.gate else { return Ok(()) };
        if self.log.is_full() {
            gate.close().map_err(io::Error::from)?;
        }
        let now = Instant::now();
        let can_rewrite = self.pids.iter().all(|file| file.path.is_some());
        if can_rewrite && now >= self.pids_due && tracker.events > 0 {
            self.write_pids(Some(tracker))?;
            self.pids_due = now + PIDS_INTERVAL.max(100 * now.elapsed());
        }
        Ok(())
    }
}
