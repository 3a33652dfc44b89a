//! Finds what is to be traced.

use std::{collections::HashSet, ffi::OsString, fs, os::fd::OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use ktrail_live::{
    capture::Target,
    enrich::{cgroups, is_gone, secrets::mask_arguments},
};
use ktrail_trace::{Name, Tid};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::names::ProcessTable;
use crate::{render::units::counted, say};

/// How many of the processes that a name matches are listed.
const MAX_LISTED: usize = 8;
/// The most bytes of a command that a trace's description holds.
const DESCRIPTION_LIMIT: usize = 4096;

/// One of the words of `-p`.
#[derive(Clone, PartialEq)]
pub enum Process {
    Id(Tid),
    Name(String),
}

/// What the user asked to trace. With no command, process or cgroup it is the whole system.
#[derive(Default)]
pub struct Wanted {
    pub command: Vec<OsString>,
    pub processes: Vec<Process>,
    /// The descendants that `processes` already have are left out.
    pub no_children: bool,
    pub cgroup: Option<cgroups::Wanted>,
    /// Secrets stay in command lines.
    pub raw_args: bool,
}

impl Wanted {
    /// Also gives, for each process that was named, a descriptor that is readable once it exits.
    pub(super) fn resolve(&self) -> Result<(Target, Vec<OwnedFd>)> {
        let target = if !self.command.is_empty() {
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
        } else if let Some(wanted) = &self.cgroup {
            Target::Cgroup(wanted.find().with_context(|| wanted.to_string())?)
        } else if self.processes.is_empty() {
            Target::System
        } else {
            let (pids, descriptors) = self.find_processes()?.into_iter().unzip();
            return Ok((Target::Processes(pids), descriptors));
        };
        Ok((target, Vec::new()))
    }

    fn find_processes(&self) -> Result<Vec<(Tid, OwnedFd)>> {
        let (mut found, mut table) = (Vec::new(), None);
        for process in &self.processes {
            match process {
                Process::Id(pid) => found.push((*pid, watch(*pid)?)),
                Process::Name(name) => {
                    let table = match &mut table {
                        Some(table) => table,
                        None => table.insert(ProcessTable::read()?),
                    };
                    found.extend(self.find_named(table, name)?);
                }
            }
        }
        let mut seen = HashSet::new();
        found.retain(|(pid, _)| seen.insert(*pid));
        Ok(found)
    }

    fn find_named(&self, table: &ProcessTable, name: &str) -> Result<Vec<(Tid, OwnedFd)>> {
        let mut found = Vec::new();
        for pid in table.find(name, !self.no_children)? {
            match watch(pid) {
                Ok(descriptor) => found.push((pid, descriptor)),
                Err(_) if is_gone(pid) => {}
                Err(error) => return Err(error),
            }
        }
        let name = Name::new(name);
        ensure!(!found.is_empty(), "{name} has just exited");
        let ids = Vec::from_iter(found.iter().take(MAX_LISTED).map(|(pid, _)| pid.to_string()));
        let (ids, more) = (ids.join(", "), if found.len() > MAX_LISTED { ", ..." } else { "" });
        match found.len() {
            1 => say!("ktrail: {name} is process {ids}"),
            many => say!("ktrail: {name} is {}: {ids}{more}", counted(many as u64, "process")),
        }
        Ok(found)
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
