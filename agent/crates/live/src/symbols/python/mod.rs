//! Puts a stack's Python frames in the place of the interpreter's own.

mod interpreter;
mod weave;

use std::hash::BuildHasher;

use foldhash::{HashSet, quality::RandomState};
use interpreter::EVAL;
pub use interpreter::Interpreter;
use ktrail_common::python::{CFRAME_PREVIOUS, Layout, MINORS};
use ktrail_trace::{Frame, Location, LocationId, Name, Object, Stack, is_python_interpreter};
use weave::{Call, Native, Purpose};

use super::{
    definitions::{Definitions, LocationKey},
    files::MappedFile,
    names::guarded,
    roles::Role,
    spaces::Space,
    unwind::Position,
};
use crate::capture::{
    RawStack,
    python::{Chain, Link},
};

/// A few stacks lack Python frames only because they were taken while a frame was being linked.
const FAILURES_OF_A_KNOWN_VERSION: u32 = 5;
const MAX_WARNINGS: usize = 64;

/// How the names of the garbage collector's functions begin. It calls finalizers and callbacks.
const COLLECTOR: [&str; 4] = ["gc_collect", "_PyGC_Collect", "PyGC_Collect", "_Py_RunGC"];

#[derive(Default)]
pub(super) struct Python {
    hasher: RandomState,
    /// The interpreters that the user has been told about.
    warned: HashSet<Name>,
}

fn interpreter_in(mapped: &MappedFile) -> Option<&Interpreter> {
    mapped.interpreter.get_or_init(|| guarded(|| Interpreter::read(mapped.unchanged()?))?).as_ref()
}

/// An instruction in an interpreter's file.
struct Inside<'a> {
    file: &'a MappedFile,
    interpreter: &'a Interpreter,
    is_in_eval: bool,
}

impl<'a> Inside<'a> {
    fn at(space: &'a Space, address: u64) -> Option<Self> {
        let region = space.region(address)?;
        let (file, mapping) = (region.file.as_deref()?, &region.mapping);
        let interpreter = interpreter_in(file)?;
        let offset = (address - mapping.start).wrapping_add(mapping.offset);
        Some(Self { file, interpreter, is_in_eval: interpreter.eval.contains(&offset) })
    }
}

impl Python {
    /// `unwound` describes the last locations of `stack`, which are its user part.
    pub fn add_frames(
        &mut self,
        (raw, space): (&RawStack, &Space),
        unwound: &[Position],
        stack: &mut Stack,
        definitions: &mut Definitions,
    ) {
        let inside = || unwound.iter().filter_map(|frame| Inside::at(space, frame.address));
        let confirmed = raw.python.as_deref().and_then(|chain| {
            // The native frames may have been cut before they reach the interpreter.
            let mut all =
                inside().map(|it| it.interpreter).chain(space.files().filter_map(interpreter_in));
            Some((chain, all.find(|it| it.minor == Some(chain.layout.minor.into()))?))
        });
        let Some((chain, interpreter)) = confirmed else {
            let has_failed = |it: &Inside| it.is_in_eval || !is_known(it.interpreter);
            return inside().find(has_failed).into_iter().for_each(|it| self.warn(&it));
        };
        interpreter.note_success();
        let calls = self.calls(chain, raw, definitions);
        let user_part = stack.locations.split_off(stack.locations.len() - unwound.len());
        let natives = user_part.into_iter().zip(unwound).map(|(location, frame)| {
            let purpose = Inside::at(space, frame.address)
                .map_or(Purpose::Other, |inside| purpose(&inside, definitions.described(location)));
            Native { location, sp: frame.sp, purpose }
        });
        weave::weave(&Vec::from_iter(natives), &calls, chain.is_cut(), stack);
    }

    fn warn(&mut self, &Inside { file, interpreter, .. }: &Inside) {
        let (enough, reason) = match is_known(interpreter) {
            true => {
                (FAILURES_OF_A_KNOWN_VERSION, "its threads are not laid out as with glibc".into())
            }
            false => {
                let (oldest, newest) = (MINORS.start, MINORS.end - 1);
                (1, format!("ktrail knows CPython 3.{oldest} to 3.{newest}, with the GIL"))
            }
        };
        if interpreter.note_failure() == Some(enough)
            && self.warned.len() < MAX_WARNINGS
            && self.warned.insert(file.path.clone())
        {
            log::warn!("{} gets native frames and no Python frames: {reason}", file.path);
        }
    }

    /// Splits the chain where native code has called the interpreter.
    fn calls(&self, chain: &Chain, raw: &RawStack, definitions: &mut Definitions) -> Vec<Call> {
        let mut cframe = Some(chain.cframe);
        let mut call = |links: &[Link]| {
            let anchor = match chain.layout.minor {
                ..=10 => None,
                11 => {
                    let previous = cframe.and_then(|at| raw.word(at.checked_add(CFRAME_PREVIOUS)?));
                    std::mem::replace(&mut cframe, previous)
                }
                _ => links.last().filter(|it| it.frame.code == 0).map(|it| it.frame.address),
            };
            let frames = links.iter().filter_map(|link| self.location(link, definitions));
            Call { frames: frames.collect(), anchor }
        };
        chain.links.split_inclusive(|link| link.frame.is_entry != 0).map(&mut call).collect()
    }

    /// None for a frame that Python's own tracebacks leave out.
    fn location(&self, link: &Link, definitions: &mut Definitions) -> Option<LocationId> {
        let (code, position) = (link.code.as_deref(), link.frame.position);
        if link.frame.code == 0 || code.is_some_and(|code| position < code.start.traceable) {
            return None;
        }
        let line = code.and_then(|code| code.lines.as_ref()).map_or(0, |lines| lines.at(position));
        // Keyed by its names, a line has one location in all processes.
        let key = LocationKey {
            object: definitions.home(Object::PYTHON),
            address: line.into(),
            is_return: false,
            version: code.map_or(0, |code| self.hasher.hash_one((&code.function, &code.file))),
        };
        let describe = || {
            let frame =
                code.map(|it| Frame { function: it.function.clone(), file: it.file.clone(), line });
            (Location { frames: Vec::from_iter(frame), ..Location::default() }, Role::Ordinary)
        };
        Some(definitions.location(key, describe).0)
    }
}

fn is_known(interpreter: &Interpreter) -> bool {
    interpreter.minor.and_then(Layout::of).is_some()
}

fn purpose(inside: &Inside, location: Option<&Location>) -> Purpose {
    let frames = location.map_or(&[][..], |location| &location.frames);
    let has = |starts: &[&str]| {
        let mut names = frames.iter().map(|frame| frame.function.bytes());
        names.any(|name| starts.iter().any(|start| name.starts_with(start.as_bytes())))
    };
    if inside.is_in_eval || has(&[EVAL]) {
        Purpose::Eval
    } else if has(&COLLECTOR) {
        Purpose::Other
    } else if is_python_interpreter(&inside.file.path) || has(&["Py", "_Py"]) {
        Purpose::Plumbing
    } else {
        // A program that has the interpreter linked in has functions of its own in the same file.
        Purpose::Other
    }
}
