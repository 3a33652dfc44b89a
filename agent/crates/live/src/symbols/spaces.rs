//! Each process's executable mappings, followed through exec, fork and dlopen.

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    os::unix::fs::MetadataExt,
    sync::Arc,
};

use foldhash::HashMap;
use ktrail_trace::{Event, Kind, Limit, Meta, Scope, Tid, Time};

use super::{
    files::{Files, MappedFile},
    jit_files::{JitChange, JitFiles, JitProcess},
};
use crate::{
    capture::{Item, LockEvent, Mapping, SpaceChange, StackEvent},
    enrich::is_gone,
};

const LINGERING: usize = 32;

#[derive(Clone)]
pub struct Region {
    pub mapping: Mapping,
    /// None for anonymous memory, and until the process is known to be traced.
    pub file: Option<Arc<MappedFile>>,
}

#[derive(Clone, Default)]
pub struct Space {
    /// By start address. None overlap.
    regions: BTreeMap<u64, Region>,
    /// Differs for each program that a process runs.
    pub serial: u64,
    /// The process's id in its own namespace.
    pub own_pid: Tid,
    /// It has mapped code that is in no program or library, as a JIT compiler does.
    has_generated_code: bool,
}

impl Space {
    pub fn region(&self, address: u64) -> Option<&Region> {
        Some(self.regions.range(..=address).next_back()?.1)
            .filter(|region| address < region.mapping.end)
    }

    pub fn files(&self) -> impl Iterator<Item = &MappedFile> {
        self.regions.values().filter_map(|region| region.file.as_deref())
    }

    /// The nearest code below `address`. A file's variables follow its code.
    pub fn region_below(&self, address: u64) -> Option<&Region> {
        Some(self.regions.range(..=address).next_back()?.1)
    }

    /// The kernel reports no unmapping, so /proc is asked about the files that have been deleted.
    fn drop_unmapped_deleted_files(&mut self, pid: Tid) {
        let is_deleted = |region: &Region| region.file.as_ref().is_some_and(|it| it.is_deleted());
        // The vDSO's copy never had a name.
        let is_deleted = |region: &Region| region.mapping.inode != 0 && is_deleted(region);
        if !self.regions.values().any(is_deleted) {
            return;
        }
        let text = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let inodes: Vec<_> = Mapping::parse(&text).map(|mapping| mapping.inode).collect();
        if !inodes.is_empty() {
            self.regions
                .retain(|_, region| inodes.contains(&region.mapping.inode) || !is_deleted(region));
        }
    }

    /// What it covers of earlier mappings has gone, which is the only sign of an unmapping.
    fn map(&mut self, mapping: Mapping) {
        let path = mapping.path.bytes();
        self.has_generated_code |= match mapping.inode {
            0 => ![&b"[vdso]"[..], b"[vsyscall]", b"[uprobes]"].contains(&path),
            // Such as a memfd, which some compilers map twice.
            _ => path.ends_with(b" (deleted)") || path.starts_with(b"/dev/"),
        };
        let (start, end) = (mapping.start, mapping.end);
        let covered =
            self.regions.range(..end).rev().take_while(|(_, old)| old.mapping.end > start);
        for key in covered.map(|(&key, _)| key).collect::<Vec<_>>() {
            let Some(old) = self.regions.remove(&key) else { continue };
            if old.mapping.end > end {
                let rest = Mapping {
                    start: end,
                    offset: old.mapping.offset.wrapping_add(end - key),
                    ..old.mapping.clone()
                };
                self.regions.insert(end, Region { mapping: rest, ..old.clone() });
            }
            if key < start {
                self.regions
                    .insert(key, Region { mapping: Mapping { end: start, ..old.mapping }, ..old });
            }
        }
        self.regions.insert(start, Region { mapping, file: None });
    }
}

#[derive(Clone, Default)]
struct Process {
    space: Arc<Space>,
    parent: Tid,
    /// Its mappings have been followed since its exec, or read from /proc.
    is_whole: bool,
    has_unopened: bool,
}

impl Process {
    /// Lets go of its files. A stack that comes late has them opened again.
    fn release_files(&mut self) {
        let regions = Arc::make_mut(&mut self.space).regions.values_mut();
        regions.for_each(|region| region.file = None);
        self.has_unopened = true;
    }
}

