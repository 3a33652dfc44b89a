//! Stacks and their names. Each object, location and stack is defined before its first use.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

use crate::{Kind, LocationId, Name, ObjectId, StackId};

/// An executable, a library, or some other home of code, whose name is then in brackets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Object {
    /// The file's path.
    pub path: Name,
    /// In hex; empty if it has none.
    pub build_id: Name,
    /// The link-time addresses of its code.
    pub text: Range<u64>,
    /// Where in the file `text` starts. None if there is no file, or the trace is of version 1.
    pub text_offset: Option<u64>,
}

impl Object {
    /// The path of the object that stands for the kernel.
    pub const KERNEL: &str = "[kernel]";

    /// The path of the object that stands for all Python code.
    pub const PYTHON: &str = "[python]";

    /// Whether it stands for Python code.
    pub fn is_python(&self) -> bool {
        self.path.bytes() == Self::PYTHON.as_bytes()
    }

    /// Whether it stands for the kernel.
    pub fn is_kernel(&self) -> bool {
        self.path.bytes() == Self::KERNEL.as_bytes()
    }

    /// The last part of its path.
    pub fn file_name(&self) -> Name {
        Name::new(self.path.bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default())
    }
}

/// How the names of the functions between a program and a futex call start, less any underscores.
const LOCK_CODE: [&str; 15] = [
    "std::",
    "core::",
    "pthread_",
    "gthread_",
    "futex_",
    "lll_",
    "new_sem_",
    "sem_wait",
    "sem_timedwait",
    "do_futex_wait",
    "syscall",
    "internal_syscall_cancel",
    "start_thread",
    "parking_lot",
    "libc_start",
];

/// Whether the file is the C library or its dynamic linker.
pub fn is_c_library(path: &Name) -> bool {
    let name = path.bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    ["libc.so", "libc-2.", "libpthread", "ld-linux", "ld-musl-"]
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
}

/// Whether the file is named as CPython's program or library is.
pub fn is_python_interpreter(path: &Name) -> bool {
    let name = path.bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.strip_prefix(b"lib").unwrap_or(name).starts_with(b"python")
}

/// A place in source code.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// The function's name, demangled.
    pub function: Name,
    /// Empty, and line 0, without debug information.
    pub file: Name,
    /// The line in `file`.
    pub line: u32,
}

/// An instruction, or the return address of a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// The file that the code is in.
    pub object: ObjectId,
    /// As linked. In the kernel it is the offset in the function, which gives no layout away.
    pub address: u64,
    /// The inlined functions, innermost first, then the one that holds them. Empty if unnamed.
    pub frames: Vec<Frame>,
    /// Where its function starts, as linked, if that has an unwind entry but no name.
    pub function_start: Option<u64>,
}

/// The calls that a thread was in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Innermost first.
    pub locations: Vec<LocationId>,
    /// Its outer frames are missing.
    pub cut: bool,
}

/// More than ktrail records. A file could otherwise name its longest location 4096 times in a stack.
const MOST_LEVELS: usize = 1 << 14;

/// The definitions that a trace has given so far.
#[derive(Clone, Default)]
pub struct Symbols {
    /// Files of code.
    pub objects: HashMap<ObjectId, Arc<Object>>,
    /// Places in those files.
    pub locations: HashMap<LocationId, Arc<Location>>,
    /// Lists of those places.
    pub stacks: HashMap<StackId, Arc<Stack>>,
}

/// A frame with where it is. An unnamed one has its object's name and its function's start, in
/// brackets.
#[derive(Clone)]
pub struct Level<'a> {
    /// The place in source code.
    pub frame: Frame,
    /// The file that the code is in.
    pub object: &'a Object,
    /// False if the function has no symbol.
    pub is_named: bool,
    /// The function was inlined into that of the next level.
    pub is_inlined: bool,
}

impl Symbols {
    /// Keeps the definition, if `kind` is one.
    pub fn define(&mut self, kind: &Kind) {
        match kind {
            Kind::Object { id, object } => _ = self.objects.insert(*id, object.clone()),
            Kind::Location { id, location } => _ = self.locations.insert(*id, location.clone()),
            Kind::Stack { id, stack } => _ = self.stacks.insert(*id, stack.clone()),
            _ => {}
        }
    }

    /// Takes from `all` whatever it lacks of a stack, and adds those definitions to `copied`.
    pub fn copy_stack(&mut self, all: &Self, id: StackId, copied: &mut Vec<Kind>) {
        if !self.stacks.contains_key(&id)
            && let Some(stack) = all.stacks.get(&id)
        {
            stack.locations.iter().for_each(|&location| self.copy_location(all, location, copied));
            self.define(copied.push_mut(Kind::Stack { id, stack: stack.clone() }));
        }
    }

    /// As [`Self::copy_stack`], for a location.
    pub fn copy_location(&mut self, all: &Self, id: LocationId, copied: &mut Vec<Kind>) {
        if !self.locations.contains_key(&id)
            && let Some(location) = all.locations.get(&id)
        {
            self.copy_object(all, location.object, copied);
            self.define(copied.push_mut(Kind::Location { id, location: location.clone() }));
        }
    }

