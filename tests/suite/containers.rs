//! Containers and units, as folders of cgroups and the files of their runtimes. `system` has real ones.

use std::fs;

use crate::{daemon, harness::*};

const CGROUPS: &str = "/sys/fs/cgroup";

fn join(cgroup: &str, process: &Running) {
    fs::create_dir_all(format!("{CGROUPS}/{cgroup}")).unwrap();
    fs::write(format!("{CGROUPS}/{cgroup}/cgroup.procs"), process.pid().to_string()).unwrap();
}

/// Puts `process` in a container `app` of this pod, as the kubelet would.
fn join_pod(pod: &str, digit: char, process: &Running) -> String {
    let (id, uuid) = (digit.to_string().repeat(64), digit.to_string().repeat(32));
    fs::create_dir_all("/var/log/containers").unwrap();
    fs::write(format!("/var/log/containers/{pod}_shop_app-{id}.log"), "").unwrap();
    let cgroup = format!("kubepods/pod{uuid}/{id}");
    join(&cgroup, process);
    cgroup
}

#[test]
#[ignore = "runs in the VM"]
fn a_container_is_a_target_and_has_its_name_in_results() {
    let lab = Lab::for_whole_system();
    let (mut web, mut db) = (lab.start_server(), lab.start_server());
    let cgroup = join_pod("web-1", 'a', &web);
    join_pod("db-0", 'b', &db);
    lab.attempt("ktrail record --container app")
        .failed(1, &["shop/db-0/app (bbbbbbbbbbbb)", "shop/web-1/app"]);
    lab.attempt("ktrail record --container cache")
        .failed(1, &["--container cache", "shop/db-0/app"]);
    for name in ["web-1/app", "web-1", "aaaa"] {
        let agent = lab.start_recording(&format!("--buffer-size 1M --container {name}"));
        web.request(7);
        db.request(100);
        agent.interrupt().ok();
        assert_eq!(entries(&lab.events(), "getppid").count(), 7, "{name}");
        fs::rename(lab.path("trace.ktr"), lab.path("last.ktr")).unwrap();
    }
    let row = &lab.json("ktrail report sched --json last.ktr")["rows"][0];
    assert!(row["container"] == "app" && row["pod"] == "shop/web-1", "{row}");
    for command in [
        "report sched",
        "report processes",
        "report syscalls --by cgroup",
        "dump",
        "top --batch -i",
    ] {
        let text = lab.run(&format!("env COLUMNS=200 ktrail {command} last.ktr")).out;
        assert!(text.contains("shop/web-1/app"), "{command}: {text}");
    }

    for folder in ["", "kubepods", cgroup.rsplit_once('/').unwrap().0] {
        fs::write(format!("{CGROUPS}/{folder}/cgroup.subtree_control"), "+cpu").unwrap();
    }
    fs::write(format!("{CGROUPS}/{cgroup}/cpu.max"), "20000 100000").unwrap();
    let enter = format!("echo $$ >{CGROUPS}/{cgroup}/cgroup.procs; exec workload spin 3000");
    let answer = lab.json(&format!("ktrail why --json -- sh -c '{enter}'"))["answer"].to_string();
    assert!(
        answer.contains("(in shop/web-1/app)")
            && answer.contains("quota of container shop/web-1/app"),
        "{answer}"
    );
}

#[test]
#[ignore = "runs in the VM"]
fn a_unit_is_followed_when_it_restarts() {
    const UNIT: &str = "system.slice/shop.service";
    let lab = Lab::for_whole_system();
    let (mut first, mut second, mut other) =
        (lab.start_server(), lab.start_server(), lab.start_server());
    join(UNIT, &first);
    lab.attempt("ktrail record --unit sho").failed(1, &["--unit sho", "no such unit"]);
    let recorder = daemon::start(&lab, "--unit shop");
    first.request(1);
    drop(first);
    fs::remove_dir(format!("{CGROUPS}/{UNIT}")).unwrap();
    join(UNIT, &second);
    join("user.slice/shop.service", &other);
    second.request(10);
    other.request(100);
    fs::rename(lab.path(&daemon::snapshot(&lab, &recorder)), lab.path("trace.ktr")).unwrap();
    assert_eq!(entries(&lab.events(), "getppid").count(), 11);
}
