//! The daemon's metrics, read by Prometheus's own parser, and its conduct when things fail.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
};

use rustix::process::Signal;
use serde_json::Value;

use crate::{bounded::*, daemon::*, harness::*};

const PARSE: &str = "
import json
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
families = parse(open('page', encoding='utf-8', newline='').read())
print(json.dumps([dict(s.labels, name=s.name, value=s.value) for f in families for s in f.samples]))";

fn address(lab: &Lab) -> String {
    wait_for_log(lab, "/metrics", 1);
    lab.read("log").split("http://").nth(1).unwrap().split('/').next().unwrap().into()
}

fn scrape(lab: &Lab) -> Vec<Value> {
    let head =
        lab.run(&format!("curl -sSf --noproxy * -D - -o page http://{}/metrics", address(lab)));
    assert!(head.out.contains("application/openmetrics-text"));
    assert_no_control_characters(&lab.read("page"));
    serde_json::from_value(lab.json(&format!("/usr/bin/python3 -c \"{PARSE}\""))).unwrap()
}

fn sum(samples: &[Value], name: &str, labels: &[(&str, &str)]) -> u64 {
    let chosen = samples.iter().filter(|sample| {
        sample["name"] == format!("ktrail_{name}")
            && labels.iter().all(|(key, value)| sample[key] == *value)
    });
    chosen.map(|sample| number(&sample["value"])).sum()
}

const GETPPID: (&str, &str) = ("syscall", "getppid");

#[test]
fn the_reference_parser_reads_exact_counts_and_odd_names() {
    let lab = tracing!();
    let script = r#"workload names; workload new-numbers; printf 'q"\\' >/proc/$$/comm; cd /none
        echo >done; exec workload on-request"#;
    fs::write(lab.path("script"), script).unwrap();
    let flags = "--dir snaps --buffer-size 16M --listen 0 --trigger 'runq>1h'";
    let _daemon = start_in(&lab, "sh", &format!("exec ktrail daemon {flags} -- sh script"));
    wait_until("the script has run", || lab.size("done") > 0);
    assert!(address(&lab).starts_with("127.0.0.1:"));
    let samples = scrape(&lab);
    for comm in [r"a\xffb", r"\x1b[31mred", "two\nlines", "a) b"] {
        for name in ["syscalls_total", "syscall_duration_seconds_count"] {
            assert_eq!(sum(&samples, name, &[GETPPID, ("comm", comm)]), 1, "{comm}");
        }
        assert!(
            sum(&samples, "context_switches_total", &[("comm", comm), ("kind", "voluntary")]) > 0
        );
    }
    assert_eq!(
        sum(&samples, "syscall_errors_total", &[("syscall", "chdir"), ("comm", "q\"\\")]),
        1
    );
    assert_eq!(sum(&samples, "syscall_errors_total", &[("syscall", "(unknown)")]), 2);
    for name in ["events_total", "runqueue_latency_seconds_count", "resident_memory_bytes"] {
        assert!(sum(&samples, name, &[]) > 0, "{name}");
    }
    // Most of the rings' pages have not been touched yet.
    let rings = std::thread::available_parallelism().unwrap().get() as u64 * (16 << 20);
    assert!(sum(&samples, "resident_memory_bytes", &[]) > rings);
    assert!(lab.read("page").contains("\nktrail_lost_events_total 0\n"));
}

#[test]
fn requests_have_histograms_by_address() {
    let lab = tracing!();
    let script = "echo | workload request-shapes >scenes; echo >done; exec workload on-request";
    let _daemon = start(&lab, &format!("-e sockets --listen 0 -- sh -c '{script}'"));
    wait_until("the script has run", || lab.size("done") > 0);
    let ran = Ran { code: None, out: lab.read("scenes"), err: String::new() };
    let (port, times) = crate::requests::scene(&ran, "threads");
    let (address, samples) = (format!("127.0.0.1{port}"), scrape(&lab).into_iter());
    let samples = Vec::from_iter(samples.filter(|sample| sample["address"] == address));
    for role in ["server", "client"] {
        let within =
            |le| sum(&samples, "request_duration_seconds_bucket", &[("role", role), ("le", le)]);
        // The server sleeps for 20 ms in each.
        assert_eq!([within("0.01"), within("+Inf")], [0, times.len() as u64]);
    }
}

#[test]
fn the_cap_and_hanging_clients_cost_no_count() {
    let lab = tracing!();
    let mut server = lab.start_server();
    let daemon = start(&lab, &format!("--listen 0 --max-series 0 -p {}", server.pid()));
    let connect = || TcpStream::connect(address(&lab)).unwrap();
    let mut hanging: Vec<_> = (0..40).map(|_| connect()).collect();
    let long = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(9000));
    for (request, status) in [
        (&*long, 431),
        ("GET / HTTP/1.1\r\n\r\n", 404),
        ("PUT /metrics HTTP/1.1\r\n\r\n", 405),
        ("\0", 400),
    ] {
        let mut stream = connect();
        stream.write_all(request.as_bytes()).unwrap();
        assert!(
            std::io::read_to_string(stream).unwrap().starts_with(&format!("HTTP/1.1 {status} "))
        );
    }
    assert_eq!(hanging[0].read(&mut [0]).unwrap(), 0);
    server.request(1234);
    let samples = scrape(&lab);
    assert_eq!(sum(&samples, "syscalls_total", &[GETPPID]), 1234);
    assert!(samples.iter().all(|sample| sample["comm"].is_null() || sample["comm"] == "(other)"));
    let second = format!("{DAEMON} --listen {} -p {}", address(&lab), daemon.pid());
    lab.attempt(&second).failed(1, &["cannot listen", "in use"]);
}

