//! Whole-system capture, and everything that changes the machine.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    os::unix::fs::symlink,
};

use rustix::process::Signal;

use crate::{facts, harness::*, kmon, sched};

fn next_id_is(id: u32) {
    fs::write("/proc/sys/kernel/pid_max", "4194304").unwrap();
    fs::write("/proc/sys/kernel/ns_last_pid", (id - 1).to_string()).unwrap();
}

fn online_file(cpu: u32) -> String {
    format!("/sys/devices/system/cpu/cpu{cpu}/online")
}

fn set_online(cpu: u32, online: bool) {
    fs::write(online_file(cpu), u8::from(online).to_string()).unwrap();
}

fn switches_so_far() -> u64 {
    let figures = fs::read_to_string("/proc/stat").unwrap();
    figures.lines().find_map(|line| line.strip_prefix("ctxt ")).unwrap().parse().unwrap()
}

#[test]
#[ignore = "runs in the VM"]
fn the_whole_system_is_one_unbroken_chain_of_switches() {
    let lab = Lab::for_whole_system();
    let earliest = switches_so_far();
    let agent = lab.start_recording("-a --buffer-size 4M");
    let (pid, before) = (agent.pid(), switches_so_far());
    let thread = &lab.run("workload counted 1 300").reports("counted")[0];
    lab.run("workload futexes 200");
    let after = switches_so_far();
    agent.interrupt().ok();
    let (latest, events) = (switches_so_far(), lab.events());
    assert_eq!(entries(&events, "getppid").filter(|call| call["tid"] == thread[0]).count(), 300);
    assert!(
        (after - before..=latest - earliest).contains(&(of_kind(&events, "switch").count() as u64))
    );
    let mut current = HashMap::new();
    for switch in of_kind(&events, "switch") {
        assert!(
            current
                .insert(&switch["cpu"], &switch["next_tid"])
                .is_none_or(|tid| *tid == switch["tid"])
        );
    }
    assert!(of_kind(&events, "sys_enter").all(|call| call["pid"] != pid));
    assert!(
        of_kind(&events, "thread")
            .any(|thread| thread["comm"] == "kthreadd" && thread["kernel"] == true)
    );
    lab.run("ktrail export trace.ktr --format kmon -o x.kmon");
    kmon::check(&lab, "x.kmon");
    assert!(lab.read("pids.dat").starts_with("0       [IDLE]\n"));
}

#[test]
#[ignore = "runs in the VM"]
fn ids_above_65535_are_whole_in_a_trace_and_aliased_in_a_log() {
    let lab = Lab::for_whole_system();
    next_id_is(3_000_000);
    let tid = lab.record("workload counted 2 30").reports("counted")[0][0];
    next_id_is(1000);
    assert!(tid > 3_000_000 && entries(&lab.events(), "getppid").any(|call| call["tid"] == tid));
    lab.run("ktrail export trace.ktr --format kmon -o x.kmon");
    let (records, alias) = (kmon::check(&lab, "x.kmon"), kmon::id_of(&lab, tid));
    assert!(
        lab.read("pids.dat").contains(&format!("{alias:<8}workload;counted;2;30; #tid={tid}\n"))
    );
    assert!(records.iter().any(|record| record.op == "SWC" && record.ids[1] == alias));
}

#[test]
#[ignore = "runs in the VM"]
fn two_programs_with_one_id_stay_apart() {
    let lab = Lab::for_whole_system();
    for name in ["first", "second"] {
        symlink(built("workload"), lab.path(name)).unwrap();
    }
    let reuse = "echo 19999 >/proc/sys/kernel/ns_last_pid";
    // On one CPU the shell switches straight to each, and is still not chosen by their id.
    lab.record(&format!(
        "taskset -c 0 sh -c '{reuse}; ./first loop 3; {reuse}; ./second loop 5; :'"
    ));
    let info = lab.json("ktrail info --json --tid 20000 trace.ktr");
    let mut names: Vec<_> =
        info["busiest"].as_array().unwrap().iter().map(|row| row["comm"].as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, [Some("first"), Some("second")], "{info}");
    lab.run("ktrail export trace.ktr --format kmon -o x.kmon");
    assert!(lab.read("pids.dat").contains("20000   ./first;loop;3;\n20000   ./second;loop;5;\n"));
}

