//! The table of event types.
//!
//! A row has a type's number, its name and its variant of [`Kind`]. The fields are stored in their
//! order, so a released row only grows at its end: by `field: Type = later 1`, then `later 2`, and
//! so on. Older readers skip a later field. In an older trace it reads as 0, false, empty or `None`.

#[macro_use]
mod macros;

use std::sync::Arc;

use crate::{
    Args, CgroupId, Congestion, Container, Cpu, DiskQueue, FutexWait, Location, LocationId, Lock,
    Loss, Name, Object, ObjectId, Operand, PathArg, Pending, ProcessLabel, Program, PthreadCall,
    Quota, Receipt, Resource, Stack, StackId, Status, Switch, Syscall, ThreadInfo, Tid, WaitReason,
    WaitStart, WakeContext, Watched,
    store::{
        Malformed,
        record::{BodyReader, BodyWriter},
    },
};

/// The most later fields that any type has. Raising it does not change the format.
pub(crate) const LATER_FIELDS: usize = 1;

impl Kind {
    /// One more than the highest number. The numbers have no holes.
    pub const COUNT: usize = Self::TYPES.len();
}

event_types! {
    // The compiler asks for an arm for each of these in the tracker and in `dump`.
    with_own_code {
        /// No event before this time is still to come. It lets intervals end on an idle system.
        0 "tick" Tick
        /// `tid` enters a syscall.
        1 "sys_enter" SysEnter {
            /// The call.
            syscall: Syscall,
            /// As many arguments as it takes.
            args: Args,
            /// What its first descriptor refers to.
            resource: Option<Arc<Resource>> = later 1,
        }
        /// `tid` returns from a syscall.
        2 "sys_exit" SysExit {
            /// The number is as the registers had it, which after a sigreturn is -1.
            syscall: Syscall,
            /// The return value, or a negated error number.
            result: i64,
        }
        /// A string argument of the thread's open call.
        3 "path" Path(path: PathArg)
        /// `tid` leaves the CPU.
        4 "switch" Switch(switch: Switch)
        /// `tid` is on the CPU, and it or an interrupt starts to wake a thread.
        5 "waking" Waking {
            /// The thread that is woken.
            target: Tid,
            /// What does the waking.
            context: WakeContext,
        }
        /// `tid` joins a run queue.
        6 "wakeup" Wakeup {
            /// The CPU whose queue it is.
            queue: Cpu,
            /// The thread has just been created.
            new: bool,
            /// The thread's quota on that CPU.
            quota: Quota,
        }
        /// `tid` moves to another CPU.
        7 "migrate" Migrate {
            /// The CPU that it leaves.
            from: Cpu,
            /// The CPU that it moves to.
            to: Cpu,
            /// The thread that is running on `from`, if that is known.
            behind: Option<Tid>,
            /// [`Quota::throttled_ns`] on `from`.
            throttled_ns: u64,
        }
        /// Who `tid` is: at its birth, when first seen, and when that changes.
        8 "thread" Thread(info: Box<ThreadInfo>)
        /// What `tid` is found doing.
        9 "status" Status(status: Box<Status>)
        /// What the process of `tid` runs.
        10 "program" Program(program: Arc<Program>)
        /// `tid` creates a thread or a process.
        11 "fork" Fork {
            /// The new thread.
            child: Tid,
        }
        /// `tid` starts another program.
        12 "exec" Exec {
            /// The thread's id until now. It differs if the thread did not lead its process.
            old_tid: Tid,
            /// The path that it asked for.
            filename: Name,
        }
        /// `tid` changes its name.
        13 "rename" Rename {
            /// The new name.
            comm: Name,
        }
        /// `tid` begins to exit.
        14 "exit" Exit {
            /// The status as `wait` gives it.
            status: u32,
        }
        /// Names a cgroup.
        15 "cgroup" Cgroup {
            /// The id that [`ThreadInfo::cgroup`] refers to.
            id: CgroupId,
            /// Its path in the unified hierarchy.
            path: Name,
            /// The container that it belongs to.
            container: Option<Arc<Container>> = later 1,
        }
        /// Names an interrupt line.
        16 "irq" Irq {
            /// The line that [`WakeContext::DeviceIrq`] refers to.
            line: u32,
            /// The kernel's name for it.
            name: Name,
        }
        /// Events are missing.
        17 "loss" Loss(loss: Box<Loss>)
        /// The switch that put `tid` on its CPU is missing.
        18 "ran" Ran {
            /// How long the thread has run since, by the kernel's account.
            ns: u64,
        }
        /// Defines a file of code.
        19 "object" Object {
            /// The id that locations refer to.
            id: ObjectId,
            /// The definition.
            object: Arc<Object>,
        }
        /// Defines a place in code.
        20 "location" Location {
            /// The id that stacks refer to.
            id: LocationId,
            /// The definition.
            location: Arc<Location>,
        }
        /// Defines a stack.
        21 "stack" Stack {
            /// The id that later events refer to.
            id: StackId,
            /// The definition.
            stack: Arc<Stack>,
        }
        /// The timer found `tid` running.
        22 "sample" Sample {
            /// Where it was.
            stack: StackId,
            /// The syscall that it was in.
            call: Option<Syscall> = later 1,
        }
        /// `tid` is about to leave its CPU.
        23 "off_cpu" OffCpu {
            /// Where it is.
            stack: StackId,
        }
        /// `tid` begins a futex wait, or is found in one.
        24 "futex_wait" FutexWait(wait: FutexWait)
        /// The futex wait of `tid` ends.
        25 "futex_end" FutexEnd {
            /// The result of the futex call.
            result: i64,
            /// The thread that ended the wait, or 0.
            waker: Tid,
        }
        /// Where `tid` is in its present wait. Only some waits have this.
        27 "wait_site" WaitSite {
            /// Where it is.
            stack: StackId,
        }
        /// What lies at a futex word in the process of `tid`.
        28 "lock" Lock {
            /// The word's address.
            word: u64,
            /// The object that the word is part of.
            lock: Arc<Lock>,
        }
        /// `tid` calls a pthread function. A call that is cancelled, or whose thread ends, has no exit.
        29 "pthread_enter" PthreadEnter(call: PthreadCall)
        /// `tid` returns from a pthread function.
        30 "pthread_exit" PthreadExit {
            /// The call, with any object that it has created.
            call: PthreadCall,
            /// What it returned.
            result: i32,
        }
        /// Gives the `pthread_t` of `tid`.
        31 "thread_pointer" ThreadPointer {
            /// The `pthread_t`.
            address: u64,
        }
        /// The softirq that is about to wake a thread delivers a packet that `tid` has just sent.
        33 "own_packet" OwnPacket {
            /// The thread that is woken.
            target: Tid,
        }
        /// The open call of `tid` is about to return a count of messages.
        34 "message_bytes" MessageBytes {
            /// The total length of those messages.
            bytes: u64,
        }
        /// `tid` is about to sleep, or is found asleep.
        35 "wait" Wait(start: Box<WaitStart>)
        /// Why the kernel makes `tid` wait.
        36 "wait_reason" WaitReason(reason: Arc<WaitReason>)
        /// Who else used the disk during the wait of `tid`, which is about to end.
        37 "disk_queue" DiskQueue(queue: Arc<DiskQueue>)
        /// A descriptor is about to end the wait of `tid` in epoll, poll or select.
        38 "ready" Ready {
            /// What it refers to.
            resource: Arc<Resource>,
        }
        /// What the wait of `tid` in epoll, poll or select is for.
        39 "watched" Watched(watched: Arc<Watched>)
        /// `tid` has received from a stream socket.
        40 "received" Received(receipt: Receipt)
        /// `tid` has sent on a stream socket.
        41 "sent" Sent {
            /// The socket.
            socket: Arc<Resource>,
            /// How much it sent.
            bytes: u64,
            /// How long ago the last of those bytes left, in nanoseconds, if that is known. The
            /// thread may have been preempted since, by the very thread that they woke.
            left_ns: Option<u64>,
        }
        /// Something has held up a socket of a traced process.
        42 "congestion" Congestion(congestion: Box<Congestion>)
        /// A TCP connection of the process of `tid` has been closed or reset.
        50 "closed" Closed {
            /// The socket.
            socket: Arc<Resource>,
        }
        /// A socket of the process of `tid` is found waiting.
        51 "pending" Pending(pending: Pending)
        /// `tid` is sent a signal.
        43 "signal" Signal {
            /// The signal's number.
            signal: u8,
            /// Who sent it. None for the kernel.
            sender: Option<ProcessLabel>,
        }
        /// A resource that the open call of `tid` uses or makes. [`Kind::SysEnter`] has the first.
        52 "operand" Operand(operand: Operand)
    }
    // These need no code elsewhere: the tracker passes them on, and `dump` lists their fields.
    plain {
        /// `tid` is about to wake threads that wait on a futex.
        26 "futex_wake" FutexWake {
            /// The address of the futex word.
            word: u64,
            /// The most threads to wake.
            count: u32,
        }
        /// The program that `tid` is starting has its pthread functions probed.
        32 "probed" Probed
        /// The syscall probes start or stop, in a recording that has them for only part of its time.
        44 "syscall_probes" SyscallProbes {
            /// Whether syscalls are recorded from now on.
            attached: bool,
        }
        /// `tid` has been freeing memory in the kernel until now, mostly on its CPU.
        45 "reclaimed" Reclaimed {
            /// For how long.
            ns: u64,
            /// The cgroup whose limit made it do so. Empty if the machine was short of memory.
            cgroup: Name,
        }
        /// The hypervisor has kept the CPU from `tid`, which is on it.
        46 "stolen" Stolen {
            /// For how long, since the thread got the CPU or last had such an event.
            ns: u64,
        }
        /// A CPU quota holds `tid` back, with the other threads of that cgroup on its CPU.
        47 "throttled" Throttled {
            /// The cgroup that has the quota.
            cgroup: Name,
        }
        /// Updates [`ThreadInfo::allowed_cpus`] of `tid`.
        48 "affinity" Affinity {
            /// How many CPUs the thread may use.
            cpus: u16,
        }
        /// The machine's CPUs have been idle since the last such event, or since the start.
        49 "cpu_idle" CpuIdle {
            /// For how long, added up over all CPUs. The kernel counts it in steps of 10 ms.
            ns: u64,
        }
    }
}
