//! What descriptors refer to, against the kernel's own answers.

use std::io::BufRead;

use serde_json::Value;

use crate::harness::*;

/// Each resource that the workload showed, and what it printed of it.
fn shown(lab: &Lab, printed: &str) -> Vec<(Value, String)> {
    let events = lab.run("ktrail dump --json --syscalls flistxattr trace.ktr").out;
    let events = Vec::from_iter(events.lines().map(|line| serde_json::from_str(line).unwrap()));
    let resources = Vec::from_iter(entries(&events, "flistxattr").map(|it| it["resource"].clone()));
    let truths = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("truth ")));
    assert_eq!(resources.len(), truths.len());
    resources.into_iter().zip(truths.into_iter().map(String::from)).collect()
}

fn after(word: &str, value: &Value) -> String {
    value.as_str().map(|text| format!("{word}{text}")).unwrap_or_default()
}

#[test]
fn every_descriptor_has_the_name_that_the_kernel_gives_it() {
    let lab = tracing!();
    // On the host there are more names than the probes' cache holds.
    let churn = if in_vm() { 300 } else { 40_000 };
    let ran = lab.run(&format!(
        "ktrail record --buffer-size 32M --syscalls flistxattr -- workload descriptors {churn}"
    ));
    let shown = shown(&lab, &ran.out);
    assert!(shown.len() > churn + 30);
    for (resource, truth) in shown {
        let name = match resource["kind"].as_str() {
            Some("pipe") if resource["name"].is_null() => format!("pipe:[{}]", resource["inode"]),
            _ => after("", &resource["name"]),
        };
        let found = name + &after("->", &resource["remote"]) + &after(" ", &resource["role"]);
        match truth.strip_prefix("cut ") {
            Some(whole) => {
                let kept = found.strip_prefix("...").filter(|kept| kept.len() > 250);
                assert!(kept.is_some_and(|kept| whole.ends_with(kept)), "{found}");
            }
            None => assert_eq!(found, truth),
        }
    }
}

#[test]
fn the_other_end_is_named_whether_it_is_old_or_brief() {
    let lab = tracing!();
    let mut workload = lab.spawn("workload peers");
    workload.expect("ready");
    let agent = lab.start_recording(&format!("--no-children -p {}", workload.pid()));
    workload.send("go");
    let mut printed = String::new();
    while !printed.ends_with("nobody\n") {
        assert!(workload.output.read_line(&mut printed).unwrap() > 0, "{printed}");
    }
    agent.interrupt().ok();
    let shown = shown(&lab, &printed);
    assert_eq!(shown.len(), 10);
    for (resource, truth) in shown {
        let peer = resource
            .get("peer")
            .map(|peer| format!("{} {}", after("", &peer["comm"]), peer["pid"]));
        assert_eq!(
            peer.unwrap_or("nobody".into()) + &after(" ", &resource["role"]),
            truth,
            "{resource}"
        );
    }
}

#[test]
fn dump_shows_addresses_and_who_sent_a_signal() {
    let lab = tracing!();
    let [listener, client, datagrams, child] =
        lab.record("workload addresses").reports("facts")[0][..]
    else {
        panic!()
    };
    let dump = lab.run("ktrail dump trace.ktr").out;
    for parts in [
        &["bind(3<socket:[", "{127.0.0.1:0}, 16) = 0"][..],
        &["connect(", &format!("{{127.0.0.1:{listener}}}, 16) = 0")],
        &[
            &format!("accept4(3<127.0.0.1:{listener}>, {{127.0.0.1:{client}}}"),
            &format!("= 5<127.0.0.1:{listener}->127.0.0.1:{client}"),
        ],
        &["connect(", &format!("{{127.0.0.1:{client}}}, 16) = -1 ECONNREFUSED")],
        &["sendto(", &format!("{{127.0.0.1:{datagrams}}}, 16) = 7")],
        &[&format!("signal SIGUSR1 from sender {child}")],
        &["signal SIGALRM from the kernel"],
    ] {
        assert!(
            dump.lines().any(|line| parts.iter().all(|part| line.contains(part))),
            "{parts:?} in\n{dump}"
        );
    }
    assert!(!dump.contains("payload"));
}

#[test]
fn a_wait_on_a_relative_path_names_the_absolute_one() {
    let lab = tracing!();
    lab.run("mkdir here");
    lab.run("mkfifo fifo");
    let path = lab.path("fifo").canonicalize().unwrap();
    for events in ["sched,syscalls", "waits"] {
        let script = "(sleep 0.3; : > fifo) & cd here; : < ../fifo";
        lab.run(&format!("ktrail record -e {events} -o {events}.ktr -- dash -c '{script}'"));
        let causes = &lab.json(&format!("ktrail why --json {events}.ktr"))["causes"];
        let is_named =
            |cause: &Value| cause["syscall"] == "openat" && cause["file"].as_str() == path.to_str();
        assert!(causes.as_array().unwrap().iter().any(is_named), "{events}: {causes}");
    }
}
