//! What is needed to unwind a stack. None of it is stored.

use crate::model::{Name, Tid};

/// In time order, among themselves.
pub enum Raw {
    /// Belongs to the next `Sample` or `OffCpu` event.
    Stack(RawStack),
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
    /// The user registers; all 0 if the thread has no user memory.
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// The address of `memory`.
    pub base: u64,
    pub memory: Vec<u8>,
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
