//! Parquet exports, read by DuckDB.

use std::{fs, os::unix::fs::MetadataExt};

use serde_json::{Value, json};

use crate::{harness::*, sched};

const ENGINES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fleet/engines.py");
/// The host of the fixture, which was recorded in a VM.
const OTHER: &str = "example";
const FIXTURE: &[u8] = include_bytes!("../../fixtures/whole-system.ktr");

fn query(lab: &Lab, sql: &str) -> Vec<Value> {
    const SCRIPT: &str = "import duckdb, json, sys
result = duckdb.connect(config={'autoinstall_known_extensions': False}).sql(sys.argv[1])
print(json.dumps([dict(zip(result.columns, row)) for row in result.fetchall()]))";
    serde_json::from_str(&lab.python_with("duckdb", &["-c", SCRIPT, sql])).unwrap()
}

/// The rows of each query in the docs.
fn answers(lab: &Lab) -> Vec<Vec<Value>> {
    serde_json::from_str(&lab.python_with("duckdb", &[ENGINES, "DuckDB"])).unwrap()
}

fn export(lab: &Lab, words: &str) -> Ran {
    lab.run(&format!("ktrail export --format parquet {words}"))
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> u64 {
    rows.into_iter().map(|row| number(&row[field])).sum()
}

#[test]
fn the_queries_of_the_docs_answer_for_two_hosts() {
    let lab = tracing!();
    let script = "workload counted 2 500; workload one-cpu 200; cat /no/such/file; sleep 0.2 | cat; \
        workload crossed >ready & until [ -s ready ]; do sleep 0.1; done; sleep 0.5; kill $!; wait";
    let minute = || lab.run("date -u '+%Y-%m-%d %H:%M'").out.trim().to_owned();
    let earliest = minute();
    lab.run(&format!("ktrail record -e sched,syscalls,samples,locks -- sh -c '{script}'"));
    let (latest, here) = (minute(), lab.run("uname -n").out.trim().to_owned());
    fs::write(lab.path("other.ktr"), FIXTURE).unwrap();
    fs::create_dir(lab.path("fleet")).unwrap();
    export(&lab, "trace.ktr -o fleet/a");
    export(&lab, "other.ktr -o fleet/b/");

    let [traces, _, _, files, calls, waits, behind, functions, mutexes] = &answers(&lab)[..] else {
        panic!("the docs have a query that is not checked")
    };
    for (host, file) in [(&*here, "trace.ktr"), (OTHER, "other.ktr")] {
        let of_host = |rows: &[Value]| -> Vec<_> {
            rows.iter().filter(|row| row["host"] == host).cloned().collect()
        };
        let whole = json!({"host": host, "recordings": 1, "lost_events": 0, "cut": 0});
        assert_eq!(of_host(traces), [whole]);
        let report = lab.json(&format!("ktrail report syscalls --json {file}"));
        let reported = report["rows"].as_array().unwrap();
        let sql = format!(
            "SELECT count(*) AS calls FROM 'fleet/*/syscalls.parquet' \
             WHERE host = '{host}' AND entry = 'before_trace'"
        );
        let found = sum(&query(&lab, &sql), "calls");
        assert_eq!(sum(&of_host(calls), "calls") + found, sum(reported, "calls"));
        let threads = sched::rows(&lab, file);
        let sql = format!(
            "SELECT state, sum(duration_ns) AS ns FROM 'fleet/*/sched.parquet' \
             WHERE host = '{host}' GROUP BY state"
        );
        let states = query(&lab, &sql);
        assert_eq!(sum(&states, "ns"), sum(&threads, "wall_ns"));
        for row in states {
            assert_eq!(row["ns"], sum(&threads, &format!("{}_ns", row["state"].as_str().unwrap())));
        }
        let (first, last) = match host {
            OTHER => ("2026-12-25 21:48", "2026-12-25 21:48"),
            _ => (&*earliest, &*latest),
        };
        let waits = of_host(waits);
        assert!(sum(&waits, "times") > 20);
        assert!(
            waits
                .iter()
                .all(|row| (first..=last).contains(&&row["minute"].as_str().unwrap()[..16]))
        );
    }
    let here = |row: &&Value| row["host"] == here;
    let call = |name| calls.iter().filter(here).find(|row| row["syscall"] == name).unwrap();
    // The shell makes one too.
    assert!((1500..=1501).contains(&number(&call("getppid")["calls"])));
    assert!(number(&call("openat")["errors"]) > 0);
    assert!(files.iter().filter(here).any(|row| row["file"].to_string().contains("pipe:[")));
    assert!(behind.iter().any(|row| row["comm"] == "spinner" && row["behind"] == "spinner"));
    assert_eq!(sum(functions, "hits"), lab.info()["events_by_kind"]["sample"]);
    assert!(functions.iter().any(|row| row["function"].to_string().contains("spin")));
    let crossed = mutexes.iter().filter(|row| row["name"].to_string().contains("MUTEXES"));
    assert_eq!(crossed.map(|row| number(&row["times"])).collect::<Vec<_>>(), [1, 1]);
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let sql = "SELECT boot_id, errno, file FROM 'fleet/*/syscalls.parquet' \
               WHERE list_contains(paths, '/no/such/file')";
    assert_eq!(
        query(&lab, sql),
        [json!({"boot_id": boot.trim(), "errno": "ENOENT", "file": "/no/such/file"})]
    );
}

#[test]
fn findings_requests_and_waits_are_those_of_the_reports() {
    let lab = tracing!();
    let why = lab.json("ktrail why --json -o trace.ktr -- workload shop");
    fs::create_dir(lab.path("fleet")).unwrap();
    lab.run("ktrail export trace.ktr -o fleet/shop.PARQUET");
    let [_, causes, slow, ..] = &answers(&lab)[..] else { panic!("the docs lack a query") };
    let (finding, today) = (&why["findings"][0], lab.run("date -u +%Y").out);
    assert!(causes[0]["kind"] == finding["kind"] && causes[0]["address"] == why["address"]);
    assert_eq!(causes[0]["host"], lab.run("uname -n").out.trim());
    assert!(causes[0]["since"].as_str().unwrap()[..4] <= today[..4], "{causes:?}");
    assert_eq!(sum(slow, "served"), why["services"][0]["requests"]);
    let sql = "SELECT duration_ns AS ns, text, share, cgroup FROM 'fleet/*/findings.parquet' WHERE place = 1";
    let row = query(&lab, sql).remove(0);
    assert!(["ns", "text", "share"].iter().all(|it| row[it] == finding[it]), "{row} {finding}");
    assert!(row["cgroup"].is_string());

    let sql = "SELECT role, address, count(*) AS requests, max(duration_ns) AS max_ns, \
               sum(duration_ns) AS total_ns FROM 'fleet/*/requests.parquet' GROUP BY ALL ORDER BY role DESC";
    let (rows, report) = (query(&lab, sql), lab.json("ktrail report requests --json trace.ktr"));
    assert_eq!(rows.len(), 2);
    for (row, reported) in rows.iter().zip(report["rows"].as_array().unwrap()) {
        assert!(
            row.as_object().unwrap().iter().all(|(key, it)| reported[key] == *it),
            "{row} {reported}"
        );
    }
    let waits = query(&lab, "SELECT sum(duration_ns) AS ns FROM 'fleet/*/waits.parquet'");
    assert_eq!(sum(&waits, "ns"), sum(&sched::rows(&lab, "trace.ktr"), "blocked_ns"));
}

#[test]
fn the_bytes_of_messages_are_a_column() {
    let lab = tracing!();
    let moved = lab.record("workload messages").reports("moved").concat();
    lab.run("ktrail export trace.ktr --format parquet -o out");
    let sql = "SELECT bytes FROM 'out/syscalls.parquet' \
               WHERE syscall IN ('sendmmsg', 'recvmmsg', 'socketcall') ORDER BY ts_ns";
    assert_eq!(Vec::from_iter(query(&lab, sql).iter().map(|row| number(&row["bytes"]))), moved);
}

#[test]
fn calls_have_the_values_of_dump_across_row_groups() {
    let lab = tracing!();
    let script = "workload names; workload paths; workload int80; workload numbered 70000; :";
    lab.run(&format!("ktrail record -e syscalls -- sh -c '{script}'"));
    export(&lab, "trace.ktr -o out");
    assert_eq!(lab.info()["lost"], 0);
    let groups =
        query(&lab, "FROM parquet_file_metadata('out/syscalls.parquet') SELECT num_row_groups");
    assert!(number(&groups[0]["num_row_groups"]) > 1);
    let events = lab.events();
    let compare = |kind, columns: &str, rest: &str| {
        let rows = query(&lab, &format!("SELECT {columns} FROM 'out/syscalls.parquet' {rest}"));
        let mut dumped: Vec<_> = of_kind(&events, kind)
            .filter(|event| kind == "sys_enter" || event["duration_ns"].is_u64())
            .collect();
        dumped.sort_by_key(|event| (number(&event["ts_ns"]), number(&event["tid"])));
        assert_eq!(rows.len(), dumped.len());
        for (row, event) in rows.iter().zip(dumped) {
            for (column, value) in row.as_object().unwrap() {
                let is_absent = event[column].is_null() && *value == json!([]);
                assert!(is_absent || *value == event[column], "{row} is not {event}");
            }
        }
    };
    let entries = "WHERE entry = 'recorded' ORDER BY 1, tid";
    compare("sys_enter", "ts_ns, cpu, pid, tid, syscall, abi, args", entries);
    let exits = "ts_ns + duration_ns AS ts_ns, comm, ret, errno, duration_ns, paths";
    compare("sys_exit", exits, "WHERE duration_ns IS NOT NULL ORDER BY 1, tid");
}

#[test]
fn loss_and_a_cut_are_declared() {
    let lab = tracing!();
    let script = "kill -STOP $PPID; workload counted 1 20000; kill -CONT $PPID";
    lab.run(&format!("ktrail record --buffer-size 64K -- sh -c '{script}'"));
    assert!(export(&lab, "trace.ktr -o lossy").err.contains("LOST"));
    let sql = "SELECT lost, (SELECT sum(lost) FROM 'lossy/loss.parquet') AS gaps \
               FROM 'lossy/traces.parquet'";
    let lost = number(&lab.info()["lost"]);
    assert!(lost > 0 && query(&lab, sql) == [json!({"lost": lost, "gaps": lost})]);
    fs::write(lab.path("cut.ktr"), &FIXTURE[..FIXTURE.len() - 100]).unwrap();
    export(&lab, "cut.ktr -o cut");
    assert_eq!(query(&lab, "SELECT complete FROM 'cut/traces.parquet'")[0]["complete"], false);
}

#[test]
fn a_failed_export_leaves_the_earlier_one() {
    let lab = Lab::new();
    fs::write(lab.path("trace.ktr"), FIXTURE).unwrap();
    export(&lab, "trace.ktr -o out --comm slow-filter");
    let names = "SELECT DISTINCT comm FROM 'out/syscalls.parquet'";
    assert_eq!(query(&lab, names), [json!({"comm": "slow-filter"})]);
    assert_eq!(lab.path("out").metadata().unwrap().mode() & 0o777, 0o700);
    let again = "ktrail export trace.ktr --format parquet -o";
    lab.attempt(&format!("sh -c 'trap \"\" XFSZ; ulimit -f 8; exec {again} out'"))
        .failed(1, &["cannot write"]);
    assert_eq!(query(&lab, names), [json!({"comm": "slow-filter"})]);
    assert_eq!(fs::read_dir(lab.path("out")).unwrap().count(), 11);
    lab.attempt(&format!("{again} -")).failed(2, &["folder"]);
    lab.attempt(&format!("{again} trace.ktr")).failed(1, &["cannot create the folder"]);
}

#[test]
fn under_sudo_the_caller_owns_the_export() {
    let lab = tracing!();
    fs::write(lab.path("trace.ktr"), FIXTURE).unwrap();
    lab.run("mkdir -m 755 roots");
    for folder in ["out", "roots/out/"] {
        lab.run(&format!(
            "env SUDO_UID={NOBODY} ktrail export trace.ktr --format parquet -o {folder}"
        ));
        for path in [lab.path(folder), lab.path(folder).join("sched.parquet")] {
            assert_eq!(path.metadata().unwrap().uid(), NOBODY);
        }
    }
}
