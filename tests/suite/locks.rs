//! Futex waits, holders, deadlocks and pthread calls.

use serde_json::{Value, json};

use crate::harness::*;

const FORKS: [&str; 3] = match IS_ARM64 {
    true => ["FORKS", "FORKS+0x30", "FORKS+0x60"],
    false => ["FORKS", "FORKS+0x28", "FORKS+0x50"],
};

pub fn report(lab: &Lab) -> Value {
    let report = lab.json("ktrail report locks --json trace.ktr");
    assert_eq!(report["lost"], 0);
    report
}

#[track_caller]
pub fn row<'a>(report: &'a Value, name: &str) -> &'a Value {
    let rows: Vec<_> =
        report["rows"].as_array().unwrap().iter().filter(|row| row["name"] == name).collect();
    assert_eq!(rows.len(), 1, "{name} in {report:#}");
    rows[0]
}

#[test]
fn planted_waits_are_counted_and_blamed_on_the_holder_or_the_waker() {
    let lab = tracing!();
    let ran = lab.run("ktrail record -e locks,sched,syscalls -- workload planted 10");
    let (report, holder, waited) =
        (report(&lab), ran.reports("holder")[0][0], ran.reports("waited"));
    for (name, role, waited) in
        [("PLANTED", "holder", &waited[..10]), ("RUSTY", "waker", &waited[10..])]
    {
        let row = row(&report, name);
        assert_eq!((&row["kind"], &row["waits"]), (&json!("mutex"), &json!(10)));
        assert!(
            (50_000_000..=waited.iter().map(|wait| wait[1]).sum())
                .contains(&number(&row["wait_ns"]))
        );
        let holders: Vec<_> = row["holders"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["tid"], one["role"], one["wait_ns"]]))
            .collect();
        assert_eq!(holders, [json!([holder, role, row["wait_ns"]])]);
    }
    let planted = row(&report, "PLANTED");
    assert!(
        planted["sites"][0]["frames"][0].as_str().unwrap().contains("take_planted"),
        "{planted}"
    );

    std::fs::write(lab.path("names"), format!("{:x} my lock\n", number(&planted["address"])))
        .unwrap();
    let why =
        lab.json(&format!("ktrail why --json --aliases names --tid {} trace.ktr", waited[0][0]));
    let cause =
        why["causes"].as_array().unwrap().iter().find(|cause| cause["lock"] == "my lock").unwrap();
    assert_eq!(cause["holder_tid"], holder);
    let mut path = why["critical_path"].as_array().unwrap().iter();
    assert!(
        path.any(|step| step["tid"] == holder && step["syscall"] == "clock_nanosleep"),
        "{why:#}"
    );
    assert!(
        lab.run("ktrail top -b -i trace.ktr").out.contains(&format!("held by workload {holder}"))
    );
}

#[test]
pub fn each_kind_of_object_is_told_with_and_without_uprobes() {
    let lab = tracing!();
    for events in ["locks", "pthread", "waits"] {
        let ran = lab.run(&format!("ktrail record -e {events} -- workload lock-kinds"));
        let report = report(&lab);
        for (name, kind, waits) in [
            ("TABLE", "rwlock", 1),
            ("TOKENS", "semaphore", 1),
            ("GATE", "barrier", 1),
            ("READY", "condvar", 2),
        ] {
            let row = row(&report, name);
            assert_eq!(
                json!([row["kind"], row["waits"], row["holders"][0]["tid"]]),
                json!([kind, waits, ran.reports("holder")[0][0]]),
                "{events}"
            );
        }
        assert_eq!(
            (&row(&report, "TABLE")["holders"][0]["role"], &row(&report, "READY")["share"]),
            (&json!("holder"), &Value::Null)
        );
    }
}

#[test]
fn every_wait_under_heavy_contention_is_counted() {
    let lab = tracing!();
    lab.run("ktrail record -e locks,syscalls -- workload contended 300");
    let (report, events) = (report(&lab), lab.events());
    let row = row(&report, "PLANTED");
    let is_wait =
        |call: &&Value| call["args"][0] == row["address"] && number(&call["args"][1]) as u32 == 128;
    assert_eq!(entries(&events, "futex").filter(is_wait).count() as u64, number(&row["waits"]));
    let held: u64 =
        row["holders"].as_array().unwrap().iter().map(|holder| number(&holder["wait_ns"])).sum();
    assert!(held <= number(&row["wait_ns"]) && held > number(&row["wait_ns"]) / 10 * 9, "{row}");
}

#[test]
fn a_deadlock_is_found_as_it_forms_and_in_a_process_that_hung_earlier() {
    find_deadlocks("locks");
}

#[test]
fn the_scheduler_alone_shows_a_deadlock() {
    find_deadlocks("waits");
}

fn find_deadlocks(events: &str) {
    let lab = tracing!();
    let check = |locks: &[&str]| {
        let report = report(&lab);
        let [deadlock] = &report["deadlocks"].as_array().unwrap()[..] else { panic!("{report:#}") };
        let mut names: Vec<_> = deadlock["locks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|name| name.as_str().unwrap())
            .collect();
        for (at, name) in names.iter().enumerate() {
            assert_eq!(
                row(&report, name)["holders"][0]["tid"],
                deadlock["tids"][(at + 1) % locks.len()]
            );
            assert!(
                deadlock["stacks"][at][0].as_str().unwrap().contains("reach_for"),
                "{deadlock}"
            );
        }
        names.sort();
        assert_eq!(names, locks);
    };
    // The trace is written each second, so this ends once a look has been taken.
    let until_found = || {
        wait_until("the deadlock shows", || {
            lab.attempt("ktrail report locks trace.ktr").out.contains("DEADLOCK")
        })
    };
    let mut command = lab.spawn(&format!("ktrail record -e {events} -- workload deadlock 2"));
    command.expect("ready");
    until_found();
    command.finish().ok();
    check(&FORKS[..2]);

    std::fs::remove_file(lab.path("trace.ktr")).unwrap();
    let mut hung = lab.spawn("workload deadlock 3");
    hung.expect("ready");
    let agent = lab.start_recording(&format!("-e {events} -p {}", hung.pid()));
    until_found();
    agent.interrupt().ok();
    check(&FORKS);
}

#[test]
fn a_long_wait_that_ends_is_no_deadlock() {
    let lab = tracing!();
    lab.run("ktrail record -e locks -- workload long-wait");
    let report = report(&lab);
    assert_eq!(report["deadlocks"], json!([]));
    assert!(number(&row(&report, "FORKS")["max_ns"]) > 600_000_000);
    assert_eq!(row(&report, FORKS[1])["holders"][0]["role"], "holder");
}

#[test]
fn uprobes_count_every_call_of_a_command_and_its_children() {
    let lab = tracing!();
    lab.run("ktrail record --pthread LEVEL_MUTEX_ALL -- workload planted 5");
    let report = report(&lab);
    let row = row(&report, "PLANTED");
    assert_eq!(
        json!([row["acquired"], row["uncontended"], row["waits"], report["unprobed"]]),
        json!([10, 5, 5, []])
    );
    assert!(number(&row["hold_ns"]) > 25_000_000);
    assert!(
        of_kind(&lab.events(), "pthread_enter").all(|call| call["function"] != "pthread_create")
    );
    lab.attempt("ktrail record --pthread spin -- true").failed(2, &["pthread_spin_lock"]);
}
