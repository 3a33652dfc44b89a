//! The names that an argument's value is made of.

use std::fmt::Write;

use super::constants::*;

type Names = &'static [(u32, &'static str)];

/// Pairs each constant that is in scope with its name.
macro_rules! names {
    ($($name:ident)*) => { &[$(($name, stringify!($name)),)*] };
}
pub(super) use names;

/// A family of named values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FlagSet {
    /// `O_*`, with the access mode.
    OpenFlags,
    /// `AT_*`, of calls that take a directory and a path.
    AtFlags,
    /// The flags of `unlinkat`.
    UnlinkFlags,
    /// The flags of `faccessat2`.
    AccessFlags,
    /// The permissions that `access` tests.
    Access,
    /// `SEEK_*`.
    Whence,
    /// The commands of `fcntl`.
    Fcntl,
    /// The flags of calls that make a descriptor with no path, such as `pipe2`.
    FdFlags,
    /// `PROT_*`.
    Protection,
    /// `MAP_*`.
    MapFlags,
    /// `MADV_*`.
    Advice,
    /// The operations of `futex`.
    FutexOp,
    /// A signal's number.
    Signal,
    /// How a signal mask changes.
    MaskHow,
    /// `CLOCK_*`.
    Clock,
    /// `CLONE_*`, with the signal for the parent.
    CloneFlags,
    /// The options of `wait4` and `waitid`.
    WaitFlags,
    /// `AF_*`.
    Domain,
    /// `SOCK_*`: a type and its flags.
    SocketType,
    /// `MSG_*`.
    MessageFlags,
    /// `EPOLL_CTL_*`.
    EpollOp,
    /// The flags of `accept4`.
    SocketFlags,
    /// `SOL_*`.
    SocketLevel,
    /// The requests of `ioctl`.
    Ioctl,
    /// `LOCK_*`.
    Flock,
    /// `TIMER_ABSTIME`.
    TimerFlags,
    /// `RLIMIT_*`.
    Resource,
}

/// The values of a [`FlagSet`] in one ABI. A value is one of `choices` in the bits of `mask`, and
/// any of `bits` in the rest.
#[derive(Clone, Copy, Debug)]
pub struct Flags {
    pub(super) mask: u32,
    pub(super) choices: Names,
    pub(super) bits: Names,
}

// These are asm-generic's values. Arm has others.
const O_DIRECT: u32 = 0o40000;
const O_LARGEFILE: u32 = 0o100000;
const O_DIRECTORY: u32 = 0o200000;
const O_NOFOLLOW: u32 = 0o400000;
const O_TMPFILE: u32 = __O_TMPFILE | O_DIRECTORY;

const SIGNALS: Names = names!(
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
    SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ
    SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
);

/// The name of a signal. Every ABI that this release knows numbers them alike.
pub fn signal_name(number: u32) -> Option<&'static str> {
    name_of(SIGNALS, number)
}

fn name_of(names: Names, value: u32) -> Option<&'static str> {
    names.iter().find(|name| name.0 == value).map(|name| name.1)
}