/// A task directory has two links, and one more for each thread.
fn has_other_threads(pid: Tid) -> bool {
    fs::metadata(format!("/proc/{pid}/task")).is_ok_and(|tasks| tasks.nlink() > 3)
}

/// An [`Item`] with the address space that it had at its time, or news of a file.
pub enum Work {
    Opened(Arc<MappedFile>),
    Jit((JitProcess, JitChange)),
    Events(Vec<Event>),
    Stack(StackEvent, Arc<Space>),
    Lock(LockEvent, Arc<Space>),
}

impl Work {
    /// The time of its first event.
    pub fn start(&self) -> Option<Time> {
        match self {
            Self::Opened(_) | Self::Jit(_) => None,
            Self::Events(events) => events.first().map(|event| event.ts),
            Self::Stack(event, _) => Some(event.ts),
            Self::Lock(event, _) => Some(event.ts),
        }
    }
}

/// A command maps its files just before it becomes a target, so every new process is followed.
/// Files are opened only for those that are traced.
#[derive(Default)]
pub struct Spaces {
    processes: HashMap<Tid, Process>,
    /// Traced processes, and their ids in their own namespaces.
    traced: HashMap<Tid, Tid>,
    /// A process's other threads may outlive its first, so its mappings are kept for a while.
    exited: VecDeque<Tid>,
    /// Those of `exited` that still hold their files.
    exiting: Vec<Tid>,
    /// The processes that have mapped a new file since files were last closed.
    loading: Vec<Tid>,
    files: Files,
    jit_files: JitFiles,
    serials: u64,
    /// Opens the files of a target that was already there, though it may never have a stack.
    is_eager: bool,
    /// No change of a mapping is reported. What /proc says would go stale, and give wrong names.
    is_blind: bool,
}

impl Spaces {
    pub fn new(meta: &Meta) -> Self {
        Self {
            is_eager: matches!(meta.target, Scope::Pids { .. } | Scope::Cgroup { .. }),
            is_blind: meta.limits.contains(&Limit::Mappings),
            ..Self::default()
        }
    }

    /// `is_ending` says that the recording has been told to stop.
    pub fn follow(&mut self, items: Vec<Item>, is_ending: bool) -> Vec<Work> {
        let (mut work, mut changed, mut found) = (Vec::new(), Vec::new(), Vec::new());
        let runs = items
            .iter()
            .filter_map(|item| if let Item::Events(run) = item { Some(run) } else { None });
        for event in runs.flatten() {
            if let Kind::Thread(info) = &event.kind
                && info.traced
                && event.tid == info.pid
            {
                self.traced.insert(info.pid, info.ns_tid.unwrap_or(info.pid));
                changed.push(info.pid);
                found.extend((self.is_eager && !info.born).then_some(info.pid));
            }
        }
        for item in items {
            match item {
                Item::Events(events) => work.push(Work::Events(events)),
                Item::Stack(event) => {
                    let space = if event.stack.registers.ip == 0 {
                        Arc::default()
                    } else {
                        self.space_of(event.stack.pid, event.stack.tid, &mut work)
                    };
                    if space.has_generated_code {
                        self.jit_files.note_stack(event.stack.pid, &space);
                    }
                    work.push(Work::Stack(event, space));
                }
                Item::Lock(event) => {
                    let space = self.space_of(event.pid, event.tid, &mut work);
                    work.push(Work::Lock(event, space));
                }
                Item::Change(SpaceChange::Mapped(pid, mapping)) => {
                    if let Some(process) = self.processes.get_mut(&pid) {
                        Arc::make_mut(&mut process.space).map(mapping);
                        process.has_unopened = true;
                        changed.push(pid);
                    }
                }
                Item::Change(SpaceChange::Forked { parent, child }) => {
                    self.exited.retain(|&pid| pid != child);
                    self.exiting.retain(|&pid| pid != child);
                    let copy = self.processes.get(&parent).cloned().unwrap_or_default();
                    self.processes.insert(child, Process { parent, ..copy });
                }
                Item::Change(SpaceChange::Execed(pid)) => {
                    let (space, process) =
                        (self.new_space(), self.processes.entry(pid).or_default());
                    (process.space, process.is_whole) = (Arc::new(space), true);
                }
                Item::Change(SpaceChange::Exited(pid)) => {
                    self.open_if_traced(pid, &mut work);
                    self.traced.remove(&pid);
                    self.jit_files.note_exit(pid);
                    self.exited.push_back(pid);
                    self.exiting.push(pid);
                    if self.exited.len() > LINGERING
                        && let Some(oldest) = self.exited.pop_front()
                    {
                        self.processes.remove(&oldest);
                    }
                }
                Item::Change(SpaceChange::Gap) => {
                    self.processes.clear();
                    self.traced.retain(|&pid, _| !is_gone(pid));
                }
            }
        }
        found.into_iter().for_each(|pid| _ = self.space_of(pid, pid, &mut work));
        changed.into_iter().for_each(|pid| self.open_if_traced(pid, &mut work));
        work.extend(self.jit_files.changes(is_ending).into_iter().map(Work::Jit));
        work
    }

