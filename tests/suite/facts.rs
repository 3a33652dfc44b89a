//! What ktrail says agrees with the kernel, also where the kernel's BTF lacks a member.

use std::fs;

use serde_json::{Value, json};

use crate::{harness::*, sched};

const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

/// The start of a command line that runs with `file` holding `contents`, in a namespace of its own.
pub fn with_file(lab: &Lab, file: &str, contents: &[u8]) -> String {
    fs::write(lab.path("substitute"), contents).unwrap();
    format!("unshare -m sh -c 'mount -o bind substitute {file} && exec \"$@\"' sh")
}

/// The start of a command line for which nothing in the kernel's BTF has any of these names.
pub fn without(lab: &Lab, names: &[&str]) -> String {
    let mut btf = fs::read(KERNEL_BTF).unwrap();
    let word = |at: usize| u32::from_ne_bytes(btf[at..at + 4].try_into().unwrap()) as usize;
    let strings = word(4) + word(16);
    for string in btf[strings..].split_mut(|&byte| byte == 0) {
        if names.iter().any(|name| name.as_bytes() == string) {
            string.make_ascii_uppercase();
        }
    }
    with_file(lab, KERNEL_BTF, &btf)
}

/// The name of each thread or interrupt that woke `tid` in `syscall`, the longest waits first.
fn wakers(lab: &Lab, tid: u64, syscall: Option<&str>) -> Vec<String> {
    let explained = sched::why(lab, &format!("--tid {tid} trace.ktr"));
    let causes = explained["causes"].as_array().unwrap().iter();
    let waits = causes.filter(|it| it["state"] == "blocked" && it["syscall"].as_str() == syscall);
    let names = waits.filter_map(|cause| cause["irq"].as_str().or(cause["by_comm"].as_str()));
    names.map(String::from).collect()
}

#[test]
fn a_packet_is_credited_to_its_sender_or_the_network_and_not_to_a_file_writer() {
    let lab = tracing!();
    let reader = lab.record("workload packets").reports("reader")[0][0];
    let wakers = wakers(&lab, reader, Some("recvfrom"));
    let has = |name: &str| wakers.iter().any(|waker| waker == name);
    assert!(has("sender") && has("network") && !has("bystander"), "{wakers:?}");
}

#[test]
fn a_packet_is_credited_to_its_sender_with_no_syscalls_recorded() {
    let lab = tracing!();
    let ran = lab.run("ktrail record -e sched -- workload packets");
    assert!(wakers(&lab, ran.reports("reader")[0][0], None).contains(&"sender".into()));
}

#[test]
fn an_io_uring_worker_is_not_in_its_creators_call() {
    let lab = tracing!();
    let mut server = lab.spawn("workload with-io-uring");
    server.expect("ready");
    server.wait_until_asleep();
    if fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().count() == 1 {
        return skipped("this kernel refuses io_uring");
    }
    lab.run(&format!("ktrail record --buffer-size 1M -d 300ms -p {}", server.pid()));
    let events = lab.events();
    let is_worker = |event: &&Value| event["tid"] != server.pid();
    let found = of_kind(&events, "status").find(is_worker).unwrap();
    assert!(found["comm"].as_str().unwrap().starts_with("iou-sqp"), "{found}");
    assert!(found["state"] == "sleeping" && found["syscall"].is_null(), "{found}");
    let of_worker = of_kind(&events, "thread").find(|thread| thread["tid"] == found["tid"]);
    assert_eq!(of_worker.unwrap()["kernel"], true);
    assert!(!lab.attempt("ktrail why trace.ktr").out.contains("io_uring_setup"));
}

#[test]
fn execveat_shows_the_path_that_it_was_given() {
    let lab = tracing!();
    for path in ["workload", ""] {
        lab.record(&format!("workload exec-at '{path}'"));
        let events = lab.events();
        let exit = of_kind(&events, "sys_exit").find(|exit| exit["syscall"] == "execveat");
        assert_eq!(exit.unwrap()["paths"], json!([path]));
    }
}

#[test]
fn the_bytes_of_messages_are_those_that_the_kernel_reports() {
    let lab = tracing!();
    let moved = lab.record("workload messages").reports("moved").concat();
    let report = lab.json("ktrail report syscalls --json trace.ktr");
    let bytes = |syscall: &str, abi: &str| {
        let mut rows = report["rows"].as_array().unwrap().iter();
        number(&rows.find(|row| row["syscall"] == syscall && row["abi"] == abi).unwrap()["bytes"])
    };
    let of = |abi| [bytes("sendmmsg", abi), bytes("recvmmsg", abi)];
    assert_eq!(of(std::env::consts::ARCH), moved[..2]);
    if !IS_ARM64 {
        assert_eq!(of("i386"), moved[2..4]);
        assert_eq!(bytes("socketcall", "i386"), moved[4] + moved[5]);
    }

    lab.run("ktrail export trace.ktr --format ti-perf -o logs");
    let printed = lab.run("sh -c 'ktrail legacy perf-reader logs/*.trace'").out;
    for frame in ["sending,frame,,LLMM", "received,frame,SocketNode,"] {
        assert!(moved.iter().all(|size| printed.contains(&format!("{frame},{size:#x},"))));
    }
}

#[test]
fn a_wake_up_whose_context_the_btf_hides_has_an_unknown_waker() {
    let lab = tracing!();
    // arm64 needs the run queue, but not its distance from the other variables of a CPU.
    for name in ["cfs_rq"].into_iter().chain((!IS_ARM64).then_some("runqueues")) {
        let altered = without(&lab, &[name]);
        let doctor = lab.run(&format!("{altered} ktrail doctor")).out;
        assert!(
            doctor.contains(&format!("{name}: who or what woke a thread is unknown")),
            "{doctor}"
        );
        let ran = lab.run(&format!("{altered} ktrail record -- workload one-cpu 300"));
        let sleeper = ran.reports("sleeper")[0][0];
        assert_eq!(wakers(&lab, sleeper, Some("clock_nanosleep")), ["unknown"]);
    }
}

#[test]
fn throttling_that_the_btf_hides_is_unknown() {
    let lab = tracing!();
    let altered = without(&lab, &["throttle_count"]);
    assert!(lab.run(&format!("{altered} ktrail doctor")).out.contains("CPU quota is unknown"));
    lab.run(&format!("{altered} ktrail record -- workload naps 2"));
    assert!(of_kind(&lab.events(), "switch").next().unwrap()["throttled"].is_null());
    assert!(sched::rows(&lab, "trace.ktr")[0]["throttled_ns"].is_null());
}

#[test]
fn cgroups_that_the_btf_hides_are_unknown_and_the_rest_is_recorded() {
    let lab = tracing!();
    let altered = without(&lab, &["dfl_cgrp"]);
    assert!(lab.run(&format!("{altered} ktrail doctor")).out.contains("--cgroup is refused"));
    lab.run(&format!("{altered} ktrail record -- workload counted 1 9"));
    let events = lab.events();
    assert_eq!(entries(&events, "getppid").count(), 9);
    assert!(of_kind(&events, "thread").all(|thread| thread["cgroup"].is_null()));
}

#[test]
fn a_kernel_that_hides_a_threads_cpu_is_refused_by_name() {
    let lab = tracing!();
    if fs::read_to_string("/sys/devices/system/cpu/possible").unwrap().trim() == "0" {
        return skipped("with one CPU there is nothing to hide");
    }
    let line = format!("{} ktrail record -- true", without(&lab, &["cpu"]));
    lab.attempt(&line).failed(125, &["thread_info.cpu"]);
}
