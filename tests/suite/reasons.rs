//! The kernel's reasons, each planted and then looked for in the trace.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt};

use serde_json::{Value, json};

use crate::{facts, harness::*, sched};

/// The events of a kind in the threads with a name. There must be some.
#[track_caller]
fn of_thread<'a>(events: &'a [Value], name: &str, kind: &'a str) -> Vec<&'a Value> {
    let found = Vec::from_iter(of_kind(events, kind).filter(|event| event["comm"] == name));
    assert!(!found.is_empty(), "{name} has no {kind}");
    found
}

fn ready(lab: &Lab, line: &str) -> Running {
    let mut process = lab.spawn(line);
    process.expect("ready");
    process
}

/// Processes that hold a lock of each kind, and one that waits for them all.
struct Locks {
    holder: Running,
    shell: Running,
    _bystander: Running,
    waiter: Running,
}

impl Locks {
    fn take(lab: &Lab) -> Self {
        let mut locks = Self {
            _bystander: ready(lab, "workload hold-other-byte"),
            holder: ready(lab, "workload hold-locks"),
            shell: ready(lab, "sh -c 'exec 9>passed; flock 9; echo ready; read line'"),
            waiter: lab.spawn("workload want-locks"),
        };
        locks.want("before");
        locks
    }

    fn want(&mut self, when: &str) {
        self.waiter.send(when);
        self.waiter.expect("waiting");
    }

    /// The recording has ended, and the locks are still held.
    fn check(self, lab: &Lab, events: &[Value]) {
        let holder = json!({"pid": self.holder.pid(), "comm": "workload"});
        let shell = json!({"pid": self.shell.pid(), "comm": "sh"});
        let threads = self.holder.finish().reports("holders").concat();
        for when in ["before", "during"] {
            let last =
                |lock| *of_thread(events, &format!("{when}-{lock}"), "wait_reason").last().unwrap();
            for (lock, holder) in
                [("flock", &holder), ("posix", &holder), ("ofd", &holder), ("passed", &shell)]
            {
                let wait = last(lock);
                assert_eq!(
                    (&wait["reason"], &wait["holder"]),
                    (&json!("file_lock"), holder),
                    "{wait}"
                );
                assert_eq!(wait["file"], lab.path(lock).to_str().unwrap());
            }
            for (lock, asker, thread) in
                [("rwsem", "write", threads[0]), ("mutex", "fifo_open", threads[1])]
            {
                let wait = last(lock);
                assert_eq!(wait["reason"], "kernel_lock", "{wait}");
                assert!(wait["subject"].as_str().unwrap().contains(asker), "{wait}");
                if when == "during" {
                    assert_eq!((&wait["holder"], &wait["holder_tid"]), (&holder, &json!(thread)));
                }
            }
        }
    }
}

#[test]
fn a_lock_in_the_kernel_or_on_a_file_names_its_untraced_holder() {
    let lab = tracing!();
    let mut locks = Locks::take(&lab);
    let agent = lab.start_recording(&format!("-e waits -p {}", locks.waiter.pid()));
    locks.want("during");
    agent.interrupt().ok();
    locks.check(&lab, &lab.events());
}

#[test]
fn what_a_kernel_lacks_is_stated_and_the_rest_is_recorded() {
    let lab = tracing!();
    let steal = if IS_ARM64 { "stolen_time_region" } else { "steal_time" };
    let hidden = ["btf_trace_block_getrq", "flc_blocker", "fl_blocker", steal];
    let altered = facts::without(&lab, &hidden);
    let doctor = lab.run(&format!("{altered} ktrail doctor")).out;
    for words in [
        "no block_getrq: the disk of a wait",
        "flc_blocker: a wait for a file",
        &format!("no {steal}"),
    ] {
        assert!(doctor.contains(words), "{doctor}");
    }
    lab.run(&format!("{altered} ktrail record -e waits -- workload naps 2"));
    let report = lab.json("ktrail report sched --json trace.ktr");
    let limits = report["limits"].as_array().unwrap();
    assert!(["steal", "file_locks", "disks"].iter().all(|limit| limits.contains(&json!(limit))));
    assert!(report["rows"][0]["stolen_ns"].is_null() && report["rows"][0]["blocked_ns"] != 0);
    assert!(lab.run("ktrail report sched trace.ktr").out.contains("stole counts as running"));
    lab.run(&format!("{altered} ktrail record -e sched -- true"));
    assert!(lab.info()["limits"].is_null());
}

