//! All that one pass over a trace has gathered, and the questions that a diagnosis asks of it.

use std::cell::RefCell;

use foldhash::HashMap;
use ktrail_trace::{Name, ProcessLabel, Selection, Serial, StackId, Tid, Time, Tracker};

use super::{
    Observers,
    functions::own_function,
    loops::Loops,
    runtimes::{Runtime, Signs},
    traffic::Found,
    vitals::{ProcessVitals, ThreadVitals, Vitals},
};
use crate::{
    directory::{Directory, LockNamer},
    why::Segments,
};

pub struct Facts<'a, B> {
    pub segments: &'a Segments<B>,
    pub directory: &'a Directory,
    pub tracker: &'a Tracker,
    pub selection: &'a Selection,
    pub name_lock: LockNamer<'a>,
    pub vitals: Vitals,
    pub loops: Loops,
    pub traffic: Found,
    signs: RefCell<HashMap<StackId, Signs>>,
    own_functions: RefCell<HashMap<StackId, Option<Name>>>,
    runtimes: RefCell<HashMap<Serial, Option<Runtime>>>,
    /// The last traced thread that had each id.
    by_tid: HashMap<Tid, Serial>,
    /// The processes that each process started, by their main threads, the eldest first.
    children: HashMap<Serial, Vec<Serial>>,
}

impl<'a, B> Facts<'a, B> {
    pub fn new(
        Observers { vitals, mut loops, traffic, .. }: Observers,
        segments: &'a Segments<B>,
        directory: &'a Directory,
        tracker: &'a Tracker,
        selection: &'a Selection,
        name_lock: LockNamer<'a>,
    ) -> Self {
        loops.finish();
        let (signs, own_functions, runtimes, by_tid, children) = Default::default();
        let mut facts = Self {
            segments,
            directory,
            tracker,
            selection,
            name_lock,
            vitals,
            loops,
            traffic: traffic.found,
            signs,
            own_functions,
            runtimes,
            by_tid,
            children,
        };
        for thread in facts.threads() {
            facts.by_tid.insert(directory.thread(thread).label.tid, thread);
        }
        for thread in facts.threads() {
            if let Some(parent) =
                facts.parent(thread).filter(|_| facts.process_of(thread) == thread)
            {
                facts.children.entry(parent).or_default().push(thread);
            }
        }
        facts
    }

    /// The length of the time that is explained.
    pub fn duration_ns(&self) -> u64 {
        self.selection.length(self.tracker)
    }

    /// The traced threads, the eldest first.
    pub fn threads(&self) -> Vec<Serial> {
        let mut threads = Vec::from_iter(self.segments.lives.keys().copied());
        threads.sort_unstable();
        threads
    }

    pub fn is_traced(&self, thread: Serial) -> bool {
        self.segments.lives.contains_key(&thread)
    }

    pub fn is_tracer(&self, thread: Serial) -> bool {
        Some(self.directory.thread(thread).label.pid) == self.tracker.meta.agent_pid
    }

    pub fn traced(&self, tid: Tid) -> Option<Serial> {
        self.by_tid.get(&tid).copied()
    }

    pub fn thread(&self, thread: Serial) -> Option<&ThreadVitals> {
        self.vitals.threads.get(&thread)
    }

    pub fn process_of(&self, thread: Serial) -> Serial {
        self.directory.thread(thread).process
    }

    pub fn process(&self, thread: Serial) -> Option<&ProcessVitals> {
        self.vitals.processes.get(&self.process_of(thread))
    }

    pub fn creator(&self, thread: Serial) -> Option<Serial> {
        self.segments.lives.get(&thread)?.creator
    }

    /// The process that started the thread's.
    pub fn parent(&self, thread: Serial) -> Option<Serial> {
        let from_before = || self.traced(self.thread(thread).filter(|it| !it.is_born)?.ppid);
        Some(self.process_of(self.creator(self.process_of(thread)).or_else(from_before)?))
    }

    /// The youngest child of the thread's process that is alive at that time.
    pub fn child_at(&self, thread: Serial, time: Time) -> Option<Serial> {
        let is_alive = |child: &Serial| {
            self.segments.lives.get(child).is_some_and(|life| life.from < time && time <= life.to)
        };
        self.children.get(&self.process_of(thread))?.iter().rev().copied().find(is_alive)
    }

    /// The name of the thread's process.
    pub fn program(&self, thread: Serial) -> Name {
        self.directory.process_name(&self.directory.thread(thread))
    }

    pub fn process_label(&self, thread: Serial) -> ProcessLabel {
        ProcessLabel { pid: self.directory.thread(thread).label.pid, comm: self.program(thread) }
    }

    pub fn signs(&self, stack: Option<StackId>) -> Signs {
        let Some(stack) = stack else { return Signs::default() };
        *self
            .signs
            .borrow_mut()
            .entry(stack)
            .or_insert_with(|| Signs::of(&self.tracker.symbols, stack))
    }

    /// The innermost function of the stack that is no library's.
    pub fn own_function(&self, stack: Option<StackId>) -> Option<Name> {
        let (stack, mut known) = (stack?, self.own_functions.borrow_mut());
        known.entry(stack).or_insert_with(|| own_function(&self.tracker.symbols, stack)).clone()
    }

    pub fn runtime(&self, thread: Serial) -> Option<Runtime> {
        *self.runtimes.borrow_mut().entry(self.process_of(thread)).or_insert_with(|| {
            self.process(thread)?.stacks.iter().find_map(|&stack| self.signs(Some(stack)).runtime)
        })
    }
}
