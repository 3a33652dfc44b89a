//! `why` names a planted cause on each kind of machine. `cargo xtask score` plants many more on one.

use std::fs;

use crate::harness::*;

#[track_caller]
fn assert_first_finding(lab: &Lab, target: &str, kind: &str, words: &[&str]) {
    let why = lab.json(&format!("ktrail why --json -o trace.ktr {target}"));
    let answer = why["answer"].to_string();
    assert!(
        why["findings"][0]["kind"] == kind && words.iter().all(|it| answer.contains(it)),
        "{answer}\n{}\n{}",
        lab.run("ktrail info trace.ktr").out,
        lab.run("ktrail report profile trace.ktr").out
    );
}

#[test]
#[ignore = "runs in the VM"]
fn a_lock_is_named_with_its_holder() {
    let words = ["MUTEXES", "thread holder", "asleep"];
    assert_first_finding(&tracing!(), "-- workload behind-a-sleeper", "lock", &words);
}

#[test]
#[ignore = "runs in the VM"]
fn a_sync_is_named_with_its_file() {
    assert_first_finding(
        &tracing!(),
        "-- workload sync-each-write /disk/ledger",
        "sync",
        &["/disk/ledger"],
    );
}

#[test]
#[ignore = "runs in the VM"]
fn a_python_function_is_named_with_its_line() {
    let lab = tracing!();
    let script = "import time
def reprice_basket():
    for _ in range(100_000): pass
print('ready', flush=True)
while time.thread_time() < 300: reprice_basket()";
    fs::write(lab.path("shop.py"), script).unwrap();
    // In an emulator, the interpreter's start would be the answer.
    let mut python = lab.spawn("python3 -S shop.py");
    python.expect("ready");
    assert_first_finding(
        &lab,
        &format!("-d 3s -p {}", python.pid()),
        "compute",
        &["reprice_basket (shop.py:3)"],
    );
}
