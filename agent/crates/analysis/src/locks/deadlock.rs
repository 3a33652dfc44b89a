//! Cycles of threads, each waiting with no timeout for what the next one holds.

use ktrail_trace::{LockKind, LockWait, Peer, Thread, ThreadLabel, Time, Tracker};

const LONGEST_CYCLE: usize = 256;

#[derive(Clone, Debug)]
pub struct Link {
    pub thread: Peer,
    pub label: ThreadLabel,
    /// Its holder is the next link's thread.
    pub wait: LockWait,
    /// False from when a signal ends the wait until it is restarted.
    is_waiting: bool,
}

#[derive(Clone, Debug)]
pub struct Deadlock {
    /// The thread that was seen first comes first.
    pub links: Vec<Link>,
}

impl Deadlock {
    /// When the last of its waits began, or was found.
    pub fn since(&self) -> Time {
        self.links.iter().map(|link| link.wait.since).max().unwrap_or_default()
    }

    pub fn link(&mut self, thread: &Thread) -> Option<&mut Link> {
        self.links.iter_mut().find(|link| link.thread.serial == thread.serial)
    }

    pub fn wait_began(&mut self, thread: &Thread, word: u64) {
        self.link(thread)
            .into_iter()
            .for_each(|link| link.is_waiting = link.wait.futex.word == word);
    }

    /// Whether it was a deadlock after all. It was none if a thread `got_it` while the rest still
    /// waited: someone has unlocked a mutex that was not theirs. A member that is killed frees its
    /// robust mutexes, but only once its own wait has ended.
    pub fn outlasts(&mut self, thread: &Thread, wait: &LockWait, got_it: bool) -> bool {
        let was_whole = self.links.iter().all(|link| link.is_waiting);
        let Some(link) = self.link(thread).filter(|link| link.is_waiting) else { return true };
        link.is_waiting = false;
        (link.wait.on, link.wait.stack) = (wait.on.clone(), wait.stack.or(link.wait.stack));
        !(got_it && was_whole)
    }
}

/// An owner that was read before its own wait began may have let go in between. One that was read
/// later cannot have, so such a cycle is certain however briefly it has been seen.
pub fn cycle_through(tracker: &Tracker, start: &Thread) -> Option<Deadlock> {
    let mut path = vec![start];
    while path.len() <= LONGEST_CYCLE {
        let wait = path.last()?.lock_wait.as_ref().filter(|wait| !wait.futex.timed)?;
        let (holder, (_, read_at)) = wait.holder.zip(wait.looks)?;
        let next = tracker.thread(holder.tid).filter(|next| next.serial == holder.serial)?;
        if wait.on.lock.kind != LockKind::Join && read_at < next.lock_wait.as_ref()?.looks?.0 {
            return None;
        }
        if next.serial == start.serial {
            let first = (0..path.len()).min_by_key(|&at| path[at].serial)?;
            path.rotate_left(first);
            let link = |thread: &&Thread| {
                Some(Link {
                    thread: thread.peer(),
                    label: thread.label(),
                    wait: thread.lock_wait.clone()?,
                    is_waiting: true,
                })
            };
            return Some(Deadlock { links: path.iter().map(link).collect::<Option<_>>()? });
        }
        path.push(next);
    }
    None
}
