//! The records in the rings.
//!
//! Each is a kmon record: CPU, time, length, type. Types 1, 3 and 4 go on with kmon's own fields
//! and then with what kmon lacks. All ids are those of the initial pid namespace.

use bytemuck::{Pod, Zeroable};

/// Every record type has a number below this.
pub const RECORD_TYPES: usize = 54;

/// Defines [`RecordType`], and its conversion from a number.
macro_rules! record_types {
    ($($name:ident = $number:literal,)*) => {
        /// What a record holds. Probes count their loss by this, and the agent's catalog of probes
        /// turns it into a loss class.
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum RecordType {
            $($name = $number,)*
            /// A hole in the ring, or a record that was withdrawn.
            Nothing = 0xff,
        }

        const _: () = { $(assert!($number < RECORD_TYPES);)* };

        impl RecordType {
            /// All but [`Self::Nothing`].
            pub const ALL: &[Self] = &[$(Self::$name),*];

            #[inline(always)]
            pub const fn from_number(number: u8) -> Self {
                match number {
                    $($number => Self::$name,)*
                    _ => Self::Nothing,
                }
            }
        }
    };
}

record_types! {
    Wakeup = 1,
    Switch = 3,
    Waking = 4,
    Migrate = 5,
    SysEnter = 6,
    SysExit = 7,
    Path = 8,
    Task = 9,
    Fork = 10,
    Exec = 11,
    Exit = 12,
    Rename = 13,
    Cgroup = 14,
    Sample = 15,
    OffCpu = 16,
    FutexWait = 17,
    FutexEnd = 18,
    FutexWake = 19,
    WaitSite = 20,
    Pthread = 21,
    FileDefinition = 22,
    SocketDefinition = 23,
    Operand = 24,
    SocketAddress = 25,
    Signal = 26,
    Wait = 28,
    Polled = 29,
    Received = 44,
    Sent = 45,
    SocketNews = 46,
    Blocked = 34,
    DiskDone = 35,
    CgroupPath = 36,
    Reclaimed = 37,
    Stolen = 38,
    Throttled = 39,
    PythonFrame = 50,
    PythonCode = 51,
}

/// kmon's 11-byte header and the type, held in aligned words: byte stores would nearly triple the
/// size of a probe.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Head {
    low: u64,
    /// The time's top byte, the length and the type. It is 0 until the record is whole.
    pub seal: u32,
    /// kmon's 16-bit ids in types 1 to 4; the thread in the others.
    pub id: u32,
}

impl Head {
    /// The bytes that kmon's length leaves out.
    const UNCOUNTED: usize = 11;

    /// Fills in all but the seal.
    #[inline(always)]
    pub const fn begin(&mut self, cpu: u32, ns: u64, id: u32) {
        (self.low, self.id) = ((cpu & 0xff) as u64 | ns << 8, id);
    }

    /// The seal of a record that is `size` bytes in all.
    #[inline(always)]
    pub const fn seal(ns: u64, size: usize, kind: RecordType) -> u32 {
        (ns >> 56) as u32 | ((size - Self::UNCOUNTED) as u32) << 8 | (kind as u32) << 24
    }

    #[inline(always)]
    pub const fn new(cpu: u32, ns: u64, size: usize, kind: RecordType, id: u32) -> Self {
        let mut head = Self { low: 0, seal: Self::seal(ns, size, kind), id: 0 };
        head.begin(cpu, ns, id);
        head
    }

    /// Before the record is sealed, this lacks its top byte.
    #[inline(always)]
    pub const fn ns(&self) -> u64 {
        self.low >> 8 | (self.seal as u64) << 56
    }

    #[inline(always)]
    pub const fn size(&self) -> usize {
        (self.seal >> 8) as u16 as usize + Self::UNCOUNTED
    }

    #[inline(always)]
    pub const fn kind(&self) -> RecordType {
        RecordType::from_number((self.seal >> 24) as u8)
    }
}

