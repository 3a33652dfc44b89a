//! `report locks`.

mod json;
mod text;

use std::collections::BTreeMap;

use ktrail_analysis::{
    directory::Directory,
    locks::{Locks, Row},
    tally::Sum,
    unprobed::Unprobed,
};
use ktrail_formats::aliases::Aliases;
use ktrail_trace::{Frame, Integrity, LockKind, Name, StackId, Tracker};

/// The most frames of a call site.
const SITE_DEPTH: usize = 6;

pub struct Report<'a> {
    pub locks: &'a Locks,
    pub rows: Vec<Row>,
    pub tracker: &'a Tracker,
    pub directory: &'a Directory,
    pub aliases: &'a Aliases,
    pub unprobed: &'a Unprobed,
    pub integrity: Integrity,
}

/// `function (file:line)`.
fn place(frame: &Frame) -> String {
    match frame.file.bytes().rsplit(|&byte| byte == b'/').next().filter(|_| frame.line > 0) {
        Some(file) => format!("{} ({}:{})", frame.function, Name::new(file), frame.line),
        None => frame.function.to_string(),
    }
}

impl Report<'_> {
    fn name(&self, row: &Row) -> Name {
        if row.is_others() { Name::new("(other)") } else { self.aliases.name(row.pid, &row.lock) }
    }

    /// The waiting that shares are taken of: all but that on condition variables.
    fn total_ns(&self) -> u64 {
        let rows = self.rows.iter().filter(|row| row.lock.kind != LockKind::Cond);
        rows.fold(0, |sum, row| sum.saturating_add(row.waits.ns))
    }

    fn site(&self, stack: StackId) -> Vec<String> {
        self.tracker.symbols.call_site(stack, SITE_DEPTH).iter().map(place).collect()
    }

    /// The most waiting first. Stacks that differ only outside the call site are one.
    fn sites(&self, row: &Row) -> Vec<(Vec<String>, Sum)> {
        let mut sites: BTreeMap<_, Sum> = BTreeMap::new();
        row.sites
            .ranked()
            .into_iter()
            .for_each(|(stack, sum)| sites.entry(self.site(stack)).or_default().add(sum));
        let mut sites = Vec::from_iter(sites);
        sites.sort_by_key(|site| std::cmp::Reverse(site.1.ns));
        sites
    }
}
