//! A recording, replayed by the successor of TI's reader.

use std::fs;

use crate::harness::*;

#[test]
fn fifty_writes_a_second_are_fifty_frames() {
    let lab = tracing!();
    let ran = lab.record("workload paced-writes 50 150");
    let export = lab.run("ktrail export trace.ktr --format ti-perf -o logs");
    assert!(export.err.contains(" in 1 log ") && export.err.contains("paths ("), "{}", export.err);
    fs::write(lab.path("perf.ini"), "realtime = 1\nrt_debug = 4\n").unwrap();
    let replay = lab.run("sh -c 'ktrail legacy perf-reader logs/*'");
    assert!(replay.out.matches(",syscall,1,write\n").count() >= 300);
    let summary = replay.err.lines().last().unwrap();
    let (stream, figures) = summary.split_once("+ frames[0xBEEFED] to LLMM: ").unwrap();
    let rate: f64 = figures.split(' ').next().unwrap().parse().unwrap();
    // The workload's own clock says what it achieved, which on an idle machine is 50.
    let achieved = 150e9 / ran.reports("ns")[0][0] as f64;
    assert!(
        stream.ends_with(" 150") && (rate / achieved - 1.0).abs() < 0.05,
        "{summary}; {achieved}"
    );
}