    /// Closes the files that are no longer mapped. Call it when the rings have been drained.
    pub fn close_files(&mut self, now: Time) {
        self.exiting.retain(|pid| {
            let Some(process) = self.processes.get_mut(pid) else { return false };
            let has_files = process.space.regions.values().any(|region| region.file.is_some());
            let is_running = has_files && has_other_threads(*pid);
            if has_files && !is_running {
                process.release_files();
            }
            is_running
        });
        for pid in self.loading.drain(..) {
            if let Some(process) = self.processes.get_mut(&pid) {
                Arc::make_mut(&mut process.space).drop_unmapped_deleted_files(pid);
            }
        }
        self.files.close_idle(now);
    }

    fn new_space(&mut self) -> Space {
        self.serials += 1;
        Space { serial: self.serials, ..Space::default() }
    }

    fn space_of(&mut self, pid: Tid, tid: Tid, work: &mut Vec<Work>) -> Arc<Space> {
        if self.is_blind {
            return Arc::default();
        }
        if self.processes.get(&pid).is_none_or(|process| !process.is_whole) {
            let mut space = self.new_space();
            let text = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
            Mapping::parse(&text).for_each(|mapping| space.map(mapping));
            if space.regions.is_empty() {
                return self
                    .processes
                    .get(&pid)
                    .map(|process| process.space.clone())
                    .unwrap_or_default();
            }
            let process = self.processes.entry(pid).or_default();
            (process.space, process.is_whole, process.has_unopened) = (Arc::new(space), true, true);
        }
        self.open(pid, work);
        self.processes[&pid].space.clone()
    }

    fn open_if_traced(&mut self, pid: Tid, work: &mut Vec<Work>) {
        if self.traced.contains_key(&pid) {
            self.open(pid, work);
        }
    }

    fn open(&mut self, pid: Tid, work: &mut Vec<Work>) {
        const GENERATIONS: usize = 4;
        if self.processes.get(&pid).is_none_or(|process| !process.has_unopened) {
            return;
        }
        let line = std::iter::successors(Some(pid), |pid| Some(self.processes.get(pid)?.parent));
        let relatives: Vec<_> = line.take(GENERATIONS).collect();
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.has_unopened = false;
        if self.exited.contains(&pid) {
            self.exiting.push(pid);
        }
        let (space, earlier_work) = (Arc::make_mut(&mut process.space), work.len());
        space.own_pid = self.traced.get(&pid).copied().unwrap_or(pid);
        for region in space.regions.values_mut().filter(|region| region.file.is_none()) {
            if region.mapping.inode != 0 || region.mapping.path.bytes() == b"[vdso]" {
                let (file, is_new) = self.files.get(&region.mapping, &relatives);
                work.extend(is_new.then(|| Work::Opened(file.clone())));
                region.file = Some(file);
            }
        }
        if work.len() > earlier_work {
            self.loading.push(pid);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_takes_the_place_of_what_it_covers() {
        let maps = b"1000-9000 r-xp 00002000 fe:01 77     /a b\n3000-4000 rwxp 00000000 00:00 0 \n9000-a000 rw-p 00000000 00:00 0 \n";
        let mut space = Space::default();
        Mapping::parse(maps).for_each(|mapping| space.map(mapping));
        let at = |address| {
            space.region(address).map(|region| {
                (
                    region.mapping.path.to_string(),
                    address - region.mapping.start + region.mapping.offset,
                )
            })
        };
        assert_eq!(
            [0x2fff, 0x3000, 0x4000].map(at),
            [("/a b", 0x3fff), ("", 0), ("/a b", 0x5000)]
                .map(|(path, offset)| Some((path.into(), offset)))
        );
        assert_eq!([0xfff, 0x9000].map(at), [None, None]);
    }
}
