//! A kmon log with its pid file.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::{
    Usage,
    output::{Output, Placed},
};
use crate::{
    capture::Gate,
    formats::kmon,
    model::{Event, Meta, Observer, Thread, Time, Tracker},
};

/// How stale the pid file may be after a kill, while it is quick to write.
const PIDS_INTERVAL: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct KmonArgs {
    /// Keep every event in the kmon log, not only the four original types
    #[arg(long)]
    pub kmon_extended: bool,
    /// Where the kmon log's pid file goes [default: pids.dat beside the log]
    #[arg(long, value_name = "FILE")]
    pub pids: Option<PathBuf>,
}

impl KmonArgs {
    pub fn require(&self, is_kmon: bool) -> Result<()> {
        let given = self.kmon_extended || self.pids.is_some();
        ensure!(is_kmon || !given, Usage("--kmon-extended and --pids need --format kmon"));
        Ok(())
    }
}

/// Where it was asked for, or else beside the log. If that fails, so does the log.
pub fn create_pids(log: &mut Output, path: Option<&Path>) -> Result<Output> {
    let beside = log.folder.clone().unwrap_or_default().join("pids.dat");
    Output::create(path.unwrap_or(&beside)).inspect_err(|_| _ = log.placed.take().map(Placed::undo))
}

pub struct KmonFiles {
    pub log: kmon::Writer<Output>,
    pids: Output,
    /// Of a live capture, which ends when the log has reached its limit.
    gate: Option<Arc<Gate>>,
    pids_due: Instant,
}

impl KmonFiles {
    pub fn new(
        log: Output,
        pids: Output,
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
        let pids = self.pids.rewrite(self.log.pids(None).as_bytes());
        self.log.finish().and(pids)
    }
}

impl Observer for KmonFiles {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) {
        self.log.event(event, tracker);
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) {
        self.log.thread_ended(thread, at);
    }

    fn checkpoint(&mut self, tracker: &Tracker) -> io::Result<()> {
        self.log.checkpoint(tracker)?;
        let Some(gate) = &self.gate else { return Ok(()) };
        if self.log.is_full() {
            gate.close()?;
        }
        let now = Instant::now();
        if self.pids.folder.is_some() && now >= self.pids_due && tracker.events > 0 {
            self.pids.rewrite(self.log.pids(Some(tracker)).as_bytes())?;
            self.pids_due = now + PIDS_INTERVAL.max(100 * now.elapsed());
        }
        Ok(())
    }
}
