//! The package under a real systemd, and containers of real runtimes. `cargo xtask system` runs these.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::Path,
};

use serde_json::Value;

use crate::harness::*;

const SNAPSHOTS: &str = "/var/lib/ktrail";
const BUSY: &str = "/busybox sh -c 'while :; do /busybox usleep 100000; done'";

fn shell(lab: &Lab, script: &str) -> String {
    Ran::from(lab.command("sh -ec").arg(script).output().unwrap()).ok().out.trim().into()
}

fn property(lab: &Lab, name: &str) -> String {
    shell(lab, &format!("systemctl show --value -p {name} ktrail"))
}

fn log(lab: &Lab) -> String {
    shell(lab, "journalctl -u ktrail -o cat")
}

fn wait_for_start(lab: &Lab, times: usize) {
    wait_until("the service records", || {
        assert_eq!(property(lab, "SubState"), "running", "{}", log(lab));
        log(lab).matches("keeping the last").count() >= times
    });
}

#[test]
#[ignore = "needs systemd"]
fn the_service_catches_a_stall_with_its_stacks_and_survives_an_upgrade() {
    let lab = Lab::for_whole_system();
    assert_eq!(fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim(), "3");
    shell(&lab, "dpkg -i /ktrail.deb");
    assert_eq!(
        [property(&lab, "ActiveState"), property(&lab, "UnitFileState")],
        ["inactive", "disabled"]
    );
    shell(&lab, "systemctl enable --now ktrail");
    wait_for_start(&lab, 1);

    // The default rule is for a long wait for a CPU, which a real-time thread causes.
    let workload = built("workload");
    let spin = |how| format!("taskset -c 3 {how} {} spin", workload.display());
    shell(&lab, &format!("{} 4000 & sleep 1; {} 800; wait", spin(""), spin("chrt -f 1")));
    let snapshots = || {
        let files = fs::read_dir(SNAPSHOTS).unwrap().map(|file| file.unwrap().path());
        Vec::from_iter(files.filter(|file| file.extension().is_some_and(|it| it == "ktr")))
    };
    wait_until("there is a snapshot", || !snapshots().is_empty());
    let why = shell(&lab, &format!("/usr/bin/ktrail why {}", snapshots()[0].display()));
    assert!(why.contains("waiting for a CPU"), "{why}");

    let sleeper = lab.start_server();
    shell(&lab, "systemctl kill -s USR1 ktrail");
    wait_until("a snapshot has the sleeper's stack", || {
        let dump = |file: &Path| {
            shell(&lab, &format!("ktrail dump --json --pid {} {}", sleeper.pid(), file.display()))
        };
        snapshots().iter().any(|file| dump(file).contains("workload::calls::on_request"))
    });
    let pid = property(&lab, "MainPID");
    let held =
        shell(&lab, &format!("cat /proc/{pid}/task/*/status | sed -n 's/^CapPrm:.//p' | sort -u"));
    assert_eq!(u64::from_str_radix(&held, 16).unwrap() >> 21 & 1, 0, "it keeps CAP_SYS_ADMIN");

    shell(&lab, "echo '# mine' >>/etc/default/ktrail; dpkg -i /ktrail-next.deb");
    wait_for_start(&lab, 2);
    assert!(
        property(&lab, "MainPID") != pid
            && shell(&lab, "cat /etc/default/ktrail").ends_with("# mine")
    );

    shell(&lab, "dpkg -r ktrail");
    assert_eq!(
        [property(&lab, "ActiveState"), property(&lab, "LoadState")],
        ["inactive", "not-found"]
    );
    assert_eq!(
        shell(
            &lab,
            "grep -l prog_id /proc/[0-9]*/fdinfo/* 2>/dev/null | grep -v ^/proc/1/ || true"
        ),
        ""
    );
    shell(&lab, "dpkg -P ktrail");
    assert!(!Path::new("/etc/default/ktrail").exists() && !snapshots().is_empty());
    assert_eq!(shell(&lab, "find /etc/systemd -name 'ktrail*'"), "");
}

/// A root folder that has only busybox, and the same as image.tar.
fn make_image(lab: &Lab) {
    shell(
        lab,
        "mkdir -p root/usr root/bin root/etc; cp /bin/busybox root; touch root/etc/os-release; tar -C root -cf image.tar .",
    );
}

/// Records the container for a moment, and returns the row of a thread of it.
#[track_caller]
fn row_of(lab: &Lab, ktrail: &str, target: &str) -> Value {
    let record = format!("{ktrail} record --buffer-size 1M -d 2s -o - {target} >trace.ktr");
    shell(lab, &record);
    lab.json("ktrail report sched --json trace.ktr")["rows"][0].clone()
}

