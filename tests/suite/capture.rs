//! What a recording holds, against what the workload and the kernel say happened.

use std::{fs, os::unix::fs::MetadataExt};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
pub fn each_thread_has_exactly_its_calls() {
    let lab = tracing!();
    let threads = lab.record("workload counted 4 500").reports("counted");
    let events = lab.events();
    assert_eq!(threads.len(), 4);
    for thread in threads {
        for kind in ["sys_enter", "sys_exit"] {
            let calls = of_kind(&events, kind)
                .filter(|call| call["tid"] == thread[0] && call["syscall"] == "getppid");
            assert_eq!(calls.count() as u64, thread[1], "{kind}");
        }
    }
    assert_eq!(of_kind(&events, "sys_enter").next().unwrap()["syscall"], "execve");
    assert_eq!(lab.info()["events"], events.len());
}

/// getrusage reads the counts at some moment between its entry and its exit.
#[test]
fn switches_equal_getrusage_and_a_timer_is_no_bystander() {
    let lab = tracing!();
    let ran = lab.record("workload one-cpu 300");
    let events = lab.events();
    let (spinners, sleeper) = (ran.reports("spinner"), &ran.reports("sleeper")[0]);
    for thread in spinners.iter().chain([sleeper]) {
        let own: Vec<_> = events.iter().filter(|event| event["tid"] == thread[0]).collect();
        let switches = |until: &str, voluntary: bool| {
            let before = own
                .iter()
                .take_while(|event| event["kind"] != until || event["syscall"] != "getrusage");
            before
                .filter(|event| event["kind"] == "switch" && event["voluntary"] == voluntary)
                .count() as u64
        };
        for (voluntary, truth) in [(true, thread[1]), (false, thread[2])] {
            let range = switches("sys_enter", voluntary)..=switches("sys_exit", voluntary);
            assert!(range.contains(&truth), "voluntary {voluntary}: {range:?}, not {truth}");
        }
        assert!(thread[1] + thread[2] > 0);
    }

    let mut asleep = false;
    let mut wakings = 0;
    for event in &events {
        if event["tid"] == sleeper[0] && event["syscall"] == "clock_nanosleep" {
            asleep = event["kind"] == "sys_enter";
        } else if asleep && event["target_tid"] == sleeper[0] {
            assert!(event["context"] == "hardirq" || event["context"] == "softirq", "{event}");
            assert!(event["irq"] == "timer" || event["irq"] == "hrtimer", "{event}");
            wakings += 1;
        }
    }
    assert_all_there(wakings, 30);
}

#[test]
fn arguments_survive_interrupts_and_preemption() {
    let lab = tracing!();
    lab.record("workload own-ids 1500");
    let events = lab.events();
    assert_eq!(
        entries(&events, "getsid").filter(|call| call["args"][0] == call["tid"]).count(),
        8 * 1500
    );
}

/// The sampling probe interrupts the others, also halfway through their records.
#[test]
fn records_stay_whole_over_many_laps_of_a_ring() {
    let (lab, calls) = (tracing!(), if in_vm() { 1500 } else { 8000 });
    let (flags, frequency) =
        ("--buffer-size 256K --syscalls getsid", if in_vm() { 99 } else { 4000 });
    lab.run(&format!("ktrail record {flags} -F {frequency} -- workload own-ids {calls}"));
    let (info, events) = (lab.info(), lab.events());
    for kind in ["sys_enter", "sys_exit"] {
        let lost = info["lost_by_kind"][kind].as_u64().unwrap_or(0);
        assert_eq!(of_kind(&events, kind).count() as u64 + lost, 8 * calls, "{kind}");
    }
    assert!(entries(&events, "getsid").all(|call| call["args"][0] == call["tid"]));
    assert!(of_kind(&events, "sample").count() > 0);
}

#[test]
fn a_migrating_thread_stays_in_order() {
    let lab = tracing!();
    lab.record("workload numbered 2000");
    let events = lab.events();
    assert!(entries(&events, "lseek").map(|call| number(&call["args"][1])).eq(0..2000));
    assert!(events.iter().map(|event| number(&event["ts_ns"])).is_sorted());
    if std::thread::available_parallelism().unwrap().get() > 1 {
        assert_all_there(of_kind(&events, "migrate").count().min(199) as u64, 199);
    }
}