/// Steal cannot be planted. Where there is some, this shows that none is made up or counted twice.
#[test]
fn stolen_time_is_within_what_the_kernel_counts() {
    const TICK_NS: u64 = 10_000_000;
    let lab = tracing!();
    let ticks = || {
        let figures = fs::read_to_string("/proc/stat").unwrap();
        figures.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap()
    };
    let before = ticks();
    lab.run("ktrail record -e waits -- workload spin 500");
    let (most, events) = ((ticks() - before + 2) * TICK_NS, lab.events());
    let declared: u64 = of_kind(&events, "stolen").map(|event| number(&event["ns"])).sum();
    let stolen = number(&sched::rows(&lab, "trace.ktr")[0]["stolen_ns"]);
    assert!(stolen <= declared && declared <= most, "{stolen}, {declared} and {most} ns");
}

const ROOT: &str = "/sys/fs/cgroup/planted";

/// The names of the disk at /disk and of the one for swap.
fn disks() -> [String; 2] {
    ["VM_DISK", "VM_SWAP"].map(|name| std::env::var(name).unwrap())
}

/// Makes a cgroup with these settings, and one below it whose folder is returned.
fn below(name: &str, settings: &[(&str, &str)]) -> String {
    let inner = format!("{ROOT}/{name}/inner");
    fs::create_dir_all(&inner).unwrap();
    set(name, "cgroup.subtree_control", "+cpu +memory +io");
    settings.iter().for_each(|(file, value)| set(name, file, value));
    inner
}

fn set(cgroup: &str, file: &str, value: &str) {
    fs::write(format!("{ROOT}/{cgroup}/{file}"), value).unwrap();
}

