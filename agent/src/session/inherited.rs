//! The state that ktrail was started in, which a traced command must be started in too.
//!
//! Rust's runtime ignores SIGPIPE and opens /dev/null on closed standard streams before `main`,
//! so the state is noted earlier, by a constructor. Signals are handled by raw syscalls, because
//! glibc's wrappers hide the two that it uses itself.

use std::{os::fd::RawFd, ptr, sync::OnceLock};

const SIGNALS: std::ops::RangeInclusive<i32> = 1..=64;

/// The kernel's `sigset_t`, in which bit 0 is signal 1.
type SignalSet = u64;

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: libc::sighandler_t,
    flags: u64,
    restorer: usize,
    mask: SignalSet,
}

pub struct Inherited {
    ignored: SignalSet,
    blocked: SignalSet,
    /// By descriptor: standard input, output and error.
    closed_streams: [bool; 3],
}

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        Inherited::get();
    }
    note
};

impl Inherited {
    pub fn get() -> &'static Self {
        static STATE: OnceLock<Inherited> = OnceLock::new();
        STATE.get_or_init(|| Self {
            ignored: set_of(SIGNALS.filter(|&signal| swap_handler(signal, None) == libc::SIG_IGN)),
            blocked: change_mask(libc::SIG_BLOCK, 0),
            // SAFETY: the call only asks for a descriptor's flags.
            closed_streams: [0, 1, 2].map(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } < 0),
        })
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.ignored & set_of([signal]) != 0
    }

    /// Puts the state back, between fork and exec. A stream that `is_redirected` stays open.
    pub fn restore(&self, is_redirected: [bool; 3]) {
        for signal in SIGNALS {
            let handler = if self.ignores(signal) { libc::SIG_IGN } else { libc::SIG_DFL };
            swap_handler(signal, Some(handler));
        }
        change_mask(libc::SIG_SETMASK, self.blocked);
        for fd in (0..3).filter(|&fd| self.closed_streams[fd] && !is_redirected[fd]) {
            // SAFETY: nothing in the child uses the standard streams before exec.
            unsafe { libc::close(fd as RawFd) };
        }
    }
}

/// Makes ktrail independent of how its parent left the signals. Call it before any thread starts.
pub fn reset_signals() {
    use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGWINCH};
    // While SIGCHLD is ignored the kernel reaps children itself, and their exit statuses are lost.
    swap_handler(SIGCHLD, Some(libc::SIG_DFL));
    let handled = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGWINCH];
    change_mask(libc::SIG_UNBLOCK, set_of(handled));
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> SignalSet {
    signals.into_iter().fold(0, |set, signal| set | 1 << (signal - 1))
}

/// Returns the signal's handler, after replacing it with `SIG_IGN` or `SIG_DFL` if one is given.
fn swap_handler(signal: i32, handler: Option<libc::sighandler_t>) -> libc::sighandler_t {
    let new = handler.map(|handler| Action { handler, ..Action::default() });
    let (new, mut old) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), Action::default());
    // SAFETY: both actions have the kernel's layout and outlive the call.
    unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, new, &raw mut old, size_of::<SignalSet>())
    };
    old.handler
}

/// Returns the signals that this thread had blocked before.
fn change_mask(how: i32, set: SignalSet) -> SignalSet {
    let (mut old, size) = (0, size_of::<SignalSet>());
    // SAFETY: both sets have the given size and outlive the call.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const set, &raw mut old, size) };
    old
}
