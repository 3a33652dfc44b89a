//! The records that say why the kernel holds a thread up.

use bytemuck::{Pod, Zeroable};

use crate::record::{Head, KERNEL_FRAMES};

/// How many threads, and how many disk requests, the probes keep notes on at once.
pub const THREAD_NOTES: usize = 1 << 13;
pub const REQUEST_NOTES: usize = 1 << 14;

/// The probes and the agent each keep this many cgroups' paths. A key's remainder is its slot.
pub const CGROUP_SLOTS: usize = 256;
/// No further component of a cgroup's path is read once this many bytes are used.
pub const CGROUP_PATH_LIMIT: usize = 768;

/// The bits of [`Blocked::flags`].
pub mod blocked {
    /// The kernel counts the wait as I/O wait.
    pub const IOWAIT: u32 = 1;
    /// The disk is that of a request which the thread has made in its present call or fault.
    pub const OWN_REQUEST: u32 = 1 << 1;
    /// That request was a write.
    pub const OWN_WRITE: u32 = 1 << 2;
    /// The thread was found queued on a kernel lock. Such a stack lacks the lock's own functions.
    pub const QUEUED_ON_LOCK: u32 = 1 << 3;
    /// The thread waits for a file lock. The record has no stack.
    pub const FILE_LOCK: u32 = 1 << 4;
    /// The thread's cgroup is frozen. The record has no stack.
    pub const FROZEN: u32 = 1 << 5;
}

/// The bits of [`Submitter::flags`].
pub mod submitter {
    /// A kernel thread made the request for someone who waits, as a journal's thread does.
    pub const KERNEL_SYNC: u32 = 1;
    /// A worker of the kernel wrote dirty pages in the background.
    pub const WRITE_BACK: u32 = 1 << 1;
}

/// A thread or a process, which need not be traced. All 0 for none.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Id {
    pub global: u32,
    /// As the agent's namespace sees it; 0 outside that.
    pub local: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Process {
    pub id: Id,
    pub comm: [u8; 16],
}

/// Who made a disk request. All 0 if that is unknown.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Submitter {
    pub process: Process,
    pub flags: u32,
    pub padding: u32,
}

/// A thread has gone to sleep, or is found asleep. The probes cannot name the functions in its
/// stack, so they add whatever some reason could need, and the agent takes what applies.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Blocked {
    pub head: Head,
    pub flags: u32,
    /// Bytes of `stack` that are used, or a negative error.
    pub stack_len: i32,
    /// The ticket of the file that it faults on or wants to lock, or 0.
    pub file: u64,
    /// The key of the cgroup that is frozen or at its memory limit, or 0.
    pub cgroup: u64,
    /// The holder of the file lock, or of the kernel lock that it contended for last.
    pub holder: Process,
    pub holder_thread: Id,
    /// The global id of the process that took the file lock. It may have passed the lock on.
    pub locker: u32,
    /// The global id of the thread's own process.
    pub pid: u32,
    /// Tells the disk from all others, or is 0.
    pub disk: u64,
    pub disk_name: [u8; 32],
    pub stack: [u64; KERNEL_FRAMES],
}

/// A disk on which a target waits has completed a request.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DiskDone {
    pub head: Head,
    pub disk: u64,
    /// When the request was made.
    pub queued: u64,
    pub submitter: Submitter,
}

/// Gives the path for a cgroup's key, before a record uses that. Any hierarchy will do.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CgroupPath {
    pub head: Head,
    pub key: u64,
    pub len: u32,
    /// Non-zero if the components reach the root.
    pub is_whole: u32,
    /// Terminated components, the last one first.
    pub components: [u8; CGROUP_PATH_LIMIT + 256],
}

/// Time that went to reclaim or to the hypervisor, or a quota that has run out.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Setback {
    pub head: Head,
    pub ns: u64,
    /// The key of the cgroup whose limit caused it, or 0.
    pub cgroup: u64,
}
