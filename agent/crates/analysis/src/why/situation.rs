//! What a thread is doing during one span. The journal interns these, so they hold no thread and
//! no time.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::fast::FixedState;
use ktrail_common::{
    config::role,
    futex::{Operation, Shape},
};
use ktrail_trace::{
    Call, Name, ProcessLabel, Resource, ResourceKind, SocketRole, Thread, Traits, WaitReason,
    Watched,
};

use super::Cause;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Situation {
    pub cause: Cause,
    pub details: Details,
}

/// What the trace has of a wait, beyond its [`Cause`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Details {
    pub resource: Option<Arc<Resource>>,
    pub watched: Option<Arc<Watched>>,
    pub reason: Option<Arc<WaitReason>>,
    /// The disk that it waited for, or the cgroup whose quota held it back.
    pub subject: Option<Name>,
    /// The process that had most of the disk's queue, or that sent the stop signal.
    pub culprit: Option<ProcessLabel>,
    /// The futex word, if the call's arguments alone show that it is a lock's.
    pub lock_word: Option<u64>,
    /// The futex wait has a timeout.
    pub is_timed: bool,
    /// The trace has the wake-up.
    pub is_woken: bool,
}

impl Details {
    /// The details of the wait that `thread` is in.
    pub fn of_wait(thread: &Thread) -> Self {
        let mut details = Self {
            resource: thread.resource().cloned(),
            is_timed: thread.lock_wait.as_ref().is_some_and(|wait| wait.futex.timed),
            ..Self::default()
        };
        if thread.lock_wait.is_none() {
            details.lock_word = thread.original_call().and_then(lock_word);
        }
        if let Some(waiting) = &thread.waiting {
            // A socket gets its own address during `connect`, after the call's entry.
            let at_wait = waiting.call.as_ref().and_then(|call| call.resource.as_ref());
            if let Some(socket) = at_wait.filter(|it| it.kind.is_socket()) {
                details.resource = Some(socket.clone());
            }
            (details.watched, details.reason) = (waiting.watched.clone(), waiting.reason.clone());
            if let Some(queue) = &waiting.disk {
                details.subject = Some(queue.device.clone());
            }
        }
        details
    }
}

fn lock_word(call: &Call) -> Option<u64> {
    let argument = |index| call.args.get(index).copied().unwrap_or_default();
    let operation = call.syscall.has(Traits::FUTEX).then(|| Operation::of(role::FUTEX, argument));
    let Operation::Wait(wait) = operation?? else { return None };
    let shape = wait.shape(argument(0).is_multiple_of(8))?;
    (shape != Shape::LockOrCounter).then(|| argument(0))
}

/// Stands for one connection. Both ends of a TCP connection have the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Connection(pub u32);

impl Connection {
    pub fn of(socket: &Resource) -> Self {
        let hash = |name: &Name| FixedState::default().hash_one(name.bytes());
        Self(match socket.kind {
            ResourceKind::Tcp => hash(&socket.name).wrapping_add(hash(&socket.remote)) as u32,
            _ => socket.inode as u32,
        })
    }
}

/// What a socket or pipe shares with all others of its service: it has no client's port, and no inode.
pub fn in_general(resource: &Resource) -> Resource {
    let mut general = Resource { inode: 0, ..resource.clone() };
    match resource.role {
        SocketRole::Server => general.remote = Name::default(),
        SocketRole::Client => general.name = Name::default(),
        SocketRole::Listener | SocketRole::Unknown => {}
    }
    general
}
