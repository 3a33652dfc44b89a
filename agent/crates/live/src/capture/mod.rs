//! The live source: loads the probes, and turns their rings into events in time order.
//!
//! The rings are the only queue. Whoever reads a [`Live`] drains them, so a reader that falls
//! behind costs counted loss and never memory.

mod arch;
mod btf;
mod calls;
mod catalog;
mod decode;
mod drain;
mod gate;
mod group;
mod hooks;
mod hotplug;
mod idle;
mod layout;
mod live;
mod locks;
mod losses;
mod mapping;
mod perf;
mod perf_hooks;
mod polls;
pub mod preflight;
mod probes;
mod programs;
pub mod python;
mod raw;
mod reasons;
mod resources;
mod restart;
mod ring;
mod run_states;
mod settings;
mod sleepers;
mod sockets;
mod synthetic;
mod syscall_hooks;
mod user_stack;
mod verifier;
mod waits;

use std::{io, path::PathBuf};

pub use gate::Gate;
pub use live::Live;
pub use locks::{PrivateFile, RawWait};
pub use probes::{Diagnostics, Probes, max_frequency};
pub use programs::bpf_functions;
pub use raw::{Item, LockEvent, Mapping, Purpose, RawStack, SpaceChange, StackEvent};
pub use ring::{LARGEST_RING, SMALLEST_RING};
pub use synthetic::Synthetic;
#[cfg(fuzzing)]
pub use {
    btf::Btf, layout::Layout, locks::sites::find as find_sites, perf::decode as decode_perf_records,
};

use ktrail_trace::{Features, Scope, Syscall, SyscallSet, Tid};

#[derive(Clone, Debug)]
pub enum Target {
    System,
    /// The next child of this process, from its exec on. The words are only for the record.
    Command(Vec<String>),
    Processes(Vec<Tid>),
    Cgroup(crate::enrich::cgroups::Folder),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    pub features: Features,
    pub syscall_filter: Option<SyscallSet>,
    /// The syscall probes are attached only while [`Gate::want_syscalls`] asks for them. A command
    /// starts with them. A kernel that has no hooks on sockets gets them all the time.
    pub partial_syscalls: bool,
    /// [`Target::Processes`] takes in the descendants that those already have.
    pub present_children: bool,
    /// The file that a command will run.
    pub program: PathBuf,
    /// Record the agent's own syscalls too.
    pub trace_self: bool,
    /// Leave secrets in the names of files.
    pub raw_names: bool,
    /// Bytes in each CPU's ring, at least.
    pub ring_size: Option<u32>,
}

impl Options {
    pub fn new(target: Target) -> Self {
        Self {
            target,
            features: Features::usual(),
            syscall_filter: None,
            partial_syscalls: false,
            present_children: false,
            program: PathBuf::new(),
            trace_self: false,
            raw_names: false,
            ring_size: None,
        }
    }

    pub fn unwinds(&self) -> bool {
        self.features.has_any_stacks()
    }

    /// Whether stacks were asked for, and do not only come with the waits.
    fn needs_stacks(&self) -> bool {
        self.features.frequency > 0 || self.features.stacks || self.features.locks
    }

    fn records(&self, call: Syscall) -> bool {
        self.features.syscalls && self.syscall_filter.as_ref().is_none_or(|set| set.contains(call))
    }
}

impl Target {
    fn scope(&self) -> Scope {
        match self {
            Self::System => Scope::System,
            Self::Command(args) => Scope::Command { args: args.clone() },
            Self::Processes(pids) => Scope::Pids { pids: pids.clone() },
            Self::Cgroup(folder) => Scope::Cgroup { path: folder.path.display().to_string() },
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unfit(preflight::Problem),
    #[error("this kernel's BTF is malformed")]
    BadBtf,
    #[error("this kernel's BTF has no {0}; ktrail needs Linux 5.15 or later")]
    MissingField(String),
    #[error(transparent)]
    Lacking(#[from] layout::Lack),
    #[error("the kernel refused the {0} probe: {1} (-v prints the verifier's log)")]
    Rejected(String, String),
    #[error("cannot {0}: {1}")]
    Kernel(String, String),
}

impl Error {
    /// For `map_err`. The root of the chain is the one that has the errno.
    fn doing<E: std::error::Error>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        |error| {
            let chain =
                std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
            Self::Kernel(action.into(), chain.last().map(ToString::to_string).unwrap_or_default())
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
