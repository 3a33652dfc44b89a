//! Uprobes on C and C++ programs, however they are linked and however they leave a call.

use std::fs;

use serde_json::json;

use crate::{
    harness::*,
    locks::{report, row},
};

fn compile(lab: &Lab, flags: &str) {
    fs::write(lab.path("abrupt.cc"), include_str!("../../workload/abrupt.cc")).unwrap();
    lab.run(&format!("g++ -O2 -o abrupt abrupt.cc {flags}"));
}

#[test]
fn cancellation_exceptions_and_seccomp_are_undisturbed() {
    let lab = tracing!();
    for (flags, command) in
        [("", "./abrupt"), ("", "sh -c './abrupt; exit $?'"), ("-static", "./abrupt")]
    {
        compile(&lab, flags);
        let (alone, traced) =
            (lab.attempt(command), lab.attempt(&format!("ktrail record -e pthread -- {command}")));
        assert_eq!((traced.code, &traced.out), (Some(42), &alone.out), "{}", traced.err);
        assert!(alone.out.contains("caught 7"));
        let report = report(&lab);
        assert_eq!(
            json!([row(&report, "counted")["acquired"], report["unprobed"]]),
            json!([100, []]),
            "{flags}"
        );
        assert_eq!(row(&report, "empty")["kind"], "semaphore");
    }
}

#[test]
fn what_cannot_be_probed_is_named() {
    let lab = tracing!();
    compile(&lab, "-static -s");
    lab.attempt("ktrail record -e pthread -- ./abrupt").failed(125, &["abrupt", "no symbols"]);
    let ran = lab.attempt("ktrail record -e pthread -- /usr/sbin/chroot . /abrupt");
    assert!(ran.code == Some(42) && ran.err.contains("NOT PROBED"), "{}", ran.err);
    assert_eq!(report(&lab)["unprobed"], json!(["/abrupt"]));
}

#[test]
fn a_process_in_another_root_is_probed_through_its_own_library() {
    let lab = tracing!();
    let source = "#include <pthread.h>\n#include <stdio.h>\npthread_mutex_t m;\n\
        int main() { puts(\"ready\"); fflush(stdout); getchar();\
        for (int i = 0; i < 50; i++) { pthread_mutex_lock(&m); pthread_mutex_unlock(&m); }\
        puts(\"done\"); fflush(stdout); getchar(); }";
    fs::write(lab.path("jailed.c"), source).unwrap();
    lab.run("gcc -O2 -o jailed jailed.c");
    lab.run("cp --parents /lib/x86_64-linux-gnu/libc.so.6 /lib64/ld-linux-x86-64.so.2 .");
    let mut jailed = lab.spawn("/usr/sbin/chroot . /jailed");
    jailed.expect("ready");
    let agent = lab.start_recording(&format!("-e pthread -p {}", jailed.pid()));
    jailed.send("");
    jailed.expect("done");
    wait_until("the lock is named", || {
        lab.attempt("ktrail report locks trace.ktr").out.contains("mutex  m")
    });
    agent.interrupt().ok();
    assert_eq!(row(&report(&lab), "m")["acquired"], 50);
}

#[test]
fn unusual_mutexes_signals_and_reused_memory_are_not_misread() {
    let lab = tracing!();
    fs::write(lab.path("tangles.c"), include_str!("../../workload/tangles.c")).unwrap();
    lab.run("gcc -O2 -o tangles tangles.c");
    for how in ["inheriting", "robust", "signalled"] {
        lab.run(&format!("ktrail record -e locks -- ./tangles {how}"));
        let report = report(&lab);
        assert_eq!(report["deadlocks"][0]["locks"], json!(["forks+0x28", "forks"]), "{how}");
        let rows = report["rows"].as_array().unwrap().iter();
        assert_eq!(
            rows.filter(|row| row["kind"] == "mutex" && row["internal"] == false).count(),
            2
        );
    }
    lab.run("ktrail record -e locks -- ./tangles reused");
    let rows = report(&lab)["rows"].as_array().unwrap().clone();
    let rows = rows.iter().filter(|row| row["name"] == "reused");
    let mut found = Vec::from_iter(rows.map(|row| json!([row["kind"], row["waits"]]).to_string()));
    found.sort();
    assert_eq!(found, [r#"["mutex",1]"#, r#"["semaphore",1]"#]);
}

#[test]
fn the_report_warns_of_gaps_only_if_lock_events_were_lost() {
    let lab = tracing!();
    let overflow = "kill -STOP $PPID; workload uncontended 10000; kill -CONT $PPID";
    for (script, loses) in [("workload uncontended 10", false), (overflow, true)] {
        lab.run(&format!("ktrail record -e pthread --buffer-size 256K -- sh -c '{script}'"));
        assert_eq!(number(&lab.info()["lost"]) > 0, loses);
        let report = lab.run("ktrail report locks trace.ktr").out;
        assert_eq!(report.contains("a deadlock may be missed"), loses, "{report}");
    }
}
