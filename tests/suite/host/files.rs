//! `report files`, against known amounts of I/O and against strace.

use serde_json::Value;

use crate::harness::*;

#[track_caller]
fn row<'a>(report: &'a Value, start: &str) -> &'a Value {
    let rows = report["rows"].as_array().unwrap().iter();
    let mut rows = rows.filter(|row| {
        let file = row["file"].as_str().unwrap();
        file == start || !start.starts_with('/') && file.starts_with(start)
    });
    rows.next().unwrap_or_else(|| panic!("no row for {start} in {report}"))
}

fn client(ran: &Ran) -> String {
    let ports = &ran.reports("ports ")[0];
    format!("127.0.0.1:{}->127.0.0.1:{}", ports[0], ports[1])
}

#[test]
fn calls_errors_and_bytes_are_the_known_ones_and_straces() {
    let lab = tracing!();
    let ran = lab.record("workload known-io");
    let report = lab.json("ktrail report files --json trace.ktr");
    let path = |name| lab.path(name).display().to_string();
    let figures = |file: &str, names: [&str; 2]| names.map(|it| number(&row(&report, file)[it]));
    let bytes = |file: &str| figures(file, ["read_bytes", "written_bytes"]);
    assert_eq!((bytes(&path("data")), bytes(&path("copy"))), ([14_000, 7000], [0, 7000]));
    assert_eq!(figures(&path("missing"), ["calls", "errors"]), [5, 5]);
    assert_eq!(bytes(&client(&ran)), [33, 0]);
    let rows = report["rows"].as_array().unwrap();
    assert!(rows.iter().any(|row| row["kind"] == "pipe" && row["read_bytes"] == 300), "{report}");
    assert!(lab.run("ktrail top -b -i trace.ktr").out.contains(&path("data")));

    let other = Lab::new();
    other.run("strace -f -y -o calls workload known-io");
    for name in ["data", "copy"] {
        let annotation = format!("<{}>", other.path(name).display());
        let calls = other.read("calls").lines().filter(|line| line.contains(&annotation)).count();
        assert_eq!(row(&report, &path(name))["calls"], calls, "{name}");
    }
}

#[test]
fn waits_alone_give_the_blocked_time_and_say_what_they_lack() {
    let lab = tracing!();
    let client = client(&lab.run("ktrail record -e waits -- workload known-io"));
    let report = lab.json("ktrail report files --json trace.ktr");
    let socket = row(&report, &client);
    assert!(socket["calls"].is_null() && socket["bytes"].is_null(), "{socket}");
    assert!(number(&socket["blocked_ns"]) > 0 && socket["blocked_ns"] == socket["total_ns"]);
    assert!(lab.run("ktrail report files trace.ktr").out.contains("has no syscalls"));
    lab.attempt("ktrail report syscalls trace.ktr").failed(1, &["no syscalls", "report files"]);
    lab.attempt("ktrail dump --failed").failed(1, &["no syscalls"]);

    let threads = lab.json("ktrail report sched --json trace.ktr");
    let mut on_socket = 0;
    for thread in threads["rows"].as_array().unwrap() {
        let parts = thread["blocked_in"].as_array().unwrap().iter();
        assert_eq!(parts.clone().map(|it| number(&it["ns"])).sum::<u64>(), thread["blocked_ns"]);
        on_socket += parts
            .filter(|it| it["file"] == socket["file"])
            .map(|it| number(&it["ns"]))
            .sum::<u64>();
    }
    assert_eq!(on_socket, socket["blocked_ns"]);
    assert!(lab.run("ktrail report sched trace.ktr").out.contains(&format!(" on {client}")));
}
