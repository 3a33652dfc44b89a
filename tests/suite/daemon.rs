//! The flight recorder: triggers, snapshots and their folder.

use std::fs;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

pub const DAEMON: &str = "ktrail daemon --dir snaps --buffer-size 1M --aftermath 100ms";

/// Runs `script` in a shell, with its messages in `log`, and returns once the daemon is recording.
pub fn start_in(lab: &Lab, shell: &str, script: &str) -> Running {
    fs::write(lab.path("log"), "").unwrap();
    let daemon = lab.spawn(&format!("{shell} -c \"{script} 2>log\""));
    wait_for_log(lab, "keeping the last", 1);
    daemon
}

pub fn start(lab: &Lab, flags: &str) -> Running {
    start_in(lab, "sh", &format!("exec {DAEMON} {flags}"))
}

pub fn wait_for_log(lab: &Lab, words: &str, times: usize) {
    wait_until(words, || lab.read("log").matches(words).count() >= times);
}

/// Everything in the folder, oldest first.
pub fn files(lab: &Lab) -> Vec<String> {
    let entries = fs::read_dir(lab.path("snaps")).unwrap().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| format!("snaps/{}", entry.file_name().display())).collect();
    names.sort();
    names
}

/// Asks for a snapshot, and returns its path.
pub fn snapshot(lab: &Lab, daemon: &Running) -> String {
    let before = lab.read("log").matches("; wrote ").count();
    daemon.signal(Signal::USR1);
    wait_for_log(lab, "; wrote ", before + 1);
    lab.read("log").rsplit("; wrote ").next().unwrap().split(' ').next().unwrap().into()
}

/// What `why` says of the only snapshot, which is whole and becomes trace.ktr.
#[track_caller]
pub fn explain_the_only_snapshot(lab: &Lab) -> Value {
    let [only] = &files(lab)[..] else { panic!("{}", lab.read("log")) };
    fs::copy(lab.path(only), lab.path("trace.ktr")).unwrap();
    assert_eq!(lab.info()["complete"], true);
    lab.json("ktrail why --json trace.ktr")
}

#[test]
fn a_planted_stall_yields_one_snapshot_that_why_explains() {
    let lab = tracing!();
    let mut server = lab.spawn("workload planted-stall");
    server.expect("ready");
    server.wait_until_asleep();
    // The server idles in read. Each rule adds the events that it needs.
    let rules =
        "--trigger 'syscall:flock>200ms' --trigger 'syscall:%desc>300ms' --syscalls getppid";
    let daemon = start(&lab, &format!("-e syscalls {rules} -p {}", server.pid()));
    server.send("stall");
    wait_for_log(&lab, "; wrote ", 1);
    let waited = server.finish().reports("waited").remove(0);
    daemon.finish().ok();

    let why = explain_the_only_snapshot(&lab);
    assert_eq!((number(&why["tid"]), &why["comm"]), (waited[0], &"victim".into()));
    assert!(why["trigger"]["whole"] == true && why["trigger"]["tid"] == why["tid"], "{why}");
    assert!((waited[1] / 2..=waited[1]).contains(&number(&why["wall_ns"])), "{why}");
    assert_eq!([&why["causes"][0]["syscall"], &why["causes"][0]["by_comm"]], ["flock", "holder"]);
    assert_eq!(entries(&lab.events(), "getppid").count(), 77);
    for command in ["why", "info"] {
        let text = lab.run(&format!("ktrail {command} trace.ktr")).out;
        assert!(text.contains(&format!("victim {} was in flock for", waited[0])), "{text}");
    }
}

#[test]
fn contention_and_deadlock_fire_and_idle_waits_do_not() {
    // In the second case `lock>` is broken first, and gives way.
    let cases = [
        ("stall", "lock>100ms", "victim", "waited for mutex"),
        ("deadlock", "deadlock", "holder", "was deadlocked with victim"),
    ];
    for ((line, rule, comm, words), events) in
        cases.into_iter().flat_map(|it| [(it, ""), (it, "-e waits")])
    {
        let lab = tracing!();
        let rules = "--trigger 'lock>100ms' --trigger deadlock";
        let mut daemon = start(&lab, &format!("{events} {rules} -- workload planted-locks"));
        daemon.expect("ready");
        // By now the idle threads have waited past the threshold.
        for _ in 0..2 {
            fs::remove_file(lab.path(&snapshot(&lab, &daemon))).unwrap();
        }
        daemon.send(line);
        wait_for_log(&lab, "; wrote ", 3);
        daemon.finish().ok();
        let why = explain_the_only_snapshot(&lab);
        assert_eq!([&why["trigger"]["rule"], &why["comm"]], [rule, comm], "{why}");
        assert!(why["causes"][0]["lock"].as_str().unwrap().contains("MUTEXES"), "{why}");
        let log = lab.read("log");
        assert!(log.contains(words) && log.contains(&format!("1 wait broke {rule}")), "{log}");
    }
}

