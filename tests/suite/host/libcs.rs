//! The same locks under this machine's glibc, two newer ones, and musl.

use std::fs;

use serde_json::{Value, json};

use crate::{
    harness::*,
    locks::{report, row},
};

const MUTEXES: [&str; 6] = ["plain", "checked", "timed", "robust", "timed_robust", "inheriting"];
/// The workload holds its locks for at least this long after a line of input.
pub const HELD_NS: u64 = 300_000_000;

#[derive(Debug)]
struct Libc {
    /// Runs the workload.
    command: String,
    is_musl: bool,
}

pub fn compile(lab: &Lab, compiler: &str, name: &str) {
    fs::write(lab.path("objects.c"), include_str!("../../workload/objects.c")).unwrap();
    lab.run(&format!("{compiler} -O2 -o {name} objects.c"));
}

fn libcs(lab: &Lab) -> Vec<Libc> {
    compile(lab, "gcc", "objects");
    let mut libcs = vec![Libc { command: "./objects".into(), is_musl: false }];
    for suite in ["trixie", "forky"] {
        let folder = built(&format!("../glibc/{suite}/usr/lib/x86_64-linux-gnu"));
        if folder.exists() {
            let folder = folder.display();
            let command =
                format!("'{folder}/ld-linux-x86-64.so.2' --library-path '{folder}' ./objects");
            libcs.push(Libc { command, is_musl: false });
        } else {
            skipped(&format!("`cargo xtask test` fetches the glibc of Debian {suite}"));
        }
    }
    if lab.command("musl-gcc --version").output().is_ok() {
        compile(lab, "musl-gcc", "objects-musl");
        libcs.push(Libc { command: "./objects-musl".into(), is_musl: true });
    } else {
        skipped("musl needs Debian's musl-tools");
    }
    libcs
}

/// Records the rest of a scene whose threads already wait.
fn attach(lab: &Lab, events: &str, scene: &str) {
    _ = fs::remove_file(lab.path("trace.ktr"));
    let mut workload = lab.spawn(scene);
    workload.expect("ready");
    workload.wait_until_asleep();
    let agent = lab.start_recording(&format!("-e {events} -p {}", workload.pid()));
    workload.finish().ok();
    agent.finish().ok();
}

pub fn tid_of(lab: &Lab, name: &str) -> Value {
    let events = lab.events();
    let mut named = events.iter().filter(|event| event["comm"] == name);
    named.next().unwrap_or_else(|| panic!("no thread is called {name}"))["tid"].clone()
}

/// Whether `why` holds a futex wait against the thread of that name.
fn stalls_in_futex(lab: &Lab, name: &str) -> bool {
    let why = lab.json(&format!("ktrail why --json --worst --tid {} trace.ktr", tid_of(lab, name)));
    why["stalls"][0]["kind"] == "blocked"
        && why["causes"]
            .as_array()
            .unwrap()
            .iter()
            .any(|cause| cause["syscall"] == "futex" && number(&cause["ns"]) >= HELD_NS / 2)
}

/// The kinds of the objects that the thread of that name waited long for.
fn kinds_awaited_by(lab: &Lab, report: &Value, name: &str) -> Vec<String> {
    let tid = tid_of(lab, name);
    let is_long = |waiter: &Value| waiter["tid"] == tid && number(&waiter["wait_ns"]) > HELD_NS / 2;
    let rows = report["rows"].as_array().unwrap().iter();
    rows.filter(|row| row["waiters"].as_array().unwrap().iter().any(is_long))
        .map(|row| row["kind"].as_str().unwrap().into())
        .collect()
}