#[test]
#[ignore = "needs Docker"]
fn dockers_containers_are_named_also_from_inside_one() {
    let lab = Lab::for_whole_system();
    make_image(&lab);
    shell(
        &lab,
        r#"echo '{"iptables": false, "bridge": "none", "storage-driver": "vfs"}' >/etc/docker/daemon.json
        systemctl reset-failed; systemctl restart docker; docker import image.tar tiny"#,
    );
    let id = shell(&lab, &format!("docker run -d --network none --name web tiny {BUSY}"));
    // Nothing may be asked of the daemon.
    shell(&lab, "systemctl kill -s STOP --kill-whom=main docker");
    for name in ["web", &id[..12]] {
        assert_eq!(row_of(&lab, "ktrail", &format!("--container {name}"))["container"], "web");
    }
    let recorder = crate::daemon::start(&lab, "--container web --listen 127.0.0.1:9464");
    wait_until("the metrics have the container", || {
        let (mut page, mut server) = (String::new(), TcpStream::connect("127.0.0.1:9464").unwrap());
        server
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .and_then(|()| server.read_to_string(&mut page))
            .unwrap();
        page.contains(r#"container="web""#)
    });
    drop(recorder);
    shell(&lab, "systemctl kill -s CONT --kill-whom=main docker");

    let program = format!(
        "-v /lib:/lib:ro -v /lib64:/lib64:ro -v {}:/ktrail:ro tiny /ktrail",
        built("ktrail").display()
    );
    let inside = |flags| format!("docker run --rm --network none {flags} {program}");
    let doctor = |flags| shell(&lab, &format!("{} doctor 2>&1 || true", inside(flags)));
    let plain = doctor("");
    for words in
        ["lacks CAP_BPF and CAP_PERFMON", "no    processes", "no    cgroups", "no    containers"]
    {
        assert!(plain.contains(words), "{plain}");
    }
    // Docker 20.10 cannot grant CAP_BPF.
    let limited = doctor("--pid=host --cap-add SYS_ADMIN --security-opt seccomp=unconfined");
    assert!(
        limited.contains("ok    probes")
            && !limited.contains("no    processes")
            && limited.contains("no    cgroups"),
        "{limited}"
    );
    let whole = doctor("--pid=host --privileged");
    assert!(
        ["processes", "cgroups", "containers"]
            .iter()
            .all(|it| !whole.contains(&format!("no    {it}"))),
        "{whole}"
    );
    assert_eq!(
        row_of(&lab, &inside("--pid=host --privileged"), "--container web")["container"],
        "web"
    );
    shell(&lab, "docker rm -f web");
}

#[test]
#[ignore = "needs Podman, containerd and systemd"]
fn the_containers_of_podman_containerd_and_systemd_are_named_and_units_are_followed() {
    let lab = Lab::for_whole_system();
    make_image(&lab);
    let root = lab.path("root").display().to_string();
    // The VM has no modules, and so no overlays.
    let storage = "[storage]
        driver = 'vfs'
        runroot = '/run/containers/storage'
        graphroot = '/var/lib/containers/storage'";
    fs::write("/etc/containers/storage.conf", storage).unwrap();
    shell(&lab, "rm -rf /var/lib/containers /run/containers /run/libpod");
    let podman = "podman run -d --network none --rootfs";
    shell(
        &lab,
        &format!(
            "
        {podman} --name kept {root} {BUSY}; {podman} --rm --name brief {root} {BUSY}
        systemctl start containerd; ctr run -d --null-io --rootfs {root} task {BUSY}
        systemd-run systemd-nspawn -D {root} -M my-machine {BUSY}
        systemd-run -u shop {}",
            BUSY.replace("/busybox", "/bin/busybox")
        ),
    );
    wait_until("the machine runs", || shell(&lab, "machinectl list").contains("my-machine"));
    for name in ["kept", "brief", "task", "my-machine"] {
        assert_eq!(row_of(&lab, "ktrail", &format!("--container {name}"))["container"], name);
    }
    fs::remove_file(lab.path("trace.ktr")).unwrap();
    let agent = lab.start_recording("--buffer-size 1M --unit shop");
    let pid =
        shell(&lab, "systemctl restart shop; sleep 1; systemctl show --value -p MainPID shop");
    agent.interrupt().ok();
    assert!(
        of_kind(&lab.events(), "sys_enter").any(|call| call["pid"] == pid.parse::<u64>().unwrap())
    );
    shell(
        &lab,
        "podman rm -f -t 0 kept brief; ctr task rm -f task; machinectl terminate my-machine; systemctl stop shop",
    );
}
