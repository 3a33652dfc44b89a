//! Attaches probes through perf's tracepoints, on kernels that would otherwise skip some of their runs.
//!
//! A kernel whose tracepoints are guarded by SRCU may preempt a probe. Until that run goes on, it
//! skips the probe for every other thread on the CPU. perf calls its probes with preemption off.
//! That costs more, so it is used only there, and only for the hooks that every request passes.

use std::{
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::PathBuf,
};

use aya_obj::generated::{bpf_attach_type, bpf_cmd};
use ktrail_common::perf_hook::MEMBERS;

use super::{btf::Btf, perf, preflight::Problem, programs};
use crate::enrich::host;

/// Each hook, with its folder in tracefs.
const HOOKS: [(&str, &str); 4] = [
    ("sys_enter", "raw_syscalls"),
    ("sys_exit", "raw_syscalls"),
    ("sock_recv_length", "sock"),
    ("sock_send_length", "sock"),
];

/// Looks for the type of the guard in `trace_*()`, which BTF has only if the kernel uses it.
pub fn preempts_probes(btf: &Btf) -> bool {
    btf.has_typedef("class_srcu_fast_notrace_t")
}

/// A tracepoint, by the number that tracefs gives it.
#[derive(Clone, Copy)]
pub struct PerfHook(u64);

impl PerfHook {
    /// The probe runs for every CPU and process until the link is closed.
    pub fn attach(self, probe: BorrowedFd) -> io::Result<OwnedFd> {
        let event = perf::open_idle(Some(self.0))?;
        // SAFETY: these are the members that the command reads, and none is a pointer.
        unsafe {
            programs::create(bpf_cmd::BPF_LINK_CREATE, |request| {
                request.link_create.__bindgen_anon_1.prog_fd = probe.as_raw_fd() as u32;
                request.link_create.__bindgen_anon_2.target_fd = event.as_fd().as_raw_fd() as u32;
                request.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
            })
        }
    }
}

#[derive(Default)]
pub struct PerfHooks(Vec<(&'static str, PerfHook)>);

impl PerfHooks {
    /// Empty where the kernel preempts no probe.
    pub fn find(btf: &Btf) -> Result<Self, Problem> {
        if !preempts_probes(btf) {
            return Ok(Self::default());
        }
        let problem = |cause: &str, fix| Problem {
            cause: format!("this kernel may skip a probe that it has preempted, and {cause}"),
            fix,
        };
        if MEMBERS.iter().any(|&(offset, member)| btf.bit_offset(member) != Some(8 * offset)) {
            return Err(problem("perf's records have changed", "upgrade ktrail"));
        }
        perf::open_idle(None).map_err(|_| {
            let fix = "without CAP_SYS_ADMIN, kernel.perf_event_paranoid must be 2 or less";
            problem("perf events are refused", fix)
        })?;
        let read = |root: PathBuf| {
            let id = |(hook, group)| {
                let path = root.join(format!("sys/kernel/tracing/events/{group}/{hook}/id"));
                Some((hook, PerfHook(fs::read_to_string(path).ok()?.trim().parse().ok()?)))
            };
            HOOKS.into_iter().map(id).collect::<Option<Vec<_>>>()
        };
        read("/".into()).or_else(|| read(host::root().into())).map(Self).ok_or_else(|| {
            let fix =
                "have it mounted at /sys/kernel/tracing, and be root or have CAP_DAC_READ_SEARCH";
            problem("tracefs is out of reach", fix)
        })
    }

    pub fn get(&self, hook: &str) -> Option<PerfHook> {
        self.0.iter().find(|entry| entry.0 == hook).map(|entry| entry.1)
    }
}
