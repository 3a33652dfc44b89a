//! The names and unwind rules of one mapped file.

use std::{
    fs::File,
    panic::{self, AssertUnwindSafe},
    rc::Rc,
};

use foldhash::HashMap;
use ktrail_elf::{Binary, Image, Unwinding};
use ktrail_trace::{Frame, Location, Name};

use super::{
    files::MappedFile,
    roles::{Role, is_in_entry_code},
    unwind::Caller,
};

const MAX_NAME: usize = 1024;
const MAX_INLINED: usize = 24;
/// The answers that are kept for unwinding. All are forgotten when there are this many.
const MAX_REMEMBERED: usize = 1 << 14;
/// About what each of those takes.
const REMEMBERED_BYTES: usize = 256;

/// An instruction. For a return address, it is the last byte of the call.
#[derive(Clone, Copy)]
pub struct Instruction {
    pub linked: u64,
    /// In the file.
    pub offset: u64,
    pub is_return: bool,
}

/// Dropping it frees what was parsed, and closes its own descriptors of the files.
#[derive(Default)]
pub struct Names {
    /// None if the file is no ELF file, or has made a parser panic.
    binary: Option<Binary>,
    unwindings: HashMap<(u64, bool), Rc<Unwinding>>,
    calls: HashMap<u64, Caller>,
}

impl Names {
    pub fn of(mapped: &MappedFile) -> Self {
        let read = |file| Some(Binary::new(mapped.debug_files.parts(Image::open(file)?)));
        let binary = mapped.unchanged().and_then(|file| guarded(|| read(file))?);
        Self { binary, ..Self::default() }
    }

    /// An estimate of its memory.
    pub fn bytes(&self) -> usize {
        let remembered = self.unwindings.len() + self.calls.len();
        self.binary.as_ref().map_or(0, Binary::bytes) + remembered * REMEMBERED_BYTES
    }

    fn ask<T>(&mut self, question: impl FnOnce(&mut Binary) -> T) -> Option<T> {
        let binary = self.binary.as_mut()?;
        let answer = guarded(|| question(binary));
        self.binary.take_if(|_| answer.is_none());
        answer
    }

    /// `entry` is the file's entry point.
    pub fn describe(&mut self, file: &File, entry: u64, at: Instruction) -> (Location, Role) {
        let (Instruction { linked, offset, is_return }, back) = (at, u64::from(at.is_return));
        let mut location = Location { address: linked + back, ..Location::default() };
        let trampoline = Role::of_trampoline(file, offset.wrapping_add(back), is_return);
        let own = if trampoline.is_some() { location.address } else { linked };
        let frames = self.ask(|binary| binary.frames(own)).unwrap_or_default();
        let outer = &frames[frames.len().saturating_sub(MAX_INLINED + 1)..];
        location.frames = Vec::from_iter(outer.iter().map(|frame| Frame {
            function: short(frame.function.as_bytes()),
            file: short(&frame.file),
            line: frame.line,
        }));
        let mut entry_start = |address| self.ask(|binary| binary.entry_start(address)).flatten();
        location.function_start = frames.is_empty().then(|| entry_start(own)).flatten();
        // The loader's entry code has no unwind entry to say that it is the outermost.
        let is_entry = is_in_entry_code(file, offset, linked.wrapping_sub(entry))
            && entry_start(linked).is_none();
        let role = match frames.last() {
            _ if is_entry => Role::Outermost,
            Some(frame) => Role::of_function(&frame.function),
            None => Role::Ordinary,
        };
        (location, trampoline.unwrap_or(role))
    }

    /// The variable at a link-time address, and the offset in it.
    pub fn variable(&mut self, address: u64) -> Option<(Name, u64)> {
        let (name, offset) = self.ask(|binary| binary.variable(address))??;
        Some((short(name.as_bytes()), offset))
    }

    pub fn unwinding(&mut self, at: Instruction) -> Option<Rc<Unwinding>> {
        let key = (at.linked, at.is_return);
        if let Some(known) = self.unwindings.get(&key) {
            return Some(known.clone());
        }
        let unwinding = Rc::new(self.ask(|binary| binary.unwinding(at.linked, at.is_return))?);
        remember(&mut self.unwindings, key, unwinding.clone());
        Some(unwinding)
    }

    /// What made the call that `at` would be the end of. Its target is a link-time address.
    pub fn caller(&mut self, file: &File, at: Instruction) -> Caller {
        if let Some(known) = self.calls.get(&at.linked) {
            return *known;
        }
        let caller = match self.ask(|binary| binary.call_before(at.linked + 1)) {
            _ if Role::of_trampoline(file, at.offset.wrapping_add(1), true).is_some() => {
                Caller::Unchecked
            }
            Some(call) => call.map_or(Caller::None, Caller::Call),
            None => Caller::Unchecked,
        };
        remember(&mut self.calls, at.linked, caller);
        caller
    }
}

fn remember<K: Eq + std::hash::Hash, V>(answers: &mut HashMap<K, V>, key: K, value: V) {
    if answers.len() >= MAX_REMEMBERED {
        answers.clear();
    }
    answers.insert(key, value);
}

fn short(bytes: &[u8]) -> Name {
    Name::new(&bytes[..bytes.len().min(MAX_NAME)])
}

/// The parsers were not written for hostile files, and may panic on one.
pub fn guarded<T>(parse: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(parse)).ok()
}
