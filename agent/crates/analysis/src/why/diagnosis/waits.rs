//! Judges one wait: whether it is for a lock, whether it is part of some work, and where it ends a
//! path or through whom the path goes on.

use ktrail_trace::{
    Interrupt, LockKind, Name, ProcessLabel, Reason, Resource, ResourceKind, Serial, Sleep,
    SocketRole, Time, Traits, WakeSource,
};

use super::{
    blame::{Blame, Guard, Holder, Side},
    facts::Facts,
    runtimes::{Runtime, RuntimeLock},
};
use crate::why::{Awaited, Cause, Place, journal::Segment};

/// A disk wait is put down to other processes if they had this share of the queue.
const MOSTLY_BEHIND: f32 = 0.5;

/// A blocked segment of a thread.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub thread: Serial,
    pub segment: Segment<'a>,
    pub sleep: Sleep,
    pub place: Place,
    pub object: Option<&'a Awaited>,
    by: Option<WakeSource>,
}

/// Where a path ends, with the process outside it that took part.
#[derive(Clone)]
pub struct Ending {
    pub blame: Blame,
    pub other: Option<ProcessLabel>,
}

impl From<Blame> for Ending {
    fn from(blame: Blame) -> Self {
        Self { blame, other: None }
    }
}

impl<'a> Wait<'a> {
    pub fn of(thread: Serial, segment: Segment<'a>) -> Option<Self> {
        let Cause::Blocked { sleep, place, object, by } = segment.cause else { return None };
        Some(Self {
            thread,
            segment,
            sleep: *sleep,
            place: *place,
            object: object.as_ref(),
            by: *by,
        })
    }

    pub fn is_in(&self, traits: Traits) -> bool {
        matches!(self.place, Place::Call(call) if call.has(traits))
    }

    pub fn file(&self) -> Option<Name> {
        match self.object? {
            Awaited::File(name) => Some(name.clone()),
            Awaited::Lock(..) => None,
        }
    }

    pub fn resource(&self) -> Option<&'a Resource> {
        self.segment.details.resource.as_deref()
    }

    pub fn is_on_socket(&self) -> bool {
        self.resource().is_some_and(|resource| resource.kind.is_socket())
    }

    fn reason(&self) -> Option<Reason> {
        Some(self.segment.details.reason.as_ref()?.reason)
    }

    fn is_writing(&self) -> bool {
        self.is_in(Traits::WRITES) && !self.is_in(Traits::SPLICES)
    }

    fn is_connecting(&self) -> bool {
        self.is_in(Traits::SENDS_PACKETS) && !self.is_in(Traits::WRITES)
    }

    fn is_ended_by_timer(&self) -> bool {
        matches!(self.by, Some(WakeSource::Interrupt(context)) if Interrupt::of(context, |_| None) == Interrupt::Timer)
    }
}

pub fn is_durability(reason: Reason) -> bool {
    matches!(reason, Reason::Journal | Reason::WriteBack | Reason::Flush)
}

fn awaits_reply(socket: &Resource) -> bool {
    socket.role == SocketRole::Client
        || socket.kind == ResourceKind::Udp && !socket.remote.is_empty()
}

/// The other end of `channel`, by what all its connections share.
pub fn peer(channel: &Resource, side: Side) -> Ending {
    let names = match channel.role {
        SocketRole::Server => [&channel.name; 2],
        _ => [&channel.remote, &channel.name],
    };
    let address = names.into_iter().find(|name| !name.is_empty()).cloned();
    let address =
        address.or_else(|| (channel.kind == ResourceKind::Pipe).then(|| Name::new("a pipe")));
    Ending { blame: Blame::Peer { side, address }, other: channel.peer.clone() }
}