/// Runs `work` with a kernel that can be preempted anywhere.
fn fully_preemptible(work: impl FnOnce()) {
    let setting = "/sys/kernel/debug/sched/preempt";
    let modes = fs::read_to_string(setting).unwrap();
    fs::write(setting, "full").unwrap();
    work();
    fs::write(setting, modes.split(['(', ')']).nth(1).unwrap()).unwrap();
}

#[test]
#[ignore = "runs in the VM"]
fn a_thread_that_outlasts_its_id_does_not_disturb_the_next() {
    if IS_ARM64 {
        return skipped("Debian's kernel for arm64 cannot be made preemptible");
    }
    let check = |lab: Lab| {
        let info = lab.json("ktrail info --json --tid 20000 trace.ktr");
        assert_eq!(info["threads"], 40, "{info}");
        assert_eq!(info["unreported_switches"], 0, "{info}");
        let events = lab.events();
        let outlasting = of_kind(&events, "switch")
            .filter(|switch| switch["tid"] == 1_004_214_304 && switch["state"] == "dead");
        assert!(outlasting.inspect(|switch| assert_eq!(switch["comm"], "workload")).count() > 0);
        assert_eq!(entries(&events, "getppid").filter(|call| call["tid"] == 20000).count(), 40);
    };
    let lab = Lab::for_whole_system();
    fully_preemptible(|| _ = lab.record("workload one-id 40"));
    check(lab);
    let lab = Lab::for_whole_system();
    let agent = lab.start_recording("-a --buffer-size 4M");
    fully_preemptible(|| _ = lab.run("workload one-id 40"));
    agent.interrupt().ok();
    check(lab);
}

#[test]
#[ignore = "runs in the VM"]
fn a_cpu_that_comes_online_is_traced() {
    let lab = Lab::for_whole_system();
    set_online(1, false);
    let agent = lab.start_recording("-a --buffer-size 4M");
    set_online(1, true);
    lab.run("taskset -c 1 workload loop 100");
    agent.interrupt().ok();
    assert_eq!(entries(&lab.events(), "getppid").filter(|call| call["cpu"] == 1).count(), 100);
}

#[test]
#[ignore = "runs in the VM"]
fn a_cpu_that_comes_online_late_or_again_is_sampled_and_its_outage_declared() {
    let lab = Lab::for_whole_system();
    set_online(1, false);
    let (late, again) = (online_file(1), online_file(2));
    let spin = "for cpu in 1 2; do taskset -c $cpu workload spin 1000; done";
    let script = format!("echo 1 >{late}; echo 0 >{again}; echo 1 >{again}; {spin}");
    lab.run(&format!("ktrail record -e samples --buffer-size 8M -- sh -c '{script}'"));
    let events = lab.events();
    for cpu in [1, 2] {
        let mut samples = of_kind(&events, "sample").filter(|sample| sample["cpu"] == cpu);
        assert!(samples.any(|sample| sample["functions"].to_string().contains("support::spin")));
    }
    let outages = of_kind(&events, "loss").filter(|loss| loss["cause"] == "probe_skipped");
    let cpus = BTreeSet::from_iter(outages.map(|loss| number(&loss["cpu"])));
    assert_eq!(cpus, [1, 2].into());
}

/// To ktrail, a CPU is hot-added if it was not listed as present at the start.
#[test]
#[ignore = "runs in the VM"]
fn a_cpu_that_is_hot_added_is_traced_or_else_not_blamed_on_a_full_ring() {
    let lab = Lab::for_whole_system();
    let two_cpus = facts::with_file(&lab, "/sys/devices/system/cpu/present", b"0-1\n");
    [2, 3].into_iter().for_each(|cpu| set_online(cpu, false));
    let add = |cpu| format!("echo 1 >{}; taskset -c {cpu} workload loop 100", online_file(cpu));
    // Rings of this size leave room for one spare.
    let record = "ktrail record -e syscalls --buffer-size 64M";
    let ran = lab.run(&format!("{two_cpus} {record} -- sh -c '{}; {}'", add(2), add(3)));
    let events = lab.events();
    assert_eq!(entries(&events, "getppid").filter(|call| call["cpu"] == 2).count(), 100);
    let mut losses = of_kind(&events, "loss").peekable();
    assert!(losses.peek().is_some() && ran.err.contains("CPU 3 was added"), "{}", ran.err);
    assert!(losses.all(|loss| loss["cpu"] == 3 && loss["cause"] == "probe_skipped"));
}

