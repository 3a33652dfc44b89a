//! The list of capabilities in docs/install.md suffices, and each entry is needed.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;

use crate::harness::*;

type Set = BTreeSet<&'static str>;

const BASE: [&str; 2] = ["CAP_BPF", "CAP_PERFMON"];
const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
/// Another user's programs, by the ability that names their stacks.
const PROGRAMS: [(&str, &str); 3] = [
    ("public", "other users' executables and stacks"),
    ("private", "stacks in their private files"),
    ("deleted", "stacks in their deleted files"),
];

/// Each ability, with all that it needs.
fn documented() -> Vec<(&'static str, Set)> {
    let lines = include_str!("../../docs/install.md").lines();
    let rows = lines.skip_while(|line| !line.starts_with("| Ability")).skip(2);
    let ability = |row: &'static str| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        (cells[1], cells[2].split('`').skip(1).step_by(2).chain(BASE).collect())
    };
    rows.take_while(|row| !row.is_empty()).map(ability).collect()
}

/// Starts a command line that runs as nobody, with these capabilities and no others.
fn holding(capabilities: &Set) -> String {
    let list: String = capabilities.iter().map(|name| format!(",+{}", &name[4..])).collect();
    let list = list.to_lowercase();
    format!(
        "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups \
         --inh-caps -all{list} --ambient-caps -all{list}"
    )
}

fn has_exited(process: &Running) -> bool {
    fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap().contains("State:\tZ")
}

/// The abilities that show in a recording of root's `servers`.
fn found(lab: &Lab, capabilities: &Set, servers: &mut [Running]) -> Set {
    let pids: Vec<_> = servers.iter().map(|server| server.pid().to_string()).collect();
    let record = format!("{} ktrail record --buffer-size 1M", holding(capabilities));
    if !capabilities.is_superset(&BASE.into()) {
        lab.attempt(&format!("{record} -- true")).failed(125, &BASE);
        return Set::new();
    }
    _ = fs::remove_file(lab.path("trace.ktr"));
    let agent = lab.spawn(&format!("{record} -e syscalls,samples,stacks -p {}", pids.join(",")));
    wait_until("the trace has a header", || lab.size("trace.ktr") > 0 || has_exited(&agent));
    assert!(!has_exited(&agent), "with {capabilities:?}: {}", agent.finish().err);
    for server in &mut *servers {
        server.request(7);
        server.wait_until_asleep();
    }
    let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().flatten();
    let is_raised = threads
        .map(|thread| fs::read_to_string(thread.path().join("stat")).unwrap_or_default())
        .any(|stat| stat.split(' ').nth(18).is_some_and(|nice| nice.starts_with('-')));
    // After a signal, stacks that take long to name would be dropped.
    wait_until("the stacks are written", || {
        let events = lab.events();
        let mut waits = servers.iter().map(Running::pid);
        waits.all(|pid| of_kind(&events, "off_cpu").any(|event| event["tid"] == pid))
    });
    agent.interrupt().ok();
    let events = lab.events();
    let shows = |pid: u32, kind, field: &str, text| {
        of_kind(&events, kind)
            .any(|event| event["pid"] == pid && event[field].to_string().contains(text))
    };
    let first = servers[0].pid();
    let mut found = vec![
        ("recording", entries(&events, "getppid").count() == 21),
        ("raised priority", is_raised),
        ("kernel function names", shows(first, "off_cpu", "functions", "pipe_read")),
    ];
    for ((name, ability), server) in PROGRAMS.into_iter().zip(servers) {
        // Recent kernels show a process's mappings to CAP_PERFMON, so its stacks may come with less.
        let has_stack = shows(server.pid(), "off_cpu", "functions", "workload::main");
        found.push((ability, has_stack && shows(server.pid(), "program", "exe", name)));
    }
    found.into_iter().filter_map(|(ability, works)| works.then_some(ability)).collect()
}

#[test]
#[ignore = "runs in the VM"]
fn each_ability_works_with_its_capabilities_and_not_with_one_less() {
    let lab = Lab::for_whole_system();
    let mut servers = PROGRAMS.map(|(name, _)| {
        fs::copy(built("workload"), lab.path(name)).unwrap();
        let mode = if name == "private" { 0o700 } else { 0o755 };
        fs::set_permissions(lab.path(name), fs::Permissions::from_mode(mode)).unwrap();
        let mut server = lab.spawn(&format!("./{name} on-request"));
        server.expect("ready");
        server
    });
    fs::remove_file(lab.path("deleted")).unwrap();
    let paranoid = fs::read(PARANOID).unwrap();
    fs::write(PARANOID, "2").unwrap();
    let mut abilities = documented();
    // These two need other workloads, and have their own test.
    abilities.retain(|(name, _)| !["other users' deadlocks", "pthread calls"].contains(name));
    let less_one = |set: &Set, one| set.iter().copied().filter(|&other| other != one).collect();
    let mut sets = BTreeSet::new();
    for (_, needs) in &abilities {
        sets.insert(needs.clone());
        sets.extend(needs.iter().map(|&one| less_one(needs, one)));
    }
    for set in sets {
        let expected = abilities.iter().filter(|(_, needs)| needs.is_subset(&set));
        let expected: Set = expected.map(|ability| ability.0).collect();
        assert_eq!(found(&lab, &set, &mut servers), expected, "with {set:?}");
    }
    fs::write(PARANOID, paranoid).unwrap();
}

#[test]
#[ignore = "runs in the VM"]
fn under_debians_perf_setting_only_stacks_need_more() {
    let lab = Lab::for_whole_system();
    fs::write(PARANOID, "3").unwrap();
    let ktrail = format!("{} ktrail", holding(&BASE.into()));
    lab.run(&format!("{ktrail} record -a --buffer-size 1M -d 100ms"));
    assert!(of_kind(&lab.events(), "thread").any(|thread| thread["comm"] == "kthreadd"));
    lab.attempt(&format!("{ktrail} record -e samples -- true")).failed(125, &["perf event"]);
    lab.run(&format!("{ktrail} record -e waits --buffer-size 1M -- sleep 0.1"));
    let why = lab.json("ktrail why --json");
    assert!(why["limits"].to_string().contains("mappings"), "{why}");
    assert!(why["causes"].to_string().contains("nanosleep"), "{why}");
    let doctor = lab.run(&format!("{ktrail} doctor")).out;
    assert!(
        doctor.contains("no    stacks  ") && doctor.contains("perf_event_paranoid"),
        "{doctor}"
    );
    assert!(
        doctor.contains("ok    recording") && doctor.contains("(lacks CAP_SYSLOG)"),
        "{doctor}"
    );
}

/// `works` must hold with the ability's capabilities, and not without any that its row names.
fn needs_all_of(ability: &str, works: impl Fn(&str) -> bool) {
    let needs = documented().into_iter().find(|row| row.0 == ability).unwrap().1;
    assert!(works(&holding(&needs)), "{ability}");
    for one in needs.difference(&BASE.into()) {
        assert!(!works(&holding(&(&needs - &[*one].into()))), "{ability} without {one}");
    }
}

#[test]
#[ignore = "runs in the VM"]
fn deadlocks_and_pthread_calls_need_theirs() {
    let lab = Lab::for_whole_system();
    fs::write(PARANOID, "2").unwrap();
    let mut stuck = lab.spawn("workload crossed");
    stuck.expect("ready");
    stuck.wait_until_asleep();
    let record = "ktrail record --buffer-size 1M";
    needs_all_of("other users' deadlocks", |user| {
        lab.run(&format!("{user} {record} -e locks -d 3s -p {}", stuck.pid()));
        lab.json("ktrail report locks --json trace.ktr")["deadlocks"][0].is_object()
    });
    needs_all_of("pthread calls", |user| {
        lab.attempt(&format!("{user} {record} -e pthread -- workload counted 1 1")).code == Some(0)
            && of_kind(&lab.events(), "pthread_enter").next().is_some()
    });
    fs::write(PARANOID, "3").unwrap();
}

#[test]
#[ignore = "runs in the VM"]
fn the_services_command_line_writes_a_snapshot_with_its_capabilities() {
    let lab = Lab::for_whole_system();
    let unit = include_str!("../../packaging/ktrail.service");
    let defaults = include_str!("../../packaging/ktrail.default");
    let value = |file: &'static str, key: &str| {
        file.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap()
    };
    let command = value(unit, "ExecStart")
        .replace("/usr/bin/", "")
        .replace("/var/lib/private/ktrail", "snapshots")
        .replace("$KTRAIL_ARGS", value(defaults, "KTRAIL_ARGS").trim_matches('"'));
    let user = holding(&value(unit, "AmbientCapabilities").split(' ').collect());
    let daemon = lab.spawn(&format!("{user} {command}"));
    wait_until("the daemon has started", || lab.path("snapshots").exists() || has_exited(&daemon));
    let snapshot = || Some(fs::read_dir(lab.path("snapshots")).ok()?.next()?.ok()?.path());
    daemon.signal(Signal::USR1);
    wait_until("there is a snapshot", || snapshot().is_some() || has_exited(&daemon));
    daemon.signal(Signal::TERM);
    daemon.finish().ok();
    let info = lab.json(&format!("ktrail info --json {}", snapshot().unwrap().display()));
    assert!(info["complete"] == true && number(&info["events"]) > 0, "{info}");
}

#[test]
fn doctor_lists_what_the_docs_do() {
    let doctor = Lab::new().attempt("ktrail doctor").out;
    let lines = doctor.lines().skip_while(|&line| line != "Capabilities").skip(1);
    let listed = lines.map(|line| {
        let (name, needs) = line[6..].split(" (lacks").next().unwrap().split_once("  ").unwrap();
        (name, needs.split(' ').filter(|word| word.starts_with("CAP_")).chain(BASE).collect())
    });
    assert_eq!(listed.collect::<Vec<(_, BTreeSet<_>)>>(), documented());
}
