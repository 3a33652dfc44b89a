//! The result of a diagnosis.

use ktrail_trace::{Features, Name, SocketRole, Time};
use serde::Serialize;

use super::traffic::Service;
use crate::{
    directory::Who,
    histogram::{Course, Histogram},
};

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub verdict: Verdict,
    /// The first paragraph, a sentence each.
    pub answer: Vec<String>,
    pub work: WorkKind,
    /// Where the requests that are explained were sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Name>,
    /// The time that was explained. Findings are shares of this.
    pub work_ns: u64,
    /// The largest first. Empty unless the verdict is `found`.
    pub findings: Vec<Finding>,
    /// Where all of the work's time went.
    pub evidence: Vec<Row>,
    /// Each address that was served, the one that is explained first.
    pub services: Vec<ServiceRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// The longest waits that are no part of any work.
    pub set_aside: Vec<Row>,
    pub recorded: Recorded,
    /// Of all requests to `address`.
    #[serde(skip)]
    pub latency: Option<Latency>,
    /// Empty unless they were asked for.
    #[serde(skip)]
    pub timelines: Vec<Timeline>,
    /// The work is a thread's life, and a gap hides its end.
    #[serde(skip)]
    pub is_end_lost: bool,
    /// The addresses, served or called, whose requests cannot be timed.
    #[serde(skip)]
    pub overlapping: Vec<(SocketRole, Name)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// There is a finding worth acting on.
    Found,
    /// There was work, and nobody waited much.
    Healthy,
    /// There was no work.
    Idle,
    /// Loss, or events that were not recorded, hide the answer.
    Unknown,
}

/// What somebody was waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkKind {
    /// The requests to one address.
    Requests,
    /// The slowest of those.
    SlowRequests,
    /// One request, which a window or a snapshot's rule chose.
    Request,
    /// One thread's time, such as that of a command's main thread.
    Thread,
    /// The time of the threads that were trying to go on.
    BusyThreads,
}

macro_rules! finding_kinds {
    ($($kind:ident $name:literal $words:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
        pub enum FindingKind {
            $(#[doc = $words] #[serde(rename = $name)] $kind,)*
        }

        impl FindingKind {
            /// As in JSON.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            /// What the time went to, for a reader.
            pub fn words(self) -> &'static str {
                match self {
                    $(Self::$kind => $words,)*
                }
            }
        }
    };
}

finding_kinds! {
    Compute "compute" "computing",
    SmallIo "small_io" "tiny reads and writes",
    Retry "retry" "retrying a call that fails",
    Spawn "spawn" "starting short processes",
    Serial "serial" "jobs that ran one at a time",
    CpuWait "cpu_wait" "waiting for a CPU",
    CpuQuota "cpu_quota" "a CPU quota",
    Steal "steal" "time that the hypervisor took",
    Sleep "sleep" "sleeping",
    Sync "sync" "making data durable",
    Disk "disk" "waiting for a disk",
    PageFault "page_fault" "major page faults",
    Memory "memory" "a shortage of memory",
    Lock "lock" "a lock",
    Deadlock "deadlock" "a deadlock",
    Gc "gc" "garbage collection",
    Runtime "runtime" "waits inside the runtime",
    Peer "peer" "waiting for another program",
    Network "network" "the network",
    Stopped "stopped" "being stopped",
}

impl FindingKind {
    /// As [`Self::words`], where None stands for the time that is no finding.
    pub fn words_of(kind: Option<Self>) -> &'static str {
        kind.map_or("not explained", Self::words)
    }
}

/// All the time that one kind of cause took. Its words and names are those of the largest part.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub ns: u64,
    /// Of [`Diagnosis::work_ns`], from 0 to 1.
    pub share: f64,
    /// How many waits, calls or processes.
    pub count: u64,
    pub text: String,
    pub advice: String,
    pub threads: Vec<Who>,
    /// Files, addresses, locks, cgroups, devices and processes outside the trace.
    pub objects: Vec<Name>,
    /// Innermost first.
    pub functions: Vec<Name>,
}

/// A line of evidence.
#[derive(Debug, Serialize)]
pub struct Row {
    /// The finding that it supports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<FindingKind>,
    /// A deeper row is part of the last one that is less deep.
    pub depth: u8,
    pub ns: u64,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct ServiceRow {
    pub address: Name,
    pub requests: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    /// How many took `slow_ns` or more.
    pub slow: u64,
    pub slow_ns: u64,
    /// How many had no answer when the trace or their connection ended.
    pub unanswered: u64,
}

/// The mean times of a typical request and a slow one, by cause. The differences add up to the gap.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub rows: Vec<ComparisonRow>,
    /// One of the slowest requests, as `--tid`, `--from` and `--to` choose it.
    pub example: Example,
}

#[derive(Debug, Serialize)]
pub struct ComparisonRow {
    /// None for the time that is not explained.
    pub kind: Option<FindingKind>,
    pub typical_ns: u64,
    pub slow_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Example {
    pub tid: ktrail_trace::Tid,
    #[serde(rename = "from_ns")]
    pub from: Time,
    #[serde(rename = "to_ns")]
    pub to: Time,
}

/// The times of the requests to one address.
#[derive(Clone, Debug)]
pub struct Latency {
    pub times: Histogram,
    /// By their arrival, from the start of the time that is explained.
    pub course: Course,
}

impl Latency {
    pub(super) fn of(service: &Service) -> Self {
        Self { times: service.times.clone(), course: service.course.clone() }
    }
}

/// One critical path in order of time. A step that is too brief to draw goes to its neighbours.
#[derive(Clone, Debug)]
pub struct Timeline {
    pub of: TimelineOf,
    pub from: Time,
    pub to: Time,
    /// All of the path's time, the largest first.
    pub causes: Vec<TimelineCause>,
    pub steps: Vec<TimelineStep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimelineOf {
    SlowestRequest,
    TypicalRequest,
    /// The one request or thread that is explained.
    Work,
}

#[derive(Clone, Debug)]
pub struct TimelineStep {
    pub thread: Who,
    /// Its index in [`Timeline::causes`].
    pub cause: usize,
    pub from: Time,
    pub to: Time,
}

#[derive(Clone, Debug)]
pub struct TimelineCause {
    pub kind: Option<FindingKind>,
    pub ns: u64,
    pub text: String,
}

/// What the diagnosis had to go by.
#[derive(Debug, Serialize)]
pub struct Recorded {
    pub ns: u64,
    #[serde(serialize_with = "names")]
    pub events: Features,
    /// For how much of that time syscalls were recorded.
    pub syscalls_ns: u64,
    /// How much of it lies in gaps.
    pub gaps_ns: u64,
}

fn names<S: serde::Serializer>(features: &Features, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(features.iter().map(|feature| feature.name()))
}
