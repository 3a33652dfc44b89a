//! The flags that say what to trace.

use std::{ffi::OsString, fs, os::fd::OwnedFd, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ktrail_live::{
    capture::{Options, Target},
    enrich::{cgroups, secrets::mask_arguments},
};
use ktrail_trace::{Feature, Features, Name, PthreadLevel, SyscallSet, Tid};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::{
    Usage,
    values::{self, List},
};

#[derive(clap::Args, Default)]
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
    pub raw_args: bool,
    /// Run and trace this command, with all its threads and descendants
    #[arg(last = true, group = "target")]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct ProbeArgs {
    #[arg(short, long, value_name = "LIST", value_parser = values::features)]
    #[arg(help = features_help())]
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

/// The most bytes of a command that a trace's description holds.
const DESCRIPTION_LIMIT: usize = 4096;

impl Args {
    pub fn whole_system(raw_args: bool) -> Self {
        Self { raw_args, ..Self::default() }
    }

    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn pids(&self) -> Vec<Tid> {
        List::all(&self.pid)
    }

    /// Also gives, for each process that was named, a descriptor that is readable once it exits.
    pub fn resolve(&self) -> Result<(Target, Vec<OwnedFd>)> {
        let target = if self.has_command() {
            let mut room = DESCRIPTION_LIMIT;
            // Twice the limit is masked, so that what is kept does not end within a secret.
            let start = |word: &OsString| {
                Name::new(&word.as_encoded_bytes()[..word.len().min(2 * DESCRIPTION_LIMIT)])
            };
            let mut words = Vec::from_iter(self.command.iter().take(DESCRIPTION_LIMIT).map(start));
            if !self.raw_args {
                mask_arguments(&mut words, false);
            }
            let words = words.iter().map_while(|word| {
                let bytes = word.bytes();
                let kept = &bytes[..bytes.len().min(room.checked_sub(1)?)];
                room -= kept.len() + 1;
                Some(Name::new(kept).unicode().into_owned() + if room == 0 { "..." } else { "" })
            });
            Target::Command(words.collect())
        } else if let Some(path) = &self.cgroup {
            let (id, path) =
                cgroups::find(path).with_context(|| format!("--cgroup {}", path.display()))?;
            Target::Cgroup { id, path }
        } else if self.pid.is_empty() {
            Target::System
        } else {
            Target::Processes(self.pids())
        };
        Ok((target, self.pids().into_iter().map(watch).collect::<Result<_>>()?))
    }
}

fn watch(pid: Tid) -> Result<OwnedFd> {
    let id = i32::try_from(pid.0).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH);
    let error = match id.and_then(|id| pidfd_open(id, PidfdFlags::NONBLOCK)) {
        Ok(descriptor) => return Ok(descriptor),
        Err(error) => error,
    };
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    match status.lines().find_map(|line| line.strip_prefix("Tgid:")).map(str::trim) {
        Some(process) if process != pid.to_string() => {
            bail!("{pid} is a thread of process {process}; use -p {process}")
        }
        _ if error == Errno::SRCH => bail!("no such process: {pid}"),
        _ => Err(error).with_context(|| format!("cannot watch process {pid}")),
    }
}
