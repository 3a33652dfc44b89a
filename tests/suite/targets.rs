//! What `-p` finds, and `dump` on a live target.

use std::{collections::BTreeSet, fs, io::BufRead};

use serde_json::Value;

use crate::harness::*;

fn traced_processes(events: &[Value]) -> BTreeSet<u64> {
    let threads = of_kind(events, "thread").filter(|thread| thread["traced"] == true);
    threads.map(|thread| number(&thread["pid"])).collect()
}

/// The children of `pid`, by the kernel's account.
fn children(pid: u64) -> BTreeSet<u64> {
    let is_child = |id: &u64| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        status.contains(&format!("\nPPid:\t{pid}\n"))
    };
    let folders = fs::read_dir("/proc").unwrap().flatten();
    let ids = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
    ids.filter(is_child).collect()
}

#[test]
fn a_name_takes_in_every_descendant_while_they_fork() {
    let lab = tracing!();
    let name = format!("family-of-test-{}-with-a-long-name", std::process::id());
    std::os::unix::fs::symlink(built("workload"), lab.path(&name)).unwrap();
    let mut family = lab.spawn(&format!("./{name} family"));
    family.expect("ready");
    let root = u64::from(family.pid());
    let agent = lab.start_recording(&format!("-e sched -p {name}"));
    let child = *children(root).first().unwrap();
    let mut all = children(child);
    assert!(agent.interrupt().ok().err.contains(&format!("{name} is process {root}\n")));
    all.extend([root, child]);
    let traced = traced_processes(&lab.events());
    assert!(all.len() > 5 && all.is_subset(&traced), "{:?}", all.difference(&traced));
    assert_eq!(lab.info()["recording"]["target"]["pids"], serde_json::json!([root]));

    lab.run(&format!("ktrail record -e sched -d 50ms --no-children -p {root}"));
    assert_eq!(traced_processes(&lab.events()), [root].into());
    let typo = name.replace("family", "famliy");
    lab.attempt(&format!("ktrail why -p {typo}")).failed(1, &["no process is named", "family-of"]);
    family.finish();
}

#[test]
fn a_name_never_means_the_shell_that_started_ktrail() {
    let lab = tracing!();
    let name = format!("shell-{}", std::process::id());
    fs::write(
        lab.path("script"),
        format!("printf {name} >/proc/$$/comm; ktrail dump -p {name}; exit $?"),
    )
    .unwrap();
    lab.attempt("sh script").failed(1, &[&format!("no process is named {name}")]);
}

#[test]
#[ignore = "runs in the VM"]
fn descendants_with_lower_ids_than_their_parents_are_found_and_ktrail_is_not_one() {
    let lab = Lab::for_whole_system();
    let script = "echo $1 >/proc/sys/kernel/ns_last_pid; shift; \
        if [ $1 ]; then sh script $*; else ktrail record -d 200ms -p $(cat root); fi; exit $?";
    fs::write(lab.path("script"), script).unwrap();
    lab.run("sh -c 'echo $$ >root; sh script 30000 20000 10000; exit $?'");
    let traced = traced_processes(&lab.events());
    let thousands = BTreeSet::from_iter(traced.iter().map(|pid| pid / 1000));
    assert!(thousands.is_superset(&[20, 30].into()), "{traced:?}");
    assert!(!traced.contains(&number(&lab.info()["recording"]["agent_pid"])), "{traced:?}");
}

#[test]
fn a_live_dump_shows_a_blocked_call_and_passes_the_status_on() {
    let lab = tracing!();
    let mut dump = lab.spawn("ktrail dump -o trace.ktr -- dash -c 'read line; cd missing; exit 5'");
    // The command waits for its input until the dump has shown that it does.
    let mut lines = (&mut dump.output).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains(" read(0") && line.ends_with("<unfinished ...>")));
    dump.send("go on");
    let ran = dump.finish();
    assert!(ran.code == Some(5) && ran.out.contains("missing\""), "{}{}", ran.out, ran.err);

    let all = lab.run("ktrail dump").out;
    let failures = Vec::from_iter(all.lines().filter(|line| line.contains(") = -1 E")));
    assert!(failures.iter().any(|line| line.contains("missing\"")), "{all}");
    assert_eq!(Vec::from_iter(lab.run("ktrail dump --failed").out.lines()), failures);
}

#[test]
fn a_live_dump_of_failures_in_json_keeps_the_commands_output_apart() {
    let lab = tracing!();
    let ran = lab.run("ktrail dump --json --failed --syscalls %file -- workload known-io");
    assert!(ran.err.starts_with("ports "), "{}", ran.err);
    let calls = ran.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let calls = Vec::from_iter(calls);
    assert!(calls.iter().all(|call| call["errno"].is_string()), "{}", ran.out);
    assert_eq!(calls.iter().filter(|call| call["paths"][0] == "missing").count(), 5);
    assert!(!lab.path("trace.ktr").exists());
}
