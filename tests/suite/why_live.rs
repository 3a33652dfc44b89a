//! The recording that `why` makes of a target.

use std::{
    fs,
    io::{BufRead, Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{harness::*, terminal::Terminal};

/// Whether the kernel has a link from this process to a syscall tracepoint.
fn hooks_syscalls(pid: u32) -> bool {
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    descriptors.any(|descriptor| {
        fs::read_to_string(descriptor.path()).unwrap_or_default().contains("tp_name:\tsys_e")
    })
}

/// The times at which the syscall probes were switched.
fn switches(events: &[Value]) -> Vec<u64> {
    of_kind(events, "syscall_probes").map(|event| number(&event["ts_ns"])).collect()
}

#[test]
fn a_commands_calls_are_exact_and_its_file_gives_the_same_answer() {
    let lab = tracing!();
    let own = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..).find(|&cpu| own.is_set(cpu)).unwrap();
    let command = format!("sh -c 'taskset -c {cpu} workload known-io; exit 3'");
    let ran = lab.attempt(&format!("ktrail why --json -o trace.ktr -- {command}"));
    assert!(ran.code == Some(3) && ran.err.starts_with("ports "), "{}", ran.err);
    assert_eq!(ran.out, lab.run("ktrail why --json").out);

    let (events, info) = (lab.events(), lab.info());
    assert_eq!(entries(&events, "write").filter(|call| call["args"][2] == 7).count(), 1000);
    assert!(info["lost"] == 0 && info["syscall_ns"] == info["duration_ns"], "{info}");
    let allowed = Vec::from_iter(of_kind(&events, "affinity").map(|it| number(&it["cpus"])));
    // Busybox's shell runs taskset without an exec.
    let before = vec![u64::from(own.count()); of_kind(&events, "exec").count() - 1];
    assert_eq!(allowed, [before, vec![1]].concat());
    let child = of_kind(&events, "thread")
        .filter(|it| it["new"] == true)
        .max_by_key(|it| number(&it["ts_ns"]))
        .unwrap();
    assert_eq!(child["allowed_cpus"], 1);
}

#[test]
fn without_a_file_nothing_is_left_and_idle_time_is_the_kernels() {
    let lab = tracing!();
    let ran =
        Ran::from(lab.command("ktrail why -- true").env("TMPDIR", lab.path("")).output().unwrap());
    assert!(ran.ok().out.contains("true"));
    assert_eq!(fs::read_dir(lab.path("")).unwrap().count(), 0);

    // The command's two readings lie within the recording, and this test's lie around it.
    let idle_ns = |stat: &str| {
        let ticks = stat.split_whitespace().skip(4).take(2).map(|it| it.parse::<u64>().unwrap());
        ticks.sum::<u64>() * 10_000_000
    };
    let now = || idle_ns(&fs::read_to_string("/proc/stat").unwrap());
    let before = now();
    lab.run("ktrail why -o trace.ktr -- sh -c 'cat /proc/stat >a; sleep .6; cat /proc/stat >b'");
    let (most, least) = (now() - before, idle_ns(&lab.read("b")) - idle_ns(&lab.read("a")));
    let idle: u64 = of_kind(&lab.events(), "cpu_idle").map(|it| number(&it["ns"])).sum();
    // The last reading may be late, and is then scaled.
    assert!((least / 2..=most).contains(&idle), "{idle} is not from {least} to {most}");
}

#[test]
fn a_running_target_has_its_syscalls_hooked_only_for_a_look() {
    let lab = tracing!();
    let mut writer = lab.spawn("workload tiny-writes");
    writer.expect("ready");
    let agent = lab.spawn(&format!("ktrail why -d 10m -o trace.ktr -p {}", writer.pid()));
    let start = Instant::now();
    loop {
        let info = lab.attempt("ktrail info --json trace.ktr").out;
        let parsed: Value = serde_json::from_str(&info).unwrap_or_default();
        if parsed["events_by_kind"]["syscall_probes"] == 2 {
            break;
        }
        if start.elapsed() > Duration::from_secs(120) {
            panic!("the probes have not come and gone: {info}{}", agent.interrupt().err);
        }
        thread::sleep(Duration::from_millis(200));
    }
    assert!(!hooks_syscalls(agent.pid()));
    let answer = agent.interrupt().ok().out;
    writer.finish();
    assert_eq!(answer, lab.run("ktrail why").out);

    let info = lab.info();
    assert!((1..number(&info["duration_ns"])).contains(&number(&info["syscall_ns"])), "{info}");
    for command in ["info", "report syscalls", "report files"] {
        let text = lab.run(&format!("ktrail {command} trace.ktr")).out;
        assert!(text.contains("recorded for ") && text.contains(" of the "), "{text}");
    }
}

#[test]
fn when_ktrail_falls_behind_it_gives_up_syscalls_and_loses_nothing() {
    let lab = tracing!();
    // While ktrail is stopped, calls of 56 bytes fill just over a quarter of one ring.
    let cpus = lab.read("/proc/stat").matches("\ncpu").count() as u64;
    let calls = (1u64 << ((256 << 20) / cpus).ilog2()).min(32 << 20) / 64 * 17 / 56;
    let flood = format!("taskset -c {} workload loop {calls}", rustix::thread::sched_getcpu());
    let script = format!("kill -STOP $PPID; {flood}; kill -CONT $PPID; read line");
    let mut agent = lab.spawn(&format!("ktrail why -o trace.ktr -- sh -c '{script}'"));
    wait_until("the flood has passed", || agent.output.fill_buf().is_ok());
    wait_until("the probes are detached", || !hooks_syscalls(agent.pid()));
    agent.send("done");
    agent.finish().ok();
    let info = lab.info();
    assert!(info["lost"] == 0 && info["events_by_kind"]["syscall_probes"] == 2, "{info}");
    assert!(number(&info["events_by_kind"]["sys_enter"]) > calls, "{info}");
}

#[test]
fn a_target_that_naps_is_hooked_and_one_that_waits_is_not() {
    let lab = tracing!();
    let server = lab.start_server();
    let mut terminal = Terminal::start(
        lab.command(&format!("ktrail why -d 10m -o trace.ktr -p {}", server.pid())),
        50,
        100,
    );
    terminal.wait_for("recording, 1.");
    assert!(!hooks_syscalls(terminal.child.id()));
    terminal.press("\x03");
    assert_eq!(terminal.finish(), Some(0));
    assert!(!terminal.screen().contents().contains("Ctrl-C"));
    assert!(switches(&lab.events()).is_empty() && lab.info()["syscall_ns"] == 0);

    let script = "i=0; until [ -e flag -o $i = 1200 ]; do sleep .1; i=$((i + 1)); done";
    let napper = lab.spawn(&format!("sh -c '{script}'"));
    let agent = lab.spawn(&format!("ktrail why -d 10m -o trace.ktr -p {}", napper.pid()));
    wait_until("the probes are attached", || hooks_syscalls(agent.pid()));
    wait_until("a failed try is recorded", || {
        lab.attempt("ktrail dump --failed").out.contains("\"flag\"")
    });
    fs::write(lab.path("flag"), "").unwrap();
    agent.finish().ok();
    let events = lab.events();
    let attached = switches(&events)[0];
    assert!(of_kind(&events, "sys_enter").all(|call| number(&call["ts_ns"]) >= attached));
}

#[test]
fn a_hang_from_before_the_trace_is_told_from_idle_connections() {
    let lab = tracing!();
    // The VMs have only the modules that are built in.
    let script = "import _signal, _socket, _thread, time
def hang(): print('hung', flush=True); time.sleep(300)
def serve(descriptor):
    connection = _socket.socket(fileno=descriptor)
    while connection.recv(9) == b'?': connection.send(b'!')
    hang()
_signal.alarm(300)
listener = _socket.socket()
listener.bind(('127.0.0.1', 0))
listener.listen()
print(listener.getsockname()[1], flush=True)
while True: _thread.start_new_thread(serve, listener._accept()[:1])";
    fs::write(lab.path("server.py"), script).unwrap();
    let (mut server, mut port) = (lab.spawn("/usr/bin/python3 server.py"), String::new());
    server.output.read_line(&mut port).unwrap();
    let connect = |_| TcpStream::connect(format!("127.0.0.1:{}", port.trim())).unwrap();
    // The last never sends.
    let mut clients = [0, 1, 2, 3].map(connect);
    for client in &mut clients[..3] {
        client.write_all(b"?").and_then(|()| client.read_exact(&mut [0])).unwrap();
    }
    let why = format!("ktrail why --json -d 2s -p {}", server.pid());
    assert_eq!(lab.json(&why)["verdict"], "idle");
    for client in &mut clients[..2] {
        client.write_all(b"x").unwrap();
        server.expect("hung");
    }
    let why = lab.json(&why);
    let says = |words| why["answer"].to_string().contains(words);
    assert!(
        why["verdict"] == "unknown" && says("2 connections") && says("in hang"),
        "{}",
        why["answer"]
    );
}

/// Such a socket does not tell who wrote last, so it is the client's waiting that shows the request.
#[test]
fn a_hang_on_a_unix_socket_is_told_from_idle_connections() {
    let lab = tracing!();
    let server = "import _signal, _socket, time
def hang(): print('hung', flush=True); time.sleep(300)
_signal.alarm(300)
listener = _socket.socket(_socket.AF_UNIX)
listener.bind('socket'); listener.listen(); print('ready', flush=True)
connection = _socket.socket(fileno=listener._accept()[0])
while connection.recv(1) == b'?': connection.send(b'!')
hang()";
    fs::write(lab.path("server.py"), server).unwrap();
    let mut server = lab.spawn("/usr/bin/python3 -S server.py");
    server.expect("ready");
    let mut client = UnixStream::connect(lab.path("socket")).unwrap();
    client.write_all(b"?").and_then(|()| client.read_exact(&mut [0])).unwrap();
    let why = format!("ktrail why --json -d 2s -p {}", server.pid());
    assert_eq!(lab.json(&why)["verdict"], "idle");
    let waiting =
        thread::spawn(move || client.write_all(b"x").and_then(|()| client.read(&mut [0])));
    server.expect("hung");
    let why = lab.json(&why);
    let says = |words| why["answer"].to_string().contains(words);
    assert!(
        why["verdict"] == "unknown" && says("1 connection") && says("in hang"),
        "{}",
        why["answer"]
    );
    drop(server);
    assert_eq!(waiting.join().unwrap().unwrap(), 0);
}
