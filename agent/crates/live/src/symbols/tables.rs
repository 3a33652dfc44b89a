//! The symbols and unwind tables of open files. They are parsed when first needed, and dropped
//! when their file is closed or others need the room.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use ktrail_trace::{ObjectId, SECOND, Time};

use super::{
    elf::Layout,
    files::{MappedFile, ModuleId},
    names::{Names, guarded},
};

/// Beyond this many files with parsed tables, the longest unused is dropped.
const MAX_PARSED: usize = 48;
/// Tables that were used this lately are kept whatever the budget. Parsing them again for each
/// stack would take more time than there is.
pub const IN_USE: u64 = 5 * SECOND;

pub struct OpenFile {
    /// None until the file is defined as an object, and after that has been forgotten.
    pub object: Option<ObjectId>,
    pub layout: Layout,
    parsed: Option<Parsed>,
    file: Weak<MappedFile>,
}

struct Parsed {
    names: Names,
    last_use: Time,
}

#[derive(Default)]
pub struct Tables {
    files: HashMap<ModuleId, OpenFile>,
    /// The time of the events that are being handled.
    pub now: Time,
}

impl Tables {
    pub fn open(&mut self, mapped: &Arc<MappedFile>) -> &mut OpenFile {
        self.files.entry(mapped.module).or_insert_with(|| {
            let layout = mapped.unchanged().and_then(|file| guarded(|| Layout::read(file))?);
            let (layout, file) = (layout.unwrap_or_default(), Arc::downgrade(mapped));
            OpenFile { object: None, layout, parsed: None, file }
        })
    }

    /// Parses the file's tables if they are not at hand.
    pub fn names(&mut self, mapped: &Arc<MappedFile>) -> &mut Names {
        if self.open(mapped).parsed.is_none() && self.parsed().count() >= MAX_PARSED {
            self.drop_least_used(Time::MAX);
        }
        let (now, open) = (self.now, self.open(mapped));
        let parsed =
            open.parsed.get_or_insert_with(|| Parsed { names: Names::of(mapped), last_use: now });
        parsed.last_use = now;
        &mut parsed.names
    }

    fn parsed(&self) -> impl Iterator<Item = &Parsed> {
        self.files.values().filter_map(|open| open.parsed.as_ref())
    }

    /// An estimate.
    pub fn bytes(&self) -> usize {
        self.parsed().map(|parsed| parsed.names.bytes()).sum()
    }

    /// Parsed symbols keep their file open and mapped, so they must go as soon as it is closed.
    pub fn drop_closed(&mut self) {
        self.files.retain(|_, open| open.file.strong_count() > 0);
    }

    /// Drops tables that are not in use, until the rest takes at most `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let idle_before = Time(self.now.0.saturating_sub(IN_USE));
        while self.bytes() > bytes && self.drop_least_used(idle_before).is_some() {}
    }

    /// Returns None if no tables were last used before `before`.
    fn drop_least_used(&mut self, before: Time) -> Option<()> {
        let uses =
            self.files.values_mut().filter_map(|open| Some((open.parsed.as_ref()?.last_use, open)));
        uses.filter(|it| it.0 < before).min_by_key(|it| it.0)?.1.parsed = None;
        Some(())
    }

    pub fn forget_objects(&mut self) {
        self.files.values_mut().for_each(|open| open.object = None);
    }
}
