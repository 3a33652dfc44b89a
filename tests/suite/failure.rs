//! Stopping, and everything that can go wrong on the way.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::{MetadataExt, symlink},
};

use rustix::process::Signal;

use crate::harness::*;

const FLOOD: &str = "workload loop 100000000000";

#[test]
fn a_signal_in_a_flood_leaves_a_whole_file() {
    for signal in [Signal::INT, Signal::TERM] {
        let lab = tracing!();
        let agent = lab.start_recording(&format!("--buffer-size 1M -- {FLOOD}"));
        wait_until("events are written", || lab.size("trace.ktr") > 30_000);
        agent.signal(signal);
        let ran = agent.finish();
        assert!(ran.code > Some(128), "{}", ran.err);
        assert_eq!(lab.info()["complete"], true);
    }
}

#[test]
fn what_was_written_opens_after_a_kill() {
    let lab = tracing!();
    let mut server = lab.start_server();
    let agent = lab.start_recording(&format!("--buffer-size 1M -p {}", server.pid()));
    server.request(300);
    wait_until("the calls are in the file", || entries(&lab.events(), "getppid").count() == 300);
    agent.signal(Signal::KILL);
    agent.finish();
    assert_eq!(lab.info()["complete"], false);
    assert!(lab.run("ktrail dump trace.ktr").err.contains("cut short"));
}

#[test]
fn a_full_disk_stops_the_recording_and_keeps_what_was_written() {
    let lab = tracing!();
    fs::create_dir(lab.path("disk")).unwrap();
    let script = format!(
        "mount -t tmpfs -o size=200k tmpfs disk; ktrail record --buffer-size 1M -o disk/t -- timeout 10 {FLOOD}; \
         code=$?; cp disk/t trace.ktr; exit $code"
    );
    let ran = lab.attempt(&format!("unshare -m sh -c '{script}'"));
    assert!(ran.code == Some(125) && ran.err.contains("disk/t: No space left"), "{}", ran.err);
    let info = lab.info();
    assert!(info["complete"] == false && number(&info["events"]) > 1000, "{info}");
}

#[test]
fn a_pipe_that_is_not_read_becomes_counted_loss() {
    const CALLS: u64 = 400_000;
    let lab = tracing!();
    let mut server = lab.start_server();
    let mut agent = lab.spawn(&format!(
        "ktrail record -o - --buffer-size 1M --syscalls getppid -p {}",
        server.pid()
    ));
    let mut header = [0; 16];
    agent.output.read_exact(&mut header).unwrap();
    server.request(CALLS);
    server.finish();
    std::io::copy(
        &mut header.chain(&mut agent.output),
        &mut File::create(lab.path("trace.ktr")).unwrap(),
    )
    .unwrap();
    agent.finish().ok();
    let info = lab.info();
    let (kept, lost) =
        (number(&info["events_by_kind"]["sys_enter"]), number(&info["lost_by_kind"]["sys_enter"]));
    assert!(lost > 0 && kept + lost == CALLS && info["complete"] == true, "{info}");
}

#[test]
fn the_exit_status_is_the_commands() {
    let lab = tracing!();
    let code = |rest: &str| lab.attempt(&format!("ktrail record --buffer-size 64K {rest}")).code;
    assert_eq!(code("-- sh -c 'exit 7'"), Some(7));
    let first = fs::read(lab.path("trace.ktr")).unwrap();
    assert_eq!(code("-d 300ms -- sleep 100"), Some(128 + libc::SIGTERM));
    assert_eq!(fs::read(lab.path("trace.ktr.old")).unwrap(), first);
    assert_eq!(code("-- no-such-program"), Some(127));
    assert_eq!(code("-- ./trace.ktr"), Some(126));
    assert_eq!(fs::read(lab.path("trace.ktr.old")).unwrap(), first);
}