#[test]
#[ignore = "runs in the VM"]
fn child_cgroups_are_found_without_ancestors_in_the_btf_or_else_refused() {
    let lab = Lab::for_whole_system();
    let (mut member, mut outsider) = (lab.start_server(), lab.start_server());
    fs::create_dir_all("/sys/fs/cgroup/top/middle/leaf").unwrap();
    fs::write("/sys/fs/cgroup/top/middle/leaf/cgroup.procs", member.pid().to_string()).unwrap();
    let record = "ktrail record --buffer-size 1M --cgroup /top";
    for names in [&["dfl_cgrp"][..], &["ancestors", "kernfs_node"]] {
        let refused = lab.attempt(&format!("{} {record} -d 1s", facts::without(&lab, names)));
        refused.failed(1, &["--cgroup is refused"]);
    }
    let agent = lab.spawn(&format!("{} {record}", facts::without(&lab, &["ancestors"])));
    wait_until("the trace has a header", || lab.size("trace.ktr") > 0);
    member.request(7);
    outsider.request(100);
    agent.interrupt().ok();
    assert_eq!(entries(&lab.events(), "getppid").count(), 7);
}

#[test]
#[ignore = "runs in the VM"]
fn a_running_thread_is_found_running_without_on_cpu_in_the_btf() {
    let lab = Lab::for_whole_system();
    let record = "ktrail record -a -e sched --buffer-size 4M -d 100ms";
    lab.run(&format!("{} {record}", facts::without(&lab, &["on_cpu"])));
    // One of the agent's threads is sure to be running while it lists the threads.
    let (agent, events) = (lab.info()["recording"]["agent_pid"].clone(), lab.events());
    let mut found = of_kind(&events, "status").filter(|status| status["pid"] == agent);
    assert!(found.any(|status| status["state"] == "running"));
}

#[test]
#[ignore = "runs in the VM"]
fn the_tracer_does_not_feed_on_its_own_output() {
    let lab = Lab::for_whole_system();
    lab.run("sh -c 'ktrail record -a -d 2s --buffer-size 4M -o - | cat >trace.ktr'");
    let info = lab.info();
    assert!(
        info["complete"] == true && number(&info["events_by_kind"]["sys_enter"]) < 200,
        "{info}"
    );
}

#[test]
#[ignore = "runs in the VM"]
fn a_cgroup_includes_those_below_it_and_nothing_else() {
    let lab = Lab::for_whole_system();
    let join = |cgroup: &str, server: &Running| {
        fs::create_dir_all(format!("/sys/fs/cgroup/{cgroup}")).unwrap();
        fs::write(format!("/sys/fs/cgroup/{cgroup}/cgroup.procs"), server.pid().to_string())
            .unwrap();
    };
    let (mut member, mut visitor) = (lab.start_server(), lab.start_server());
    join("service/old", &member);
    let agent = lab.start_recording("--buffer-size 1M --cgroup /service");
    member.request(1);
    visitor.request(10);
    join("service/new", &visitor);
    visitor.request(100);
    join("elsewhere", &visitor);
    visitor.request(1000);
    agent.interrupt().ok();
    let events = lab.events();
    assert_eq!(entries(&events, "getppid").count(), 101);
    for (server, cgroup) in [(member, "/service/old"), (visitor, "/service/new")] {
        assert!(
            of_kind(&events, "thread")
                .any(|thread| thread["tid"] == server.pid() && thread["cgroup"] == cgroup)
        );
    }
}

#[test]
#[ignore = "runs in the VM"]
fn kmonlog_takes_the_originals_flags() {
    let lab = Lab::for_whole_system();
    symlink(built("ktrail"), lab.path("kmonlog")).unwrap();
    lab.run("sh -c './kmonlog -d /dev/kmon -b 1048576 -t 500 >x.kmon'");
    assert!(kmon::check(&lab, "x.kmon").len() > 10);
    lab.run("ktrail legacy kmonlog -b 65536 -m 1000 -o y.kmon -p names");
    assert!(
        (985..=1000).contains(&lab.size("y.kmon")) && !kmon::parse(&lab, "y.kmon").0.is_empty()
    );
    assert!(lab.size("names") > 0);
}

