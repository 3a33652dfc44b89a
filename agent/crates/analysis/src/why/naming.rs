//! Turns the ids in causes and steps into names, and drops what the trace cannot vouch for.

use ktrail_trace::{Behind, Interrupt, Meta, Sleep, WakeSource};

use super::{
    Awaited, Cause, CauseRow, Doing, End, NamedLock, Party, PathEnd, PathRow, Place, Stall,
    StallKind, StallRow, State, Step, ThreadTime, Wait,
};
use crate::directory::{Directory, LockNamer, Who};

pub struct Namer<'a> {
    pub meta: &'a Meta,
    pub directory: &'a Directory,
    pub name_lock: LockNamer<'a>,
    /// The trace declares loss.
    pub has_loss: bool,
}

impl Namer<'_> {
    /// Without every syscall in the trace, a thread that is in no recorded call may be in another.
    fn place(&self, place: Place) -> Place {
        let has_all_calls = self.meta.features.syscalls && self.meta.syscall_filter.is_none();
        if place == Place::User && !has_all_calls { Place::Unknown } else { place }
    }

    fn blocked_place(&self, sleep: Sleep, place: Place) -> Place {
        match self.place(place) {
            // Only a fault takes a thread into the kernel without a syscall.
            Place::User
                if !matches!(sleep, Sleep::Interruptible | Sleep::Stopped | Sleep::Unknown) =>
            {
                Place::PageFault
            }
            place => place,
        }
    }

    fn wait(&self, sleep: Sleep, place: Place, object: Option<Awaited>) -> Wait {
        let mut wait = Wait { place: self.blocked_place(sleep, place), ..Wait::default() };
        match object {
            // After a gap the thread may be in another call than the one that named the file.
            Some(Awaited::File(file)) if matches!(place, Place::Call(_)) => wait.file = Some(file),
            Some(Awaited::Lock(id, holder)) => {
                wait.lock = self.directory.locks.get(&id).map(|known| NamedLock {
                    name: (self.name_lock)(known.pid, &known.lock),
                    kind: known.lock.kind,
                });
                wait.holder = holder.map(|holder| self.directory.peer(holder));
            }
            Some(Awaited::File(_)) | None => {}
        }
        wait
    }

    fn waker(&self, sleep: Sleep, source: WakeSource) -> Party {
        match source {
            WakeSource::Thread(peer) => Party::Thread(self.directory.peer(peer)),
            WakeSource::Interrupt(context) => {
                Party::Interrupt(match self.directory.interrupt(context) {
                    // Whatever its driver is called, a device that ends an I/O wait is a disk.
                    Interrupt::Other(_) if sleep == Sleep::Io => Interrupt::Disk,
                    interrupt => interrupt,
                })
            }
        }
    }

    fn throttled<E>(&self, thread: &Who) -> State<E> {
        let quota_cgroup = self.directory.quota_cgroup(thread.serial);
        State::Throttled { cgroup: thread.label.cgroup.clone(), quota_cgroup }
    }

    pub fn cause(&self, thread: &Who, cause: Cause, ns: u64) -> CauseRow {
        let runnable = |behind| State::Runnable { behind };
        let state = match cause {
            Cause::Running(place) => State::Running { place: self.place(place) },
            Cause::Runnable(Behind::Thread(peer)) => {
                runnable(Party::Thread(self.directory.peer(peer)))
            }
            Cause::Runnable(Behind::Idle | Behind::IdleExit) => runnable(Party::IdleCpu),
            Cause::Runnable(Behind::Unknown) => runnable(Party::Unknown),
            Cause::Runnable(Behind::Hypervisor) => runnable(Party::Hypervisor),
            Cause::Runnable(Behind::Quota) => self.throttled(thread),
            Cause::Blocked { sleep, place, object, by } => State::Blocked {
                wait: Wait {
                    sleep: (!self.meta.plain_kmon).then_some(sleep),
                    ..self.wait(sleep, place, object)
                },
                end: by.map(|source| self.waker(sleep, source)),
            },
            Cause::Unknown => State::Unknown { after_loss: self.has_loss },
        };
        CauseRow { state, ns }
    }

    pub fn step(&self, step: Step) -> PathRow {
        let who = |serial| self.directory.thread(serial);
        let thread = who(step.thread);
        let rivals = step.behind.ranked().into_iter();
        let rivals: Vec<_> =
            rivals.map(|(rival, sum)| ThreadTime { thread: who(rival), ns: sum.ns }).collect();
        let state = match step.doing {
            Doing::Running => State::Running { place: Place::Unknown },
            Doing::Runnable => State::Runnable {
                behind: rivals
                    .first()
                    .map_or(Party::Unknown, |it| Party::Thread(it.thread.clone())),
            },
            Doing::Throttled => self.throttled(&thread),
            Doing::Blocked { place, object, end } => {
                let sleep = if end == End::Io { Sleep::Io } else { Sleep::Interruptible };
                let end = match end {
                    End::Io => PathEnd::Io { irq: Interrupt::Disk },
                    End::Interrupt(context) => {
                        PathEnd::Interrupt { irq: self.directory.interrupt(context) }
                    }
                    End::Untraced(waker) => PathEnd::Untraced(who(waker)),
                    End::Cycle(waker) => PathEnd::Cycle(who(waker)),
                    End::Waking => PathEnd::Waking,
                    End::NeverWoken => PathEnd::NotWoken,
                };
                State::Blocked { wait: self.wait(sleep, place, object), end }
            }
            Doing::Unknown => State::Unknown { after_loss: self.has_loss },
        };
        PathRow { thread, state, ns: step.ns, via: step.via.into_iter().map(who).collect(), rivals }
    }

    pub fn stall(&self, stall: Stall) -> StallRow {
        let kind = match stall.kind {
            StallKind::Blocked { sleep, place } => {
                StallKind::Blocked { sleep, place: self.blocked_place(sleep, place) }
            }
            kind => kind,
        };
        let thread = self.directory.thread(stall.subject.thread);
        StallRow { thread, kind, from: stall.subject.from, ns: stall.ns() }
    }
}