#[test]
fn a_full_disk_costs_one_snapshot() {
    let lab = tracing!();
    let mut server = lab.start_server();
    let fill =
        "mkdir snaps; mount -t tmpfs -o size=64k tmpfs snaps; head -c 64k /dev/zero >snaps/filler";
    let daemon = start_in(
        &lab,
        "unshare -m sh",
        &format!("{fill}; exec {DAEMON} --listen 0 -p {}", server.pid()),
    );
    daemon.signal(Signal::USR1);
    wait_for_log(&lab, "No space left", 1);
    server.request(50);
    assert_eq!(sum(&scrape(&lab), "snapshot_failures_total", &[]), 1);
    let inside = |path: &str| format!("/proc/{}/cwd/{path}", daemon.pid());
    fs::remove_file(inside("snaps/filler")).unwrap();
    fs::copy(inside(&snapshot(&lab, &daemon)), lab.path("trace.ktr")).unwrap();
    assert_eq!(entries(&lab.events(), "getppid").count(), 50);
    assert_eq!(fs::read_dir(inside("snaps")).unwrap().count(), 1);
}

#[test]
fn a_threshold_longer_than_the_window_keeps_the_lead_up() {
    let lab = tracing!();
    let flags = "--window 400ms --memory 1M --syscalls gettid --trigger syscall>2s";
    let script = "flock f sleep 3.5 & until ! flock -n f true; do :; done; workload counted 1 9; flock f true";
    lab.run(&format!("{DAEMON} {flags} -- sh -c '{script}'"));
    fs::copy(lab.path(&files(&lab)[0]), lab.path("trace.ktr")).unwrap();
    assert!(entries(&lab.events(), "getppid").count() >= 9);
}

#[test]
fn kill_9_in_the_middle_of_a_snapshot_leaves_only_whole_files() {
    let lab = tracing!();
    let server = lab.start_server();
    let daemon = start(&lab, &format!("-p {}", server.pid()));
    let whole = snapshot(&lab, &daemon);
    let mut threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap().flatten();
    let status = |thread: &fs::DirEntry| fs::read_to_string(thread.path().join("status")).unwrap();
    let writer = threads.find(|thread| status(thread).contains("ktrail-snapshot")).unwrap();
    let strace = lab.spawn(&format!(
        "strace -y -e write -e inject=write:signal=KILL:when=3 -p {}",
        writer.file_name().display()
    ));
    wait_until("strace has attached", || !status(&writer).contains("TracerPid:\t0"));
    daemon.signal(Signal::USR1);
    let calls = strace.finish().err;
    assert!(calls.matches("/snaps/").count() == 3 && calls.contains("SIGKILL"), "{calls}");
    assert_eq!(files(&lab), [whole]);
    explain_the_only_snapshot(&lab);
}

#[test]
fn under_sudo_the_caller_owns_the_snapshots() {
    use std::os::unix::fs::MetadataExt;
    let lab = tracing!();
    let server = lab.start_server();
    // The second time, the folder is one that only root may write.
    for prepare in ["", "rm -r snaps; mkdir -m 755 snaps;"] {
        let daemon = start_in(
            &lab,
            "sh",
            &format!("{prepare} SUDO_UID={NOBODY} exec {DAEMON} -p {}", server.pid()),
        );
        let file = lab.path(&snapshot(&lab, &daemon)).metadata().unwrap();
        assert_eq!((file.uid(), file.mode() & 0o777), (NOBODY, 0o600));
    }
}

fn heap_kb(process: &Running) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn ever_new_stacks_do_not_grow_the_heap() {
    let lab = tracing!();
    let mut workload = start_workload(&lab);
    let flags = format!("-e stacks --memory 1M --window 1h -p {}", workload.pid());
    let daemon = start_in(&lab, "sh", &format!("exec ktrail daemon --dir snaps {flags}"));
    let mut heap_after = |rounds| {
        (0..rounds).for_each(|_| make(&mut workload, "stacks 5000"));
        // A snapshot is written only once the events before it have been handled.
        (snapshot(&lab, &daemon), heap_kb(&daemon))
    };
    let ((_, before), (last, _)) = (heap_after(2), heap_after(6));
    wait_until("the heap is as small as it was", || heap_kb(&daemon) < before + 4000);
    assert!(assert_stacks_are_named(&events_of(&lab, &last)) > 100);
}