impl FlagSet {
    /// Its values in an ABI that has none of its own.
    pub(super) fn generic(self) -> Flags {
        match self {
            Self::OpenFlags => Flags {
                mask: 3,
                choices: names!(O_RDONLY O_WRONLY O_RDWR),
                bits: names!(
                    O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC O_DIRECT O_NOFOLLOW
                    O_NOATIME O_CLOEXEC O_PATH O_TMPFILE O_DIRECTORY O_LARGEFILE
                ),
            },
            Self::AtFlags => Flags::any_of(names!(
                AT_SYMLINK_NOFOLLOW AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_RECURSIVE
            )),
            Self::UnlinkFlags => Flags::any_of(names!(AT_REMOVEDIR)),
            Self::AccessFlags => {
                Flags::any_of(names!(AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH))
            }
            Self::Access => Flags::any_of(names!(F_OK R_OK W_OK X_OK)),
            Self::Whence => Flags::one_of(names!(SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE)),
            Self::Fcntl => Flags::one_of(names!(
                F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN
                F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_DUPFD_CLOEXEC F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS
            )),
            Self::FdFlags => Flags::any_of(names!(O_NONBLOCK O_CLOEXEC)),
            Self::Protection => Flags::any_of(names!(PROT_NONE PROT_READ PROT_WRITE PROT_EXEC)),
            Self::MapFlags => Flags {
                mask: 0xf,
                choices: names!(MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE),
                bits: names!(
                    MAP_FIXED MAP_ANONYMOUS MAP_NORESERVE MAP_POPULATE MAP_GROWSDOWN MAP_DENYWRITE
                    MAP_LOCKED MAP_STACK MAP_HUGETLB MAP_FIXED_NOREPLACE
                ),
            },
            Self::Advice => Flags::one_of(names!(
                MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE
                MADV_DONTFORK MADV_DOFORK MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP
            )),
            Self::FutexOp => Flags {
                mask: 0xff,
                choices: names!(
                    FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI
                    FUTEX_UNLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET
                    FUTEX_WAIT_PRIVATE FUTEX_WAKE_PRIVATE FUTEX_REQUEUE_PRIVATE
                    FUTEX_CMP_REQUEUE_PRIVATE FUTEX_WAKE_OP_PRIVATE
                    FUTEX_LOCK_PI_PRIVATE FUTEX_UNLOCK_PI_PRIVATE
                    FUTEX_WAIT_BITSET_PRIVATE FUTEX_WAKE_BITSET_PRIVATE
                ),
                bits: names!(FUTEX_CLOCK_REALTIME),
            },
            Self::Signal => Flags::one_of(SIGNALS),
            Self::MaskHow => Flags::one_of(names!(SIG_BLOCK SIG_UNBLOCK SIG_SETMASK)),
            Self::Clock => Flags::one_of(names!(
                CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID
                CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_TAI
            )),
            Self::CloneFlags => Flags::any_of(names!(
                CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_VFORK CLONE_PARENT
                CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID
                CLONE_CHILD_CLEARTID CLONE_CHILD_SETTID CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC
                CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET SIGCHLD
            )),
            Self::WaitFlags => {
                Flags::any_of(names!(WNOHANG WSTOPPED WEXITED WCONTINUED WNOWAIT __WALL))
            }
            Self::Domain => {
                Flags::one_of(names!(AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_VSOCK))
            }
            Self::SocketType => Flags {
                mask: 0xf,
                choices: names!(SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET),
                bits: names!(SOCK_CLOEXEC SOCK_NONBLOCK),
            },
            Self::MessageFlags => Flags::any_of(names!(
                MSG_OOB MSG_PEEK MSG_TRUNC MSG_DONTWAIT MSG_WAITALL MSG_NOSIGNAL MSG_MORE MSG_CMSG_CLOEXEC
            )),
            Self::EpollOp => Flags::one_of(names!(EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD)),
            Self::SocketFlags => Flags::any_of(names!(SOCK_CLOEXEC SOCK_NONBLOCK)),
            Self::SocketLevel => Flags::one_of(names!(SOL_IP SOL_SOCKET SOL_TCP SOL_UDP SOL_IPV6)),
            Self::Ioctl => Flags::one_of(names!(
                TCGETS TCSETS TCSETSW TIOCGPGRP TIOCSPGRP TIOCGWINSZ FIONREAD FIONBIO FIOCLEX FICLONE
            )),
            Self::Flock => Flags::any_of(names!(LOCK_SH LOCK_EX LOCK_NB LOCK_UN)),
            Self::TimerFlags => Flags::any_of(names!(TIMER_ABSTIME)),
            Self::Resource => Flags::one_of(names!(
                RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC
                RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS
            )),
        }
    }
}

impl Flags {
    pub(super) const fn one_of(choices: Names) -> Self {
        Self { mask: u32::MAX, choices, bits: &[] }
    }

    const fn any_of(bits: Names) -> Self {
        Self { mask: 0, choices: &[], bits }
    }

    /// Every value that has a name.
    pub fn names(&self) -> impl Iterator<Item = (u32, &'static str)> + use<> {
        self.choices.iter().chain(self.bits).copied()
    }

    /// Appends `value` as `A|B|0x10`: what has no name stays a number. `is_code` keeps a choice
    /// that has no name in hex.
    pub(super) fn write(&self, line: &mut String, value: u32, is_code: bool) {
        let Self { mask, choices, bits } = *self;
        let (mut rest, start) = (value, line.len());
        let mut add = |name| line.extend([name, "|"]);
        if let Some(name) = name_of(choices, rest & mask) {
            add(name);
            rest &= !mask;
        } else if rest == 0 {
            add(name_of(bits, 0).unwrap_or("0"));
        }
        for &(bit, name) in bits {
            if bit != 0 && rest & bit == bit {
                add(name);
                rest &= !bit;
            }
        }
        match rest {
            0 => _ = line.pop(),
            _ if bits.is_empty() && line.len() == start && !is_code => {
                _ = write!(line, "{}", rest as i32)
            }
            _ => _ = write!(line, "{rest:#x}"),
        }
    }
}
