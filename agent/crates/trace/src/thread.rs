//! A thread as the tracker knows it, and the spans and calls that its life is made of.

use std::sync::Arc;

use serde::Serialize;

use crate::{
    Args, Container, Cpu, Descriptors, Errno, Kind, LockWait, Name, Operand, PathArg, Program,
    PthreadCall, Quota, Resource, RunState, Serial, Sleep, StackId, Syscall, ThreadInfo, Tid, Time,
    Traits, Waiting, WakeContext,
};

/// A live thread's place in the tracker. Slots are small numbers, and are reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot(pub(super) usize);

/// A live thread, as of the latest event.
#[derive(Debug, Default)]
pub struct Thread {
    /// Its key in a [`crate::PerThread`].
    pub slot: Slot,
    /// Tells it from every other thread of the trace, also from those with the same id.
    pub serial: Serial,
    /// The serial of the first thread that was seen in its process.
    pub process: Serial,
    /// Its present id. An exec can change that.
    pub tid: Tid,
    /// Its latest description.
    pub info: ThreadInfo,
    /// The path of its cgroup.
    pub cgroup: Option<Name>,
    /// The container that its cgroup belongs to.
    pub container: Option<Arc<Container>>,
    /// The cgroup whose quota holds it back: its own, or one above that. It is known for most
    /// spans behind [`Behind::Quota`], and is None once the thread has a CPU again.
    pub quota_cgroup: Option<Name>,
    /// What its process runs.
    pub program: Option<Arc<Program>>,
    /// When it began to exit, and its wait status.
    pub exit: Option<(Time, u32)>,
    /// None while the trace does not tell.
    pub state: Option<RunState>,
    /// The time up to which observers have been given its spans.
    pub since: Time,
    /// Its latest event, or else the start of the first gap since then.
    pub(super) alive_at: Time,
    /// The CPU that it is on, waits for, or ran on last.
    pub cpu: Cpu,
    /// Where it left its CPU, until it has one again.
    pub stack: Option<StackId>,
    /// When `stack` was last set, and what it was before.
    pub(super) stack_change: (Time, Option<StackId>),
    /// What it waits for, from when it blocks until it has a CPU again.
    pub waiting: Option<Waiting>,
    /// The same for the sleep that its next switch begins.
    pub(super) next_waiting: Option<Waiting>,
    /// The futex wait that it is in.
    pub lock_wait: Option<LockWait>,
    /// Its `pthread_t`, or 0.
    pub pointer: u64,
    /// The pthread call that it entered last, until that returns.
    pub(super) pthread_call: Option<PthreadCall>,
    pub(super) calling: Calling,
    /// The call that it was in when the trace began has its entry in an earlier part.
    pub(super) has_earlier_entry: bool,
    pub(super) descriptors: Descriptors,
    /// The call that last returned a restart code, until its fate is known.
    pub(super) interrupted: Option<Syscall>,
    /// From the event that precedes the exit of a call which counts messages, until that exit.
    pub(super) message_bytes: Option<u64>,
    /// The next wake-up that is made on its CPU is the work of a packet that it sent.
    pub(super) delivers_own_packet: bool,
    /// The call that `restart_syscall` carries on, or is about to.
    pub(super) suspended: Option<Box<Call>>,
    pub(super) waker: Option<Waker>,
    pub(super) wait: Wait,
    /// False until a [`crate::Kind::Thread`] has said who it is.
    pub(super) described: bool,
}

impl Thread {
    /// A reference to it that stays valid after it has gone.
    pub fn peer(&self) -> Peer {
        Peer { tid: self.tid, serial: self.serial }
    }

    /// What a row about it says of it.
    pub fn label(&self) -> ThreadLabel {
        let ThreadInfo { pid, ns_tid, ref comm, .. } = self.info;
        let (cgroup, container) = (self.cgroup.clone(), self.container.clone());
        ThreadLabel { pid, tid: self.tid, comm: comm.clone(), cgroup, container, ns_tid }
    }

    /// The event that names its cgroup, if that has a name.
    pub(crate) fn cgroup_definition(&self) -> Option<Kind> {
        let (path, container) = (self.cgroup.clone()?, self.container.clone());
        Some(Kind::Cgroup { id: self.info.cgroup, path, container })
    }

    /// Who it is now.
    pub fn identity(&self) -> Identity {
        let exe =
            self.program.as_ref().map(|program| program.exe.clone()).filter(|exe| !exe.is_empty());
        Identity { serial: self.serial, process: self.process, label: self.label(), exe }
    }

