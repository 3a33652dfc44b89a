//! A thread's id is free once it is reaped, which can be before its last switch. If a new thread
//! takes the id by then, the old one finishes as a bystander, under its id plus [`IDS`].

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ktrail_common::{
    config::{Field, IDS},
    record::{self, RecordType},
};

use crate::{
    kernel::{Address, Task},
    ring::emit,
    targets::{introduce_as, is_known, is_target, observe},
    tasks::describe,
};

const RECENT: usize = 4096;

/// The latest [`birth`] for each remainder of an id.
#[btf_map]
static BIRTHS: Array<u64, RECENT> = Array::new();

/// The id, below as much of the start time as fits, so that one store writes both.
#[inline(always)]
fn birth(id: u32, start: u64) -> u64 {
    start << IDS.ilog2() | u64::from(id)
}

#[inline(always)]
pub fn note_birth(task: Task) {
    if let Some(latest) = BIRTHS.get_ptr_mut(task.tid() % RECENT as u32) {
        // SAFETY: array elements are never freed.
        unsafe { *latest = birth(task.tid(), task.0.get(Field::TaskStart)) };
    }
}

#[inline(never)]
fn id_after_exit(task: Task) -> u32 {
    let (id, start) = (task.tid(), task.0.get(Field::TaskStart));
    let latest = BIRTHS.get(id % RECENT as u32).copied().unwrap_or(0);
    if latest % IDS as u64 != u64::from(id) || latest == birth(id, start) {
        return id;
    }
    // Exec swaps a leader's id with its successor's, which has taken the leader's start time.
    // Either of the two may be the group's leader at this moment.
    let leader: Address = task.0.address().get(Field::TaskLeader);
    let swapped = id != task.pid() && leader.get::<u64>(Field::TaskStart) == start;
    if swapped { id } else { id + IDS as u32 }
}

/// A task that may have been reaped, as any that the scheduler handles.
#[derive(Clone, Copy)]
pub struct Scheduled {
    pub task: Task,
    /// What records call it.
    pub id: u32,
}

impl Scheduled {
    #[inline(always)]
    pub fn new(task: Task) -> Self {
        Self { task, id: if task.has_exited() { id_after_exit(task) } else { task.tid() } }
    }

    /// For a record that has its time. A birth since [`Self::new`] may sort before the record, so
    /// it counts. An exec's swap of ids may sort after it, so it does not.
    #[inline(always)]
    pub fn id_once_timed(self) -> u32 {
        let now = Self::new(self.task);
        if now.is_displaced() { now.id } else { self.id }
    }

    #[inline(always)]
    fn is_displaced(self) -> bool {
        self.id >= IDS as u32
    }

    #[inline(always)]
    pub fn is_target(self) -> bool {
        !self.is_displaced() && is_target(self.task)
    }

    #[inline(always)]
    pub fn observe(self, flags: u32) -> bool {
        !self.is_displaced() && observe(self.task, flags)
    }

    /// Whether the agent may know it, and so must learn of its end.
    #[inline(always)]
    pub fn may_be_known(self) -> bool {
        self.is_displaced() || is_known(self.id)
    }

    #[inline(always)]
    pub fn introduce(self) {
        if self.is_displaced() {
            announce_displaced(self.task, self.id)
        } else {
            introduce_as(self.task, self.id)
        }
    }
}

/// It has no slot in which to note that the agent was told, so this comes before each mention.
#[inline(never)]
fn announce_displaced(task: Task, id: u32) {
    emit(RecordType::Task, id, |record: &mut record::Task| {
        describe(task, 0, record);
        record.pid = id;
    });
}