#[test]
fn a_rule_on_calls_keeps_to_waits_and_says_what_it_cannot_see() {
    let lab = tracing!();
    let mut daemon =
        start(&lab, "-e waits --trigger 'syscall:flock>200ms' -- workload planted-stall");
    daemon.expect("ready");
    daemon.send("stall");
    wait_for_log(&lab, "; wrote ", 1);
    daemon.finish().ok();
    let why = explain_the_only_snapshot(&lab);
    assert_eq!([&why["comm"], &why["trigger"]["doing"]], ["victim", "slept in flock"]);
    assert_eq!(of_kind(&lab.events(), "sys_enter").count(), 0);
    assert!(lab.read("log").contains("add syscalls to -e"));
}

#[test]
fn a_request_with_no_answer_fires_and_why_opens_at_it() {
    let lab = tracing!();
    let rule = "--trigger 'request:/none>100ms'";
    let daemon = start(
        &lab,
        &format!("-e waits {rule} --trigger 'request>1s' -- workload request-oddities"),
    );
    wait_for_log(&lab, "; wrote ", 1);
    daemon.finish().ok();
    let why = explain_the_only_snapshot(&lab);
    let trigger = &why["trigger"];
    assert!(trigger["rule"] == "request>1s" && trigger["whole"] == false, "{trigger}");
    assert_eq!(why["tid"], trigger["tid"]);
    assert_eq!(number(&why["wall_ns"]), number(&trigger["to_ns"]) - number(&trigger["from_ns"]));
    let log = lab.read("log");
    assert!(
        log.contains("3 waits broke request>1s") && log.contains("0 waits broke request:/none"),
        "{log}"
    );
}

#[test]
fn findings_lie_beside_their_snapshot_and_go_with_it() {
    let lab = tracing!();
    lab.run(&format!("{DAEMON} --findings -e waits --trigger request>10ms -- workload shop"));
    let [json, first] = &files(&lab)[..] else { panic!("{:?}", files(&lab)) };
    let found: Value = serde_json::from_str(&lab.read(json)).unwrap();
    let why = lab.json(&format!("ktrail why --json {first}"));
    assert_eq!(format!("snaps/{}", found["snapshot"].as_str().unwrap()), *first);
    assert!(
        found["work"] == "request" && found["host"] == lab.run("uname -n").out.trim(),
        "{found}"
    );
    assert!(["findings", "answer", "address", "trigger"].iter().all(|it| found[it] == why[it]));

    // The first snapshot now takes too much room. A file that only has the name is somebody's own.
    let (limit, own) = (lab.size(first), lab.read(json));
    for (contents, is_kept) in [("my notes", true), (&own, false)] {
        fs::copy(lab.path(first), lab.path("copy")).unwrap();
        fs::write(lab.path(json), contents).unwrap();
        let server = lab.start_server();
        let daemon = start(&lab, &format!("-e sched --max-size {limit}B -p {}", server.pid()));
        snapshot(&lab, &daemon);
        daemon.interrupt().ok();
        assert_eq!((lab.path(first).exists(), lab.path(json).exists()), (false, is_kept));
        fs::rename(lab.path("copy"), lab.path(first)).unwrap();
    }
}

#[test]
fn many_waits_for_a_cpu_yield_one_snapshot() {
    let lab = tracing!();
    lab.run(&format!("{DAEMON} --cooldown 1h --trigger runq>1ms -- workload one-cpu 400"));
    let why = explain_the_only_snapshot(&lab);
    assert!(number(&why["wall_ns"]) > 1_000_000 && why["trigger"]["rule"] == "runq>1ms", "{why}");
    assert!(
        why["causes"].as_array().unwrap().iter().all(|cause| cause["state"] == "runnable"),
        "{why}"
    );
}

#[test]
fn a_snapshot_has_lost_the_old_events_and_kept_the_names() {
    let lab = tracing!();
    let mut server = lab.start_server();
    let daemon = start(&lab, &format!("--window 300ms -p {}", server.pid()));
    server.request(100);
    wait_until("the calls have left the window", || {
        fs::rename(lab.path(&snapshot(&lab, &daemon)), lab.path("trace.ktr")).unwrap();
        entries(&lab.events(), "getppid").count() == 0
    });
    let info = lab.info();
    assert!(info["complete"] == true && info["trigger"]["rule"] == "SIGUSR1", "{info}");
    let dormant = &lab.json("ktrail report sched --json --comm dormant trace.ktr")["rows"][0];
    let why = lab.json(&format!("ktrail why --json --tid {} trace.ktr", dormant["tid"]));
    assert!(
        why["causes"][0]["syscall"] == "clock_nanosleep" && why["wall_ns"] == info["duration_ns"],
        "{why}"
    );
    daemon.signal(Signal::TERM);
    daemon.finish().ok();
}

#[test]
fn bad_flags_are_refused_before_the_command_runs() {
    let lab = tracing!();
    fs::write(lab.path("file"), "").unwrap();
    for (flags, code, word) in [
        ("--dir d --trigger runq", 2, "quote"),
        ("--dir d --listen example:80", 2, "IP:PORT"),
        ("--dir d --memory 4K", 2, "1M"),
        ("--dir file --buffer-size 1M", 125, "cannot write snapshots to file"),
    ] {
        lab.attempt(&format!("ktrail daemon {flags} -- touch ran")).failed(code, &[word]);
    }
    assert!(!lab.path("ran").exists());
}
