//! What is dead leaves the daemon's memory, its snapshots and the parts of a rotated recording.

use std::fs;

use serde_json::Value;

use crate::{daemon::*, harness::*};

pub fn start_workload(lab: &Lab) -> Running {
    let mut workload = lab.spawn("workload ever-new");
    workload.expect("ready");
    workload
}

pub fn make(workload: &mut Running, what: &str) {
    workload.send(what);
    workload.expect("done");
}

/// The events of the file, which becomes trace.ktr.
pub fn events_of(lab: &Lab, file: &str) -> Vec<Value> {
    fs::rename(lab.path(file), lab.path("trace.ktr")).unwrap();
    lab.events()
}

/// Returns how many of the stacks are the workload's sleeps.
#[track_caller]
pub fn assert_stacks_are_named(events: &[Value]) -> usize {
    let stacks: Vec<_> = of_kind(events, "off_cpu").map(|it| it["functions"].to_string()).collect();
    assert!(stacks.iter().all(|stack| stack != "[]"));
    let sleeps = Vec::from_iter(stacks.iter().filter(|stack| stack.contains("clock_nanosleep")));
    for stack in &sleeps {
        assert_eq!(stack.matches("descend").count(), 33, "{stack}");
    }
    sleeps.len()
}

/// The definitions of one kind in trace.ktr.
fn defined(lab: &Lab, kind: &str) -> u64 {
    lab.info()["events_by_kind"][kind].as_u64().unwrap_or(0)
}

#[test]
fn dead_stacks_programs_and_cgroups_leave_the_snapshots() {
    let lab = tracing!();
    let mut workload = start_workload(&lab);
    let daemon = start(&lab, &format!("-e stacks --window 300ms -p {}", workload.pid()));
    ["stacks 500", "programs 10", "cgroups 20"].iter().for_each(|it| make(&mut workload, it));
    wait_until("the window has moved on", || {
        of_kind(&events_of(&lab, &snapshot(&lab, &daemon)), "switch").next().is_none()
    });
    let cgroups = Vec::from_iter(of_kind(&lab.events(), "cgroup").map(|it| it["path"].to_string()));
    assert!(cgroups.iter().all(|path| !path.contains("ever-new")), "{cgroups:?}");
    // What is left is the stack in which the workload waits, in itself, the C library and the kernel.
    let [stacks, locations, objects] = ["stack", "location", "object"].map(|it| defined(&lab, it));
    assert!(stacks == 1 && locations < 64 && objects <= 3, "{stacks}, {locations}, {objects}");

    // What was forgotten is defined again when it is next used.
    wait_until("a snapshot has sleeps and cgroups", || {
        ["cgroups 1", "stacks 20"].iter().for_each(|it| make(&mut workload, it));
        let events = events_of(&lab, &snapshot(&lab, &daemon));
        assert!(of_kind(&events, "thread").all(|thread| thread["cgroup"].is_string()));
        assert_stacks_are_named(&events) > 0
    });
}

#[test]
fn a_rotated_part_defines_the_stacks_that_it_uses_and_no_others() {
    let lab = tracing!();
    let mut workload = start_workload(&lab);
    let flags = format!("-e stacks --rotate-time 200ms -p {}", workload.pid());
    let agent = lab.spawn(&format!("ktrail record {flags}"));
    let part = |number: u32| format!("trace.{number:04}.ktr");
    wait_until("the first part begins", || lab.size(&part(1)) > 0);
    wait_until("there are several parts", || {
        make(&mut workload, "stacks 200");
        lab.size(&part(4)) > 0
    });
    // After a signal, stacks that take long to name would be dropped.
    make(&mut workload, "stacks 200");
    workload.finish().ok();
    agent.finish().ok();
    let mut sleeps = 0;
    for part in (2..).map(part).take_while(|part| lab.size(part) > 0) {
        let events = events_of(&lab, &part);
        sleeps += assert_stacks_are_named(&events);
        // The thread brings two from the part before, and a part may end between a definition and its use.
        let (defined, used) = (defined(&lab, "stack"), of_kind(&events, "off_cpu").count() as u64);
        assert!(defined <= used + 3, "{defined} for {used}");
    }
    assert!(sleeps > 0);
}
