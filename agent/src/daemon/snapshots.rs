//! The thread that writes snapshots, and says how each went.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{Sender, channel},
    },
    thread::{self, JoinHandle},
};

use ktrail_trace::{Meta, Name, Trigger, store::Excerpt};

use super::folder::Folder;
use crate::{
    render::{clock::Clock, trigger, units::bytes},
    say,
};

#[derive(Default)]
pub struct Tally {
    written: AtomicU64,
    failed: AtomicU64,
    /// Those that were dropped because the one before was still being written.
    given_up: AtomicU64,
}

impl Tally {
    /// How many were written, and how many were not.
    pub fn read(&self) -> [u64; 2] {
        [self.written.load(Relaxed), self.failed.load(Relaxed) + self.given_up.load(Relaxed)]
    }
}

pub struct Snapshots {
    queue: Sender<(Excerpt, Meta, Trigger)>,
    sent: u64,
    pub tally: Arc<Tally>,
}

impl Snapshots {
    /// The thread ends when this is dropped and all is written.
    pub fn start(folder: Folder, with_findings: bool) -> io::Result<(Self, JoinHandle<()>)> {
        let (queue, waiting) = channel();
        let snapshots = Self { queue, sent: 0, tally: Arc::default() };
        let (tally, mut declared) = (snapshots.tally.clone(), 0);
        let thread = thread::Builder::new().name("ktrail-snapshot".into()).spawn(move || {
            for (excerpt, meta, trigger) in waiting {
                let host = meta.host.clone();
                let name = save(&folder, excerpt, meta, trigger);
                if name.is_some() { &tally.written } else { &tally.failed }.fetch_add(1, Relaxed);
                if let Some(name) = name.filter(|_| with_findings)
                    && let Err(error) = folder.add_findings(&name, &host)
                {
                    say!("ktrail: warning: no findings for {name}: {}", Name::new(format!("{error:#}")));
                }
                for _ in std::mem::replace(&mut declared, tally.given_up.load(Relaxed))..declared {
                    say!("ktrail: warning: a snapshot was dropped, as that one took too long to write");
                }
            }
        })?;
        Ok((snapshots, thread))
    }

    /// A snapshot keeps its blocks until it is written, so memory is bounded by one at a time.
    pub fn is_busy(&self) -> bool {
        self.sent > self.tally.written.load(Relaxed) + self.tally.failed.load(Relaxed)
    }

    pub fn write(&mut self, excerpt: Excerpt, meta: Meta, trigger: Trigger) {
        self.sent += 1;
        _ = self.queue.send((excerpt, meta, trigger));
    }

    pub fn give_up(&self) {
        self.tally.given_up.fetch_add(1, Relaxed);
    }
}

/// Returns its name, if it was written.
fn save(folder: &Folder, excerpt: Excerpt, mut meta: Meta, trigger: Trigger) -> Option<String> {
    let name = Folder::name_for(&trigger, meta.starting_at(trigger.fired).wall_start_ns);
    meta.trigger = Some(Trigger { file: name.clone(), ..trigger });
    let why = trigger::text(&meta, &Clock::wall(&meta).unwrap_or(Clock::offsets(&meta)))
        .unwrap_or_default();
    let path = Name::from_os(folder.path.join(&name));
    let saved = folder.add(&name, &meta, &excerpt);
    match &saved {
        Ok(size) => say!("ktrail: {why}; wrote {path} ({})", bytes(*size)),
        Err(error) => say!("ktrail: warning: {why}; {}", Name::new(format!("{error:#}"))),
    }
    saved.ok().map(|_| name)
}