#[test]
fn root_writes_through_no_symlink_and_moves_no_file_of_another() {
    let lab = tracing!();
    fs::create_dir(lab.path("roots")).unwrap();
    fs::write(lab.path("roots/victim"), "precious").unwrap();
    symlink("roots/victim", lab.path("link")).unwrap();
    symlink("roots", lab.path("folder")).unwrap();
    let sudo = |output: &str| {
        lab.attempt(&format!(
            "env SUDO_UID={NOBODY} ktrail record --buffer-size 64K -o {output} -- true"
        ))
    };
    sudo("link").failed(125, &["symbolic link"]);
    sudo("folder/new").failed(125, &["symbolic link"]);
    sudo("roots/victim").failed(125, &["not your file"]);
    assert_eq!(lab.read("roots/victim"), "precious");
    assert_eq!(fs::read_dir(lab.path("roots")).unwrap().count(), 1);
    sudo("roots/new").ok();
    assert_eq!(lab.path("roots/new").metadata().unwrap().uid(), NOBODY);
}

#[test]
fn a_bad_target_or_path_gets_one_line() {
    let lab = tracing!();
    lab.attempt("ktrail record -p 4194303").failed(1, &["no such process", "4194303"]);
    lab.attempt("ktrail record --cgroup /no/such").failed(1, &["/no/such", "no such cgroup"]);
    lab.attempt("ktrail record -o no/folder/x -- true")
        .failed(125, &["no/folder/x", "No such file"]);
    lab.attempt("ktrail record -d soon -- true").failed(2, &["soon", "1.5s"]);
    lab.attempt("ktrail record --buffer-size 9G -- true").failed(2, &["at most 1G"]);
    assert!(!lab.path("trace.ktr").exists());
}

#[test]
fn a_missing_privilege_or_btf_is_named_with_its_fix() {
    let lab = tracing!();
    fs::copy(built("ktrail"), lab.path("copy")).unwrap();
    let cases = [
        (format!("setpriv --reuid {NOBODY}"), ["needs root", "sudo"]),
        ("setpriv --bounding-set -all".into(), ["lacks CAP_BPF", "container"]),
        ("unshare -Ur".into(), ["user namespace", "host's root"]),
        (
            "unshare -m sh -c 'mount -t tmpfs tmpfs /sys/kernel/btf; exec \"$@\"' sh".into(),
            ["no BTF", "CONFIG_DEBUG_INFO_BTF"],
        ),
    ];
    for (without, words) in cases {
        lab.attempt(&format!("{without} ./copy record -- true")).failed(125, &words);
        let doctor = lab.attempt(&format!("{without} ./copy doctor"));
        assert!(
            doctor.code == Some(1) && words.iter().all(|word| doctor.out.contains(word)),
            "{}",
            doctor.out
        );
    }
    assert!(lab.run("ktrail doctor").out.contains("ok    probes"));
}

#[test]
fn a_run_that_cannot_start_leaves_the_earlier_trace() {
    let lab = tracing!();
    fs::write(lab.path("trace.ktr"), "earlier").unwrap();
    fs::write(lab.path("script"), "#!/no/such/shell").unwrap();
    lab.run("chmod +x script");
    lab.attempt("ktrail record --buffer-size 64K -- ./script").failed(127, &["./script"]);
    let kmon = "ktrail record --buffer-size 64K --format kmon -o trace.ktr";
    lab.attempt(&format!("{kmon} --pids no/folder -- true")).failed(125, &["no/folder"]);
    lab.attempt(&format!("{kmon} --pids trace.ktr -- true")).failed(125, &["this command uses"]);
    assert_eq!(lab.read("trace.ktr"), "earlier");
}

#[test]
fn a_killed_kmon_recording_has_its_pid_file() {
    let lab = tracing!();
    let mut server = lab.start_server();
    let agent =
        lab.spawn(&format!("ktrail record --buffer-size 64K --format kmon -p {}", server.pid()));
    wait_until("the pid file has the server", || {
        server.request(1);
        lab.size("pids.dat") > 0 && lab.read("pids.dat").contains("workload;on-request;")
    });
    agent.signal(Signal::KILL);
}
