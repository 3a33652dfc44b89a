//! The result of `why`. JSON leaves out the members that do not apply, and the groups, which only
//! add up its rows.

use ktrail_trace::{Integrity, Name, Sleep, Time, Trigger};
use serde::{Serialize, Serializer};

use super::{Diagnosis, Party, PathEnd, Place, State};
use crate::directory::Who;

/// What was slow and why, and how one thread spent its time.
#[derive(Debug, Serialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// The thread that is explained. It has no id if there is no `window`.
    #[serde(flatten)]
    pub thread: Who,
    #[serde(flatten)]
    pub integrity: Integrity,
    /// None if stalls were looked for and there are none.
    #[serde(flatten)]
    pub window: Option<Window>,
    pub wall_ns: u64,
    /// What the thread itself was doing, largest first. They add up to `wall_ns`.
    pub causes: Vec<CauseRow>,
    /// Who was holding it up, largest first. They add up to `wall_ns` too.
    pub critical_path: Vec<PathRow>,
    pub stacks: Vec<StackRow>,
    /// The threads' worst stalls, if they were looked for. The first is the one that is explained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalls: Option<Vec<StallRow>>,
    /// Why the daemon wrote this snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Trigger>,
    #[serde(skip)]
    pub largest_part: Option<LargestPart>,
    #[serde(skip)]
    pub cause_groups: Vec<CauseGroup>,
    #[serde(skip)]
    pub path_groups: Vec<PathGroup>,
    /// How much of the critical path lies in other threads.
    #[serde(skip)]
    pub elsewhere_ns: u64,
    /// The thread is the main one of a command that went on without it.
    #[serde(skip)]
    pub outlived: bool,
    /// The trace has syscalls or locks, without which an interruptible sleep is never a stall.
    #[serde(skip)]
    pub judges_sleeps: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Window {
    #[serde(rename = "from_ns")]
    pub from: Time,
    #[serde(skip)]
    pub to: Time,
}

#[derive(Debug, Serialize)]
pub struct CauseRow {
    /// A wait ends with its waker, if the trace has one.
    #[serde(flatten)]
    pub state: State<Option<Party>>,
    pub ns: u64,
}

#[derive(Debug, Serialize)]
pub struct PathRow {
    #[serde(flatten)]
    pub thread: Who,
    #[serde(flatten)]
    pub state: State<PathEnd>,
    pub ns: u64,
    /// The threads through which the subject waited, in the longest stretch: the subject first.
    #[serde(serialize_with = "tids")]
    pub via: Vec<Who>,
    /// All who had the CPU that the thread waited for.
    #[serde(skip)]
    pub rivals: Vec<ThreadTime>,
}

fn tids<S: Serializer>(threads: &[Who], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(threads.iter().map(|thread| thread.label.tid))
}

#[derive(Debug)]
pub struct ThreadTime {
    pub thread: Who,
    pub ns: u64,
}

/// The chain of functions in which a thread spent the most time.
#[derive(Debug, Serialize)]
pub struct StackRow {
    #[serde(flatten)]
    pub thread: Who,
    pub state: StackState,
    pub ns: u64,
    /// Innermost first.
    pub functions: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StackState {
    Running,
    Blocked,
}

#[derive(Debug, Serialize)]
pub struct StallRow {
    #[serde(flatten)]
    pub thread: Who,
    #[serde(flatten)]
    pub kind: StallKind,
    #[serde(rename = "from_ns")]
    pub from: Time,
    pub ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum StallKind {
    /// The thread only waited for a CPU.
    Runnable,
    Blocked {
        #[serde(skip)]
        sleep: Sleep,
        #[serde(flatten)]
        place: Place,
    },
    /// One turn of an event loop, in which all else that the thread serves had to wait.
    #[serde(rename = "event_loop")]
    Turn,
}

/// The largest part of the critical path, with all the threads of one program taken together.
#[derive(Debug)]
pub struct LargestPart {
    pub who: Actors,
    pub state: State<PathEnd>,
    pub ns: u64,
    /// The program that most had the CPU which they waited for.
    pub rival: Option<ProgramTime>,
    /// From the subject to the part's largest thread, each of which waited for the next. Empty if
    /// that thread is the subject.
    pub chain: Vec<Who>,
}

#[derive(Debug)]
pub enum Actors {
    Thread(Who),
    Threads { program: String, count: usize },
    Processes { program: String, count: usize },
}

#[derive(Debug)]
pub struct ProgramTime {
    pub program: String,
    pub ns: u64,
}

/// The causes that differ only in who else took part.
#[derive(Debug)]
pub struct CauseGroup {
    pub state: State<Relation>,
    pub ns: u64,
    /// The rivals, holders or wakers, by program, largest first.
    pub others: Vec<PartyGroup>,
}

/// What the others of a [`CauseGroup`] have to do with its wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relation {
    HeldBy,
    WokenBy,
    NotWoken,
}

#[derive(Debug)]
pub struct PartyGroup {
    pub members: Members,
    pub ns: u64,
}

#[derive(Debug)]
pub enum Members {
    One(Party),
    /// One thread has over nine tenths of its program's time.
    Mostly(Party),
    Many {
        program: String,
        count: usize,
    },
}

/// The critical path in one state, of one thread of the subject's own process or of another program.
#[derive(Debug)]
pub struct PathGroup {
    pub program: String,
    pub state: State<PathEnd>,
    pub ns: u64,
    /// Largest first.
    pub processes: Vec<ProcessPart>,
}

#[derive(Debug)]
pub struct ProcessPart {
    /// The one thread that took part, or else the process's first.
    pub thread: Who,
    /// Its command line in brief, unless that is the subject's too.
    pub command: Option<String>,
    pub ns: u64,
}
