//! Waits that a stop moves into `restart_syscall`, and reads that are slow rather than idle.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::libcs::{HELD_NS, compile, tid_of};
use crate::{
    daemon::*,
    harness::*,
    locks::{report, row},
};

/// Its threads wait in a timed mutex, a sleep and a poll.
fn start_waiting(lab: &Lab) -> Running {
    compile(lab, "gcc", "objects");
    let mut workload = lab.spawn("./objects restartable");
    workload.expect("ready");
    workload.wait_until_asleep();
    workload
}

fn stop_and_continue(workload: &Running) {
    workload.signal(Signal::STOP);
    workload.wait_for_state('T');
    workload.signal(Signal::CONT);
    wait_until("the kernel shows three threads in restart_syscall", || {
        let threads = fs::read_dir(format!("/proc/{}/task", workload.pid())).unwrap().flatten();
        let calls = threads.flat_map(|thread| fs::read_to_string(thread.path().join("syscall")));
        calls.filter(|call| call.starts_with("219 ")).count() == 3
    });
    workload.wait_until_asleep();
}

fn assert_why_names_the_first_calls(lab: &Lab) {
    for (name, syscall) in [("timed", "futex"), ("sleeper", "clock_nanosleep"), ("poller", "poll")]
    {
        let why = lab.json(&format!("ktrail why --json --tid {} trace.ktr", tid_of(lab, name)));
        let causes = why["causes"].as_array().unwrap();
        let in_call = causes.iter().filter(|cause| cause["syscall"] == syscall);
        assert!(in_call.map(|cause| number(&cause["ns"])).sum::<u64>() >= HELD_NS, "{why:#}");
        assert!(causes.iter().all(|cause| cause["syscall"] != "restart_syscall"), "{why:#}");
    }
}

fn assert_the_mutex_has_the_whole_wait(lab: &Lab, waits: u64) {
    let report = report(lab);
    let row = row(&report, "timed");
    assert_eq!(
        json!([row["kind"], row["waits"], row["unfinished"], row["holders"][0]["tid"]]),
        json!(["mutex", waits, 0, row["pid"]])
    );
    assert!(number(&row["max_ns"]) >= HELD_NS, "{row}");
    for name in ["sleeper", "poller"] {
        let tid = tid_of(lab, name);
        assert!(report["threads"].as_array().unwrap().iter().all(|thread| thread["tid"] != tid));
    }
}

#[test]
fn a_wait_goes_on_after_a_stop() {
    let lab = tracing!();
    let workload = start_waiting(&lab);
    let agent = lab.start_recording(&format!("-e locks,sched,syscalls -p {}", workload.pid()));
    (0..2).for_each(|_| stop_and_continue(&workload));
    workload.finish().ok();
    agent.finish().ok();
    assert_the_mutex_has_the_whole_wait(&lab, 3);
    assert_why_names_the_first_calls(&lab);
}

#[test]
fn a_thread_that_is_found_in_restart_syscall_is_in_its_first_call() {
    let lab = tracing!();
    let workload = start_waiting(&lab);
    stop_and_continue(&workload);
    let agent = lab.start_recording(&format!("-e locks,sched,syscalls -p {}", workload.pid()));
    workload.finish().ok();
    agent.finish().ok();
    assert_the_mutex_has_the_whole_wait(&lab, 1);
    assert_why_names_the_first_calls(&lab);
}

#[test]
fn a_lock_rule_sees_a_wait_in_restart_syscall() {
    let lab = tracing!();
    let workload = start_waiting(&lab);
    stop_and_continue(&workload);
    let daemon = start(&lab, &format!("--trigger 'lock>100ms' -p {}", workload.pid()));
    workload.finish().ok();
    daemon.finish().ok();
    assert_eq!(explain_the_only_snapshot(&lab)["trigger"]["doing"], "waited for mutex timed");
}

#[test]
fn a_read_from_the_disk_breaks_a_syscall_rule_and_idle_reads_do_not() {
    let lab = tracing!();
    fs::write(lab.path("reads.c"), include_str!("../../workload/reads.c")).unwrap();
    lab.run("gcc -O2 -o reads reads.c");
    // The test's own folder may be in memory.
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut workload = lab.spawn(&format!("./reads '{}'", file.path().display()));
    workload.expect("ready");
    workload.wait_until_asleep();
    let daemon = start(&lab, &format!("--trigger 'syscall>10ms' -p {}", workload.pid()));
    workload.send("");
    wait_for_log(&lab, "; wrote ", 1);
    daemon.interrupt().ok();
    let why = explain_the_only_snapshot(&lab);
    assert_eq!(why["trigger"]["doing"], "was in read");
    let is_idle = |cause: &serde_json::Value| cause["sleep"] == "sleeping";
    assert!(!why["causes"].as_array().unwrap().iter().any(is_idle), "{why:#}");
    assert!(lab.read("log").contains("1 wait broke"), "{}", lab.read("log"));
}
