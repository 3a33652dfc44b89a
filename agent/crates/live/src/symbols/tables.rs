//! The symbols and unwind tables of open files. They are parsed when first needed, and dropped
//! when their file is closed or others need the room.

use std::{
    cell::OnceCell,
    fs::File,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use ktrail_trace::{Location, ObjectId, SECOND, Time};

use super::{
    elf::{self, Layout},
    files::MappedFile,
    names::{Names, guarded},
    roles::{Role, is_go_root, is_in_entry_code},
    unwind::{ModuleId, Unwinder},
};
use crate::capture::Pieces;

/// Beyond this many files with parsed tables, the longest unused is dropped.
const MAX_PARSED: usize = 48;
/// Tables that were used this lately are kept whatever the budget. Parsing them again for each
/// stack would take more time than there is.
pub const IN_USE: u64 = 5 * SECOND;

pub struct OpenFile {
    /// None until the file is defined as an object, and after that has been forgotten.
    pub object: Option<ObjectId>,
    pub layout: Layout,
    /// While it has this, the unwinder has its tables.
    pub parsed: Option<Parsed>,
    file: Weak<MappedFile>,
}

pub struct Parsed {
    pub names: Names,
    /// Read when first needed, which with all symbols is seldom.
    pieces: OnceCell<Pieces>,
    unwind_bytes: usize,
    last_use: Time,
}

impl Parsed {
    /// The start of the unwind entry that covers `address`.
    fn function_start(&self, file: &File, address: u64) -> Option<u64> {
        let read = || guarded(|| elf::pieces(file)).flatten().unwrap_or_default();
        Some(self.pieces.get_or_init(read).around(address)?.start)
    }

    /// The instruction is at `linked`, and at `offset` in the file. For a return address it is the
    /// byte before. `entry` is the file's entry point.
    pub fn describe(
        &mut self,
        file: &File,
        entry: u64,
        (linked, offset): (u64, u64),
        is_return: bool,
    ) -> (Location, Role) {
        let back = u64::from(is_return);
        let mut location = Location { address: linked + back, ..Location::default() };
        let trampoline = Role::of_trampoline(file, offset.wrapping_add(back), is_return);
        let own = if trampoline.is_some() { location.address } else { linked };
        match self.names.look_up(own) {
            Some((frames, _)) => location.frames = frames,
            None => location.function_start = self.function_start(file, own),
        }
        // The loader's entry code has no unwind entry to say that it is the outermost.
        let is_outermost = location.frames.last().is_some_and(|frame| is_go_root(&frame.function))
            || is_in_entry_code(file, offset, linked.wrapping_sub(entry))
                && self.function_start(file, linked).is_none();
        let role = if is_outermost { Role::Outermost } else { Role::Ordinary };
        (location, trampoline.unwrap_or(role))
    }

    fn bytes(&self) -> usize {
        self.unwind_bytes + self.names.bytes
    }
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

    /// As `open`, with the file's tables parsed and given to `unwinder`.
    pub fn parse(&mut self, mapped: &Arc<MappedFile>, unwinder: &mut Unwinder) -> &mut OpenFile {
        if self.open(mapped).parsed.is_none() && self.parsed().count() >= MAX_PARSED {
            self.drop_least_used(Time::MAX, unwinder);
        }
        let (now, open) = (self.now, self.open(mapped));
        if let Some(parsed) = &mut open.parsed {
            parsed.last_use = now;
        } else if let Some(names) = guarded(|| Names::of(mapped, &open.layout)) {
            let added =
                mapped.unchanged().and_then(|file| guarded(|| unwinder.add(mapped.module, file)));
            let (pieces, unwind_bytes) = (OnceCell::new(), added.unwrap_or(0));
            open.parsed = Some(Parsed { names, pieces, unwind_bytes, last_use: now });
        }
        open
    }

    fn parsed(&self) -> impl Iterator<Item = &Parsed> {
        self.files.values().filter_map(|open| open.parsed.as_ref())
    }

    /// An estimate.
    pub fn bytes(&self) -> usize {
        self.parsed().map(Parsed::bytes).sum()
    }

    /// Parsed symbols keep their file open and mapped, so they must go as soon as it is closed.
    pub fn drop_closed(&mut self, unwinder: &mut Unwinder) {
        let closed = self.files.extract_if(|_, open| open.file.strong_count() == 0);
        closed.for_each(|(module, _)| unwinder.remove(module));
    }

    /// Drops tables that are not in use, until the rest takes at most `bytes`.
    pub fn shrink_to(&mut self, bytes: usize, unwinder: &mut Unwinder) {
        let idle_before = Time(self.now.0.saturating_sub(IN_USE));
        while self.bytes() > bytes && self.drop_least_used(idle_before, unwinder).is_some() {}
    }

    /// Returns None if no tables were last used before `before`.
    fn drop_least_used(&mut self, before: Time, unwinder: &mut Unwinder) -> Option<()> {
        let uses = self
            .files
            .iter_mut()
            .filter_map(|(&module, open)| Some((open.parsed.as_ref()?.last_use, module, open)));
        let (_, module, open) = uses.filter(|it| it.0 < before).min_by_key(|it| it.0)?;
        open.parsed = None;
        unwinder.remove(module);
        Some(())
    }

    pub fn forget_objects(&mut self) {
        self.files.values_mut().for_each(|open| open.object = None);
    }
}
