//! Which processes and threads are still there, by the machine's own account.

use std::{
    fs,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use foldhash::HashSet;
use ktrail_trace::{Name, SECOND, Tid, Time};
use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};

/// The kernel's `PID_MAX_LIMIT`. Higher ids stand in for threads that have none in this namespace.
const MAX_ID: u32 = 1 << 22;

/// Whether no thread has this id now. An unreaped one still has it.
pub fn is_gone(id: Tid) -> bool {
    let pid = Pid::from_raw(id.0 as i32).filter(|_| id.0 <= MAX_ID);
    pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}

/// The ids in a /proc of another pid namespace mean other processes.
pub fn is_proc_ours() -> bool {
    let own_id = std::process::id().to_string();
    fs::read_link("/proc/self").is_ok_and(|id| id.as_os_str() == own_id.as_str())
}

/// The traced processes whose exit has not been seen. Clones share one set.
#[derive(Clone, Default)]
pub struct TracedProcesses(Arc<Mutex<HashSet<Tid>>>);

impl TracedProcesses {
    pub(super) fn lock(&self) -> MutexGuard<'_, HashSet<Tid>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those that have not exited since, with their names, in order of id.
    pub fn running(&self) -> Vec<(Tid, Name)> {
        let name_if_running = |pid: Tid| {
            let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
            let start = stat.iter().position(|&byte| byte == b'(')? + 1;
            let end = stat.iter().rposition(|&byte| byte == b')')?;
            let is_dead = matches!(stat.get(end + 2)?, b'Z' | b'X');
            (!is_dead).then(|| (pid, Name::new(&stat[start..end])))
        };
        let mut pids = Vec::from_iter(self.lock().iter().copied().filter(|_| is_proc_ours()));
        pids.sort_unstable();
        pids.into_iter().filter_map(name_if_running).collect()
    }
}

/// Finds the threads whose exit was lost, which would otherwise be remembered for ever.
#[derive(Default)]
pub struct LostExits {
    /// The ids that were gone at `checked`.
    suspects: Vec<Tid>,
    checked: Time,
    is_check_due: bool,
}

impl LostExits {
    const CHECK_INTERVAL: u64 = SECOND;

    pub fn events_were_lost(&mut self) {
        self.is_check_due = true;
    }

    /// Returns those of `known` that have gone and can have no more events. The events lag behind
    /// the machine: they have been handled up to `handled`, and `clock` gives the present.
    pub fn find(
        &mut self,
        known: impl Iterator<Item = Tid>,
        handled: Time,
        clock: impl FnOnce() -> Time,
    ) -> Vec<Tid> {
        if handled <= self.checked {
            return Vec::new();
        }
        // An id that is in use again belongs to a new thread, whose birth ends the old one.
        let gone = std::mem::take(&mut self.suspects).into_iter().filter(|&id| is_gone(id));
        if self.is_check_due && handled.since(self.checked) >= Self::CHECK_INTERVAL {
            self.suspects = known.filter(|&id| is_gone(id)).collect();
            (self.checked, self.is_check_due) = (clock(), false);
        }
        gone.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_given_up_only_once_the_events_have_caught_up() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let known = [Tid(child.id()), Tid(std::process::id())];
        let mut exits = LostExits::default();
        exits.events_were_lost();
        let mut find =
            |seconds| exits.find(known.into_iter(), Time(seconds * SECOND), || Time(5 * SECOND));
        assert_eq!([2, 4, 6, 8].map(&mut find), [vec![], vec![], vec![known[0]], vec![]]);
    }
}