/// The bits of the `flags` members.
pub mod flag {
    /// The call uses the 32-bit ABI.
    pub const COMPAT: u32 = 1;
    /// The thread stays on the run queue.
    pub const RUNNABLE: u32 = 1 << 1;
    /// The kernel counts the switch as voluntary.
    pub const VOLUNTARY: u32 = 1 << 2;
    pub const IOWAIT: u32 = 1 << 3;
    /// The thread's cgroup has used up its CPU quota.
    pub const THROTTLED: u32 = 1 << 4;
    /// The thread has just been created.
    pub const NEW: u32 = 1 << 5;
    /// The thread is a target, not a bystander.
    pub const TRACED: u32 = 1 << 6;
    /// The thread runs only kernel code.
    pub const KERNEL: u32 = 1 << 7;
    pub const ON_CPU: u32 = 1 << 8;
    /// The record comes from the task iterator, and its state and call are filled in.
    pub const SNAPSHOT: u32 = 1 << 9;
    /// The whole process has moved to the cgroup in the record.
    pub const PROCESS_MOVED: u32 = 1 << 10;
    /// The call's result is followed by the bytes of the messages that it counts.
    pub const BYTES: u32 = 1 << 11;
    /// The call's arguments follow the ticket of its first descriptor.
    pub const TICKET: u32 = 1 << 12;
    /// The records of the stack's Python frames have come before it.
    pub const PYTHON: u32 = 1 << 15;
}

/// Where a wake-up was made.
pub mod context {
    pub const TASK: u32 = 0;
    pub const SOFTIRQ: u32 = 1;
    pub const HARDIRQ: u32 = 2;
    pub const UNKNOWN: u32 = 3;
    /// A network softirq that delivers a packet which the current thread has just sent.
    pub const OWN_PACKET: u32 = 4;
}

/// [`Waking::source`] for a thread that is in a futex call, or whose exit releases its futexes.
pub const FUTEX_RELEASE: u32 = 1;

/// What a [`Polled`] record says.
pub mod polled {
    /// The descriptor ends the wait.
    pub const READY: u32 = 0;
    /// The descriptor is one of those that the wait is for.
    pub const WATCHED: u32 = 1;
    /// Those were all of them.
    pub const END: u32 = 2;
    /// There are more of them.
    pub const END_CUT: u32 = 3;
    /// Those are to be ignored.
    pub const WITHDRAWN: u32 = 4;
}

/// Sources of a hard interrupt.
pub mod irq {
    pub const OTHER: u32 = 0;
    pub const TIMER: u32 = 1;
    /// Line `n` is `FIRST_LINE + n`.
    pub const FIRST_LINE: u32 = 2;
}

/// The longest path that is captured whole, in bytes.
pub const PATH_LIMIT: usize = 256;
/// Room for one byte more, which shows that a path was cut, and for the terminator.
pub const PATH_ROOM: usize = PATH_LIMIT + 8;
/// The longest command line that is captured whole, in bytes.
pub const ARGS_LIMIT: usize = 4096;

/// The most kernel frames in a stack.
pub const KERNEL_FRAMES: usize = 48;
/// The most bytes of a user stack that are copied from its stack pointer up.
pub const STACK_LIMIT: usize = 32 << 10;

/// The memory of a lock, either side of the 8-byte boundary at or below its futex word. The parts
/// are read separately, since a lock may be the first thing in its mapping.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct LockMemory {
    pub before: [u32; 2],
    pub after: [u32; 6],
    pub gil: crate::python::Gil,
}

/// Where a thread is in its program.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, which holds a leaf function's return address. x86-64 has none.
    pub link: u64,
}

/// The switch with which a traced thread goes to sleep, and where that thread is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Wait {
    /// Its flags include [`flag::COMPAT`].
    pub switch: Switch,
    pub pid: u32,
    /// Negative outside a call.
    pub nr: i32,
    pub args: [u64; 6],
    /// Stands for what the call's first descriptor refers to.
    pub ticket: u64,
    /// `ip` is 0 for a thread that runs only kernel code.
    pub registers: Registers,
    /// The thread's `pthread_t`.
    pub pointer: u64,
}

/// The longer form of a [`Wait`], for futex calls and `restart_syscall`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LongWait {
    pub wait: Wait,
    pub restart: crate::restart::RestartBlock,
    /// At the first argument.
    pub memory: LockMemory,
}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident: $type:ty,)* })+) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct $name {
            pub head: Head,
            $($(#[$note])* pub $field: $type,)*
        }
    )+};
}