#[test]
fn recorded_and_lost_calls_add_up() {
    const CALLS: u64 = 20_000;
    let lab = tracing!();
    let mut server = lab.start_server();
    let agent =
        lab.start_recording(&format!("--buffer-size 64K --syscalls getppid -p {}", server.pid()));
    agent.signal(Signal::STOP);
    agent.wait_for_state('T');
    server.request(CALLS);
    agent.signal(Signal::CONT);
    let summary = agent.interrupt().ok().err;
    let (info, events) = (lab.info(), lab.events());
    for kind in ["sys_enter", "sys_exit"] {
        let lost = number(&info["lost_by_kind"][kind]);
        assert!(lost > 0);
        assert_eq!(of_kind(&events, kind).count() as u64 + lost, CALLS, "{kind}");
    }
    assert_eq!(
        of_kind(&events, "loss").map(|loss| number(&loss["lost"])).sum::<u64>(),
        info["lost"]
    );
    assert!(summary.contains("Lost ") && summary.contains("--buffer-size"), "{summary}");
}

#[test]
fn a_flood_of_syscalls_leaves_room_for_the_events_that_why_needs() {
    let lab = tracing!();
    let mut shell = lab.spawn(
        "sh -c 'echo ready; read line; workload loop 50000 >/dev/null; sleep 1; echo done; read line'",
    );
    shell.expect("ready");
    let agent =
        lab.start_recording(&format!("-e waits,syscalls --buffer-size 1M -p {}", shell.pid()));
    agent.signal(Signal::STOP);
    agent.wait_for_state('T');
    shell.request(0);
    agent.signal(Signal::CONT);
    shell.send("");
    shell.finish();
    agent.finish().ok();
    let lost = &lab.info()["lost_by_kind"];
    assert!(number(&lost["sys_enter"]) > 30_000, "{lost}");
    assert_eq!([&lost["sched"], &lost["task"], &lost["path"]], [0, 0, 0], "{lost}");
    let why = lab.json("ktrail why --json --comm sleep trace.ktr");
    let wait = &why["set_aside"][0];
    assert!(wait["text"].to_string().contains("clock_nanosleep"), "{}", why["answer"]);
    assert!(number(&wait["ns"]) > 900_000_000, "{wait}");
}

#[test]
fn in_an_overload_loss_is_not_inflated_and_what_is_kept_is_timed() {
    let lab = tracing!();
    let mut shell = lab.spawn("sh -c 'echo ready; read line; workload loop 5000 >/dev/null; echo done; read line; workload loop 100000'");
    shell.expect("ready");
    let agent = lab.start_recording(&format!("--buffer-size 64K -p {}", shell.pid()));
    agent.signal(Signal::STOP);
    agent.wait_for_state('T');
    shell.request(0);
    agent.signal(Signal::CONT);
    shell.send("");
    shell.finish();
    agent.finish().ok();
    assert!(number(&lab.info()["lost_by_kind"]["task"]) < 100);
    let events = lab.events();
    let exits: Vec<_> = of_kind(&events, "sys_exit").collect();
    assert!(exits.iter().filter(|exit| exit["duration_ns"].is_u64()).count() > exits.len() / 2);
}

#[test]
fn attaching_finds_sleeping_threads_and_ends_with_the_process() {
    let lab = tracing!();
    let (mut server, mut other) = (lab.start_server(), lab.start_server());
    let pid = server.pid();
    let agent = lab.start_recording(&format!("--buffer-size 1M -p {pid}"));
    other.request(50);
    server.request(100);
    server.finish().ok();
    agent.finish().ok();
    let events = lab.events();
    assert_eq!(entries(&events, "getppid").count(), 100);
    for (comm, syscall) in [("workload", "read"), ("dormant", "clock_nanosleep")] {
        let found = of_kind(&events, "status").find(|status| status["comm"] == comm).unwrap();
        assert_eq!([&found["state"], &found["syscall"]], ["sleeping", syscall]);
        assert_eq!(found["pid"], pid);
    }
    assert_eq!(
        of_kind(&events, "program").next().unwrap()["argv"],
        json!(["workload", "on-request"])
    );
}