fn figure(cgroup: &str, file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(format!("{ROOT}/{cgroup}/{file}")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
}

fn planting(name: &str, cgroup: &str) -> String {
    format!("sh -c 'cd /disk && exec workload plant {name} {cgroup}'")
}

fn freeze(lab: &Lab, name: &str) -> Running {
    let process = ready(lab, &planting(name, &below(name, &[])));
    set(name, "cgroup.freeze", "1");
    wait_until("it is frozen", || figure(name, "cgroup.events", "frozen") == 1);
    process
}

/// Returns the process that crowded the disk.
fn plant_all(lab: &Lab, device: &str) -> u32 {
    let (free, [disk, swap]) = (below("free", &[]), disks());
    let plant = |name, cgroup: &str| _ = lab.run(&planting(name, cgroup));
    for name in
        ["append", "overwrite", "o-sync", "cold-read", "direct-read", "direct-write", "fault"]
    {
        plant(name, &free);
    }
    let crowd = ready(lab, &format!("workload crowd-disk /dev/{disk}"));
    plant("crowded", &free);
    let pid = crowd.pid();
    drop(crowd);
    fs::write("/proc/sys/vm/dirty_bytes", "1000000").unwrap();
    plant("dirty", &below("dirty", &[("io.max", &format!("{device} wbps=1000000"))]));
    fs::write("/proc/sys/vm/dirty_ratio", "20").unwrap();
    plant("over-high", &below("high", &[("memory.high", "8M"), ("memory.swap.max", "0")]));
    // The multi-generational LRU kills a process rather than wait for a slow swap disk.
    _ = fs::write("/sys/kernel/mm/lru_gen/enabled", "n");
    // Any LRU does so now and then, if all of a cgroup's pages are on their way there.
    let survive = |line: &str| {
        let end = (0..8).map(|_| lab.attempt(line)).find(|ran| ran.code.is_some());
        end.expect("it was killed every time").ok();
    };
    survive(&planting("over-max", &below("max", &[("memory.max", "8M")])));
    // Reclaim sleeps if the crowd has all of its CPU's tags for requests to the swap disk.
    let tags = &format!("/sys/block/{swap}/queue/nr_requests");
    let usual = fs::read(tags).unwrap();
    fs::write(tags, "4").unwrap();
    let crowd = ready(lab, &format!("taskset -c 0 workload crowd-disk /dev/{swap}"));
    survive(&format!("taskset -c 0 {}", planting("reclaiming", &format!("{ROOT}/max/inner"))));
    drop(crowd);
    fs::write(tags, usual).unwrap();
    plant("quota", &below("quota", &[("cpu.max", "10000 50000")]));
    lab.run(&format!("swapoff /dev/{swap}"));
    plant("short", &free);
    lab.run(&format!("swapon /dev/{swap}"));
    pid
}

#[test]
#[ignore = "runs in the VM"]
fn each_planted_reason_is_named() {
    let lab = Lab::for_whole_system();
    let names = disks();
    let [disk, swap] = names.each_ref().map(String::as_str);
    let Ok(node) = fs::metadata(format!("/dev/{disk}")) else {
        return skipped("this kernel has no driver for the VM's disks");
    };
    fs::create_dir(ROOT).unwrap();
    ["..", "."].iter().for_each(|at| set(at, "cgroup.subtree_control", "+cpu +memory +io"));
    let mut locks = Locks::take(&lab);
    fs::write(below("locks", &[]) + "/cgroup.procs", locks.waiter.pid().to_string()).unwrap();
    let _was_frozen = freeze(&lab, "was-frozen");
    let device = format!("{}:{}", libc::major(node.rdev()), libc::minor(node.rdev()));
    let slow = below("slow", &[("io.max", &format!("{device} wbps=8000"))]);
    let held = lab.spawn(&planting("held-write", &slow));
    wait_until("the write is held up", || {
        let threads = fs::read_dir(format!("/proc/{}/task", held.pid())).unwrap().flatten();
        let mut states = threads.filter_map(|it| fs::read_to_string(it.path().join("stat")).ok());
        states.any(|stat| stat.contains("(held-write) D"))
    });

    let agent = lab.start_recording(&format!("-e waits --buffer-size 8M --cgroup {ROOT}"));
    locks.want("during");
    set("slow", "io.max", &format!("{device} wbps=max"));
    held.finish().ok();
    let _frozen = freeze(&lab, "frozen");
    let crowd = plant_all(&lab, &device);
    agent.interrupt().ok();
    let events = lab.events();
    locks.check(&lab, &events);

    // The first reasons must be there, and only the others may be there too.
    let (high, max) = ("/planted/high", "/planted/max");
    for (name, expected, others) in [
        ("append", &[("journal", disk), ("write_back", disk)][..], "flush"),
        ("overwrite", &[("write_back", disk)], "journal flush"),
        ("o-sync", &[("journal", disk), ("write_back", disk)], "flush"),
        ("cold-read", &[("disk_read", disk)], ""),
        ("direct-read", &[("disk_read", disk)], ""),
        ("direct-write", &[("disk_write", disk)], "journal"),
        ("held-write", &[("disk_write", disk)], ""),
        ("fault", &[("major_fault", disk)], ""),
        ("dirty", &[("dirty_throttle", disk)], "journal disk_read disk_write"),
        ("over-high", &[("memory_high", high)], ""),
        ("over-max", &[("swap", swap)], "reclaim"),
        ("reclaiming", &[("reclaim", max)], "swap"),
        ("frozen", &[("frozen", "/planted/frozen")], ""),
        ("was-frozen", &[("frozen", "/planted/was-frozen")], ""),
    ] {
        let waits = of_thread(&events, name, "wait_reason").into_iter();
        let text = |value| Value::as_str(value).unwrap();
        let found =
            BTreeSet::from_iter(waits.map(|it| (text(&it["reason"]), text(&it["subject"]))));
        let is_planted =
            |reason| expected.iter().any(|it| it.0 == reason) || others.contains(reason);
        // Any thread may meet another on a lock.
        let is_right = expected.iter().all(|reason| found.contains(reason))
            && found.iter().all(|it| is_planted(it.0) || it.0 == "kernel_lock");
        assert!(is_right, "{name}: {found:?}");
    }
    // The emulated disk often ends a flush before the thread can sleep.
    let syncers = ["append", "overwrite", "o-sync"].into_iter();
    let mut syncs = syncers.flat_map(|name| of_thread(&events, name, "wait_reason"));
    assert!(syncs.any(|it| it["reason"] == "flush" && it["subject"] == disk));
    assert!(
        of_thread(&events, "fault", "wait_reason").iter().all(|it| it["file"] == "/disk/fault")
    );

    let behind_crowd = |name| {
        let queues = of_thread(&events, name, "disk_queue");
        assert!(queues.iter().all(|queue| queue["device"] == disk));
        let others = queues.iter().flat_map(|queue| queue["others"].as_array().unwrap());
        others.filter(|other| other["pid"] == crowd).map(|other| number(&other["ns"])).sum::<u64>()
    };
    let rows = sched::rows(&lab, "trace.ktr");
    let row = |name: &str| rows.iter().find(|row| row["comm"] == name).unwrap();
    // Eight requests of nine are the crowd's.
    let (behind, waited) = (behind_crowd("crowded"), number(&row("crowded")["iowait_ns"]));
    assert!((waited / 2..=waited).contains(&behind), "{behind} ns of {waited}");
    assert_eq!(behind_crowd("direct-read"), 0);

    for (name, cgroup) in [("over-high", high), ("over-max", max), ("short", "")] {
        assert!(of_thread(&events, name, "reclaimed").iter().all(|it| it["cgroup"] == cgroup));
    }
    assert_eq!(row("quota")["quota_cgroup"], "/planted/quota");
    let report = lab.run("ktrail report sched --details 99 trace.ktr").out;
    assert!(report.contains("by the quota of cgroup /planted/quota\n"), "{report}");
}
