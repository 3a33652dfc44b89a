//! Requests and hold-ups, against what the clients and the kernel count themselves.

use std::io::BufRead;

use serde_json::Value;

use crate::harness::*;

pub fn report(lab: &Lab) -> Value {
    let report = lab.json("ktrail report requests --json trace.ktr");
    assert_eq!(report["lost"], 0);
    report
}

/// The rows of `list` that have this role, and an address that ends like that.
pub fn rows<'a>(report: &'a Value, list: &str, role: &str, address: &str) -> Vec<&'a Value> {
    let is_it =
        |row: &&Value| row["role"] == role && row["address"].as_str().unwrap().ends_with(address);
    report[list].as_array().unwrap().iter().filter(is_it).collect()
}

#[track_caller]
pub fn row<'a>(report: &'a Value, role: &str, address: &str) -> &'a Value {
    let [row] = rows(report, "rows", role, address)[..] else {
        panic!("{role} {address}: {report:#}")
    };
    row
}

/// A scene's address, and the numbers that it printed.
pub fn scene(ran: &Ran, name: &str) -> (String, Vec<u64>) {
    let line = &ran.reports(&format!("{name} "))[0];
    (if line[0] == 0 { format!("{name}.sock") } else { format!(":{}", line[0]) }, line[1..].into())
}

/// The scene's row has its client's count and, within 5% or 0.1 ms, its median. The
/// client's own waits for a CPU may or may not overlap a request, so its times are ranges. An
/// emulated machine takes milliseconds to wake it.
#[track_caller]
pub fn assert_agrees(report: &Value, role: &str, ran: &Ran, name: &str) {
    let ((address, mut most), (_, mut least)) =
        (scene(ran, name), scene(ran, &format!("{name}-least")));
    let row = row(report, role, &address);
    assert_eq!((&row["requests"], &row["open"]), (&most.len().into(), &0.into()), "{row}");
    most.sort_unstable();
    least.sort_unstable();
    let tolerance = |ns: u64| if in_vm() { ns / 2 } else { (ns / 20).max(100_000) };
    let (median, last) = (most.len().div_ceil(2) - 1, most.len() - 1);
    let range = least[median].saturating_sub(tolerance(least[median]))
        ..=most[median] + tolerance(most[median]);
    assert!(range.contains(&number(&row["p50_ns"])), "{row} {least:?} {most:?}");
    assert!(number(&row["max_ns"]) <= most[last] + tolerance(most[last]), "{row} {most:?}");
}

/// Its connections are older than the trace.
fn record_shapes(lab: &Lab, events: &str) -> Ran {
    let mut shapes = lab.spawn("workload request-shapes");
    shapes.expect("ready");
    let agent = lab.start_recording(&format!("-e {events} -p {}", shapes.pid()));
    shapes.send("go");
    let ran = shapes.finish().ok();
    agent.finish().ok();
    ran
}

#[test]
pub fn requests_of_each_shape_agree_with_their_client() {
    let lab = tracing!();
    let (ran, report) = (record_shapes(&lab, "sockets"), report(&lab));
    assert_eq!(report["rows"].as_array().unwrap().len(), 10, "{report:#}");
    for name in ["unix", "forks", "parts", "threads", "loop"] {
        ["server", "client"].iter().for_each(|role| assert_agrees(&report, role, &ran, name));
    }
    let text = lab.run("ktrail report requests trace.ktr").out;
    let flags = text[text.find("--tid").unwrap()..].split_whitespace().take(6);
    let why = lab.json(&format!("ktrail why --json {} trace.ktr", Vec::from_iter(flags).join(" ")));
    let slowest = &report["slowest"][0];
    assert!(
        number(&why["wall_ns"]).abs_diff(number(&slowest["duration_ns"])) < 2000,
        "{why} {slowest}"
    );
}

