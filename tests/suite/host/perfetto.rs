//! Exports, read by Perfetto's own importer.

use std::{env, fs, path::Path};

use serde_json::Value;

use crate::{harness::*, sched};

/// Each traced thread's rows in Perfetto's tables, and whatever the importer complained of.
const QUERY: &str = "\
    select tid, name, \
      (select count(*) from sched s where s.utid = t.utid and dur >= 0) as slices, \
      (select ifnull(sum(dur), 0) from sched s where s.utid = t.utid and dur >= 0) as running, \
      (select count(*) from thread_state s where s.utid = t.utid and waker_utid is not null) as wakeups, \
      (select count(*) from slice s join thread_track k on s.track_id = k.id \
        where k.utid = t.utid and s.name not like '% %') as calls, \
      (select name from process p where p.upid = t.upid) as process, \
      (select group_concat(name) from stats where value > 0 and severity != 'info') as complaints, \
      (select ifnull(sum(extract_arg(arg_set_id, 'debug.lost')), 0) from slice) as lost \
    from thread t";

fn query(lab: &Lab, sql: &str) -> Option<Value> {
    let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") else {
        skipped("it needs KTRAIL_REFERENCE_DIR");
        return None;
    };
    let tool = Path::new(&reference).join("tools/perfetto-sql");
    Some(lab.json(&format!("node {} --json timeline \"{sql}\"", tool.display())))
}

fn import(lab: &Lab, filters: &str) -> Option<Vec<Value>> {
    lab.run(&format!("ktrail export trace.ktr --format perfetto -o timeline {filters}"));
    let threads = query(lab, QUERY)?;
    assert_eq!(threads[0]["complaints"], Value::Null);
    threads.as_array().cloned()
}

fn between_switches(row: &Value) -> u64 {
    number(&row["running_ns"]) - number(&row["idle_exit_ns"])
}

/// Compares each thread's rows with ktrail's reports. Returns the threads.
fn compare(lab: &Lab) -> Option<Vec<Value>> {
    let threads = import(lab, "")?;
    let (rows, calls, events) =
        (sched::rows(lab, "trace.ktr"), crate::syscalls::rows(lab), lab.events());
    assert!(rows.len() > 3);
    for row in &rows {
        let imported: Vec<_> =
            threads.iter().filter(|thread| thread["tid"] == row["tid"]).collect();
        let [thread] = imported[..] else { panic!("{row} is imported as {imported:?}") };
        let own_calls = calls
            .iter()
            .filter(|call| call["tid"] == row["tid"])
            .map(|call| number(&call["calls"]));
        assert_eq!(
            (number(&thread["calls"]), &thread["slices"]),
            (own_calls.sum(), &row["switches"]),
            "{thread}"
        );
        if events.iter().all(|event| event["kind"] != "status" || event["tid"] != row["tid"]) {
            assert_all_there(number(&thread["running"]), between_switches(row));
            let wakeups =
                of_kind(&events, "wakeup").filter(|wakeup| wakeup["tid"] == row["tid"]).count();
            assert!(
                (row["woken_by"].as_array().unwrap().len()..=wakeups)
                    .contains(&(number(&thread["wakeups"]) as usize)),
                "{thread}"
            );
        }
    }
    Some(threads)
}

#[test]
fn a_commands_timeline_has_every_slice_and_call() {
    let lab = tracing!();
    lab.record("sh -c 'workload pipeline; workload one-cpu 100; workload names; :'");
    let Some(threads) = compare(&lab) else { return };
    let slow = threads.iter().find(|thread| thread["name"] == "slow-filter").unwrap();
    assert_eq!(slow["process"], "workload");
    let rows = sched::rows(&lab, "trace.ktr");
    assert_eq!(slow["running"], between_switches(sched::row_of(&rows, number(&slow["tid"]))));
    let part = import(&lab, "--comm sink --from 100ms --to 300ms").unwrap();
    assert!(part.iter().all(|thread| thread["tid"] == 0
        || thread["name"] == "(other or idle)"
        || (thread["name"] == "sink") == (thread["slices"] != 0)));
}

