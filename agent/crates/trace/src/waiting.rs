//! What a blocked thread waits for, as the probes on the scheduler find it.

use std::sync::Arc;

use serde::Serialize;

use crate::{Args, Call, Name, ProcessLabel, Resource, Syscall, Tid};

/// Where a thread is as it goes to sleep.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WaitStart {
    /// Its syscall. None in a page fault, or on its way back from an interrupt.
    pub call: Option<(Syscall, Args)>,
    /// What the call's first descriptor refers to.
    pub resource: Option<Arc<Resource>>,
    /// The wait began earlier, and the agent has just looked at it.
    pub found: bool,
}

/// Why the kernel makes a thread wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The file system's journal has to commit.
    Journal,
    /// Data is being written out so that it is durable, as under `fsync` or `O_SYNC`.
    WriteBack,
    /// The device is emptying its write cache.
    Flush,
    /// The thread has dirtied pages faster than the disk takes them.
    DirtyThrottle,
    /// Data is being read from a disk.
    DiskRead,
    /// Data is being written to a disk, for any other reason.
    DiskWrite,
    /// A page of a mapped file is not in memory.
    MajorFault,
    /// A page is being read from swap.
    Swap,
    /// The kernel is freeing memory for the thread.
    Reclaim,
    /// Its cgroup is over `memory.high`.
    MemoryHigh,
    /// A mutex or semaphore in the kernel.
    KernelLock,
    /// A lock of `flock` or `fcntl`.
    FileLock,
    /// Its cgroup is frozen.
    Frozen,
    /// A reason that only a later release can name.
    Unknown,
}

impl Reason {
    /// A reason's place here is its code in a trace.
    pub(crate) const ALL: [Self; 13] = [
        Self::Journal,
        Self::WriteBack,
        Self::Flush,
        Self::DirtyThrottle,
        Self::DiskRead,
        Self::DiskWrite,
        Self::MajorFault,
        Self::Swap,
        Self::Reclaim,
        Self::MemoryHigh,
        Self::KernelLock,
        Self::FileLock,
        Self::Frozen,
    ];

    /// What the thread waits for, in words.
    pub fn words(self) -> &'static str {
        match self {
            Self::Journal => "the journal",
            Self::WriteBack => "write-back",
            Self::Flush => "a flush of the disk's cache",
            Self::DirtyThrottle => "dirty-page throttling",
            Self::DiskRead => "a read from disk",
            Self::DiskWrite => "a write to disk",
            Self::MajorFault => "a major fault",
            Self::Swap => "swap",
            Self::Reclaim => "memory reclaim",
            Self::MemoryHigh => "memory.high",
            Self::KernelLock => "a kernel lock",
            Self::FileLock => "a file lock",
            Self::Frozen => "a frozen cgroup",
            Self::Unknown => "an unknown reason",
        }
    }
}

/// The kernel's reason for one wait, with what it names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct WaitReason {
    /// Which reason it is.
    pub reason: Reason,
    /// The disk, the function that asks for a kernel lock, or the cgroup. Empty if there is none.
    pub subject: Name,
    /// The file, where the call does not name it, as in a major fault.
    pub resource: Option<Arc<Resource>>,
    /// The process that holds the lock.
    pub holder: Option<ProcessLabel>,
    /// The thread that does, if the lock belongs to one.
    pub holder_tid: Option<Tid>,
}

/// Who had requests in a disk's queue during one wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiskQueue {
    /// The disk's name under /dev.
    pub device: Name,
    /// Each other process, with its part of the wait in nanoseconds. The rest is the waiter's own.
    pub others: Vec<(ProcessLabel, u64)>,
}

impl DiskQueue {
    /// Stands for the name of a worker that writes dirty pages in the background. The kernel does
    /// not know who dirtied them, and it may be the waiter.
    pub const WRITE_BACK: &str = "kernel write-back";
}

/// All that the trace has said of a thread's present wait.
#[derive(Clone, Debug, Default)]
pub struct Waiting {
    /// The call that it is in. [`Call::since`] is when it went to sleep.
    pub call: Option<Call>,
    /// The kernel's reason.
    pub reason: Option<Arc<WaitReason>>,
    /// Who else used the disk.
    pub disk: Option<Arc<DiskQueue>>,
    /// The descriptor that ended a wait in epoll, poll or select.
    pub ready: Option<Arc<Resource>>,
    /// What such a wait was for, if none became ready.
    pub watched: Option<Arc<Watched>>,
}

/// The descriptors that a wait in epoll, poll or select is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Watched {
    /// The first few.
    pub resources: Vec<Arc<Resource>>,
    /// There are more than these.
    pub cut: bool,
}