    /// Brings an identity that was taken earlier up to date.
    pub fn refresh(&self, identity: &mut Arc<Identity>) {
        let now = self.identity();
        if **identity != now {
            *identity = Arc::new(now);
        }
    }

    /// The wake-up that has begun and has yet to put it on a run queue.
    pub fn waker(&self) -> Option<Waker> {
        self.waker
    }

    /// The syscall that the thread is in. Where syscall events are missing, that is known only in a wait.
    pub fn call(&self) -> Option<&Call> {
        let certain = self.open_call().filter(|call| !call.broken);
        certain.or_else(|| self.waiting.as_ref()?.call.as_ref())
    }

    /// What the thread's wait or call works on. In epoll or poll, it is what ended the wait.
    pub fn resource(&self) -> Option<&Arc<Resource>> {
        let of_wait = self.waiting.as_ref().and_then(|waiting| {
            let of_reason = || waiting.reason.as_ref()?.resource.as_ref();
            waiting.ready.as_ref().or_else(of_reason)
        });
        of_wait.or_else(|| self.call()?.resource.as_ref())
    }

    /// The call whose exit is awaited.
    pub(super) fn open_call(&self) -> Option<&Call> {
        match &self.calling {
            Calling::Inside(call) => Some(call),
            _ => None,
        }
    }

    /// Whether the trace shows for certain that the thread is in its own code, and in no syscall.
    pub fn in_user_code(&self) -> bool {
        !self.info.kernel && matches!(self.calling, Calling::Outside | Calling::Newborn)
    }
}

/// What every row about a thread says of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ThreadLabel {
    /// Its process's id.
    pub pid: Tid,
    /// Its own id.
    pub tid: Tid,
    /// Its name.
    pub comm: Name,
    /// The path of its cgroup.
    pub cgroup: Option<Name>,
    /// The container that it runs in.
    #[serde(flatten, serialize_with = "Container::serialize_shared")]
    pub container: Option<Arc<Container>>,
    /// Its id in its own pid namespace, if it is in another than the recorder's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ns_tid: Option<Tid>,
}

/// `name id`, and its container.
impl std::fmt::Display for ThreadLabel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} {}{}",
            if self.comm.is_empty() { "thread".into() } else { self.comm.text() },
            self.tid,
            Container::suffix(self.container.as_deref())
        )
    }
}

/// Who a thread is, for an analysis to keep after it has gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// See [`Thread::serial`].
    pub serial: Serial,
    /// See [`Thread::process`].
    pub process: Serial,
    /// Its ids and names.
    pub label: ThreadLabel,
    /// The path of its process's executable.
    pub exe: Option<Name>,
}

impl Identity {
    /// Stands for the threads whose figures were added up to bound memory.
    pub fn others() -> Self {
        let name = Name::new("(other)");
        let label =
            ThreadLabel { comm: name.clone(), cgroup: Some(name), ..ThreadLabel::default() };
        Self { label, ..Self::default() }
    }

    /// Whether it is [`Self::others`].
    pub fn is_others(&self) -> bool {
        self.serial == Serial(0)
    }
}

/// Refers to a thread, alive or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Peer {
    /// See [`Thread::serial`].
    pub serial: Serial,
    /// The id that it had at the time.
    pub tid: Tid,
}

#[derive(Debug, Default)]
pub(super) enum Calling {
    #[default]
    Unknown,
    /// It has yet to return from the call that created it, which is its parent's call.
    Newborn,
    /// The syscall probes were detached, so it may return from a call that it entered unseen.
    Unhooked,
    Outside,
    Inside(Call),
}

/// One use of a syscall.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Which syscall it is.
    pub syscall: Syscall,
    /// The registers that held its arguments.
    pub args: Args,
    /// The paths that its arguments pointed to.
    pub paths: Vec<PathArg>,
    /// What its first descriptor refers to.
    pub resource: Option<Arc<Resource>>,
    /// The other resources that it uses or has made. [`Self::operand`] looks one up.
    pub operands: Vec<Operand>,
    /// When it was entered, or else first seen.
    pub since: Time,
    /// How the trace knows of it.
    pub entry: Entry,
    /// Syscall events were lost while it was open, so its end may be that of a later call.
    pub broken: bool,
}

/// How the trace knows of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The trace has its entry.
    Recorded,
    /// The kernel refused it before its entry, as seccomp does. Its arguments are unknown.
    Refused,
    /// It began before the trace.
    BeforeTrace,
    /// It was found after a gap, so it may have been counted already, as a call or as loss.
    AfterGap,
    /// The thread went to sleep in it. The trace has neither its entry nor its exit.
    Blocked,
}