#[test]
fn a_cpu_is_not_drawn_idle_while_an_untraced_thread_has_it() {
    let lab = tracing!();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..rustix::thread::CpuSet::MAX_CPU).find(|&cpu| allowed.is_set(cpu)).unwrap();
    let _rival = lab.spawn(&format!("taskset -c {cpu} workload spin 20000"));
    lab.run(&format!("taskset -c {cpu} ktrail record -- workload spin 200"));
    let Some(_) = import(&lab, "") else { return };
    let idle = format!(
        "select count(*) as slices, sum(iif(tid = 0, dur, 0)) as idle \
         from sched join thread using (utid) where cpu = {cpu}"
    );
    let found = &query(&lab, &idle).unwrap()[0];
    assert!(found["idle"] == 0 && number(&found["slices"]) > 2, "{found}");
}

#[test]
fn a_whole_systems_timeline_has_every_slice_and_call() {
    let lab = Lab::new();
    fs::write(lab.path("trace.ktr"), include_bytes!("../../fixtures/whole-system.ktr")).unwrap();
    compare(&lab);
}

#[test]
fn an_exec_from_a_thread_and_loss_import_cleanly() {
    let lab = tracing!();
    let script = "workload exec-from-thread; kill -STOP $PPID; workload ping-pong 20000; kill -CONT $PPID; sleep 0.1; workload tcp";
    lab.run(&format!("ktrail record --buffer-size 2M -- sh -c '{script}'"));
    let Some(threads) = import(&lab, "") else { return };
    assert!(threads[0]["lost"] == lab.info()["lost"] && threads[0]["lost"] != 0);
    assert!(threads.iter().any(|thread| thread["name"] == "server" && thread["slices"] != 0));
}

#[test]
fn samples_come_with_their_stacks() {
    let lab = tracing!();
    lab.run("ktrail record -e syscalls,samples,stacks -- workload pipeline");
    if import(&lab, "").is_none() {
        return;
    }
    let tool = Path::new(&env::var_os("KTRAIL_REFERENCE_DIR").unwrap()).join("tools/perfetto-sql");
    let query = "select (select count(*) from perf_sample where callsite_id is not null) as samples, \
        (select count(*) from stack_profile_frame where name = 'workload::support::spin') as frames, \
        (select count(*) from slice where extract_arg(arg_set_id, 'debug.stack') like '%pipe_read%') as waits";
    let found = &lab.json(&format!("node {} --json timeline \"{query}\"", tool.display()))[0];
    assert!(
        found["samples"] == lab.info()["events_by_kind"]["sample"]
            && found["frames"] == 1
            && number(&found["waits"]) >= 15,
        "{found}"
    );
}

#[test]
fn lock_waits_are_slices_with_their_holder() {
    let lab = tracing!();
    let ran = lab.run("ktrail record -e sched,syscalls,locks -- workload planted 3");
    let Some(_) = import(&lab, "") else { return };
    let waits = "select count(*) as waits, sum(dur) as ns, min(extract_arg(arg_set_id, 'debug.holder')) as holder \
                 from slice where name = 'wait for PLANTED'";
    let report = crate::locks::report(&lab);
    let (ns, holder) =
        (&crate::locks::row(&report, "PLANTED")["wait_ns"], ran.reports("holder")[0][0]);
    assert_eq!(
        query(&lab, waits).unwrap()[0],
        serde_json::json!({"waits": 3, "ns": ns, "holder": holder})
    );
}

#[test]
fn requests_waits_and_calls_are_slices_with_their_names() {
    let lab = tracing!();
    let ran =
        lab.run("ktrail record -e sockets,syscalls -- sh -c 'echo | workload request-shapes'");
    let Some(_) = import(&lab, "") else { return };
    let (address, _) = crate::requests::scene(&ran, "loop");
    let report = crate::requests::report(&lab);
    let row = crate::requests::row(&report, "server", &address);
    let requests = format!(
        "select count(*) as requests, sum(dur) as ns from slice s join track t on s.track_id = t.id \
         where s.name = 'request' and t.name = '127.0.0.1{address} (served)'"
    );
    let found = &query(&lab, &requests).unwrap()[0];
    assert_eq!((&found["requests"], &found["ns"]), (&row["requests"], &row["total_ns"]));
    let named = "select sum(name = 'sendfile') as calls, sum(name like 'waiting in recvfrom on 127.%') as waits \
                 from slice where extract_arg(arg_set_id, 'debug.file') like '127.0.0.1:%->127.0.0.1:%'";
    let found = &query(&lab, named).unwrap()[0];
    assert!(found["calls"] == 15 && number(&found["waits"]) >= 30, "{found}");
}