impl<B> Facts<'_, B> {
    /// The socket or pipe that a wait is for. For a poll that none ended, it is the first that was
    /// watched. But a server's loop is there for new clients, and a pipe to itself is its own bell.
    fn channel<'w>(&self, wait: &Wait<'w>) -> Option<&'w Resource> {
        let watched = || {
            let all = &wait.segment.details.watched.as_ref()?.resources;
            let is_server = all.iter().any(|it| it.role == SocketRole::Listener)
                || wait.is_in(Traits::EPOLLS) && self.process(wait.thread)?.listens;
            let pid = self.directory.thread(wait.thread).label.pid;
            let leads_outside = |it: &&Resource| match it.kind {
                ResourceKind::Pipe => it.peer.as_ref().is_some_and(|peer| peer.pid != pid),
                kind => kind.is_socket(),
            };
            all.iter().map(|it| &**it).find(leads_outside).filter(|_| !is_server)
        };
        wait.resource()
            .filter(|it| it.kind.is_socket() || it.kind == ResourceKind::Pipe)
            .or_else(watched)
    }

    /// Whether a gap has taken the call of a wait at `place`, which could then be for anything.
    pub fn is_call_lost(&self, place: Place) -> bool {
        let features = &self.tracker.meta.features;
        place == Place::Unknown && features.syscalls && !features.waits && self.vitals.gaps.ns > 0
    }

    /// The lock that the trace shows the wait to be for.
    pub fn guard(&self, wait: &Wait) -> Option<Guard> {
        match (&wait.segment.details.reason, wait.reason()) {
            (_, Some(Reason::FileLock)) => return Some(Guard::File(wait.file())),
            (Some(why), Some(Reason::KernelLock)) => {
                return Some(Guard::Kernel(why.subject.clone()));
            }
            _ if wait.sleep != Sleep::Interruptible => return None,
            _ if wait.is_in(Traits::LOCKS_FILE) => return Some(Guard::File(wait.file())),
            _ => {}
        }
        let of_runtime = self.signs(wait.segment.stack).lock.filter(|_| wait.is_in(Traits::FUTEX));
        of_runtime.map(Guard::Runtime).or_else(|| match wait.object {
            Some(Awaited::Lock(id, _)) => match self.directory.locks.get(id)?.lock.kind {
                LockKind::Gil => Some(Guard::Runtime(RuntimeLock::Gil)),
                kind => kind.excludes().then_some(Guard::Futex(*id)),
            },
            _ => wait.segment.details.lock_word.map(Guard::Word),
        })
    }

    /// Whether `wait` and its waker are both threads that serve requests, and no socket is involved.
    /// In the middle of a request that means a lock, however the program has built it.
    pub fn is_between_servers(&self, wait: &Wait, waker: Serial) -> bool {
        [wait.thread, waker].iter().all(|thread| self.traffic.servers.contains(thread))
            && wait.sleep == Sleep::Interruptible
            && !wait.is_on_socket()
            && !wait.is_in(Traits::PROCESS)
            && self.runtime(wait.thread) != Some(Runtime::Go)
    }

    /// Who had the lock, in a wait that goes on through no traced thread.
    pub fn holder(&self, wait: &Wait) -> Holder {
        let named = wait.segment.details.reason.as_ref().and_then(|why| why.holder.clone());
        let waker = || self.outside_waker(wait);
        named.or_else(waker).map_or(Holder::Unknown, Holder::Untraced)
    }

    /// The untraced process that ended the wait. A kernel thread only passes on what others did.
    fn outside_waker(&self, wait: &Wait) -> Option<ProcessLabel> {
        let (waker, _) = wait.segment.waker?;
        (!self.thread(waker)?.is_kernel).then(|| self.process_label(waker))
    }

    /// Whether a thread that serves no request is trying to go on, rather than waiting for work.
    pub fn is_work(&self, wait: &Wait) -> bool {
        let listens = || self.process(wait.thread).is_some_and(|process| process.listens);
        let life = self.segments.lives.get(&wait.thread);
        let is_found = life.is_some_and(|life| life.from == wait.segment.from);
        match wait.sleep {
            Sleep::Uninterruptible | Sleep::Io | Sleep::Stopped => true,
            Sleep::Idle | Sleep::Unknown => false,
            _ if self.guard(wait).is_some() || wait.is_writing() || wait.is_connecting() => true,
            _ if wait.is_in(Traits::SLEEPS)
                || wait.is_ended_by_timer() && self.channel(wait).is_none() =>
            {
                self.retry(wait.thread).is_some()
            }
            // A server's loop also watches its idle connections to others.
            _ if self.channel(wait).is_some_and(awaits_reply) => {
                !listens() || wait.is_in(Traits::READS) && !is_found
            }
            _ => false,
        }
    }

    /// The call that a sleep of this thread lies between the tries of. A shell sleeps in a child.
    fn retry(&self, thread: Serial) -> Option<Blame> {
        let line = std::iter::successors(Some(thread), |&thread| {
            self.creator(thread).filter(|_| self.process_of(thread) == thread)
        });
        line.take(2).find_map(|thread| self.loops.retried_by(thread)).cloned().map(Blame::Repeat)
    }

    /// What the kernel itself says of the wait. Whoever ends such a wait, the path ends here.
    pub fn kernel_ending(&self, wait: &Wait, from: Time, to: Time) -> Option<Ending> {
        let details = wait.segment.details;
        let (file, device) = (wait.file(), details.subject.clone());
        let is_fault = matches!(wait.place, Place::User | Place::PageFault)
            || wait.place == Place::Unknown && self.tracker.meta.features.waits;
        let blame = match wait.reason() {
            _ if wait.sleep == Sleep::Stopped => {
                let blame = Blame::Stopped { is_frozen: false };
                return Some(Ending { blame, other: details.culprit.clone() });
            }
            Some(Reason::FileLock | Reason::KernelLock) => return None,
            Some(Reason::Frozen) => return Some(Blame::Stopped { is_frozen: true }.into()),
            Some(reason @ (Reason::Swap | Reason::Reclaim | Reason::MemoryHigh)) => {
                let cgroup = details.reason.as_ref().map(|why| why.subject.clone());
                let cgroup = cgroup.filter(|name| name.bytes().starts_with(b"/"));
                let cgroup = cgroup.or_else(|| self.thread(wait.thread)?.limiting_cgroup());
                return Some(Blame::Memory { reason, cgroup }.into());
            }
            Some(Reason::MajorFault) => Blame::Fault { file },
            Some(reason) if is_durability(reason) => Blame::Sync { file },
            _ if wait.is_in(Traits::SYNCS) => Blame::Sync { file },
            reason @ Some(Reason::DirtyThrottle | Reason::DiskRead | Reason::DiskWrite) => {
                Blame::Disk { file, reason, device: device.clone() }
            }
            _ if wait.sleep == Sleep::Io && is_fault => Blame::Fault { file },
            _ if wait.sleep == Sleep::Io => {
                Blame::Disk { file, reason: None, device: device.clone() }
            }
            _ => {
                let socket = wait.resource().filter(|resource| resource.kind.is_socket())?;
                let holdup = self.traffic.holdup(wait.segment.connection, from, to)?;
                return Some(Blame::Network { holdup, address: socket.service().clone() }.into());
            }
        };
        Some(match details.culprit.clone() {
            other @ Some(_) if wait.segment.behind >= MOSTLY_BEHIND => {
                Ending { blame: Blame::SharedDisk { device, file: wait.file() }, other }
            }
            _ => blame.into(),
        })
    }

    /// The traced thread through which the path goes on. A wait that never ended is for whoever
    /// could end it: a lock's holder, a child, or the other end of a pipe.
    pub fn successor(&self, wait: &Wait, now: Time) -> Option<Serial> {
        let details = wait.segment.details;
        let thread = match wait.segment.waker {
            // A signal may end a sleep, but its sender is not what the thread was waiting for.
            _ if wait.is_in(Traits::SLEEPS) => None,
            Some((waker, _)) => Some(waker),
            None if let Some(why) = &details.reason => {
                self.traced(why.holder_tid.or(Some(why.holder.as_ref()?.pid))?)
            }
            None if details.is_woken => None,
            None if wait.is_in(Traits::PROCESS) => self.child_at(wait.thread, now),
            None => {
                let channel = self
                    .channel(wait)
                    .filter(|it| it.kind == ResourceKind::Pipe || wait.is_writing());
                self.traced(channel?.peer.as_ref()?.pid)
            }
        };
        thread.filter(|&thread| self.is_traced(thread))
    }

    /// Where the path ends at a wait that goes on through no traced thread, and is for no lock.
    pub fn ending(&self, wait: &Wait) -> Ending {
        let (place, waker) = (wait.place, self.outside_waker(wait));
        if let Some(channel) = self.channel(wait) {
            let side = match channel.role {
                SocketRole::Listener => return Blame::Listening.into(),
                _ if wait.is_connecting() => Side::Connect,
                _ if wait.is_writing() => Side::Room,
                SocketRole::Server => Side::Client,
                _ if awaits_reply(channel)
                    && wait.is_in(Traits::READS)
                    && wait.is_ended_by_timer() =>
                {
                    Side::NoReply
                }
                _ if awaits_reply(channel) => Side::Reply,
                _ => Side::Input,
            };
            let Ending { blame, other } = peer(channel, side);
            return Ending { blame, other: waker.filter(|_| !wait.is_ended_by_timer()).or(other) };
        }
        let runtime = self.runtime(wait.thread);
        let is_sleep = wait.is_in(Traits::SLEEPS) || wait.is_ended_by_timer();
        let kind = wait.resource().map(|resource| resource.kind);
        let is_transfer = wait.is_in(Traits::READS | Traits::WRITES) || wait.is_connecting();
        let blame = match self.retry(wait.thread).filter(|_| is_sleep) {
            Some(retry) => retry,
            // Go's threads sleep on timers whatever their goroutines wait for.
            None if is_sleep && runtime != Some(Runtime::Go) => {
                Blame::Sleep { place, function: self.own_function(wait.segment.stack) }
            }
            None if kind == Some(ResourceKind::File) || self.is_ended_by_disk(wait) => {
                Blame::Disk {
                    file: wait.file().filter(|_| is_transfer),
                    reason: None,
                    device: None,
                }
            }
            None if is_transfer && kind != Some(ResourceKind::Anonymous)
                || kind == Some(ResourceKind::Device) =>
            {
                let side = if wait.is_writing() { Side::Room } else { Side::Input };
                return Ending { blame: Blame::Peer { side, address: wait.file() }, other: waker };
            }
            None if wait.is_in(Traits::MAKES_SOCKET) => Blame::Listening,
            None if waker.is_some() && !is_sleep => {
                return Ending {
                    blame: Blame::Peer { side: Side::Wake, address: None },
                    other: waker,
                };
            }
            None if wait.is_in(Traits::FUTEX | Traits::EPOLLS | Traits::POLLS) => {
                Blame::Parked { place, runtime }
            }
            None => Blame::Parked { place, runtime: None },
        };
        blame.into()
    }

    fn is_ended_by_disk(&self, wait: &Wait) -> bool {
        matches!(wait.by, Some(WakeSource::Interrupt(context)) if self.directory.interrupt(context) == Interrupt::Disk)
    }
}
