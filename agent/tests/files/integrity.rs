//! Every result and export says how far its trace can be trusted.

use std::fs;

use flate2::read::GzDecoder;
use serde_json::Value;

use super::{VERSION_1, VERSION_1_ALL, ktrail};

const RESULTS: [&str; 7] = [
    "report files",
    "why",
    "report syscalls",
    "report sched",
    "report processes",
    "report profile",
    "report locks",
];

/// The part of the fixture before its first gap.
fn cut() -> &'static [u8] {
    let cut = &VERSION_1_ALL[..VERSION_1_ALL.len() / 8];
    assert!(!text("dump -", cut).contains("LOST"));
    cut
}

fn output(words: &str, trace: &[u8]) -> Vec<u8> {
    let output = ktrail(words, trace);
    assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn text(words: &str, trace: &[u8]) -> String {
    String::from_utf8(output(words, trace)).unwrap()
}

fn json(words: &str, trace: &[u8]) -> Value {
    serde_json::from_slice(&output(&format!("{words} --json -"), trace)).unwrap()
}

fn kmon_log(flags: &str, trace: &[u8]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    output(&format!("export - --format kmon{flags} -o {}", log.display()), trace);
    fs::read(log).unwrap()
}

#[test]
fn no_result_of_a_cut_trace_says_that_nothing_was_lost() {
    for command in RESULTS {
        let (text, json) = (text(&format!("{command} -"), cut()), json(command, cut()));
        assert!(text.contains("INCOMPLETE") && !text.contains("No events were lost"), "{text}");
        assert!(json["complete"] == false && json.get("lost") == Some(&Value::Null), "{command}");
    }
}

#[test]
fn a_replay_in_top_says_that_its_trace_is_cut() {
    assert!(String::from_utf8(ktrail("top -b -i -", cut()).stderr).unwrap().contains("INCOMPLETE"));
}

#[test]
fn every_result_of_a_whole_trace_has_the_same_integrity() {
    let info = json("info", VERSION_1_ALL);
    assert!(info["complete"] == true && info["lost"] == 10_419);
    for result in RESULTS.map(|command| json(command, VERSION_1_ALL)) {
        for field in "complete lost lost_by_kind unreported_switches unreported_wakeups".split(' ')
        {
            assert!(!info[field].is_null() && result[field] == info[field], "{field}");
        }
    }
}

#[test]
fn every_export_of_a_cut_trace_says_so() {
    let formats = "kmon ktop ti-perf perfetto ozone gmon pprof folded flamegraph parquet ptt paje";
    for format in formats.split(' ') {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("export");
        let output = ktrail(&format!("export - --format {format} -o {}", path.display()), cut());
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && said.contains("INCOMPLETE"), "{format}: {said}");
        let mut held = fs::read(&path).unwrap_or_default();
        if format == "pprof" {
            std::io::copy(&mut GzDecoder::new(&std::mem::take(&mut held)[..]), &mut held).unwrap();
        }
        if format == "ptt" {
            let said = ktrail("legacy ptt-view -", &held).stderr;
            assert!(String::from_utf8(said).unwrap().contains("INCOMPLETE"));
        }
        if ["perfetto", "pprof", "flamegraph", "paje"].contains(&format) {
            let held = String::from_utf8_lossy(&held);
            assert!(held.contains("INCOMPLETE") && !held.contains("were lost"), "{format}");
        }
    }
}

#[test]
fn an_extended_kmon_log_is_no_better_than_its_source() {
    let mut damaged = VERSION_1.to_vec();
    damaged[VERSION_1.len() / 2] ^= 1;
    let plain = kmon_log("", VERSION_1);
    for source in [VERSION_1, cut(), &damaged, &plain] {
        let (before, after) =
            (json("info", source), json("info", &kmon_log(" --kmon-extended", source)));
        assert_eq!([&after["complete"], &after["lost"]], [&before["complete"], &before["lost"]]);
    }
}

#[test]
fn what_a_plain_kmon_log_cannot_tell_is_unknown() {
    let log = kmon_log("", VERSION_1);
    for command in ["info", "why", "report sched", "report processes"] {
        assert_eq!(json(command, &log).get("lost"), Some(&Value::Null), "{command}");
    }
    for field in ["migrations", "throttled_ns", "sleeping_ns", "uninterruptible_ns", "iowait_ns"] {
        assert_eq!(json("report sched", &log)["rows"][0].get(field), Some(&Value::Null), "{field}");
        assert!(json("report sched", VERSION_1)["rows"][0][field].is_u64());
    }
    let top = text("top -b -i -", &log);
    assert!(top.contains("loss unknown") && !top.contains("migrations"), "{top}");
}

/// The workload's parent waited for it before it started process 179, and its exit was lost.
#[test]
fn a_process_whose_exit_was_lost_is_not_timed_past_the_gap() {
    let processes = json("report processes", VERSION_1_ALL);
    let threads = json("report sched", VERSION_1_ALL);
    let row = |report: &Value, pid: u32| {
        report["rows"].as_array().unwrap().iter().find(|row| row["pid"] == pid).unwrap().clone()
    };
    let (lost, next) = (row(&processes, 176), row(&processes, 179));
    let ns = |value: &Value| value.as_u64().unwrap();
    assert!(ns(&lost["start_ns"]) + ns(&lost["duration_ns"]) < ns(&next["start_ns"]), "{lost}");
    assert!(lost["lower_bound"] == true && lost["cpu_lower_bound"] == true);
    assert_eq!(row(&threads, 176)["wall_ns"], lost["duration_ns"]);
}
