//! The flags that say what to trace.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use ktrail_live::{capture::Options, enrich::cgroups};
use ktrail_trace::{Feature, Features, PthreadLevel, SyscallSet, Tid};

use super::{
    Usage,
    values::{self, List},
};
use crate::session::{Process, Wanted};

/// One value of `-p`. Its text is kept, since `why` and `dump` may find that it is their FILE.
#[derive(Clone)]
pub struct Processes {
    pub text: OsString,
    list: List<Process>,
}

fn processes(text: OsString) -> Result<Processes, String> {
    Ok(Processes { list: values::processes(&text.to_string_lossy())?, text })
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Target")]
pub struct Args {
    /// Trace the whole system (the default)
    #[arg(short, long, group = "target")]
    all: bool,
    /// Trace these processes, given by id or name, and their descendants
    #[arg(short, long, num_args = 1.., group = "target", value_name = "PROCESS")]
    #[arg(value_parser = OsStringValueParser::new().try_map(processes))]
    pub pid: Vec<Processes>,
    /// Leave out the descendants that the processes of -p already have
    #[arg(long, requires = "pid", conflicts_with_all = ["all", "cgroup", "container", "unit", "command"])]
    no_children: bool,
    /// Trace this cgroup (v2) and those below it
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<PathBuf>,
    /// Trace this container or pod, given by its name or the start of its id
    #[arg(long, value_name = "NAME", group = "target")]
    container: Option<String>,
    /// Trace this unit of systemd, such as nginx or nginx.service
    #[arg(long, value_name = "NAME", group = "target")]
    unit: Option<String>,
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
    format!("What to record: {names}, all [default: sched,syscalls]")
}

fn features_help() -> String {
    let lines = Feature::ALL.map(|(_, name, about)| format!("\n- {name}: {about}"));
    let all = "\n- all: Everything but pthread";
    format!("What to record [default: sched,syscalls]{}{all}", lines.concat())
}

impl ProbeArgs {
    pub fn features(&self) -> Result<Features> {
        self.features_or(Features::usual())
    }

    /// Whether any flag is given that only a live capture has a use for.
    pub fn are_for_capture(&self) -> bool {
        !(self.events.is_empty() && self.pthread.is_empty())
            || self.frequency.or(self.buffer_size).is_some()
    }

    /// `usual` stands in for `-e`.
    pub fn features_or(&self, usual: Features) -> Result<Features> {
        let (listed, levels) = (List::all(&self.events), List::all(&self.pthread));
        let mut features = if listed.is_empty() { usual } else { Features::from_iter(listed) };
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

    /// Whether any flag is given that only a live capture has a use for. `-p` also filters a trace.
    pub fn are_for_capture(&self) -> bool {
        self.all
            || self.no_children
            || self.raw_args
            || self.cgroup().is_some()
            || self.has_command()
    }

    pub fn is_given(&self) -> bool {
        self.all || !self.pid.is_empty() || self.cgroup().is_some() || self.has_command()
    }

    fn cgroup(&self) -> Option<cgroups::Wanted> {
        use cgroups::Wanted::*;
        let named = self.container.clone().map(Container).or(self.unit.clone().map(Unit));
        self.cgroup.clone().map(Path).or(named)
    }

    fn processes(&self) -> Vec<Process> {
        List::all(&Vec::from_iter(self.pid.iter().map(|value| value.list.clone())))
    }

    /// `-p` as a filter on a trace.
    pub fn pids(&self) -> Result<Vec<Tid>> {
        let id = |process| match process {
            Process::Id(id) => Ok(id),
            Process::Name(_) => bail!(Usage("on a trace, --pid takes ids; --comm takes names")),
        };
        self.processes().into_iter().map(id).collect()
    }

    pub fn wanted(&self) -> Wanted {
        Wanted {
            command: self.command.clone(),
            processes: self.processes(),
            no_children: self.no_children,
            cgroup: self.cgroup(),
            raw_args: self.raw_args,
        }
    }
}
