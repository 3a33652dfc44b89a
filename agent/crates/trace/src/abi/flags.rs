//! The names of syscall flags and constants.

use std::fmt::Write;

use ktrail_trace::ArgKind;

type Names = &'static [(u64, &'static str)];

/// libc's constants by name, then those that it lacks or defines differently from the kernel.
macro_rules! names {
    ($($name:ident)* $(; $($own:ident = $value:literal)+)?) => {
        &[$((libc::$name as u32 as u64, stringify!($name)),)* $($(($value, stringify!($own)),)+)?]
    };
}

/// An argument is one of `choices` in the bits of `mask`, and any of `bits` in the rest.
struct Meaning {
    mask: u64,
    choices: Names,
    bits: Names,
}

const SIGNALS: Names = names!(
    SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE
    SIGALRM SIGTERM SIGSTKFLT SIGCHLD SIGCONT SIGSTOP SIGTSTP SIGTTIN SIGTTOU SIGURG SIGXCPU SIGXFSZ
    SIGVTALRM SIGPROF SIGWINCH SIGIO SIGPWR SIGSYS
);

pub fn signal(number: u32) -> String {
    choice(SIGNALS, number.into()).map_or_else(|| format!("signal {number}"), str::to_owned)
}

fn meaning(kind: ArgKind) -> Option<Meaning> {
    let one_of = |choices| Meaning { mask: u32::MAX.into(), choices, bits: &[] };
    let any_of = |bits| Meaning { mask: 0, choices: &[], bits };
    Some(match kind {
        ArgKind::OpenFlags => Meaning {
            mask: 3,
            choices: names!(O_RDONLY O_WRONLY O_RDWR),
            bits: names!(
                O_CREAT O_EXCL O_NOCTTY O_TRUNC O_APPEND O_NONBLOCK O_SYNC O_DSYNC O_DIRECT O_NOFOLLOW
                O_NOATIME O_CLOEXEC O_PATH O_TMPFILE O_DIRECTORY; O_LARGEFILE = 0o100000
            ),
        },
        ArgKind::AtFlags => any_of(names!(
            AT_SYMLINK_NOFOLLOW AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_RECURSIVE
        )),
        ArgKind::UnlinkFlags => any_of(names!(AT_REMOVEDIR)),
        ArgKind::AccessFlags => any_of(names!(AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH)),
        ArgKind::Access => any_of(names!(F_OK R_OK W_OK X_OK)),
        ArgKind::Whence => one_of(names!(SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE)),
        ArgKind::Fcntl => one_of(names!(
            F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW F_SETOWN F_GETOWN
            F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_DUPFD_CLOEXEC F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS
        )),
        ArgKind::FdFlags => any_of(names!(O_NONBLOCK O_CLOEXEC)),
        ArgKind::Protection => any_of(names!(PROT_NONE PROT_READ PROT_WRITE PROT_EXEC)),
        ArgKind::MapFlags => Meaning {
            mask: 0xf,
            choices: names!(MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE),
            bits: names!(
                MAP_FIXED MAP_ANONYMOUS MAP_NORESERVE MAP_POPULATE MAP_GROWSDOWN MAP_DENYWRITE
                MAP_LOCKED MAP_STACK MAP_HUGETLB MAP_FIXED_NOREPLACE
            ),
        },
        ArgKind::Advice => one_of(names!(
            MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED MADV_DONTNEED MADV_FREE MADV_REMOVE
            MADV_DONTFORK MADV_DOFORK MADV_HUGEPAGE MADV_NOHUGEPAGE MADV_DONTDUMP MADV_DODUMP
        )),
        ArgKind::FutexOp => Meaning {
            mask: 0xff,
            choices: names!(
                FUTEX_WAIT FUTEX_WAKE FUTEX_REQUEUE FUTEX_CMP_REQUEUE FUTEX_WAKE_OP FUTEX_LOCK_PI
                FUTEX_UNLOCK_PI FUTEX_WAIT_BITSET FUTEX_WAKE_BITSET;
                FUTEX_WAIT_PRIVATE = 128 FUTEX_WAKE_PRIVATE = 129 FUTEX_REQUEUE_PRIVATE = 131
                FUTEX_CMP_REQUEUE_PRIVATE = 132 FUTEX_WAKE_OP_PRIVATE = 133
                FUTEX_LOCK_PI_PRIVATE = 134 FUTEX_UNLOCK_PI_PRIVATE = 135
                FUTEX_WAIT_BITSET_PRIVATE = 137 FUTEX_WAKE_BITSET_PRIVATE = 138
            ),
            bits: names!(FUTEX_CLOCK_REALTIME),
        },
        ArgKind::Signal => one_of(SIGNALS),
        ArgKind::MaskHow => one_of(names!(SIG_BLOCK SIG_UNBLOCK SIG_SETMASK)),
        ArgKind::Clock => one_of(names!(
            CLOCK_REALTIME CLOCK_MONOTONIC CLOCK_PROCESS_CPUTIME_ID CLOCK_THREAD_CPUTIME_ID
            CLOCK_MONOTONIC_RAW CLOCK_REALTIME_COARSE CLOCK_MONOTONIC_COARSE CLOCK_BOOTTIME CLOCK_TAI
        )),
        ArgKind::CloneFlags => any_of(names!(
            CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD CLONE_VFORK CLONE_PARENT
            CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS CLONE_PARENT_SETTID
            CLONE_CHILD_CLEARTID CLONE_CHILD_SETTID CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC
            CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET SIGCHLD
        )),
        ArgKind::WaitFlags => any_of(names!(WNOHANG WSTOPPED WEXITED WCONTINUED WNOWAIT __WALL)),
        ArgKind::Domain => one_of(names!(AF_UNIX AF_INET AF_INET6 AF_NETLINK AF_PACKET AF_VSOCK)),
        ArgKind::SocketType => Meaning {
            mask: 0xf,
            choices: names!(SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET),
            bits: names!(SOCK_CLOEXEC SOCK_NONBLOCK),
        },
        ArgKind::MessageFlags => any_of(names!(
            MSG_OOB MSG_PEEK MSG_TRUNC MSG_DONTWAIT MSG_WAITALL MSG_NOSIGNAL MSG_MORE MSG_CMSG_CLOEXEC
        )),
        ArgKind::EpollOp => one_of(names!(EPOLL_CTL_ADD EPOLL_CTL_DEL EPOLL_CTL_MOD)),
        ArgKind::SocketFlags => any_of(names!(SOCK_CLOEXEC SOCK_NONBLOCK)),
        ArgKind::SocketLevel => one_of(names!(SOL_IP SOL_SOCKET SOL_TCP SOL_UDP SOL_IPV6)),
        ArgKind::Ioctl => one_of(names!(
            TCGETS TCSETS TCSETSW TIOCGPGRP TIOCSPGRP TIOCGWINSZ FIONREAD FIONBIO FIOCLEX FICLONE
        )),
        ArgKind::Flock => any_of(names!(LOCK_SH LOCK_EX LOCK_NB LOCK_UN)),
        ArgKind::TimerFlags => any_of(names!(TIMER_ABSTIME)),
        ArgKind::Resource => one_of(names!(
            RLIMIT_CPU RLIMIT_FSIZE RLIMIT_DATA RLIMIT_STACK RLIMIT_CORE RLIMIT_RSS RLIMIT_NPROC
            RLIMIT_NOFILE RLIMIT_MEMLOCK RLIMIT_AS
        )),
        _ => return None,
    })
}

fn choice(names: Names, value: u64) -> Option<&'static str> {
    names.iter().find(|name| name.0 == value).map(|name| name.1)
}

/// Appends `value` by name, if arguments of that kind have names. What has none stays a number.
pub fn write(line: &mut String, kind: ArgKind, value: u64) -> bool {
    let Some(Meaning { mask, choices, bits }) = meaning(kind) else { return false };
    // All of these are C ints, whose register may hold anything in its upper half.
    let mut rest = value & 0xffff_ffff;
    let start = line.len();
    let mut add = |name| line.extend([name, "|"]);
    if let Some(name) = choice(choices, rest & mask) {
        add(name);
        rest &= !mask;
    } else if rest == 0 {
        add(choice(bits, 0).unwrap_or("0"));
    }
    for &(bit, name) in bits {
        if bit != 0 && rest & bit == bit {
            add(name);
            rest &= !bit;
        }
    }
    match rest {
        0 => _ = line.pop(),
        _ if bits.is_empty() && line.len() == start && kind != ArgKind::Ioctl => {
            _ = write!(line, "{}", rest as i32)
        }
        _ => _ = write!(line, "{rest:#x}"),
    }
    true
}
