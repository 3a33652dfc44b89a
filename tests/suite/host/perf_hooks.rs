//! With tracefs at hand, a kernel that can preempt probes has the busiest ones attached through perf.

use std::fs;

use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    thread::{UnshareFlags, unshare_unsafe},
};

use crate::{capture, harness::*, locks, requests, sched};

/// Mounts it for this thread alone, and for what it starts.
fn mount_tracefs() {
    // SAFETY: no descriptor is unshared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    if !fs::exists("/sys/kernel/tracing/events").unwrap() {
        mount("tracefs", "/sys/kernel/tracing", "tracefs", MountFlags::empty(), None).unwrap();
    }
}

#[test]
fn calls_locks_and_requests_are_as_exact_and_perf_still_gets_its_events() {
    let lab = tracing!();
    mount_tracefs();
    let btf = fs::read("/sys/kernel/btf/vmlinux").unwrap();
    let can_preempt = String::from_utf8_lossy(&btf).contains("class_srcu_fast_notrace_t");
    let perf = "perf stat -x, -e raw_syscalls:sys_enter workload loop 5000";
    let ran = lab.run(&format!("ktrail -v record -- {perf}"));
    assert_eq!(ran.err.contains("sys_enter_by_perf"), can_preempt, "{}", ran.err);
    let counted = ran.err.lines().find_map(|line| line.split_once(",,raw_syscalls:sys_enter"));
    assert!(counted.unwrap().0.parse::<u64>().unwrap() >= 5000, "{}", ran.err);
    assert!(lab.run("ktrail doctor").out.contains("ok    exactness"));

    capture::each_thread_has_exactly_its_calls();
    locks::each_kind_of_object_is_told_with_and_without_uprobes();
    requests::requests_of_each_shape_agree_with_their_client();
}

#[test]
fn samples_that_fall_in_those_probes_are_taken() {
    let lab = tracing!();
    mount_tracefs();
    let share_sampled = || {
        lab.run("ktrail record -e sched,syscalls,samples -F 997 -- workload loop 1000000");
        let running = number(&sched::rows(&lab, "trace.ktr")[0]["running_ns"]);
        number(&lab.info()["events_by_kind"]["sample"]) as f64 / (running as f64 * 997e-9)
    };
    let mut shares = Vec::new();
    let mut tries = (0..5).map(|_| share_sampled()).inspect(|share| shares.push(*share));
    assert!(tries.any(|share| (0.95..1.05).contains(&share)), "{shares:?}");
}
