//! `report sched`, `report processes` and `why`, on workloads whose pattern is known.

use serde_json::Value;

use crate::{harness::*, kmon};

/// The report's rows, each of which adds up.
pub fn rows(lab: &Lab, words: &str) -> Vec<Value> {
    let rows = lab.json(&format!("ktrail report sched --json {words}"))["rows"]
        .as_array()
        .unwrap()
        .clone();
    for row in &rows {
        let parts = ["running_ns", "runnable_ns", "blocked_ns", "unknown_ns"]
            .map(|part| number(&row[part]));
        assert_eq!(parts.iter().sum::<u64>(), row["wall_ns"], "{row}");
    }
    rows
}

pub fn row_of(rows: &[Value], tid: u64) -> &Value {
    rows.iter().find(|row| row["tid"] == tid).unwrap()
}

fn total(list: &Value, field: &str) -> u64 {
    list.as_array().unwrap().iter().map(|entry| number(&entry[field])).sum()
}

/// The explanation, both parts of which add up.
pub fn why(lab: &Lab, words: &str) -> Value {
    let why = lab.json(&format!("ktrail why --json {words}"));
    for part in ["causes", "critical_path"] {
        assert_eq!(total(&why[part], "ns"), why["wall_ns"], "{why}");
        assert!(
            why[part]
                .as_array()
                .unwrap()
                .iter()
                .rev()
                .map(|entry| number(&entry["ns"]))
                .is_sorted()
        );
    }
    why
}

#[test]
fn a_preempted_thread_is_runnable_and_waits_behind_its_rival() {
    let lab = tracing!();
    let ran = lab.record("workload one-cpu 600");
    let (rows, spinners) = (rows(&lab, "trace.ktr"), ran.reports("spinner"));
    for (own, rival) in [(0, 1), (1, 0)] {
        let row = row_of(&rows, spinners[own][0]);
        assert!(number(&row["runnable_ns"]) > number(&row["blocked_ns"]), "{row}");
        assert_all_there(
            number(&row["wall_ns"]) - number(&row["unknown_ns"]),
            number(&row["wall_ns"]),
        );
        assert!(
            row["waited_behind"]
                .as_array()
                .unwrap()
                .iter()
                .any(|other| other["tid"] == spinners[rival][0]),
            "{row}"
        );
        assert!(number(&row["forced_switches"]) >= spinners[own][2]);
    }
    let wakers = &row_of(&rows, ran.reports("sleeper")[0][0])["woken_by"];
    assert!(wakers[0]["irq"] == "timer" && wakers[0]["tid"] == 0, "{wakers}");
    assert_all_there(number(&wakers[0]["wakeups"]), 60);
}

#[test]
fn every_sleep_of_a_futex_ping_pong_has_a_waker() {
    let lab = tracing!();
    let players = lab.record("workload futexes 1500").reports("player");
    let rows = rows(&lab, "trace.ktr");
    for (own, other) in [(0, 1), (1, 0)] {
        let row = row_of(&rows, players[own][0]);
        assert_all_there(total(&row["woken_by"], "ns"), number(&row["blocked_ns"]));
        assert!(row["unknown_ns"] == 0 || !in_vm(), "{row}");
        assert_eq!(row["woken_by"][0]["tid"], players[other][0]);
    }
}

/// How long the path's steps of that name and state take together.
fn on_path(why: &Value, comm: &str, state: &str) -> u64 {
    let steps = why["critical_path"].as_array().unwrap().iter();
    steps
        .filter(|step| step["comm"] == comm && step["state"] == state)
        .map(|step| number(&step["ns"]))
        .sum()
}

