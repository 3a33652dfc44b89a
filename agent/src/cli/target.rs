//! The flags that say what to trace.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, ensure};
use ktrail_live::capture::Options;
use ktrail_trace::{Feature, Features, PthreadLevel, SyscallSet, Tid};

use super::{
    Usage,
    values::{self, List},
};
use crate::session::Wanted;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Target")]
pub struct Args {
    /// Trace the whole system (the default)
    #[arg(short, long, group = "target")]
    all: bool,
    /// Trace these processes, and those that they start from now on
    #[arg(short, long, num_args = 1.., group = "target", value_parser = values::ids)]
    pid: Vec<List<Tid>>,
    /// Trace this cgroup (v2) and those below it
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<PathBuf>,
    /// Record command lines as they are, with any passwords and tokens in them
    #[arg(long)]
    raw_args: bool,
    /// Run and trace this command, with all its threads and descendants
    #[arg(last = true, group = "target")]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct ProbeArgs {
    #[arg(short, long, value_name = "LIST", value_parser = values::features)]
    #[arg(help = features_in_short(), long_help = features_help())]
    events: Vec<List<Feature>>,
    /// Samples a second on each CPU; implies samples [default: 99]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency)]
    frequency: Option<u32>,
    /// Record only these syscalls: names, or %file %desc %net %process %signal %memory %ipc
    #[arg(long, value_name = "LIST")]
    pub syscalls: Option<SyscallSet>,
    /// Probe only these pthread functions: thread, mutex, cond, barrier, sem, rwlock; implies pthread
    #[arg(long, value_name = "LIST", value_parser = values::pthread_levels)]
    pthread: Vec<List<PthreadLevel>>,
    /// Each CPU's ring, rounded up to a power of two from 64K, or 256K with stacks, samples or locks [default: 32M, and 256M in all]
    #[arg(long, value_name = "SIZE", value_parser = values::ring_size)]
    buffer_size: Option<u32>,
}

fn features_in_short() -> String {
    let names = Feature::ALL.map(|(_, name, _)| name).join(", ");
    format!("What to record: {names} [default: sched,syscalls]")
}

fn features_help() -> String {
    let lines = Feature::ALL.map(|(_, name, about)| format!("\n- {name}: {about}"));
    format!("What to record [default: sched,syscalls]{}", lines.concat())
}

impl ProbeArgs {
    pub fn features(&self) -> Result<Features> {
        let (listed, levels) = (List::all(&self.events), List::all(&self.pthread));
        let mut features =
            if listed.is_empty() { Features::usual() } else { Features::from_iter(listed) };
        features.frequency = self.frequency.unwrap_or(features.frequency);
        if !levels.is_empty() {
            features.add(Feature::Pthread);
            features.pthread.retain(|level| levels.contains(level));
        }
        ensure!(
            features.syscalls || self.syscalls.is_none(),
            Usage("--syscalls needs syscalls in the list of -e")
        );
        Ok(features)
    }

    pub fn apply(&self, features: Features, options: &mut Options) {
        (options.features, options.ring_size) = (features, self.buffer_size);
        options.syscall_filter.clone_from(&self.syscalls);
    }
}

impl Args {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn pids(&self) -> Vec<Tid> {
        List::all(&self.pid)
    }

    pub fn wanted(&self) -> Wanted {
        let (command, cgroup) = (self.command.clone(), self.cgroup.clone());
        Wanted { command, pids: self.pids(), cgroup, raw_args: self.raw_args }
    }
}