#[test]
fn brief_processes_have_their_command_line_and_cgroup() {
    let lab = tracing!();
    lab.record("sh -c 'for n in 1 2 3 4 5; do workload spin 0 $n \"\" \"a b\"; done; :'");
    let events = lab.events();
    let programs: Vec<_> =
        of_kind(&events, "program").filter(|program| program["comm"] == "workload").collect();
    assert_eq!(programs.len(), 5);
    for (index, program) in programs.iter().enumerate() {
        assert_eq!(
            program["argv"],
            json!(["workload", "spin", "0", (index + 1).to_string(), "", "a b"])
        );
        assert_eq!(program["exe"], built("workload").canonicalize().unwrap().to_str().unwrap());
    }
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    if let Some(own) = own.lines().find_map(|line| line.strip_prefix("0::")) {
        let mut traced = of_kind(&events, "thread").filter(|thread| thread["traced"] == true);
        assert!(traced.all(|thread| thread["cgroup"] == own));
    }
}

#[test]
fn ids_are_those_of_the_agents_pid_namespace() {
    let lab = tracing!();
    let inside =
        lab.run("unshare -pf --mount-proc ktrail record --buffer-size 1M -- workload counted 1 40");
    let tid = inside.reports("counted")[0][0];
    assert!(tid < 100);
    assert_eq!(entries(&lab.events(), "getppid").filter(|call| call["tid"] == tid).count(), 40);

    let nested = lab.record("unshare -pf workload counted 1 40").reports("counted")[0][0];
    let events = lab.events();
    let tid = &entries(&events, "getppid").next().unwrap()["tid"];
    assert_eq!(
        of_kind(&events, "thread").find(|thread| thread["tid"] == *tid).unwrap()["ns_tid"],
        nested
    );
}

#[test]
fn the_agent_does_not_preempt_and_its_command_inherits_nothing() {
    let lab = tracing!();
    let mut agent = lab.spawn("ktrail record -- sh -c 'cut -d\\  -f19,41 /proc/self/stat; cat'");
    let nice = rustix::process::getpriority_process(None).unwrap();
    agent.expect(&format!("{nice} {}", libc::SCHED_OTHER));
    wait_until("a thread has the batch policy", || {
        let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().flatten();
        threads
            .map(|thread| fs::read_to_string(thread.path().join("stat")).unwrap_or_default())
            .any(|stat| stat.split(' ').nth(40) == Some(&libc::SCHED_BATCH.to_string()))
    });
    agent.finish().ok();
}

#[test]
fn a_time_namespace_changes_nothing() {
    let lab = tracing!();
    let ran = lab.run(
        "unshare -fT --monotonic 1000 ktrail record --buffer-size 1M -- workload counted 1 40",
    );
    assert!(!ran.err.contains("late"), "{}", ran.err);
    let events = lab.events();
    let times: Vec<_> = entries(&events, "getppid").map(|call| number(&call["ts_ns"])).collect();
    assert!(times.len() == 40 && times[0] < times[39]);
}

#[test]
fn names_with_any_bytes_stay_text() {
    let lab = tracing!();
    let ran = lab.record("workload names");
    let events = lab.events();
    let mut names: Vec<_> =
        entries(&events, "getppid").map(|call| call["comm"].as_str().unwrap()).collect();
    names.sort_unstable();
    assert_eq!(names, ["\x1b[31mred", "a) b", "a\\xffb", "half\\xe2\\x82", "two\nlines", "x;y"]);
    let dump = lab.run("ktrail dump trace.ktr").out;
    assert!(dump.contains("\\x1b[31mred") && dump.contains("two\\nlines"));
    lab.run("ktrail export trace.ktr --format kmon -o x.kmon");
    for text in [dump, ran.err, lab.run("ktrail info trace.ktr").out, lab.read("pids.dat")] {
        assert_no_control_characters(&text);
    }
}

#[test]
fn under_sudo_the_caller_runs_the_command_and_owns_the_trace() {
    let lab = tracing!();
    let sudo = format!("env SUDO_UID={NOBODY} SUDO_GID={NOBODY} ktrail record --buffer-size 64K");
    let ran = lab.run(&format!("{sudo} -- sh -c 'id -u; id -G; echo $HOME $USER'"));
    let groups = lab.run("id -G nobody").out;
    assert_eq!(ran.out, format!("{NOBODY}\n{groups}/nonexistent nobody\n"));
    let trace = lab.path("trace.ktr").metadata().unwrap();
    assert_eq!((trace.uid(), trace.gid(), trace.mode() & 0o777), (NOBODY, NOBODY, 0o600));
    lab.attempt(&format!("{sudo} -- in-the-callers-path"))
        .failed(127, &["sudo env \"PATH=$PATH\""]);
}
