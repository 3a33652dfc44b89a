//! How `why` and `dump` tell a file from a target, and `report files` on an early trace.

use std::fs;

use ktrail_tests::Lab;

use super::{VERSION_1, json, text};

#[test]
fn with_a_file_pid_is_a_filter_wherever_it_stands() {
    let lab = Lab::new();
    lab.attempt("ktrail why").failed(2, &["no trace.ktr", "-- COMMAND"]);
    ["trace.ktr", "copy"].iter().for_each(|name| fs::write(lab.path(name), VERSION_1).unwrap());
    let pid = &json("info --json -")["busiest"][0]["pid"];
    for command in ["why", "dump"] {
        let filtered = text(&format!("{command} - --pid {pid}"));
        assert_eq!(text(&format!("{command} --pid {pid} -")), filtered);
        for words in [format!("--pid {pid} trace.ktr"), format!("-p {pid} {pid} copy")] {
            assert_eq!(lab.run(&format!("ktrail {command} {words}")).out, filtered);
        }
        assert_eq!(lab.run(&format!("ktrail {command}")).out, text(&format!("{command} -")));
        let attempt = |words| lab.attempt(&format!("ktrail {command} {words}"));
        attempt("-p 1 gone.ktr").failed(1, &["cannot open gone.ktr"]);
        attempt("-p nginx trace.ktr").failed(2, &["--comm takes names"]);
        attempt("trace.ktr -- true").failed(2, &["not both"]);
        attempt("-d 1s").failed(2, &["need a target"]);
        attempt("-o - -- true").failed(2, &["-o must name a file"]);
    }
    assert_ne!(text(&format!("dump --pid {pid} -")), text("dump -"));
    lab.attempt("ktrail dump -e all copy").failed(2, &["need a target"]);
}

#[test]
fn a_glob_keeps_the_names_that_it_matches() {
    assert_eq!(text("dump --comm s[l]e?* -"), text("dump --comm sleep -"));
}

#[test]
fn the_files_of_a_version_1_trace_have_all_its_bytes() {
    let sum = |report: &str| -> u64 {
        let report = json(&format!("report {report} --json -"));
        report["rows"].as_array().unwrap().iter().filter_map(|row| row["bytes"].as_u64()).sum()
    };
    assert!(sum("files") > 0 && sum("files") == sum("syscalls"));
    assert!(text("report files -").contains("only the files that it saw opened"));
}
