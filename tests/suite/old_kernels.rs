//! Kernels before 6.1. Debian has no 5.15, so these use 5.10 and a later kernel with 5.15's BTF.

use std::fs;

use crate::{facts, harness::*, sched};

/// The kernel's BTF without what 5.15 lacks. `sched_switch` gets the prototype of a tracepoint that
/// has three arguments, as it had.
fn as_in_5_15(lab: &Lab) -> String {
    let newer = [
        "ancestors",
        "btf_trace_contention_begin",
        "BPF_FUNC_get_func_ret",
        "throttled_clock_self_time",
    ];
    let start = facts::without(lab, &newer);
    let mut btf = fs::read(lab.path("substitute")).unwrap();
    let word = |at: usize| u32::from_ne_bytes(btf[at..at + 4].try_into().unwrap()) as usize;
    let strings = word(4) + word(16);
    let find = |within: &[u8], bytes: &[u8]| {
        within.windows(bytes.len()).position(|it| it == bytes).unwrap()
    };
    let [switch, exec] = ["sched_switch", "sched_process_exec"].map(|name| {
        const TYPEDEF: u32 = 8 << 24;
        let name = find(&btf[strings..], format!("\0btf_trace_{name}\0").as_bytes()) as u32 + 1;
        find(&btf, &[name, TYPEDEF].map(u32::to_ne_bytes).concat()) + 8
    });
    btf.copy_within(exec..exec + 4, switch);
    fs::write(lab.path("substitute"), btf).unwrap();
    start
}

#[test]
#[ignore = "runs in the VM"]
fn with_the_btf_of_5_15_switches_and_waits_are_still_exact() {
    let lab = tracing!();
    let start = as_in_5_15(&lab);
    let doctor = lab.run(&format!("{start} ktrail -v doctor"));
    assert!(
        doctor.out.contains("no contention_begin") && doctor.err.contains("switch_has_state: 0"),
        "{}",
        doctor.out
    );
    for events in ["sched,syscalls,stacks", "waits"] {
        let ran = lab.run(&format!(
            "{start} ktrail record --buffer-size 8M -e {events} -- workload one-cpu 300"
        ));
        let [tid, voluntary, ..] = ran.reports("sleeper")[0][..] else { panic!("{}", ran.out) };
        let rows = sched::rows(&lab, "trace.ktr");
        let row = rows.iter().find(|row| row["tid"] == tid).unwrap();
        assert!(number(&row["voluntary_switches"]).abs_diff(voluntary) <= 2, "{voluntary}: {row}");
        assert!(number(&row["sleeping_ns"]) > 10 * number(&row["uninterruptible_ns"]), "{row}");
    }
}

/// The message is about the helper only if every member that the probes require was found.
#[test]
#[ignore = "needs Linux 5.10"]
fn an_older_kernel_has_every_required_member_and_is_refused_for_a_helper() {
    let lab = tracing!();
    let words = ["lacks the BPF helper bpf_task_pt_regs", "5.15"];
    lab.attempt("ktrail record -- true").failed(125, &words);
    let doctor = lab.attempt("ktrail doctor");
    assert!(
        doctor.code == Some(1) && words.iter().all(|it| doctor.out.contains(it)),
        "{}",
        doctor.out
    );
}