#[test]
fn syscalls_give_the_same_counts_and_other_traces_say_what_to_record() {
    let lab = tracing!();
    let (ran, report) = (record_shapes(&lab, "sched,syscalls"), report(&lab));
    for name in ["unix", "forks", "parts", "threads", "loop"] {
        let (address, times) = scene(&ran, name);
        assert_agrees(&report, "client", &ran, name);
        assert_eq!(row(&report, "server", &address)["requests"], times.len(), "{name}");
    }
    lab.run("ktrail record -e waits -- true");
    lab.attempt("ktrail report requests trace.ktr").failed(1, &["-e sockets"]);
}

#[test]
fn overlaps_are_not_timed_and_a_hung_server_has_open_requests() {
    let lab = tracing!();
    let mut agent = lab.spawn("ktrail record -e sockets -- workload request-oddities");
    let lines = (&mut agent.output).lines().map(Result::unwrap).take_while(|line| line != "hung");
    let ran = Ran { code: None, out: Vec::from_iter(lines).join("\n"), err: String::new() };
    let is_open = |report: &Value, address: &str| {
        rows(report, "rows", "server", address)
            .first()
            .is_some_and(|row| row["open"] == 1 && row["lower_bound"] == true)
    };
    let hung = [scene(&ran, "unread").0, scene(&ran, "unaccepted").0, "hung.sock".into()];
    // What has been written so far opens as a trace that is cut.
    let mut report = Value::Null;
    wait_until("the census has found each", || {
        report = serde_json::from_str(&lab.attempt("ktrail report requests --json trace.ktr").out)
            .unwrap_or_default();
        !report.is_null() && hung.iter().all(|address| is_open(&report, address))
    });
    agent.finish().ok();
    for role in ["server", "client"] {
        for name in ["pipelined", "stream"] {
            let row = row(&report, role, &scene(&ran, name).0);
            assert!(row["overlap"] == name && row["p50_ns"].is_null(), "{row}");
        }
        assert_eq!(rows(&report, "rows", role, "goodbye.sock"), [] as [&Value; 0]);
    }
}

fn holdup<'a>(report: &'a Value, role: &str, address: &str, what: &str) -> &'a Value {
    let rows = rows(report, "holdups", role, address);
    let mut others = rows.iter().filter(|row| row["holdup"] != what);
    assert_eq!(others.next(), None);
    rows.first().unwrap_or_else(|| panic!("{role} {address} {what}: {report:#}"))
}

/// Returns what the workload printed, and the report.
fn record_holdups(lab: &Lab, events: &str) -> (Ran, Value) {
    let (ran, report) =
        (lab.run(&format!("ktrail record -e {events} -- workload holdups")), report(lab));
    let mut planted = vec![("lossy", "retransmit"), ("lost-syn", "retransmit")];
    // On an emulated CPU the census may be seconds apart, and the queue is full for less than one.
    if !in_vm() {
        planted.push(("full", "accept_queue_full"));
        let listener = holdup(&report, "server", &scene(&ran, "full").0, "accept_queue_full");
        assert!(number(&listener["count"]) > 0);
    }
    for (name, what) in planted {
        let (address, kernels) = scene(&ran, name);
        let row = holdup(&report, "client", &address, what);
        assert_all_there(number(&row["count"]), kernels[0]);
        // TCP waits at least 200 ms before it sends again.
        assert!(number(&row["total_ns"]) >= 190_000_000, "{row}");
    }
    assert_eq!(rows(&report, "holdups", "server", &scene(&ran, "lost-syn").0), [] as [&Value; 0]);
    for role in ["server", "client"] {
        let (address, times) = scene(&ran, &format!("nagle-{role}"));
        let held_ns = number(&holdup(&report, role, &address, "nagle")["total_ns"]);
        assert!((1..times.iter().sum()).contains(&held_ns), "{held_ns} {times:?}");
    }
    (ran, report)
}

#[test]
fn each_holdup_is_named_and_nagle_is_part_of_a_request() {
    let lab = tracing!();
    let (ran, report) = record_holdups(&lab, "sockets");
    assert_agrees(&report, "server", &ran, "nagle-server");
}

#[test]
fn each_holdup_is_named_without_a_probe_on_sends() {
    let lab = tracing!();
    assert!(record_holdups(&lab, "waits").1["evidence"].is_null());
}
