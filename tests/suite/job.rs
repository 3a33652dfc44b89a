//! A traced command runs as it would have run untraced.

use std::{fs, os::unix::process::CommandExt, process::Command};

use rustix::process::Signal;

use crate::harness::*;

const RECORD: &str = "ktrail record --buffer-size 1M";

/// Starts `command` with all signals ignored and blocked, and in other unusual ways.
fn in_an_odd_state(mut command: Command) -> Ran {
    let set_up = || {
        // SAFETY: these calls take plain values, and are safe between fork and exec.
        unsafe {
            let mut all = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
            (1..=64).for_each(|signal| _ = libc::signal(signal, libc::SIG_IGN));
            libc::setpriority(libc::PRIO_PROCESS, 0, 7);
            libc::umask(0o027);
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 700, rlim_max: 900 });
            libc::dup2(1, 9);
            libc::close(0);
        }
        Ok(())
    };
    // SAFETY: see the hook.
    unsafe { command.pre_exec(set_up) }.output().unwrap().into()
}

#[test]
fn the_command_starts_in_the_callers_state() {
    let lab = tracing!();
    for probe in [
        "grep -E ^(Sig[IB]|Umask|Cpus_allowed:|NoNewPrivs) /proc/self/status",
        "cut -d ' ' -f 18,19,40,41 /proc/self/stat",
        "cat /proc/self/limits",
        "ls /proc/self/fd",
        "env",
    ] {
        let untraced = in_an_odd_state(lab.command(probe)).ok().out;
        let traced = in_an_odd_state(lab.command(&format!("{RECORD} -F 99 -- {probe}")));
        assert_eq!(traced.ok().out, untraced, "{probe}");
    }
}

#[test]
fn ktrail_does_not_depend_on_how_signals_were_left() {
    let lab = tracing!();
    let run = |line: &str| in_an_odd_state(lab.command(line));
    assert_eq!(run(&format!("{RECORD} -- sh -c 'exit 7'")).code, Some(7));
    // The command ignores SIGTERM, so ktrail leaves without it. A deaf one would wait, and give 0.
    let script = "exec >&- 2>&- 9>&-; kill -TERM $PPID; for n in $(seq 60); do kill -0 $PPID && sleep 1; done";
    let ran = run(&format!("{RECORD} -- sh -c '{script}'"));
    assert_eq!(ran.code, Some(128 + libc::SIGTERM), "{}", ran.err);
}

#[test]
fn under_sudo_nothing_in_the_environment_describes_root() {
    let lab = tracing!();
    let as_sudo_leaves_it = "HOME=/root USER=root LOGNAME=root MAIL=/var/mail/root";
    let environment = |uid| {
        let line = format!("env SUDO_UID={uid} {as_sudo_leaves_it} {RECORD} -o /dev/null -- env");
        let all = lab.run(&line).out;
        let names = ["HOME=", "LOGNAME=", "MAIL=", "SUDO_UID=", "USER="];
        let lines = all.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
        lines.map(String::from).collect::<Vec<_>>()
    };
    assert_eq!(environment(54_321), [""; 0]);
    // The VMs have no accounts.
    if !in_vm() {
        let expected = "HOME=/nonexistent LOGNAME=nobody MAIL=/var/mail/nobody USER=nobody";
        assert_eq!(environment(NOBODY).join(" "), expected);
    }
}

#[test]
fn a_recording_that_fails_leaves_the_command_to_finish() {
    let job =
        "for n in $(seq 9999); do grep -q left.to.finish log && break; workload loop 1000; done
        echo >finished; exit 7";
    let full_disk = "mkdir disk; mount -t tmpfs -o size=8k tmpfs disk";
    for (script, code) in [
        (format!("{full_disk}; {RECORD} -o disk/t -- sh job 2>log; echo $? >code"), 125),
        (format!("({RECORD} -o - -- sh job 2>log; echo $? >code) | head -c 1 >/dev/null"), 7),
    ] {
        let lab = tracing!();
        fs::write(lab.path("job"), job).unwrap();
        lab.run(&format!("unshare -m sh -c '{script}'"));
        let log = lab.read("log");
        assert!(log.contains("left to finish") && lab.size("finished") > 0, "{log}");
        assert_eq!(lab.read("code").trim(), code.to_string());
    }
}

#[test]
fn a_command_that_runs_out_of_time_is_said_to_be_ended() {
    let lab = tracing!();
    let said = |rest: &str| lab.attempt(&format!("{RECORD} {rest}")).err.contains("SIGTERM");
    assert_eq!([said("-d 100ms -- sleep 100"), said("-d 100s -- true")], [true, false]);
}

#[test]
fn descendants_that_outlive_the_command_are_named() {
    let lab = tracing!();
    let ran = lab.run(&format!("{RECORD} -- sh -c 'sleep 60 >/dev/null 2>&1 & echo $!'"));
    lab.run(&format!("sh -c 'kill {}'", ran.out.trim()));
    assert!(ran.err.contains("still running"), "{}", ran.err);
    assert!(ran.err.contains(&format!("-p {}", ran.out)), "{}", ran.err);
    assert!(!lab.run(&format!("{RECORD} -- sh -c 'sleep 0 & wait'")).err.contains("still running"));
}

#[test]
fn symbols_are_loaded_at_the_callers_priority() {
    let lab = tracing!();
    // A nice value belongs to a thread, so this one leaves the other tests as they are.
    let start_nicely = || {
        rustix::process::setpriority_process(None, 19).unwrap();
        lab.spawn(&format!("{RECORD} -F 99 -- workload on-request"))
    };
    let mut agent = std::thread::scope(|threads| threads.spawn(start_nicely).join()).unwrap();
    agent.expect("ready");
    let nice_of = |name: &str| {
        let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().flatten();
        let mut stats = threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
        Some(stats.find(|stat| stat.contains(name))?.split(' ').nth(18)?.to_owned())
    };
    wait_until("draining is raised", || nice_of("(ktrail-drain)").as_deref() == Some("-10"));
    assert_eq!(nice_of("(ktrail-symbols)").as_deref(), Some("19"));
    agent.signal(Signal::TERM);
}

#[test]
fn profiling_lets_go_of_programs_that_have_ended() {
    let lab = tracing!();
    let mut agent = lab.spawn(&format!("{RECORD} -F 997 -- workload ever-new"));
    agent.expect("ready");
    agent.send("programs 5");
    agent.expect("done");
    wait_until("no deleted program is open or mapped", || {
        let process = format!("/proc/{}", agent.pid());
        let descriptors = fs::read_dir(format!("{process}/fd")).unwrap().flatten();
        let mut held = fs::read_to_string(format!("{process}/maps")).unwrap();
        let paths = descriptors.flat_map(|descriptor| fs::read_link(descriptor.path()));
        held.extend(paths.map(|path| path.display().to_string()));
        !held.contains("ever-new-")
    });
    agent.finish().ok();
    let samples = lab.events();
    let mut in_copies = of_kind(&samples, "sample").filter(|it| it["comm"] != "workload");
    assert!(in_copies.any(|sample| sample["functions"].to_string().contains("support::spin")));
}
