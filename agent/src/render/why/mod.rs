//! What `why` prints.

mod json;
mod text;
mod words;

use ktrail_analysis::{
    directory::Directory,
    tally::Sum,
    why::{Cause, Site, Stall, Step, Subject},
};
use ktrail_formats::aliases::Aliases;
use ktrail_trace::{Integrity, LockId, LockKind, Meta, Name};

pub struct Explanation {
    pub meta: Meta,
    /// None if stalls were looked for and there are none.
    pub subject: Option<Subject>,
    pub causes: Vec<(Cause, Sum)>,
    pub path: Vec<Step>,
    pub sites: Vec<Site>,
    /// The subject is the main thread of a command that went on without it.
    pub outlived: bool,
    /// If the subject is the first of these.
    pub stalls: Option<Vec<Stall>>,
    pub directory: Directory,
    pub aliases: Aliases,
    pub integrity: Integrity,
}

impl Explanation {
    fn lock(&self, id: LockId) -> Option<(Name, LockKind)> {
        let (pid, lock) = self.directory.locks.get(&id)?;
        Some((self.aliases.name(*pid, lock), lock.kind))
    }

    fn wall_ns(&self) -> u64 {
        self.causes.iter().map(|cause| cause.1.ns).sum()
    }
}
