//! Who each thread of a trace was, for naming it after it has gone.

use std::{cmp::Ordering, fmt, ops::Deref, sync::Arc};

use foldhash::HashMap;
use ktrail_trace::{
    Activity, Behind, Container, Event, Flow, Identity, Interrupt, Kind, Lock, LockId, LockWait,
    Name, Observer, Peer, ProcessLabel, Program, Serial, Span, Thread, ThreadLabel, Tid, Time,
    Tracker, WaitEnd, WakeContext,
};
use serde::{Serialize, Serializer};

/// Locks that come after this many stay nameless.
const MAX_LOCKS: usize = 1 << 17;

/// Gives the name of a lock of a process: its alias, its symbol or its address.
pub type LockNamer<'a> = &'a (dyn Fn(Tid, &Lock) -> Name + Sync);

/// A thread as a result names it. It is cheap to clone, and is serialised as its label.
#[derive(Clone, Debug, Default)]
pub struct Who(Arc<Entry>);

#[derive(Debug, Default)]
struct Entry {
    identity: Identity,
    program: Option<Arc<Program>>,
}

impl Who {
    /// The last program that the thread ran.
    pub fn program(&self) -> Option<&Program> {
        self.0.program.as_deref()
    }
}

impl Deref for Who {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.0.identity
    }
}

impl Ord for Who {
    fn cmp(&self, other: &Self) -> Ordering {
        self.serial.cmp(&other.serial)
    }
}

impl PartialOrd for Who {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Who {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for Who {}

/// `name id`.
impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.label.fmt(f)
    }
}

impl Serialize for Who {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.label.serialize(serializer)
    }
}

pub(crate) struct KnownLock {
    pub pid: Tid,
    pub lock: Arc<Lock>,
}

#[derive(Default)]
pub(crate) struct Directory {
    threads: HashMap<Serial, Who>,
    /// The name of each process's main thread.
    process_names: HashMap<Serial, Name>,
    /// Those of the processes that were in one, by their ids and names.
    containers: HashMap<ProcessLabel, Arc<Container>>,
    /// The locks that were slept on.
    pub locks: HashMap<LockId, KnownLock>,
    devices: HashMap<u32, Name>,
    /// The cgroup whose quota held each thread back. None if there was more than one.
    quotas: HashMap<Serial, Option<Name>>,
}

impl Directory {
    pub fn interrupt(&self, context: WakeContext) -> Interrupt {
        Interrupt::of(context, |line| self.devices.get(&line))
    }

    /// The cgroup that set the thread's CPU quota, if the trace names exactly one.
    pub fn quota_cgroup(&self, serial: Serial) -> Option<Name> {
        self.quotas.get(&serial)?.clone()
    }

    pub fn thread(&self, serial: Serial) -> Who {
        self.peer(Peer { serial, tid: Tid::default() })
    }

    /// A thread that the trace never described has only its id.
    pub fn peer(&self, Peer { serial, tid }: Peer) -> Who {
        self.threads.get(&serial).cloned().unwrap_or_else(|| {
            let label = ThreadLabel { tid, ..ThreadLabel::default() };
            let identity = Identity { serial, process: serial, label, ..Identity::default() };
            Who(Arc::new(Entry { identity, program: None }))
        })
    }

    /// The name of the thread's process, or its own if the trace lacks the main thread.
    pub fn process_name(&self, thread: &Who) -> Name {
        self.process_names.get(&thread.process).unwrap_or(&thread.label.comm).clone()
    }

    pub fn container_of(&self, process: &ProcessLabel) -> Option<&Container> {
        self.containers.get(process).map(|container| &**container)
    }

    /// `name id`, and its container.
    pub fn process_words(&self, process: &ProcessLabel) -> String {
        format!("{process}{}", Container::suffix(self.container_of(process)))
    }

    /// `container web` or `pod shop/web-1`, if the cgroup at `path` is one's own.
    pub fn owner_of_cgroup(&self, path: &Name) -> Option<String> {
        let is_above = |own: &Name| {
            own.bytes()
                .strip_prefix(path.bytes())
                .is_some_and(|rest| rest.starts_with(b"/") && !rest[1..].contains(&b'/'))
        };
        let containers = self.threads.values().filter_map(|who| who.label.container.as_ref());
        let words = containers.filter_map(|it| match &it.pod {
            _ if path.bytes().starts_with(it.cgroup.bytes())
                && path.bytes().get(it.cgroup.bytes().len()).is_none_or(|next| *next == b'/') =>
            {
                Some(format!("container {it}"))
            }
            Some(pod) if is_above(&it.cgroup) && path.text().contains("pod") => {
                Some(format!("pod {pod}"))
            }
            _ => None,
        });
        words.min()
    }

    /// The name that a thread shares with all others of its program: that of its process.
    pub fn program_name(&self, thread: &Who) -> String {
        let name = self.process_name(thread);
        if name.is_empty() { thread.to_string() } else { name.to_string() }
    }
}

impl Observer for Directory {
    #[inline]
    fn event(&mut self, event: &Event, _: &Tracker) -> Flow {
        if let Kind::Irq { line, name } = &event.kind {
            self.devices.insert(*line, name.clone());
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        if span.activity == Activity::Runnable(Behind::Quota)
            && let Some(cgroup) = &thread.quota_cgroup
        {
            let known = self.quotas.entry(thread.serial).or_insert_with(|| Some(cgroup.clone()));
            known.take_if(|known| known != cgroup);
        }
        Ok(())
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        if end.slept() && self.locks.len() < MAX_LOCKS {
            let known = KnownLock { pid: thread.info.pid, lock: wait.on.lock.clone() };
            self.locks.insert(wait.on.id, known);
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        if thread.tid == thread.info.pid {
            self.process_names.insert(thread.process, thread.info.comm.clone());
        }
        if let Some(container) = thread.container.clone() {
            let comm = self.process_names.get(&thread.process).unwrap_or(&thread.info.comm).clone();
            self.containers.insert(ProcessLabel { pid: thread.info.pid, comm }, container);
        }
        let entry = Entry { identity: thread.identity(), program: thread.program.clone() };
        self.threads.insert(thread.serial, Who(Arc::new(entry)));
        Ok(())
    }
}
