//! Passwords and tokens in command lines stay out of traces and exports.

use crate::harness::*;

const SECRET: &str = "hunter2";
const ARGUMENTS: &str = "--password=hunter2 --api-token hunter2 postgres://app:hunter2@db \
                         AWS_SECRET_ACCESS_KEY=hunter2 'Authorization: Bearer hunter2' --jobs=4";

/// All that the trace holds, and an export that embeds its description.
fn contents(lab: &Lab) -> String {
    lab.run("ktrail export trace.ktr --format kmon --kmon-extended -o log");
    let log = String::from_utf8_lossy(&std::fs::read(lab.path("log")).unwrap()).into_owned();
    log + &lab.read("log.pids") + &lab.run("ktrail dump --json trace.ktr").out
}

#[test]
fn a_commands_secrets_are_masked_unless_they_are_asked_for() {
    let lab = tracing!();
    let command = format!(r#"sh -c 'test -e "$4"; echo "$@"' sh {ARGUMENTS}"#);
    let ran = lab.run(&format!("ktrail record --buffer-size 1M -- {command}"));
    assert_eq!(ran.out.matches(SECRET).count(), 5, "the command gets them as they were");
    assert!(ran.err.contains("masked 6 secrets") && ran.err.contains("by pattern"), "{}", ran.err);
    let held = contents(&lab);
    assert!(
        !held.contains(SECRET) && held.contains("--jobs=4") && held.contains("app:[masked]@db")
    );

    let ran = lab.run(&format!("ktrail record --buffer-size 1M --raw-args -- {command}"));
    assert!(!ran.err.contains("masked") && contents(&lab).contains("--password=hunter2"));
}

#[test]
fn the_secrets_of_a_running_process_are_masked() {
    let lab = tracing!();
    let mut server = lab.spawn(&format!("workload on-request {ARGUMENTS}"));
    server.expect("ready");
    let ran = lab.run(&format!("ktrail record --buffer-size 1M -d 50ms -p {}", server.pid()));
    let held = contents(&lab);
    assert!(ran.err.contains("masked 5 secrets") && !held.contains(SECRET), "{}", ran.err);
    assert!(held.contains("--jobs=4"));
}
