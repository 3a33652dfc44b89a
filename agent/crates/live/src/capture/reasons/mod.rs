//! Turns the probes' records into the kernel's reasons for holding a thread up.

mod disks;
mod file_locks;
mod functions;
pub mod needs;
mod stacks;

use std::sync::Arc;

pub use functions::can_name_functions;
use ktrail_common::{
    reason::{Blocked, CGROUP_SLOTS, CgroupPath, Id, Process, Setback, blocked},
    record::RecordType,
};
use ktrail_trace::{Cpu, Event, Kind, Name, ProcessLabel, Reason, Tid, Time, WaitReason};

pub use self::disks::Disks;
use self::{file_locks::Heirs, functions::Functions, stacks::Reading};
use super::{Options, Target, decode::Decoder, resources::Resources};

pub struct Reasons {
    /// None unless the recording has reasons.
    functions: Option<Functions>,
    /// This mirrors the probes' cache of keys.
    cgroups: Vec<(u64, Name)>,
    heirs: Heirs,
    pub disks: Disks,
}

impl Reasons {
    pub fn new(options: &Options) -> Self {
        Self {
            functions: options.features.waits.then(Functions::start_reading),
            cgroups: vec![Default::default(); CGROUP_SLOTS],
            heirs: Heirs::default(),
            disks: Disks::default(),
        }
    }

    pub fn define_cgroup(&mut self, record: &CgroupPath) {
        let components = record.components.get(..record.len as usize).unwrap_or_default();
        let components = components.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty());
        let mut path = Vec::from_iter(components.flat_map(|name| [b"/", name]).flatten().copied());
        if record.is_whole == 0 {
            path.splice(..0, *b"...");
        } else if path.is_empty() {
            path.push(b'/');
        }
        self.cgroups[record.key as usize % CGROUP_SLOTS] = (record.key, Name::new(path));
    }

    fn cgroup(&self, key: u64) -> Option<Name> {
        let (known, path) = &self.cgroups[key as usize % CGROUP_SLOTS];
        (key != 0 && *known == key).then(|| path.clone())
    }

    pub fn setback(&self, &Setback { head, ns, cgroup }: &Setback) -> Option<Kind> {
        Some(match head.kind() {
            RecordType::Stolen => Kind::Stolen { ns },
            RecordType::Throttled => Kind::Throttled { cgroup: self.cgroup(cgroup)? },
            _ if cgroup == 0 => Kind::Reclaimed { ns, cgroup: Name::default() },
            _ => Kind::Reclaimed { ns, cgroup: self.cgroup(cgroup)? },
        })
    }

    /// None if the wait has no reason that ktrail knows.
    pub fn blocked(
        &mut self,
        ts: Time,
        tid: Tid,
        record: &Blocked,
        resources: &Resources,
    ) -> Option<Kind> {
        let has = |flag| record.flags & flag != 0;
        let reading = if has(blocked::FILE_LOCK) {
            Reading::of(Reason::FileLock)
        } else if has(blocked::FROZEN) {
            Reading::of(Reason::Frozen)
        } else {
            let stack = record.stack.get(..usize::try_from(record.stack_len).ok()? / 8)?;
            let frames = self.functions.as_mut()?.frames(stack);
            stacks::read(&frames, record.flags, record.disk != 0)?
        };
        let (reason, subject) = (reading.reason, Name::default());
        let mut why =
            WaitReason { reason, subject, resource: None, holder: None, holder_tid: None };
        match reason {
            Reason::KernelLock => {
                why.subject = reading.asker;
                (why.holder, why.holder_tid) = (label(&record.holder), local(record.holder_thread));
            }
            Reason::FileLock => {
                why.resource = resources.get(record.file);
                why.holder = label(&record.holder)
                    .or_else(|| self.heirs.find(record.locker, why.resource.as_deref()?));
            }
            Reason::Reclaim if !reading.is_in_cgroup => {}
            Reason::Reclaim | Reason::MemoryHigh | Reason::Frozen => {
                why.subject = self.cgroup(record.cgroup).unwrap_or_default();
            }
            _ => {
                if reason == Reason::MajorFault {
                    why.resource = resources.get(record.file);
                }
                // A fault within a call is on some other file than the call's.
                let is_its_disk = has(blocked::OWN_REQUEST)
                    || match reason {
                        Reason::MajorFault => record.file != 0,
                        reason => reason != Reason::Swap,
                    };
                if record.disk != 0 && is_its_disk {
                    why.subject = Name::terminated(&record.disk_name);
                    self.disks.begin(ts, tid, record, reason);
                }
            }
        }
        Some(Kind::WaitReason(Arc::new(why)))
    }
}

impl Options {
    /// A command is in no wait before the recording begins.
    pub(in crate::capture) fn finds_reasons(&self) -> bool {
        self.features.waits && !matches!(self.target, Target::Command(_))
    }
}

impl Decoder {
    /// Comes before the event that ends the thread's wait.
    #[inline]
    pub(super) fn end_disk_wait(&mut self, cpu: Cpu, ts: Time, id: u32, events: &mut Vec<Event>) {
        if self.reasons.disks.has_waits() {
            let tid = self.tid(id);
            events.extend(self.reasons.disks.end(tid).map(|kind| Event { ts, cpu, tid, kind }));
        }
    }
}

fn local(id: Id) -> Option<Tid> {
    (id.global != 0)
        .then(|| Tid(if id.local == 0 { Tid::OUTSIDE.wrapping_add(id.global) } else { id.local }))
}

fn label(process: &Process) -> Option<ProcessLabel> {
    Some(ProcessLabel { pid: local(process.id)?, comm: Name::terminated(&process.comm) })
}
