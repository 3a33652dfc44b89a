//! The commands that read files, on fixtures and made-up logs. These need no root.

mod agreement;
mod architectures;
mod integrity;
mod legacy;
mod outputs;
mod sources;
mod unknown_values;
mod values;
mod version_2;

use std::{
    fs,
    io::Write,
    process::{Command, Output, Stdio},
};

use flate2::read::GzDecoder;
use serde_json::Value;

const VERSION_1: &[u8] = include_bytes!("../fixtures/version-1.ktr");
/// It has every type of event, and gaps. It was recorded in a VM.
const VERSION_1_ALL: &[u8] = include_bytes!("../fixtures/version-1-all.ktr");

/// Runs ktrail with `input` on its standard input.
fn ktrail(words: &str, input: &[u8]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ktrail"));
    command.args(words.split(' ')).env("TZ", "UTC");
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    let (mut pipe, input) = (child.stdin.take().unwrap(), input.to_vec());
    std::thread::spawn(move || pipe.write_all(&input));
    child.wait_with_output().unwrap()
}

fn text(words: &str) -> String {
    let output = ktrail(words, VERSION_1);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn json(words: &str) -> Value {
    serde_json::from_str(&text(words)).unwrap()
}

/// Later releases may add fields, but must keep each of these.
#[track_caller]
fn assert_same_events(trace: &[u8], expected: &str) {
    let found = String::from_utf8(ktrail("dump --json -", trace).stdout).unwrap();
    assert_eq!(found.lines().count(), expected.lines().count());
    for (expected, found) in expected.lines().zip(found.lines()) {
        let [expected, found] =
            [expected, found].map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert!(keeps(&found, &expected), "{found}");
    }
}

fn keeps(found: &Value, expected: &Value) -> bool {
    match expected.as_object() {
        Some(members) => members.iter().all(|(key, value)| keeps(&found[key], value)),
        None => found == expected,
    }
}

#[test]
fn a_version_1_trace_gives_every_type_of_event_as_it_always_has() {
    let events = GzDecoder::new(&include_bytes!("../fixtures/version-1-all.jsonl.gz")[..]);
    assert_same_events(VERSION_1_ALL, &std::io::read_to_string(events).unwrap());
    let info: Value =
        serde_json::from_slice(&ktrail("info --json -", VERSION_1_ALL).stdout).unwrap();
    assert_eq!(info["events_by_kind"].as_object().unwrap().len(), 32);
    assert!(info["version"] == 1 && info["complete"] == true && info["lost"] == 10_419, "{info}");
}

#[test]
fn a_version_1_trace_gives_the_events_that_it_always_has() {
    assert_same_events(VERSION_1, include_str!("../fixtures/version-1.jsonl"));
    let info = json("info --json -");
    assert!(info["version"] == 1 && info["complete"] == true && info["lost"] == 0, "{info}");
}

#[test]
fn a_wall_clock_time_selects_what_its_offset_does() {
    let start = json("info --json -")["recording"]["wall_start_ns"].as_u64().unwrap();
    let half = json("info --json -")["duration_ns"].as_u64().unwrap() / 2;
    let middle = jiff::Timestamp::from_nanosecond((start + half).into()).unwrap();
    let later = text(&format!("dump --json --from {half}ns -"));
    assert!(!later.is_empty() && later.len() < text("dump --json -").len());
    for time in [middle.to_string(), middle.strftime("%H:%M:%S%.9f").to_string()] {
        assert_eq!(text(&format!("dump --json --from {time} -")), later);
    }
    let first = text(&format!("dump --wall-clock --from {half}ns -"));
    assert!(first[..15] >= middle.strftime("%H:%M:%S%.6f").to_string()[..], "{first}");
}

#[test]
fn a_cut_trace_gives_a_warning_and_status_0() {
    let output = ktrail("info --json -", &VERSION_1[..VERSION_1.len() - 10]);
    let info: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        (&info["complete"], &info["events"]),
        (&false.into(), &json("info --json -")["events"])
    );
    assert!(
        output.status.success() && String::from_utf8(output.stderr).unwrap().contains("cut short")
    );
}

#[test]
fn what_is_no_trace_gets_one_line() {
    let program = fs::read("/bin/sh").unwrap();
    let cases: [(&str, &[u8], &str); 6] = [
        ("info -", b"", "empty"),
        ("dump -", b"interval,tid,calls\n1,2,3\n", "not a trace"),
        ("info -", &program, "not a trace"),
        ("info /dev/zero", b"", "not a trace"),
        ("info /", b"", "directory"),
        ("info /no/such", b"", "No such file"),
    ];
    for (words, input, cause) in cases {
        let output = ktrail(words, input);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1)
                && message.lines().count() == 1
                && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let trace = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1.ktr");
    for words in ["dump", "info --json", "report syscalls", "top -i"] {
        let closed = std::io::pipe().unwrap().1;
        let mut command = Command::new(env!("CARGO_BIN_EXE_ktrail"));
        let output = command.args(words.split(' ')).arg(trace).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{words}: {output:?}");
    }
}

#[test]
fn a_window_has_the_part_of_a_call_that_lies_in_it() {
    let slowest = &json("report syscalls --json --syscalls clock_nanosleep -")["slowest"][0];
    let start = json("info --json -")["recording"]["start_ns"].as_u64().unwrap();
    let from = slowest["ts_ns"].as_u64().unwrap() - start + 1000;
    let words = format!("report syscalls --json --from {from}ns --to {}ns -", from + 5_000_000);
    let report = json(&words);
    let row = report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["syscall"] == "clock_nanosleep")
        .unwrap();
    assert!(
        row["total_ns"] == 5_000_000 && row["lower_bound"] == true && row["calls"] == 1,
        "{row}"
    );
}
