//! `record --rotate-size` and `--rotate-time`.

use crate::harness::*;

/// The getppid calls in each part, which must be whole and must know its threads' names.
fn calls_by_part(lab: &Lab) -> Vec<u64> {
    let parts =
        (1..).map(|part| format!("trace.{part:04}.ktr")).take_while(|part| lab.size(part) > 0);
    let calls = |part: String| {
        let info = lab.json(&format!("ktrail info --json {part}"));
        assert_eq!((&info["complete"], number(&info["lost"])), (&true.into(), 0));
        let rows = lab.json(&format!("ktrail report sched --json {part}"))["rows"].clone();
        assert!(rows.as_array().unwrap().iter().all(|row| row["comm"] != ""), "{rows}");
        let entries = lab.run(&format!("ktrail dump --json {part}")).out;
        entries
            .lines()
            .filter(|line| line.contains("sys_enter") && line.contains("getppid"))
            .count() as u64
    };
    parts.map(calls).collect()
}

#[test]
fn parts_read_alone_and_hold_each_event_once() {
    for (limit, calls) in [("--rotate-size 1K", 12_000), ("--rotate-time 200ms", 100)] {
        let lab = tracing!();
        let mut server = lab.start_server();
        let agent =
            lab.spawn(&format!("ktrail record --buffer-size 8M {limit} -p {}", server.pid()));
        wait_until("the first part begins", || lab.size("trace.0001.ktr") > 0);
        server.request(calls);
        wait_until("the second part begins", || lab.size("trace.0002.ktr") > 0);
        server.request(5);
        assert!(agent.interrupt().ok().err.contains("later part"));
        assert_eq!(calls_by_part(&lab).iter().sum::<u64>(), calls + 5, "{limit}");
    }
}

#[test]
fn no_part_of_an_earlier_recording_stays_among_the_new() {
    let lab = tracing!();
    let stale = ["trace.0001.ktr", "trace.0003.ktr", "trace.0900.ktr"];
    let others = ["trace.3.ktr", "other.0003.ktr"];
    stale.iter().chain(&others).for_each(|name| std::fs::write(lab.path(name), name).unwrap());
    lab.run("ktrail record --buffer-size 8M --rotate-time 1h -- true");
    assert_eq!(stale.map(|name| lab.path(name).exists()), [true, false, false]);
    assert_eq!(stale.map(|name| lab.read(&format!("{name}.old"))), stale);
    assert_eq!(
        (calls_by_part(&lab).len(), others.map(|name| lab.read(name))),
        (1, others.map(String::from))
    );
}

#[test]
fn only_ktr_files_rotate() {
    let lab = tracing!();
    lab.attempt("ktrail record --rotate-time 1s -o - -- true").failed(2, &["-o must name a file"]);
    lab.attempt("ktrail record --rotate-size 1M --format kmon -- true").failed(2, &[".ktr"]);
}
