//! What is needed to unwind a stack. None of it is stored.

use ktrail_common::record::Registers;
use ktrail_trace::{Cpu, Event, Kind, Lock, Name, StackId, Syscall, Tid, Time, hex};

use super::{RawWait, python::Chain, sleepers::StackCopy, user_stack::Extras};

/// A piece of a recording that has stacks. Items are in time order.
pub enum Item {
    /// A run of events that lack nothing.
    Events(Vec<Event>),
    Stack(StackEvent),
    Lock(LockEvent),
    Change(SpaceChange),
}

/// Collects items. Whole events go to a plain list, so that a recording without stacks pays nothing
/// for items. They move here as a run when an item has to follow them.
#[derive(Default)]
pub struct Items {
    list: Vec<Item>,
    /// How many events the items stand for.
    events: usize,
}

impl Items {
    /// `earlier` are the whole events since the last item.
    pub fn push(&mut self, earlier: &mut Vec<Event>, item: Item) {
        self.end_run(earlier);
        self.events += usize::from(!matches!(item, Item::Change(_)));
        self.list.push(item);
    }

    pub fn events(&self) -> usize {
        self.events
    }

    /// `last` are the whole events since the last item.
    pub fn take(&mut self, last: &mut Vec<Event>) -> Vec<Item> {
        self.end_run(last);
        std::mem::take(self).list
    }

    fn end_run(&mut self, events: &mut Vec<Event>) {
        if !events.is_empty() {
            self.events += events.len();
            let mut run = Vec::new();
            run.append(events);
            self.list.push(Item::Events(run));
        }
    }
}

/// An event whose stack has yet to be unwound.
pub struct StackEvent {
    pub ts: Time,
    pub cpu: Cpu,
    pub purpose: Purpose,
    pub stack: RawStack,
}

/// Why a stack was taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// With the call that it interrupted.
    Sample(Option<Syscall>),
    OffCpu,
    WaitSite,
}

impl Purpose {
    pub fn kind(self, stack: StackId) -> Kind {
        match self {
            Self::Sample(call) => Kind::Sample { stack, call },
            Self::OffCpu => Kind::OffCpu { stack },
            Self::WaitSite => Kind::WaitSite { stack },
        }
    }
}

/// A `Lock` event whose lock has yet to be named from the process's files.
pub struct LockEvent {
    pub ts: Time,
    pub cpu: Cpu,
    pub pid: Tid,
    pub tid: Tid,
    pub word: u64,
    /// Only its address and kind are set.
    pub guess: Lock,
}

/// What happens to the address spaces of processes.
#[derive(Debug, PartialEq)]
pub enum SpaceChange {
    Mapped(Tid, Mapping),
    Forked {
        parent: Tid,
        child: Tid,
    },
    /// The process has a new, empty address space.
    Execed(Tid),
    Exited(Tid),
    /// Some of these were lost.
    Gap,
}

pub struct RawStack {
    pub pid: Tid,
    pub tid: Tid,
    /// It was taken in the probe on a switch, not by the timer.
    pub at_switch: bool,
    pub kernel: Vec<u64>,
    /// All 0 if the thread has no user memory.
    pub registers: Registers,
    /// The address of `memory`.
    pub base: u64,
    pub memory: Vec<u8>,
    pub extras: Box<Extras>,
    pub python: Option<Box<Chain>>,
    /// The futex wait that it was taken for.
    pub wait: Option<RawWait>,
}

impl RawStack {
    pub(super) fn from_outside(pid: Tid, tid: Tid, registers: Registers, copy: StackCopy) -> Self {
        let StackCopy { memory, python } = copy;
        let (kernel, base, extras) = (Vec::new(), registers.sp, Box::default());
        Self {
            pid,
            tid,
            at_switch: false,
            kernel,
            registers,
            base,
            memory,
            extras,
            python,
            wait: None,
        }
    }
}

/// Executable memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub device: (u32, u32),
    /// 0 if there is no file.
    pub inode: u64,
    pub path: Name,
}

impl Mapping {
    /// The executable ones in the text of a `maps` file.
    pub fn parse(text: &[u8]) -> impl Iterator<Item = Self> {
        text.split(|&byte| byte == b'\n').filter_map(|line| {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let mut next = || str::from_utf8(fields.next()?).ok();
            let ((start, end), access, offset) = (next()?.split_once('-')?, next()?, hex(next()?)?);
            let ((major, minor), inode) = (next()?.split_once(':')?, next()?.parse().ok()?);
            let (device, path) = (
                (hex(major)? as u32, hex(minor)? as u32),
                Name::new(fields.next().unwrap_or_default().trim_ascii_start()),
            );
            access.contains('x').then_some(Self {
                start: hex(start)?,
                end: hex(end)?,
                offset,
                device,
                inode,
                path,
            })
        })
    }
}
