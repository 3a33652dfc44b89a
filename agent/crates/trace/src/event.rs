//! The events that every source produces and every consumer reads.

use std::sync::Arc;

use crate::{
    Args, CgroupId, Cpu, FutexWait, Location, LocationId, Lock, Loss, Name, Object, ObjectId,
    PthreadCall, Stack, StackId, Syscall, Tid, Time,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub ts: Time,
    pub cpu: Cpu,
    /// The thread that the event is about, or 0. Each [`Kind`] says which if there are two.
    pub tid: Tid,
    pub kind: Kind,
}

impl Event {
    /// An event that belongs to no thread or CPU.
    pub fn global(ts: Time, kind: Kind) -> Self {
        Self { ts, cpu: Cpu(0), tid: Tid::IDLE, kind }
    }

    /// The second thread that takes part, if any.
    pub fn other_tid(&self) -> Option<Tid> {
        match &self.kind {
            Kind::Switch(switch) => Some(switch.next),
            Kind::Waking { target, .. } | Kind::OwnPacket { target } => Some(*target),
            Kind::Fork { child } => Some(*child),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    SysEnter {
        syscall: Syscall,
        args: Args,
    },
    /// The number is as the registers had it, which after a sigreturn is -1.
    SysExit {
        syscall: Syscall,
        result: i64,
    },
    /// A string argument of the thread's open call.
    Path(PathArg),
    /// `tid` leaves the CPU.
    Switch(Switch),
    /// `tid` is on the CPU, and it or an interrupt starts to wake `target`.
    Waking {
        target: Tid,
        context: WakeContext,
    },
    /// `tid` joins a run queue.
    Wakeup {
        queue: Cpu,
        new: bool,
        quota: Quota,
    },
    /// `behind` is running on `from`, if that is known.
    Migrate {
        from: Cpu,
        to: Cpu,
        behind: Option<Tid>,
        throttled_ns: u64,
    },
    /// Who `tid` is: at its birth, when first seen, and when that changes.
    Thread(Box<ThreadInfo>),
    /// What `tid` is found doing.
    Status(Box<Status>),
    /// What the process of `tid` runs.
    Program(Arc<Program>),
    Fork {
        child: Tid,
    },
    Exec {
        old_tid: Tid,
        filename: Name,
    },
    Rename {
        comm: Name,
    },
    /// `status` is as `wait` gives it.
    Exit {
        status: u32,
    },
    Cgroup {
        id: CgroupId,
        path: Name,
    },
    Irq {
        line: u32,
        name: Name,
    },
    Loss(Box<Loss>),
    /// The switch that put `tid` on its CPU is missing. By the kernel's account it has run for `ns`.
    Ran {
        ns: u64,
    },
    Object {
        id: ObjectId,
        object: Arc<Object>,
    },
    Location {
        id: LocationId,
        location: Arc<Location>,
    },
    Stack {
        id: StackId,
        stack: Arc<Stack>,
    },
    /// The timer found `tid` running here.
    Sample {
        stack: StackId,
    },
    /// `tid` is about to leave its CPU here.
    OffCpu {
        stack: StackId,
    },
    /// `tid` begins a futex wait, or is found in one.
    FutexWait(FutexWait),
    /// `waker` is 0 unless another thread ended the wait.
    FutexEnd {
        result: i64,
        waker: Tid,
    },
    /// `tid` is about to wake at most `count` of those who wait on `word`.
    FutexWake {
        word: u64,
        count: u32,
    },
    /// Where `tid` is in its open futex wait. Only some waits have this.
    WaitSite {
        stack: StackId,
    },
    /// What lies at `word` in the process of `tid`.
    Lock {
        word: u64,
        lock: Arc<Lock>,
    },
    /// A call that is cancelled, or whose thread ends, has no exit.
    PthreadEnter(PthreadCall),
    PthreadExit {
        call: PthreadCall,
        result: i32,
    },
    /// The `pthread_t` of `tid`.
    ThreadPointer {
        address: u64,
    },
    /// The program that `tid` is starting has its pthread functions probed.
    Probed,
    /// The softirq that is about to wake `target` delivers a packet that `tid` has just sent.
    OwnPacket {
        target: Tid,
    },
    /// The total length of the messages that the open call of `tid` is about to return.
    MessageBytes {
        bytes: u64,
    },
    /// No event before this time is still to come. It lets intervals end on an idle system.
    Tick,
}

impl Kind {
    /// One more than the highest number.
    pub const COUNT: usize = 35;

    /// Files hold this as the record type, so a kind's number never changes.
    #[inline]
    pub fn number(&self) -> u8 {
        match self {
            Self::Tick => 0,
            Self::SysEnter { .. } => 1,
            Self::SysExit { .. } => 2,
            Self::Path(_) => 3,
            Self::Switch(_) => 4,
            Self::Waking { .. } => 5,
            Self::Wakeup { .. } => 6,
            Self::Migrate { .. } => 7,
            Self::Thread(_) => 8,
            Self::Status(_) => 9,
            Self::Program(_) => 10,
            Self::Fork { .. } => 11,
            Self::Exec { .. } => 12,
            Self::Rename { .. } => 13,
            Self::Exit { .. } => 14,
            Self::Cgroup { .. } => 15,
            Self::Irq { .. } => 16,
            Self::Loss(_) => 17,
            Self::Ran { .. } => 18,
            Self::Object { .. } => 19,
            Self::Location { .. } => 20,
            Self::Stack { .. } => 21,
            Self::Sample { .. } => 22,
            Self::OffCpu { .. } => 23,
            Self::FutexWait(_) => 24,
            Self::FutexEnd { .. } => 25,
            Self::FutexWake { .. } => 26,
            Self::WaitSite { .. } => 27,
            Self::Lock { .. } => 28,
            Self::PthreadEnter(_) => 29,
            Self::PthreadExit { .. } => 30,
            Self::ThreadPointer { .. } => 31,
            Self::Probed => 32,
            Self::OwnPacket { .. } => 33,
            Self::MessageBytes { .. } => 34,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::SysEnter { .. } => "sys_enter",
            Self::SysExit { .. } => "sys_exit",
            Self::Path(_) => "path",
            Self::Switch(_) => "switch",
            Self::Waking { .. } => "waking",
            Self::Wakeup { .. } => "wakeup",
            Self::Migrate { .. } => "migrate",
            Self::Thread(_) => "thread",
            Self::Status(_) => "status",
            Self::Program(_) => "program",
            Self::Fork { .. } => "fork",
            Self::Exec { .. } => "exec",
            Self::Rename { .. } => "rename",
            Self::Exit { .. } => "exit",
            Self::Cgroup { .. } => "cgroup",
            Self::Irq { .. } => "irq",
            Self::Loss(_) => "loss",
            Self::Ran { .. } => "ran",
            Self::Object { .. } => "object",
            Self::Location { .. } => "location",
            Self::Stack { .. } => "stack",
            Self::Sample { .. } => "sample",
            Self::OffCpu { .. } => "off_cpu",
            Self::FutexWait(_) => "futex_wait",
            Self::FutexEnd { .. } => "futex_end",
            Self::FutexWake { .. } => "futex_wake",
            Self::WaitSite { .. } => "wait_site",
            Self::Lock { .. } => "lock",
            Self::PthreadEnter(_) => "pthread_enter",
            Self::PthreadExit { .. } => "pthread_exit",
            Self::ThreadPointer { .. } => "thread_pointer",
            Self::Probed => "probed",
            Self::OwnPacket { .. } => "own_packet",
            Self::MessageBytes { .. } => "message_bytes",
            Self::Tick => "tick",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathArg {
    /// The argument's index.
    pub arg: u8,
    /// The string went on beyond the capture limit.
    pub cut: bool,
    pub path: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub next: Tid,
    /// What the leaving thread does now. Never [`RunState::Running`].
    pub state: RunState,
    /// As `getrusage` counts it. A sleep that a signal cancels is voluntary, yet stays runnable.
    pub voluntary: bool,
    pub prev_prio: i16,
    pub next_prio: i16,
    pub prev_quota: Quota,
    pub next_throttled_ns: u64,
}

impl Switch {
    /// The kernel's priority for nice 0.
    pub const USUAL_PRIO: i16 = 120;
}

/// The state of a thread's CPU quota, on the thread's CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub throttled: bool,
    /// The total of all throttles that have ended.
    pub throttled_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RunState {
    Running,
    Runnable,
    Blocked(Sleep),
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Sleep {
    /// `S` in ps.
    Interruptible,
    /// `D`.
    Uninterruptible,
    /// `D`, and the kernel counts it as I/O wait.
    Io,
    /// `T` or `t`: by a signal or a debugger.
    Stopped,
    /// `I` or `P`: a kernel thread with no work.
    Idle,
}

impl RunState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Blocked(Sleep::Interruptible) => "sleeping",
            Self::Blocked(Sleep::Uninterruptible) => "uninterruptible",
            Self::Blocked(Sleep::Io) => "iowait",
            Self::Blocked(Sleep::Stopped) => "stopped",
            Self::Blocked(Sleep::Idle) => "idle",
            Self::Dead => "dead",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WakeContext {
    /// The thread on the CPU did it.
    Task,
    /// With the kernel's vector number.
    SoftIrq(u8),
    TimerIrq,
    DeviceIrq(u32),
    /// An interrupt from another CPU, or of an unknown kind.
    OtherIrq,
    /// The kernel does not let the probes tell.
    Unknown,
}

impl WakeContext {
    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::SoftIrq(_) => "softirq",
            Self::TimerIrq | Self::DeviceIrq(_) | Self::OtherIrq => "hardirq",
            Self::Unknown => "unknown",
        }
    }
}

/// The kernel's name for a softirq vector, in lower case.
pub fn softirq_name(vector: u8) -> &'static str {
    const NAMES: [&str; 10] = [
        "hi", "timer", "net_tx", "net_rx", "block", "irq_poll", "tasklet", "sched", "hrtimer",
        "rcu",
    ];
    NAMES.get(usize::from(vector)).unwrap_or(&"unknown")
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadInfo {
    pub pid: Tid,
    pub ppid: Tid,
    /// The thread's id in its own pid namespace, if that is nested in the agent's.
    pub ns_tid: Option<Tid>,
    /// Tells apart two threads that had one id; 0 if unknown.
    pub start: Time,
    pub cgroup: CgroupId,
    pub comm: Name,
    /// False for a bystander, of which the trace has only the events that touch a traced thread.
    pub traced: bool,
    /// It runs only kernel code: a kernel thread, or a worker of io_uring or vhost.
    pub kernel: bool,
    /// The thread has just been created.
    pub born: bool,
    /// `cgroup` and `traced` apply to every thread of the process.
    pub process_moved: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: RunState,
    /// The CPU that the thread is on, waits for, or ran on last.
    pub cpu: Cpu,
    pub call: Option<(Syscall, Args)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// The executable's path; empty if unknown.
    pub exe: Name,
    pub args: Vec<Name>,
    /// The command line went on beyond the capture limit.
    pub cut: bool,
}

impl Program {
    /// From a command line as the kernel keeps it, with a NUL after each argument.
    pub fn new(exe: Name, command_line: &[u8], cut: bool) -> Self {
        let arguments = command_line.split_inclusive(|&byte| byte == 0);
        Self { exe, args: arguments.map(Name::terminated).collect(), cut }
    }

    /// The arguments that tell it from others of its kind: those that are no options.
    pub fn brief(&self) -> String {
        let args = self
            .args
            .iter()
            .skip(1)
            .map(Name::text)
            .filter(|arg| !arg.starts_with('-') && !arg.is_empty() && !arg.contains('='));
        let last_part = |arg: &str| {
            arg.rsplit('/').next().filter(|_| !arg.contains(' ')).unwrap_or(arg).to_owned()
        };
        args.map(|arg| last_part(&arg)).collect::<Vec<_>>().join(" ")
    }

    /// The arguments on one line, as safe text.
    pub fn command_line(&self) -> String {
        let args: Vec<_> = self.args.iter().map(Name::text).collect();
        // A process that retitles itself leaves a tail of empty arguments.
        args.join(" ").trim_end().to_owned() + if self.cut { "..." } else { "" }
    }
}
