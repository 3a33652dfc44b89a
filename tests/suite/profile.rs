//! Profiles that need no compiler, and so run on every kernel.

use serde_json::Value;

use crate::{harness::*, sched};

/// The share of all samples that `field` has in the rows whose function contains `name`.
pub fn share(report: &Value, name: &str, field: &str) -> f64 {
    let rows = report["rows"].as_array().unwrap().iter();
    let rows = rows.filter(|row| row["function"].as_str().unwrap().contains(name));
    rows.map(|row| number(&row[field])).max().unwrap_or(0) as f64
        / number(&report["samples"]) as f64
}

#[test]
fn a_thread_that_was_already_asleep_or_stopped_has_its_stack() {
    let lab = tracing!();
    let server = lab.start_server();
    for state in ['S', 'T'] {
        server.wait_for_state(state);
        let report = lab.json(&format!("ktrail profile --json --wall -d 1s -p {}", server.pid()));
        // The main thread is one of two.
        let main = share(&report, "workload::main", "total");
        assert!((0.45..0.55).contains(&main) && report["cut"] == 0, "{report}");
        server.signal(rustix::process::Signal::STOP);
    }
}

#[test]
fn running_and_waiting_threads_have_whole_named_stacks() {
    let lab = tracing!();
    lab.run("ktrail record --buffer-size 8M -e syscalls,samples,stacks -- workload pipeline");
    let on_cpu = lab.json("ktrail report profile --json --comm slow-filter trace.ktr");
    assert!(
        share(&on_cpu, "workload::support::spin", "total") > 0.7 && number(&on_cpu["samples"]) > 10,
        "{on_cpu}"
    );
    let wall = lab.json("ktrail report profile --json --wall --comm sink trace.ktr");
    assert!(
        share(&wall, "pipe_read", "total") > 0.7 && share(&wall, "workload::main", "total") > 0.9,
        "{wall}"
    );
    // A sample may land in a probe, but no wait is in one.
    assert_eq!(share(&wall, "bpf_", "waiting_ns"), 0.0, "{wall}");
    let why = sched::why(&lab, "trace.ktr");
    let stacks = &why["stacks"];
    assert!(stacks[0]["functions"].to_string().contains("workload::support::wait"), "{stacks}");
    assert!(stacks[1]["comm"] == "slow-filter" && stacks[1]["state"] == "running", "{why}");
}
