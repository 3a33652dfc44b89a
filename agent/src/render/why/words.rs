//! Causes and steps of the path as phrases.

use ktrail_analysis::why::{Awaited, Cause, Doing, End, Place};
use ktrail_trace::{Behind, LockKind, Name, Serial, Sleep, WakeSource};

use super::Explanation;
use crate::render::{grid::cut, report::sched};

const LONGEST_PATH: usize = 36;

impl Explanation {
    /// With a filter, a thread that is in no recorded call may be in another.
    fn knows_user_code(&self) -> bool {
        self.meta.features.syscalls && self.meta.syscall_filter.is_none()
    }

    fn place(&self, place: Place, object: Option<&Awaited>) -> String {
        let object = match object {
            Some(Awaited::File(file)) => format!(" on {}", cut(&file.text(), LONGEST_PATH)),
            Some(Awaited::Lock(id, _)) => match self.lock(*id) {
                Some((_, LockKind::Join)) => return " in a join".into(),
                Some((name, kind)) if name.text().starts_with(&format!("{} ", kind.name())) => {
                    return format!(" on {name}");
                }
                Some((name, kind)) => {
                    return format!(" on {} {}", kind.name(), cut(&name.text(), LONGEST_PATH));
                }
                None => String::new(),
            },
            None => String::new(),
        };
        match place {
            Place::Call(syscall) => format!(" in {syscall}{object}"),
            Place::User if self.knows_user_code() => " in user code".into(),
            Place::Exiting => " while exiting".into(),
            Place::User | Place::Unknown => String::new(),
        }
    }

    pub(super) fn blocked(&self, sleep: Sleep, place: Place, object: Option<&Awaited>) -> String {
        let state = match sleep {
            Sleep::Io => "I/O wait",
            Sleep::Uninterruptible => "uninterruptible wait",
            Sleep::Stopped => return "stopped by a signal or a debugger".into(),
            Sleep::Idle => "idle",
            Sleep::Interruptible => "blocked",
        };
        match place {
            // Only a fault takes a thread into the kernel without a syscall.
            Place::User if self.knows_user_code() && sleep != Sleep::Interruptible => {
                format!("{state} in a page fault")
            }
            Place::User if object.is_none() => state.into(),
            _ => format!("{state}{}", self.place(place, object)),
        }
    }

    fn throttled(&self, thread: Serial) -> String {
        let cgroup =
            self.directory.threads.get(&thread).and_then(|entry| entry.who.label.cgroup.as_ref());
        format!("throttled by the CPU quota of {}", sched::quota_owner(cgroup))
    }

    /// What the thread did, and who made it wait or woke it.
    pub(super) fn cause(&self, thread: Serial, cause: &Cause) -> (String, Option<Other>) {
        let other =
            |serial| Other { name: self.directory.name(serial), kind: self.program(serial) };
        let plain = |name: String| Other { kind: name.clone(), name };
        match cause {
            Cause::Running(place) => (format!("on CPU{}", self.place(*place, None)), None),
            Cause::Runnable(Behind::Quota) => (self.throttled(thread), None),
            Cause::Runnable(Behind::Thread(peer)) => {
                ("waiting for a CPU behind".into(), Some(other(peer.serial)))
            }
            Cause::Runnable(behind) => (
                "waiting for a CPU behind".into(),
                Some(plain(sched::behind(*behind, &self.directory))),
            ),
            Cause::Blocked { sleep, place, object, by } => {
                let blocked = self.blocked(*sleep, *place, object.as_ref());
                if let Some(Awaited::Lock(id, Some(holder))) = object {
                    let is_join = self.lock(*id).is_some_and(|lock| lock.1 == LockKind::Join);
                    return (
                        blocked + if is_join { " of" } else { ", held by" },
                        Some(other(holder.serial)),
                    );
                }
                match by {
                    Some(WakeSource::Thread(peer)) => {
                        (blocked + ", woken by", Some(other(peer.serial)))
                    }
                    Some(WakeSource::Interrupt(context)) => (
                        blocked + ", woken by",
                        Some(plain(self.directory.interrupt(*context).to_string())),
                    ),
                    None => (blocked + "; the trace has no wake-up", None),
                }
            }
            Cause::Unknown => (self.unknown().into(), None),
        }
    }

    fn unknown(&self) -> &'static str {
        if self.integrity.lost() > Some(0) {
            "unknown: a gap in the trace"
        } else {
            "unknown: the trace does not show"
        }
    }

    pub(super) fn doing(&self, thread: Serial, doing: &Doing) -> String {
        let (place, object, end) = match doing {
            Doing::Running => return "on CPU".into(),
            Doing::Runnable => return "waiting for a CPU".into(),
            Doing::Throttled => return self.throttled(thread),
            Doing::Unknown => return self.unknown().into(),
            Doing::Blocked { place, object, end } => (*place, object.as_ref(), *end),
        };
        let blocked = self.blocked(
            if end == End::Io { Sleep::Io } else { Sleep::Interruptible },
            place,
            object,
        );
        match end {
            End::Io => format!("waiting for the disk: {blocked}"),
            End::Interrupt(context) => {
                format!("{blocked}, woken by {}", self.directory.interrupt(context))
            }
            End::Untraced(waker) => {
                format!("{blocked}, woken by {}, which was not traced", self.directory.name(waker))
            }
            End::Cycle(holder) if matches!(object, Some(Awaited::Lock(..))) => format!(
                "{blocked}; a cycle, as {} has that and waits for it",
                self.directory.name(holder)
            ),
            End::Cycle(waker) => format!(
                "{blocked}; a cycle, as its waker {} waits for it",
                self.directory.name(waker)
            ),
            End::Waking => "being woken".into(),
            End::NeverWoken => format!("{blocked}; the trace has no wake-up"),
        }
    }

    /// The name that a thread shares with the others of its program.
    pub(super) fn program(&self, thread: Serial) -> String {
        let process = self.directory.threads.get(&thread).map_or(thread, |entry| entry.who.process);
        let name = self.directory.comm(process).filter(|name| !name.is_empty());
        name.map_or_else(|| self.directory.name(thread), Name::to_string)
    }
}

/// A thread or an interrupt.
pub struct Other {
    pub name: String,
    /// What it has in common with others: its program.
    pub kind: String,
}