#[test]
fn each_lock_has_its_kind_and_its_holder() {
    let lab = tracing!();
    for libc in libcs(&lab) {
        lab.run(&format!("ktrail record -e locks -- {} contend", libc.command));
        let report = report(&lab);
        for name in MUTEXES.into_iter().chain(["written", "read_only"]) {
            let row = row(&report, name);
            let kind = match MUTEXES.contains(&name) {
                true => "mutex",
                // Nothing in its memory tells musl's rwlock from a semaphore.
                false if libc.is_musl && row["kind"] == "futex" => "futex",
                false => "rwlock",
            };
            let names_no_owner = name == "read_only"
                || libc.is_musl && ["plain", "timed", "written"].contains(&name);
            let role = if names_no_owner { "waker" } else { "holder" };
            assert_eq!(
                json!([row["kind"], row["holders"][0]["role"], row["holders"][0]["tid"]]),
                json!([kind, role, row["pid"]]),
                "{name} of {libc:?}"
            );
        }
    }
}

#[test]
fn an_idle_thread_waits_for_no_lock() {
    let lab = tracing!();
    for libc in libcs(&lab) {
        let scene = format!("{} idle 4", libc.command);
        let check = || {
            let report = report(&lab);
            for (name, kind) in
                [("consumer", "condvar"), ("taker", "semaphore"), ("passer", "barrier")]
            {
                let kinds = kinds_awaited_by(&lab, &report, name);
                assert!(
                    kinds == [kind] || libc.is_musl && kinds == ["futex"],
                    "{name} of {libc:?}: {kinds:?}"
                );
            }
            assert_eq!(kinds_awaited_by(&lab, &report, "joiner"), ["join"], "{libc:?}");
            // A wait that passed for one on a rwlock would have the producer as its holder.
            let mut rows = report["rows"].as_array().unwrap().iter();
            assert!(rows.all(|row| row["kind"] != "rwlock"), "{libc:?}: {report:#}");
        };
        lab.run(&format!("ktrail record -e locks -- {scene}"));
        check();
        attach(&lab, "locks", &scene);
        check();
    }
}

#[test]
fn a_deadlock_through_a_join_is_found() {
    let lab = tracing!();
    for libc in libcs(&lab) {
        _ = fs::remove_file(lab.path("trace.ktr"));
        let mut agent =
            lab.spawn(&format!("ktrail record -e locks -- {} join-deadlock", libc.command));
        agent.expect("ready");
        wait_until(&format!("the deadlock shows under {libc:?}"), || {
            lab.attempt("ktrail report locks trace.ktr").out.contains("DEADLOCK")
        });
        agent.finish().ok();
        let deadlock = &report(&lab)["deadlocks"][0];
        assert_eq!(deadlock["tids"], json!([tid_of(&lab, "joiner"), tid_of(&lab, "victim")]));
        assert_eq!(deadlock["locks"][1], "checked");
    }
}

#[test]
fn why_finds_a_wait_for_each_lock_from_syscalls_alone() {
    let lab = tracing!();
    for libc in libcs(&lab) {
        lab.run(&format!("ktrail record -- {} contend", libc.command));
        // musl waits for a rwlock's writer exactly as it does for a semaphore.
        let written = (!libc.is_musl).then_some("written");
        for name in MUTEXES.into_iter().chain(["read_only"]).chain(written) {
            assert!(stalls_in_futex(&lab, name), "{name} of {libc:?}");
        }
    }
}

#[test]
fn why_takes_no_idle_wait_for_a_lock_from_syscalls_alone() {
    let lab = tracing!();
    for libc in libcs(&lab) {
        let check = |names: &[&str]| {
            names
                .iter()
                .for_each(|name| assert!(!stalls_in_futex(&lab, name), "{name} of {libc:?}"))
        };
        let scene = format!("{} idle 4", libc.command);
        lab.run(&format!("ktrail record -- {scene}"));
        check(&["consumer", "taker", "passer", "joiner"]);
        attach(&lab, "sched,syscalls", &scene);
        check(&["consumer", "taker", "passer"]);
        // musl's join is told from glibc's mutex by the `clone`, which this trace lacks.
        if !libc.is_musl {
            check(&["joiner"]);
        }
    }
}
