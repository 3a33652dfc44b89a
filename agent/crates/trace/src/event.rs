//! The events that every source produces and every consumer reads.

use crate::{Args, CgroupId, Cpu, Kind, Name, Syscall, Tid, Time};

/// Something that happened, or a fact that later events rely on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// When it happened.
    pub ts: Time,
    /// The CPU that it happened on, or 0.
    pub cpu: Cpu,
    /// The thread that the event is about, or 0. Each [`Kind`] says which if there are two.
    pub tid: Tid,
    /// What happened.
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

/// A string argument of a syscall.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathArg {
    /// The argument's index.
    pub arg: u8,
    /// The string went on beyond the capture limit.
    pub cut: bool,
    /// The string, without its terminator.
    pub path: Name,
}

/// A context switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    /// The thread that gets the CPU.
    pub next: Tid,
    /// What the leaving thread does now. Never [`RunState::Running`].
    pub state: RunState,
    /// As `getrusage` counts it. A sleep that a signal cancels is voluntary, yet stays runnable.
    pub voluntary: bool,
    /// The kernel's priority for the leaving thread.
    pub prev_prio: i16,
    /// The kernel's priority for `next`.
    pub next_prio: i16,
    /// The leaving thread's quota.
    pub prev_quota: Quota,
    /// [`Quota::throttled_ns`] for `next`.
    pub next_throttled_ns: u64,
}

impl Switch {
    /// The kernel's priority for nice 0.
    pub const USUAL_PRIO: i16 = 120;
}

/// The state of a thread's CPU quota, on the thread's CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    /// The quota is used up, so the thread may not run.
    pub throttled: bool,
    /// The total of all throttles that have ended.
    pub throttled_ns: u64,
}

/// What a thread is doing, as the scheduler sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RunState {
    /// On a CPU.
    Running,
    /// Waiting for a CPU.
    Runnable,
    /// On no run queue.
    Blocked(Sleep),
    /// It has left its CPU for the last time.
    Dead,
    /// A state that only a later release can name.
    Unknown,
}

/// How a thread is blocked.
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
    /// A kind of sleep that only a later release can name.
    Unknown,
}

impl RunState {
    /// The word that results show.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Blocked(Sleep::Interruptible) => "sleeping",
            Self::Blocked(Sleep::Uninterruptible) => "uninterruptible",
            Self::Blocked(Sleep::Io) => "iowait",
            Self::Blocked(Sleep::Stopped) => "stopped",
            Self::Blocked(Sleep::Idle) => "idle",
            Self::Blocked(Sleep::Unknown) => "unknown_sleep",
            Self::Dead => "dead",
            Self::Unknown => "unknown",
        }
    }
}

/// What was running when a wake-up was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WakeContext {
    /// The thread on the CPU did it.
    Task,
    /// With the kernel's vector number.
    SoftIrq(u8),
    /// A timer's interrupt.
    TimerIrq,
    /// A device's interrupt, with its line.
    DeviceIrq(u32),
    /// An interrupt from another CPU, or of an unknown kind.
    OtherIrq,
    /// The kernel does not let the probes tell, or only a later release can name the context.
    Unknown,
}

impl WakeContext {
    /// The word that results show.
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

/// Who a thread is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ThreadInfo {
    /// Its process.
    pub pid: Tid,
    /// The parent of its process.
    pub ppid: Tid,
    /// The thread's id in its own pid namespace, if that is nested in the agent's.
    pub ns_tid: Option<Tid>,
    /// Tells apart two threads that had one id; 0 if unknown.
    pub start: Time,
    /// Its cgroup.
    pub cgroup: CgroupId,
    /// Its name.
    pub comm: Name,
    /// False for a bystander, of which the trace has only the events that touch a traced thread.
    pub traced: bool,
    /// It runs only kernel code: a kernel thread, or a worker of io_uring or vhost.
    pub kernel: bool,
    /// The thread has just been created.
    pub born: bool,
    /// `cgroup` and `traced` apply to every thread of the process.
    pub process_moved: bool,
    /// How many CPUs its affinity and its cpuset allow; 0 if unknown. It is read when the thread is
    /// described, and again at each exec.
    pub allowed_cpus: u16,
}

/// What a thread was doing when the agent looked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Its state.
    pub state: RunState,
    /// The CPU that the thread is on, waits for, or ran on last.
    pub cpu: Cpu,
    /// The syscall that it is blocked in.
    pub call: Option<(Syscall, Args)>,
}

/// What a process runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// The executable's path; empty if unknown.
    pub exe: Name,
    /// The command line, from `argv[0]` on.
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