    /// As [`Self::copy_stack`], for an object.
    pub fn copy_object(&mut self, all: &Self, id: ObjectId, copied: &mut Vec<Kind>) {
        if !self.objects.contains_key(&id)
            && let Some(object) = all.objects.get(&id)
        {
            self.define(copied.push_mut(Kind::Object { id, object: object.clone() }));
        }
    }

    /// Also true if damage has taken its definition.
    pub fn is_cut(&self, id: StackId) -> bool {
        self.stacks.get(&id).is_none_or(|stack| stack.cut)
    }

    /// Innermost first.
    pub fn places(&self, id: StackId) -> impl Iterator<Item = (LocationId, &Location, &Object)> {
        self.stacks.get(&id).into_iter().flat_map(|stack| &stack.locations).filter_map(|&id| {
            let location = self.locations.get(&id)?;
            Some((id, &**location, &**self.objects.get(&location.object)?))
        })
    }

    /// Innermost first, with inlined functions.
    pub fn levels(&self, id: StackId) -> impl Iterator<Item = Level<'_>> {
        self.places(id).flat_map(|(_, location, object)| location.levels(object)).take(MOST_LEVELS)
    }

    /// The innermost `most` frames from the one that asked for a lock, or all if none did.
    pub fn call_site(&self, id: StackId, most: usize) -> Vec<Frame> {
        let has_python = self.places(id).any(|place| place.2.is_python());
        let is_library = |level: &Level| {
            let name = level.frame.function.text();
            let name = name.trim_start_matches("__GI_").trim_start_matches(['_', '<']);
            is_c_library(&level.object.path)
                || has_python && is_python_interpreter(&level.object.path)
                || !level.object.is_python()
                    && LOCK_CODE.iter().any(|start| name.starts_with(start))
        };
        let in_program = || self.levels(id).position(|level| !is_c_library(&level.object.path));
        let skipped =
            self.levels(id).position(|level| !is_library(&level)).or_else(in_program).unwrap_or(0);
        let mut levels = self.levels(id).skip(skipped).peekable();
        let mut frames = Vec::from_iter(levels.next().map(|level| level.frame));
        while frames.len() < most
            && frames.last().is_some_and(|frame| frame.function.bytes() != b"main")
            && let Some(level) = levels.next_if(|level| !is_library(level))
        {
            frames.push(level.frame);
        }
        frames
    }

    /// The innermost `most` functions of the user part, or of the kernel's if there is no other.
    /// In a Python program they start outside the interpreter and the C library.
    pub fn outline(&self, id: StackId, most: usize) -> Vec<Name> {
        let has_user_part = self.places(id).any(|place| !place.2.is_kernel());
        let levels = self.levels(id).filter(|level| level.object.is_kernel() != has_user_part);
        let mut levels: Vec<_> = levels.collect();
        if levels.iter().any(|level| level.object.is_python()) {
            let is_runtime = |path| is_c_library(path) || is_python_interpreter(path);
            let own = levels.iter().position(|level| !is_runtime(&level.object.path));
            levels.drain(..own.unwrap_or(0));
        }
        // Several nameless functions of one file say no more than the first.
        levels.dedup_by(|a, b| !a.is_named && !b.is_named && a.object == b.object);
        let mut names: Vec<_> = levels.into_iter().map(|level| level.frame.function).collect();
        names.dedup();
        names.truncate(
            names
                .iter()
                .position(|name| name.bytes() == b"main")
                .map_or(most, |main| most.min(main + 1)),
        );
        names
    }
}

impl Location {
    /// Its frames, innermost first. `object` is the one that it is in.
    pub fn levels<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = Level<'a>> {
        let unnamed = self.frames.is_empty().then(|| {
            let name = object.file_name();
            let bare = name.bytes().strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]"));
            let start = self.function_start.map(|start| format!("+{start:#x}")).unwrap_or_default();
            let function =
                Name::new([b"[", bare.unwrap_or(name.bytes()), start.as_bytes(), b"]"].concat());
            Level {
                frame: Frame { function, ..Frame::default() },
                object,
                is_named: false,
                is_inlined: false,
            }
        });
        let level = move |(at, frame): (usize, &Frame)| Level {
            frame: frame.clone(),
            object,
            is_named: true,
            is_inlined: at + 1 < self.frames.len(),
        };
        self.frames.iter().enumerate().map(level).chain(unnamed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_that_repeats_a_deep_location_has_bounded_levels() {
        let mut symbols = Symbols::default();
        let location = Location { frames: vec![Frame::default(); 4096], ..Location::default() };
        let stack = Stack { locations: vec![LocationId(1); 4096], cut: false };
        symbols.objects.insert(location.object, Arc::default());
        symbols.locations.insert(LocationId(1), location.into());
        symbols.stacks.insert(StackId(1), stack.into());
        assert_eq!(symbols.levels(StackId(1)).count(), MOST_LEVELS);
    }
}
