//! The reports of threads, files, locks and syscalls, and the flame graph, from one pass.

use ktrail_trace::Reach;

use super::{files, locks, sched, syscalls};
use crate::{
    Replay,
    directory::{Directory, LockNamer},
    files::Files,
    flame::Flame,
    locks::Locks,
    profile::Profile,
    sched::Accounts,
    syscalls::{Grouping, Pairs},
};

/// Each is None if the trace lacks the events for it.
pub struct Tables {
    pub threads: Option<sched::Report>,
    pub files: Option<files::Report>,
    pub locks: Option<locks::Report>,
    pub syscalls: Option<syscalls::Report>,
    /// The weights are running and waiting.
    pub flame: Option<Flame>,
}

pub fn run<T: Replay>(trace: &mut T, name_lock: LockNamer) -> Result<Tables, T::Error> {
    let (meta, features) = (trace.meta(), &trace.meta().features);
    let mut accounts = features.sched.then(Accounts::default);
    let mut files = (features.syscalls || features.waits).then(|| Files::new(files::MAX_ROWS));
    let mut locks = features.has_futex_waits().then(|| Locks::new(trace.selection().clone()));
    let mut pairs = features.syscalls.then(|| Pairs::new(syscalls::MAX_PAIRS));
    let has_stacks = features.frequency > 0 || features.stacks || features.waits;
    let mut profile = has_stacks.then(|| Profile::new(meta, true));
    let mut directory = Directory::default();
    // A lock may have been taken long before the window.
    let reach = if locks.is_some() { Reach::Whole } else { Reach::Waits };
    let mut chosen = ((&mut accounts, &mut files), (&mut pairs, &mut profile));
    let replayed = trace.feed(reach, &mut chosen, &mut (&mut locks, &mut directory))?;
    Ok(Tables {
        threads: accounts.map(|accounts| sched::report(accounts, &directory, &replayed)),
        files: files.map(|files| files::report(files, &replayed)),
        locks: locks.map(|locks| locks::report(locks, &directory, name_lock, &replayed)),
        syscalls: pairs.map(|pairs| syscalls::report(pairs, Grouping::Syscall, &replayed)),
        flame: profile.map(|profile| Flame::of_profile(&profile, &replayed.tracker.symbols)),
    })
}
