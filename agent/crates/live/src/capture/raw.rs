//! What is needed to unwind a stack. None of it is stored.

use ktrail_common::record::Registers;
use ktrail_trace::{Name, Tid, hex};

use super::RawWait;

/// In time order, among themselves.
pub enum Raw {
    /// Belongs to the next event that has a stack.
    Stack(RawStack),
    /// Belongs to the next `Lock` event.
    Word {
        pid: Tid,
        tid: Tid,
    },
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
    /// The futex wait that it was taken for.
    pub wait: Option<RawWait>,
}

impl RawStack {
    /// `memory` was read from the stack pointer up, while the thread slept.
    pub(super) fn from_outside(pid: Tid, tid: Tid, registers: Registers, memory: Vec<u8>) -> Self {
        let (kernel, base) = (Vec::new(), registers.sp);
        Self { pid, tid, at_switch: false, kernel, registers, base, memory, wait: None }
    }
}

/// Executable memory.
#[derive(Clone)]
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
