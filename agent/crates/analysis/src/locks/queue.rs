//! Shares out the time of a mutex's waiters among those who held it meanwhile.
//!
//! While any thread sleeps on a glibc mutex, it is unlocked with a futex wake. So the waiting that
//! has built up by each wake is its caller's doing.

use ktrail_trace::{Peer, Time};

#[derive(Clone, Default)]
pub struct Queue {
    waiters: u64,
    /// The sum of the times from which each waiter's waiting is still unclaimed. It may wrap.
    unclaimed_from: u64,
    last_release: Option<(Time, Peer)>,
}

impl Queue {
    pub fn join(&mut self, now: Time) {
        self.waiters += 1;
        self.unclaimed_from = self.unclaimed_from.wrapping_add(now.0);
    }

    /// Returns the waiting that `holder` has caused.
    pub fn release(&mut self, now: Time, holder: Peer) -> u64 {
        let all_now = self.waiters.wrapping_mul(now.0);
        self.last_release = Some((now, holder));
        all_now.wrapping_sub(std::mem::replace(&mut self.unclaimed_from, all_now))
    }

    /// Returns the latest release, if that came after the waiter.
    pub fn leave(&mut self, since: Time) -> Option<(Time, Peer)> {
        let release = self.last_release.filter(|release| release.0 > since);
        self.waiters -= 1;
        self.unclaimed_from =
            self.unclaimed_from.wrapping_sub(release.map_or(since, |release| release.0).0);
        release
    }
}
