//! What syscalls do. Code that treats some calls specially asks for a trait, and not for a name.

use std::ops::BitOr;

/// What a syscall does, as a set. `|` joins sets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traits(u64);

macro_rules! traits {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms, reason = "the constants' names")]
        enum Bit { $($name),+ }

        impl Traits {
            $($(#[$doc])+ pub const $name: Self = Self(1 << Bit::$name as u32);)+
        }
    };
}

traits! {
    /// It takes a path. This and the next six are strace's classes.
    FILE,
    /// It takes or makes a descriptor.
    DESCRIPTOR,
    /// It works on a socket.
    NETWORK,
    /// It starts, signals, waits for or ends a process.
    PROCESS,
    /// It concerns signals.
    SIGNAL,
    /// It concerns memory mappings.
    MEMORY,
    /// It is one of System V's IPC calls.
    IPC,
    /// It reads or receives, and its result says how much.
    READS,
    /// It writes or sends, and its result says how much.
    WRITES,
    /// The result counts messages, and not their bytes.
    COUNTS_MESSAGES,
    /// It reads, and refuses whatever cannot seek, such as a pipe or a socket.
    NEEDS_SEEK,
    /// It moves data through a pipe, so it may wait for input although it counts as a write.
    SPLICES,
    /// It may send a packet, and works on nothing but a socket.
    SENDS_PACKETS,
    /// It stands for the socket call that its first argument chooses. See [`crate::Call::transfer`].
    SOCKETCALL,
    /// The result is a descriptor for the path.
    OPENS,
    /// The result is a descriptor for a new socket.
    MAKES_SOCKET,
    /// The result is a new descriptor.
    RETURNS_DESCRIPTOR,
    /// It stores two new descriptors where its last pointer leads.
    MAKES_PAIR,
    /// Its last pointer leads to a socket address, whose length is the next argument.
    TAKES_ADDRESS,
    /// Its first path is text that it stores or passes on, and need not be that of a file.
    STORES_PATH,
    /// The result is a copy of the descriptor in the first argument.
    DUPLICATES,
    /// It applies the command in its second argument to a descriptor.
    CONTROLS,
    /// Among its commands are some that wait for a file's lock.
    MAY_LOCK_FILE,
    /// It closes the descriptor in its first argument.
    CLOSES,
    /// It closes the descriptors from its first argument to its second.
    CLOSES_RANGE,
    /// The result is an address.
    MAPS,
    /// It replaces the process's program.
    EXECS,
    /// It ends a signal handler, and its result belongs to whatever was interrupted.
    ENDS_HANDLER,
    /// Threads that have nothing to do wait in it.
    AWAITS_WORK,
    /// It makes data durable, as `fsync` does.
    SYNCS,
    /// It does nothing but take or release a file's lock.
    LOCKS_FILE,
    /// It waits for time to pass.
    SLEEPS,
    /// It waits for any of the descriptors that it lists, as `poll` and `select` do.
    POLLS,
    /// It waits for the events of an epoll instance.
    EPOLLS,
    /// It submits an array of `struct iocb`.
    SUBMITS_AIO,
    /// It submits to an io_uring, or waits for one.
    ENTERS_RING,
    /// It is the futex call whose second argument chooses the operation.
    FUTEX,
    /// It waits on one futex, with futex2's arguments.
    FUTEX_WAIT,
    /// It waits on a list of futexes.
    FUTEX_WAITV,
    /// It wakes a futex's waiters, with futex2's arguments.
    FUTEX_WAKE,
    /// `restart_syscall` may carry it on.
    RESUMABLE,
    /// It is `restart_syscall`.
    RESTARTS,
}

impl Traits {
    pub(super) const NONE: Self = Self(0);

    /// The traits of the calls that can change what a descriptor refers to.
    pub(crate) const CHANGES_DESCRIPTORS: Self = Self::OPENS
        .with(Self::MAKES_SOCKET)
        .with(Self::DUPLICATES)
        .with(Self::CONTROLS)
        .with(Self::CLOSES)
        .with(Self::CLOSES_RANGE);

    pub(super) const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub(super) const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Traits {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        self.with(other)
    }
}