#[test]
#[ignore = "runs in the VM"]
fn nothing_stays_loaded_even_after_a_kill() {
    let has_programs = || {
        let mut request = [0u32; 4];
        // SAFETY: BPF_PROG_GET_NEXT_ID writes one word of the request.
        unsafe { libc::syscall(libc::SYS_bpf, 11, request.as_mut_ptr(), 12) == 0 }
    };
    let lab = Lab::for_whole_system();
    let agent = lab.start_recording("-a --buffer-size 64K");
    assert!(has_programs());
    agent.signal(Signal::KILL);
    agent.finish();
    wait_until("no program is loaded", || !has_programs());
}

#[test]
#[ignore = "runs in the VM"]
fn top_shows_itself_only_when_asked() {
    let lab = Lab::for_whole_system();
    for (flag, shown) in [("", false), ("-s", true)] {
        let text =
            lab.run(&format!("ktrail top -n 2 --interval 300ms --buffer-size 4M {flag}")).out;
        assert_eq!(
            (text.matches("Interval #").count(), text.contains("ktrail-drain")),
            (2, shown),
            "{text}"
        );
    }
}

#[test]
#[ignore = "runs in the VM"]
fn an_idle_system_has_idle_cpus_and_no_wait_for_the_idle_task() {
    let lab = Lab::for_whole_system();
    lab.run("ktrail record -a -d 2s --buffer-size 4M");
    let (length, rows) = (number(&lab.info()["duration_ns"]), sched::rows(&lab, "trace.ktr"));
    assert!(rows.iter().all(|row| row["tid"] != 0 && number(&row["wall_ns"]) <= length));
    assert!(rows.iter().any(|row| row["comm"] == "kthreadd" && row["wall_ns"] == length));
    let report = lab.json("ktrail report sched --json trace.ktr");
    let cpus = report["cpus"].as_array().unwrap();
    let sum = |list: &[serde_json::Value], field: &str| {
        list.iter().map(|entry| number(&entry[field])).sum::<u64>()
    };
    assert_eq!((cpus.len(), sum(cpus, "busy_ns") + sum(cpus, "idle_ns")), (4, 4 * length));
    // A CPU is busy from switch to switch, so its exit from idle counts only for the thread.
    let between_switches = sum(&rows, "running_ns") - sum(&rows, "idle_exit_ns");
    assert!((between_switches..sum(cpus, "idle_ns")).contains(&sum(cpus, "busy_ns")), "{cpus:?}");
}

#[test]
#[ignore = "runs in the VM"]
fn a_throttled_cgroup_is_named() {
    let lab = Lab::for_whole_system();
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+cpu").unwrap();
    fs::create_dir("/sys/fs/cgroup/tight").unwrap();
    fs::write("/sys/fs/cgroup/tight/cpu.max", "20000 100000").unwrap();
    lab.record(
        "sh -c 'echo $$ >/sys/fs/cgroup/tight/cgroup.procs; exec taskset -c 2 workload spin 3000'",
    );
    let figures = fs::read_to_string("/sys/fs/cgroup/tight/cpu.stat").unwrap();
    let truth = figures
        .lines()
        .find_map(|line| line.strip_prefix("throttled_usec "))
        .unwrap()
        .parse::<u64>()
        .unwrap();
    let throttled = number(&sched::rows(&lab, "trace.ktr")[0]["throttled_ns"]);
    assert!(
        (throttled / 1000).abs_diff(truth) < truth / 10,
        "{throttled} ns, and the kernel has {truth} us"
    );
    assert_eq!(sched::why(&lab, "trace.ktr")["causes"][0]["throttled"], true);
    assert!(
        lab.run("ktrail why trace.ktr").out.contains("throttled by the CPU quota of cgroup /tight")
    );
    assert!(lab.run("ktrail report sched trace.ktr").out.contains("by the quota of cgroup /tight"));
}

/// Debian's Linux 7 skips some tens of runs of the probes on births and exits here. Only a skip of a
/// spare at the same time loses an event.
#[test]
#[ignore = "runs in the VM"]
fn no_birth_or_exit_is_lost_to_a_thread_that_preempts_its_probe() {
    let lab = Lab::for_whole_system();
    lab.run("ktrail record -e sched -- workload births 2000");
    let info = lab.info();
    let [forks, exits] = ["fork", "exit"].map(|kind| number(&info["events_by_kind"][kind]));
    let lost = number(&lab.json("ktrail report sched --json trace.ktr")["lost"]);
    let missing = forks.abs_diff(4002) + exits.abs_diff(4003);
    assert!(missing <= lost && lost <= 2, "{forks} forks, {exits} exits, {lost} lost");
}
