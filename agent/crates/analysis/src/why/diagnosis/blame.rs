//! What a stretch of a critical path is put down to, and the sums of those stretches.

use foldhash::HashMap;
use ktrail_trace::{Holdup, LockId, Name, ProcessLabel, Reason, Serial, Syscall};

use super::{
    FindingKind,
    counting::Waits,
    functions::Stacks,
    loops::Repeated,
    runtimes::{Runtime, RuntimeLock},
};
use crate::{tally::Tally, why::Place};

/// Where a path ends.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Blame {
    /// On a CPU. Grouping turns this into one of the next four.
    Running,
    Compute {
        program: Name,
    },
    /// Tiny transfers, or a call that fails again and again.
    Repeat(Repeated),
    Spawn {
        program: Name,
    },
    Serial {
        program: Name,
    },
    Collect(Runtime),
    /// With the program that had the CPU.
    CpuWait {
        rival: Option<Name>,
    },
    Quota {
        cgroup: Option<Name>,
    },
    Steal,
    /// A timer ended the wait.
    Sleep {
        place: Place,
        /// The innermost function of the program's own.
        function: Option<Name>,
    },
    Sync {
        file: Option<Name>,
    },
    Disk {
        file: Option<Name>,
        reason: Option<Reason>,
        device: Option<Name>,
    },
    /// Most of a disk's queue was that of untraced processes.
    SharedDisk {
        file: Option<Name>,
        device: Option<Name>,
    },
    Fault {
        file: Option<Name>,
    },
    Memory {
        reason: Reason,
        cgroup: Option<Name>,
    },
    /// Nothing more is known than that the lock was held. Grouping gives every wait for it this name.
    Lock(Guard),
    /// Each thread waits for the next, and the last for the first.
    Deadlock(Vec<DeadlockLink>),
    Peer {
        side: Side,
        address: Option<Name>,
    },
    Network {
        holdup: Holdup,
        address: Name,
    },
    Stopped {
        is_frozen: bool,
    },
    /// The thread waits for something that is in the program alone.
    Parked {
        place: Place,
        runtime: Option<Runtime>,
    },
    /// The thread waits for new connections.
    Listening,
    /// One of ktrail's own threads had the CPU.
    Tracer,
    Unknown,
}

/// What the other end of a socket or pipe is awaited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Side {
    Reply,
    /// The caller gave up, or the trace ended first.
    NoReply,
    Connect,
    /// It is a client of the waiting thread, and has yet to send.
    Client,
    Input,
    /// It has yet to read what was written.
    Room,
    /// It woke the thread by some other means, such as a signal.
    Wake,
}

/// A lock of any kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Guard {
    Futex(LockId),
    /// A futex word, in a trace that has no more of its lock.
    Word(u64),
    File(Option<Name>),
    /// With the kernel function that asks for it.
    Kernel(Name),
    Runtime(RuntimeLock),
    /// The program's own. A request waited for a thread that serves other requests.
    Inferred,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeadlockLink {
    pub thread: Serial,
    pub awaited: Awaiting,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Awaiting {
    Lock(Guard),
    Call(Place, Option<Name>),
}

/// A lock on a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Hold {
    pub guard: Guard,
    pub holder: Holder,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Holder {
    Traced(Serial),
    Untraced(ProcessLabel),
    Unknown,
}

impl Blame {
    pub fn is_io(&self) -> bool {
        matches!(
            self,
            Self::Sync { .. } | Self::Disk { .. } | Self::SharedDisk { .. } | Self::Fault { .. }
        )
    }

    /// None for what is no finding.
    pub fn kind(&self) -> Option<FindingKind> {
        use FindingKind as Kind;
        Some(match self {
            Self::Running | Self::Compute { .. } => Kind::Compute,
            Self::Repeat(Repeated { error: None, .. }) => Kind::SmallIo,
            Self::Repeat(_) => Kind::Retry,
            Self::Spawn { .. } => Kind::Spawn,
            Self::Serial { .. } => Kind::Serial,
            Self::Collect(_) => Kind::Gc,
            Self::CpuWait { .. } => Kind::CpuWait,
            Self::Quota { .. } => Kind::CpuQuota,
            Self::Steal => Kind::Steal,
            Self::Sleep { .. } => Kind::Sleep,
            Self::Sync { .. } => Kind::Sync,
            Self::Disk { .. } | Self::SharedDisk { .. } => Kind::Disk,
            Self::Fault { .. } => Kind::PageFault,
            Self::Memory { .. } => Kind::Memory,
            Self::Lock(_) => Kind::Lock,
            Self::Deadlock(_) => Kind::Deadlock,
            Self::Peer { .. } => Kind::Peer,
            Self::Network { .. } => Kind::Network,
            Self::Stopped { .. } => Kind::Stopped,
            Self::Parked { runtime: Some(_), .. } => Kind::Runtime,
            Self::Parked { .. } | Self::Listening | Self::Tracer | Self::Unknown => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum InKernel {
    Call(Syscall),
    PageFaults,
}

impl std::fmt::Display for InKernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Call(call) => write!(f, "in the kernel, in {call}"),
            Self::PageFaults => f.write_str("in the kernel, in page faults"),
        }
    }
}

/// Some time on critical paths. Where requests were sampled, each figure is scaled to all of them.
#[derive(Clone, Default)]
pub struct Amount {
    pub ns: u64,
    pub waits: Waits,
    /// The part in which a request had arrived and had not been read.
    pub queued_ns: u64,
    pub threads: Tally<Serial, 1024>,
    pub stacks: Stacks,
    /// Where in the kernel it was, as far as that is known.
    pub in_kernel: Tally<InKernel, 64>,
    /// The processes outside the path that took part: rivals, peers, senders of signals.
    pub others: Tally<ProcessLabel, 64>,
}

impl Amount {
    pub fn merge(&mut self, other: &Self) {
        self.ns += other.ns;
        self.waits.merge(&other.waits);
        self.queued_ns += other.queued_ns;
        self.threads.merge(&other.threads);
        self.stacks.merge(&other.stacks);
        self.in_kernel.merge(&other.in_kernel);
        self.others.merge(&other.others);
    }

    /// A share of it, with the same mix of threads, stacks and calls, and no waits.
    pub fn scaled(&self, share: f64) -> Self {
        let scale = |ns: u64| (ns as f64 * share).round() as u64;
        Self {
            ns: scale(self.ns),
            queued_ns: scale(self.queued_ns),
            threads: self.threads.scaled(scale),
            stacks: self.stacks.scaled(scale),
            in_kernel: self.in_kernel.scaled(scale),
            others: self.others.scaled(scale),
            waits: Waits::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Charge {
    pub thread: Serial,
    pub blame: Blame,
    /// The last lock that the path went through.
    pub hold: Option<Hold>,
}

/// A wait that is no part of any work.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Rest {
    pub thread: Serial,
    pub place: Place,
    pub object: Option<Name>,
}

/// The sums of some walks.
#[derive(Default)]
pub struct Ledger {
    pub charges: HashMap<Charge, Amount>,
    /// The same time as in the charges that have a lock, by those who waited for it.
    pub waiters: HashMap<Guard, Amount>,
    pub rests: Tally<Rest, 4096>,
    pub walks: u64,
    /// The time that those walks have entered.
    pub walked_ns: u64,
}

impl Ledger {
    pub fn ns(&self) -> u64 {
        self.charges.values().map(|amount| amount.ns).sum()
    }
}
