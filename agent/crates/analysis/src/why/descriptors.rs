//! What each process's descriptors refer to, as far as its syscalls show. When in doubt it forgets.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{
    ArgKind, Call, Event, Flow, Kind, Name, Observer, Outcome, Serial, Thread, Time, Tracker,
    Traits,
};

#[derive(Clone)]
struct Open {
    name: Name,
    is_socket: bool,
    survives_exec: bool,
}

#[derive(Default)]
pub struct Descriptors {
    /// A child shares its parent's until either changes it.
    tables: HashMap<Serial, Arc<HashMap<i32, Open>>>,
    /// A filter may hide a close.
    blind: bool,
}

impl Descriptors {
    /// The path or descriptor that the thread's call works on.
    pub fn object(&self, thread: &Thread) -> Option<Name> {
        let call = thread.call()?;
        if let Some(path) = call.paths.iter().find(|path| !path.path.is_empty()) {
            return Some(path.path.clone());
        }
        let fd = *call
            .args
            .first()
            .filter(|_| call.syscall.signature().args.first() == Some(&ArgKind::Fd))?
            as i32;
        let open = self.tables.get(&thread.process).and_then(|table| table.get(&fd));
        Some(open.map_or_else(|| Name::new(format!("fd {fd}")), |open| open.name.clone()))
    }

    pub fn is_socket(&self, thread: &Thread, fd: i32) -> bool {
        let open = self.tables.get(&thread.process).and_then(|table| table.get(&fd));
        open.is_some_and(|open| open.is_socket)
    }

    fn change(&mut self, thread: &Thread, call: &Call, result: i64) -> Option<()> {
        let (signature, name) = (call.syscall.signature(), call.syscall.known_name()?);
        let arg = |index: usize| call.args.get(index).map(|&arg| arg as i32);
        let table = self.tables.entry(thread.process).or_default();
        let copy = |survives_exec| Some(Open { survives_exec, ..table.get(&arg(0)?)?.clone() });
        let (fd, open) = match name {
            "close" => (arg(0)?, None),
            _ if result < 0 => return None,
            "close_range" => {
                let range = arg(0)? as u32..=arg(1)? as u32;
                Arc::make_mut(table).retain(|&fd, _| !range.contains(&(fd as u32)));
                return None;
            }
            "dup" | "dup2" => (result as i32, copy(true)),
            "dup3" => (result as i32, copy(arg(2)? == 0)),
            "fcntl" | "fcntl64" => match arg(1)? {
                libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => {
                    (result as i32, copy(arg(1)? == libc::F_DUPFD))
                }
                libc::F_SETFD => (arg(0)?, copy(arg(2)? & libc::FD_CLOEXEC == 0)),
                _ => return None,
            },
            "ioctl" if arg(1)? == libc::FIOCLEX as i32 => (arg(0)?, copy(false)),
            "socket" | "accept" | "accept4" => (
                result as i32,
                Some(Open {
                    name: Name::new(format!("socket fd {result}")),
                    is_socket: true,
                    survives_exec: false,
                }),
            ),
            _ if signature.has(Traits::OPENS) => {
                let flags = signature
                    .args
                    .iter()
                    .position(|&kind| kind == ArgKind::OpenFlags)
                    .and_then(arg);
                let survives_exec = flags.is_some_and(|flags| flags & libc::O_CLOEXEC == 0);
                (
                    result as i32,
                    call.paths.first().map(|path| Open {
                        name: path.path.clone(),
                        is_socket: false,
                        survives_exec,
                    }),
                )
            }
            _ => return None,
        };
        match open {
            Some(open) => _ = Arc::make_mut(table).insert(fd, open),
            None if table.contains_key(&fd) => _ = Arc::make_mut(table).remove(&fd),
            None => {}
        }
        None
    }
}

impl Observer for Descriptors {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let process = |tid| tracker.thread(tid).map(|thread| thread.process);
        match &event.kind {
            Kind::Thread(_) => self.blind = tracker.meta.syscall_filter.is_some(),
            Kind::Fork { child } => {
                let table = process(event.tid).and_then(|parent| self.tables.get(&parent)).cloned();
                self.tables.extend(process(*child).zip(table));
            }
            Kind::Exec { .. } => {
                if let Some(table) =
                    process(event.tid).and_then(|process| self.tables.get_mut(&process))
                {
                    Arc::make_mut(table).retain(|_, open| open.survives_exec);
                }
            }
            Kind::Loss(_) => self.tables.clear(),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        let signature = call.syscall.signature();
        if let Some(result) = outcome.result
            && (signature.has(Traits::DESCRIPTOR) || signature.has(Traits::NETWORK))
            && !(signature.moves_bytes() || self.blind || call.broken)
        {
            self.change(thread, call, result);
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        if thread.tid == thread.info.pid {
            self.tables.remove(&thread.process);
        }
        Ok(())
    }
}