#[test]
fn why_names_the_slow_stage_of_a_pipeline_also_from_a_plain_kmon_log() {
    let lab = tracing!();
    lab.record("workload pipeline");
    let explained = why(&lab, "trace.ktr");
    let (cause, step) = (&explained["causes"][0], &explained["critical_path"][0]);
    assert!(step["comm"] == "slow-filter" && step["state"] != "blocked", "{explained}");
    assert!(
        cause["state"] == "blocked" && cause["syscall"] == "wait4" && cause["by_comm"] == "sink",
        "{cause}"
    );
    assert!(
        on_path(&explained, "slow-filter", "running")
            > 10 * on_path(&explained, "source", "running")
    );
    let text = lab.run("ktrail why trace.ktr").out;
    assert!(text.lines().nth(1).unwrap().contains("was slow-filter"), "{text}");
    let (_, text) = text.split_once("sched, syscalls.\n\n").unwrap();
    assert!(text.contains("workload > sink > slow-filter") && text.lines().count() <= 23, "{text}");
    let shares = text.lines().filter_map(|line| line.split_once("% ")?.0.trim().split_once('.'));
    assert_eq!(
        shares.map(|(whole, tenth)| format!("{whole}{tenth}").parse::<u64>().unwrap()).sum::<u64>(),
        2000
    );

    lab.run("ktrail export trace.ktr --format kmon -o x.kmon");
    let [main, slow] =
        [&explained["tid"], &step["tid"]].map(|tid| u64::from(kmon::id_of(&lab, number(tid))));
    assert_eq!(why(&lab, &format!("x.kmon --tid {main}"))["critical_path"][0]["tid"], slow);
    let (from_log, from_trace) = (rows(&lab, "x.kmon"), rows(&lab, "trace.ktr"));
    let is_whole = lab.info()["unreported_switches"] == 0;
    assert!(is_whole || !in_vm());
    for field in
        ["switches", "running_ns", "runnable_ns"].into_iter().take(if is_whole { 3 } else { 1 })
    {
        assert_eq!(
            row_of(&from_log, slow)[field],
            row_of(&from_trace, number(&step["tid"]))[field],
            "{field}"
        );
    }
}

#[test]
fn why_names_the_sender_behind_a_loopback_softirq() {
    let lab = tracing!();
    let server = lab.record("workload tcp").reports("server")[0][0];
    let explained = why(&lab, "trace.ktr");
    let cause = &explained["causes"][0];
    assert!(cause["by_tid"] == server && cause["syscall"] == "recvfrom", "{explained}");
    assert!(cause["file"].as_str().unwrap().contains("->127.0.0.1:"), "{cause}");
}

#[test]
fn the_worst_stall_is_a_wait_for_a_lock_and_no_wait_for_work() {
    let lab = tracing!();
    let mut server = lab.spawn("workload stalling-server");
    server.expect("ready");
    server.wait_until_asleep();
    let agent = lab.start_recording(&format!("--buffer-size 1M -p {}", server.pid()));
    server.request(0);
    agent.interrupt().ok();
    let explained = why(&lab, "trace.ktr");
    assert!(
        explained["comm"] == "victim" && explained["causes"][0]["by_comm"] == "holder",
        "{explained}"
    );
    assert!(explained["critical_path"][0]["comm"] == "holder");
    let asleep = rows(&lab, "trace.ktr").into_iter().find(|row| row["comm"] == "acceptor").unwrap();
    assert!(
        asleep["running_ns"] == 0 && asleep["switches"] == 0 && number(&asleep["blocked_ns"]) > 0,
        "{asleep}"
    );
}

#[test]
fn processes_form_a_tree_with_command_lines_and_statuses() {
    let lab = tracing!();
    std::fs::write(
        lab.path("build"),
        "workload spin 200; sh -c 'workload counted 2 1; kill -9 $$'; exit 3",
    )
    .unwrap();
    assert_eq!(lab.attempt("ktrail record --buffer-size 1M -- sh build").code, Some(3));
    let report = lab.json("ktrail report processes --json trace.ktr");
    let rows = report["rows"].as_array().unwrap();
    let brief = |row: &Value| {
        format!(
            "{} {} {} {} {}",
            row["depth"], row["argv"][1], row["threads"], row["exit_code"], row["signal"]
        )
    };
    let expected = [
        r#"0 "build" 1 3 null"#,
        r#"1 "spin" 1 0 null"#,
        r#"1 "-c" 1 null 9"#,
        r#"2 "counted" 3 0 null"#,
    ];
    assert_eq!(rows.iter().map(brief).collect::<Vec<_>>(), expected);
    assert_eq!(rows[0]["tree_cpu_ns"], total(&report["rows"], "cpu_ns"));
    assert!(number(&rows[1]["duration_ns"]) >= 200_000_000 && rows[3]["ppid"] == rows[2]["pid"]);
    assert!(
        lab.run("ktrail report processes trace.ktr")
            .out
            .contains("killed by SIGKILL    sh -c workload")
    );
}

#[test]
fn hostile_names_stay_text_in_the_reports() {
    let lab = tracing!();
    lab.record("workload names");
    for command in ["report sched --details 99", "report processes", "why --all", "why --worst"] {
        assert_no_control_characters(&lab.run(&format!("ktrail {command} trace.ktr")).out);
    }
}