records! {
    Switch {
        prev: u32,
        next: u32,
        /// The kernel's state bits for `prev`.
        state: u16,
        flags: u16,
        prev_prio: i16,
        next_prio: i16,
        /// How long each thread's run queue has been throttled in all.
        prev_throttled_ns: u64,
        next_throttled_ns: u64,
        /// How long `prev` has had the CPU, by the fair scheduler's account.
        ran_ns: u64,
    }
    Waking {
        current: u32,
        target: u32,
        /// One of [`context`].
        context: u32,
        /// The softirq vector, one of [`irq`], or for a thread [`FUTEX_RELEASE`] or 0.
        source: u32,
    }
    Wakeup {
        tid: u32,
        cpu: u16,
        flags: u16,
        throttled_ns: u64,
    }
    Migrate {
        from: u16,
        to: u16,
        /// The thread that is running on `from`, or `u32::MAX`.
        behind: u32,
        throttled_ns: u64,
    }
    /// Followed by its arguments, for entry, or by the result, for exit.
    Syscall {
        nr: i32,
        flags: u32,
    }
    Path {
        arg: u32,
        /// With the terminator.
        len: u32,
        bytes: [u8; PATH_ROOM],
    }
    /// Who a thread is. It precedes every other record that mentions the thread.
    Task {
        pid: u32,
        flags: u32,
        /// Ids as the agent's namespace sees them; 0 for a task outside it.
        local_tid: u32,
        local_pid: u32,
        local_ppid: u32,
        /// The id in the thread's own namespace if that lies below the agent's, else 0.
        ns_tid: u32,
        start_ns: u64,
        cgroup: u64,
        comm: [u8; 16],
        state: u32,
        cpu: u32,
        /// How many CPUs it may use, with those that are offline.
        allowed_cpus: u64,
        /// The call that the thread is blocked in, or a negative number.
        nr: i64,
        args: [u64; 6],
        /// Stands for what the call's first descriptor refers to.
        ticket: u64,
        /// Tells which call it is carrying on, if `nr` is `restart_syscall`.
        restart: crate::restart::RestartBlock,
        registers: Registers,
        /// Its `pthread_t`.
        pointer: u64,
    }
    /// The child of a fork, or the wait status of an exit.
    Value {
        value: u32,
        padding: u32,
    }
    Exec {
        /// As in [`Task`].
        allowed_cpus: u64,
        old_tid: u32,
        /// The command line's true length, which may exceed [`ARGS_LIMIT`].
        args_len: u32,
        filename: [u8; PATH_ROOM],
        exe: crate::resource::Chain,
        args: [u8; ARGS_LIMIT],
    }
    /// Followed by parts of the user stack.
    Stack {
        pid: u32,
        /// Bytes of `kernel` that are used, or a negative error.
        kernel_len: i32,
        /// The call that a sample interrupted, or a negative number.
        nr: i32,
        flags: u32,
        /// The user registers, or 0 if the thread has no user memory.
        registers: Registers,
        /// The others that an unwind rule may need, in the order of `pt_regs`.
        general_registers: [u64; 15],
        parts: crate::user_stack::Parts,
        kernel: [u64; KERNEL_FRAMES],
    }
    /// One descriptor of a thread in epoll, poll or select, or the end of a list of them.
    Polled {
        /// One of [`polled`].
        what: u32,
        /// How many of the list came before.
        index: u32,
        ticket: u64,
    }
    FutexWait {
        word: u64,
        pid: u32,
        op: u32,
        value: u32,
        timed: u32,
        /// All 0 if it could not be read.
        memory: LockMemory,
        registers: Registers,
        pointer: u64,
    }
    FutexEnd {
        result: i32,
        /// The last thread that woke it, or 0.
        waker: u32,
    }
    FutexWake {
        word: u64,
        count: u32,
        padding: u32,
    }
    /// The first instruction of a pthread function, or an instruction that may return from one.
    Pthread {
        pid: u32,
        /// What the agent attached the probe with.
        cookie: u32,
        sp: u64,
        pointer: u64,
        args: [u64; 3],
        result: u64,
    }
    Rename {
        comm: [u8; 16],
    }
    Cgroup {
        id: u64,
        path: [u8; 1024],
    }
}