impl Call {
    /// The path that the argument at this index pointed to.
    pub fn path(&self, arg: usize) -> Option<&PathArg> {
        self.paths.iter().find(|path| usize::from(path.arg) == arg)
    }

    /// How long the call has taken by `now`, if it has not `returned`; else how long it took.
    pub fn elapsed(&self, now: Time, returned: bool) -> Elapsed {
        match self.entry {
            _ if self.broken => Elapsed::Unknown,
            Entry::Refused => Elapsed::Unknown,
            Entry::Recorded if returned => Elapsed::Exactly(now.since(self.since)),
            _ => Elapsed::AtLeast(now.since(self.since)),
        }
    }
}

/// How long a call took, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Elapsed {
    /// The trace has its entry and its exit.
    Exactly(u64),
    /// It began or ended outside the trace.
    AtLeast(u64),
    /// Events were lost, or the kernel refused the call.
    Unknown,
}

impl Elapsed {
    /// The time, if it is exact.
    pub fn exact(self) -> Option<u64> {
        match self {
            Self::Exactly(ns) => Some(ns),
            _ => None,
        }
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// When it ended.
    pub at: Time,
    /// None if the thread or the trace ended first, or the exit was lost.
    pub result: Option<i64>,
    /// How long it took.
    pub elapsed: Elapsed,
    /// The total length of the messages that `result` counts, if it does and the trace has that.
    pub message_bytes: Option<u64>,
}

impl Outcome {
    /// The outcome of a call whose exit the trace does not show.
    pub fn unfinished(at: Time, elapsed: Elapsed) -> Self {
        Self { at, result: None, elapsed, message_bytes: None }
    }

    /// The error that the program saw when `call` returned.
    pub fn error(&self, call: &Call) -> Option<Errno> {
        let errno = Errno::of(self.result?)?;
        (!errno.is_restart() && !call.syscall.has(Traits::ENDS_HANDLER)).then_some(errno)
    }
}

/// A stretch of one thread's time. A traced thread's spans follow each other with no hole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// When it began.
    pub from: Time,
    /// When it ended.
    pub to: Time,
    /// The CPU that the thread was on, waited for, or had run on last.
    pub cpu: Cpu,
    /// What the thread did.
    pub activity: Activity,
}

impl Span {
    /// Its length in nanoseconds.
    pub fn ns(&self) -> u64 {
        self.to.since(self.from)
    }

    /// Whether the kernel counts it as the thread's CPU time. A wake-up on an idle CPU updates the
    /// run queue's clock and the switch does not (`rq_clock_skip_update`), so that starts early.
    #[inline]
    pub fn is_cpu_time(&self) -> bool {
        matches!(self.activity, Activity::Running | Activity::Runnable(Behind::IdleExit))
    }
}

/// What a thread did in a [`Span`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It was on a CPU.
    Running,
    /// It waited for a CPU.
    Runnable(Behind),
    /// With what ended it, if the trace has that.
    Blocked(Sleep, Option<Waker>),
    /// The trace does not tell.
    Unknown,
}

/// What kept a runnable thread off its CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Behind {
    /// This thread had the CPU.
    Thread(Peer),
    /// The CPU was leaving its idle state to run this thread, which the kernel counts as running.
    IdleExit,
    /// The CPU was idle for some other reason, or was waking for another thread.
    Idle,
    /// Its cgroup had used up its quota.
    Quota,
    /// The thread was on a virtual CPU, which the hypervisor did not run. The length is exact,
    /// and the span may lie up to a timer tick later than the theft.
    Hypervisor,
    /// The trace does not tell.
    Unknown,
}

/// What ended a sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waker {
    /// When the wake-up began.
    pub at: Time,
    /// Whether a thread or an interrupt made it.
    pub context: WakeContext,
    /// The thread that caused it. A thread that an interrupt merely found on the CPU is not that.
    pub thread: Option<Peer>,
}

/// A wait for a CPU that has not ended.
#[derive(Debug, Default)]
pub(super) struct Wait {
    /// When the thread left its CPU or was woken. None if that was before the trace or in a gap.
    pub began: Option<Time>,
    /// Its index among the queue's waiters.
    pub place: usize,
    /// The quota when the thread joined its present queue.
    pub quota: Option<Quota>,
    /// Where each stretch since [`Thread::since`] ended, what had the CPU, and whether that was
    /// another thread under the same quota.
    pub stretches: Vec<(Time, Behind, bool)>,
}
