//! No command costs an earlier file, or leaves a part of a new one.

use std::{
    fs,
    io::Write,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use ktrail_tests::folder::{lab_with, names, tree};
use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

/// Makes `openat` refuse O_TMPFILE, as NFS does.
fn without_tmpfile(command: &mut Command) -> &mut Command {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
    const FLAGS_ARGUMENT: u32 = 32;
    let op = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        op(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        op(BPF_JMP | BPF_JEQ, libc::SYS_openat as u32, 3),
        op(BPF_LD | BPF_W | BPF_ABS, FLAGS_ARGUMENT, 0),
        op(BPF_JMP | BPF_JSET, (libc::O_TMPFILE & !libc::O_DIRECTORY) as u32, 1),
        op(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32, 0),
        op(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // SAFETY: the hook makes only syscalls, and the kernel copies the filter.
    unsafe {
        command.pre_exec(move || {
            let program =
                libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            rustix::thread::set_no_new_privs(true)?;
            match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        })
    }
}

/// Gives `command` half of `input`, and sends `signal` once it has a file open under `out`.
fn interrupt(lab: &Lab, command: &mut Command, input: &[u8], signal: Signal) {
    let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = quiet.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_ref().unwrap().write_all(&input[..input.len() / 2]).unwrap();
    let folder = lab.path("out").canonicalize().unwrap();
    wait_until("the command waits for the rest", || {
        assert!(child.try_wait().unwrap().is_none(), "{command:?} ended");
        let process = Path::new("/proc").join(child.id().to_string());
        let mut open = fs::read_dir(process.join("fd")).unwrap().flatten();
        let is_output = |path: PathBuf| path.starts_with(&folder) && path != folder;
        (open.any(|fd| fs::read_link(fd.path()).is_ok_and(is_output))
            || folder.join("new").exists())
            && fs::read_to_string(process.join("status")).unwrap().contains("State:\tS")
    });
    kill_process(Pid::from_child(&child), signal).unwrap();
    let input = child.stdin.take();
    assert!(!child.wait().unwrap().success());
    drop(input);
}

#[test]
fn an_interrupted_command_leaves_the_folder_as_it_was() {
    let _ = tracing!();
    let lab = lab_with(&["x", "x.old", "x-0001.bin", "x.aliases", "pids.dat", "sched.parquet"]);
    let events = "sched,syscalls,locks,samples";
    lab.run(&format!("ktrail record -e {events} -- sh -c 'sleep 1; workload numbered 5000'"));
    lab.run("ktrail export trace.ktr --format kmon -o log");
    let (before, mut commands) = (tree(&lab), Vec::new());
    // Parquet and HTML take in all of a pipe before they open an output, so they cannot be held here.
    let formats = "kmon ktop perfetto ozone gmon pprof folded flamegraph ptt paje".split(' ');
    commands.extend(formats.map(|format| format!("export - --format {format} -o out/x")));
    commands.extend(
        [
            "export - --format ptt --split 1K -o out/x",
            "export - --format ti-perf -o out/new/deeper",
            "export - --format ti-perf -o out/new",
            "top -b -i - -l out/x",
            "legacy kmonparse -o out/x",
        ]
        .map(String::from),
    );
    for line in commands {
        let input = if line.contains("kmonparse") { "log" } else { "trace.ktr" };
        let input = fs::read(lab.path(input)).unwrap();
        let command = || lab.command(&format!("ktrail {line}"));
        interrupt(&lab, &mut command(), &input, Signal::TERM);
        assert!(tree(&lab) == before, "{line}: {:?}", names(&lab));
        interrupt(&lab, without_tmpfile(&mut command()), &input, Signal::KILL);
        assert!(tree(&lab) == before, "{line}: {:?}", names(&lab));
    }
}

#[test]
fn a_full_disk_leaves_the_folder_as_it_was() {
    let _ = tracing!();
    let lab = lab_with(&["x", "x.old", "x.0001", "x.0002", "x.pids", "types.h", "ktrail.bash"]);
    let before = tree(&lab);
    let live = "--buffer-size 1M -- workload numbered 50";
    for line in [
        format!("record -o disk/x {live}"),
        format!("record -o disk/x --rotate-time 1h {live}"),
        format!("record -o disk/x --format kmon {live}"),
        format!("profile -o disk/x {live}"),
        format!("profile -o disk/x --format pprof {live}"),
        format!("top -b -l disk/x {live}"),
        "export trace.ktr --format perfetto -o disk/x".into(),
        "export trace.ktr --format ti-perf -o disk/new".into(),
        "legacy ptt-headers disk".into(),
        "manuals disk".into(),
    ] {
        let script = format!(
            "mkdir -p disk; mount -t tmpfs -o size=28k tmpfs disk; mv out/* disk; \
             ktrail {line}; code=$?; cp -a disk/. out; exit $code"
        );
        let ran = lab.attempt(&format!("unshare -m sh -c '{script}'"));
        assert!(ran.code != Some(0) && ran.err.contains("o space"), "{line}: {}", ran.err);
        assert!(tree(&lab) == before, "{line}: {:?}", names(&lab));
    }
}

#[test]
fn a_set_whose_last_file_cannot_be_replaced_is_put_back() {
    let _ = tracing!();
    let lab = lab_with(&["locks.parquet", "locks.parquet.old", "loss.parquet", "traces.parquet"]);
    let before = tree(&lab);
    let script = "touch other; mount --bind other out/traces.parquet; ktrail export trace.ktr --format parquet -o out";
    lab.attempt(&format!("unshare -m sh -c '{script}'")).failed(1, &["traces.parquet", "busy"]);
    assert!(tree(&lab) == before, "{:?}", names(&lab));
}

#[test]
fn without_o_tmpfile_the_files_are_the_same_and_a_recording_grows() {
    let [usual, other] = [(); 2].map(|()| lab_with(&["x", "x.old"]));
    for flags in ["kmon -o out/x", "parquet -o out/tables", "ti-perf -o out/logs"] {
        let line = format!("ktrail export trace.ktr --format {flags}");
        usual.run(&line);
        Ran::from(without_tmpfile(&mut other.command(&line)).output().unwrap()).ok();
    }
    assert!(tree(&usual) == tree(&other) && other.read("out/x.old") == "x");

    let lab = tracing!();
    let script = "until [ -s trace.ktr ]; do sleep 0.1; done; workload counted 1 77";
    let line = format!("ktrail record --buffer-size 1M -d 100s -- sh -c '{script}'");
    Ran::from(without_tmpfile(&mut lab.command(&line)).output().unwrap()).ok();
    assert!(lab.info()["complete"] == true && entries(&lab.events(), "getppid").count() >= 77);
}

#[test]
fn a_recording_that_cannot_start_leaves_both_earlier_files() {
    let _ = tracing!();
    let lab = lab_with(&["x", "x.old"]);
    let before = tree(&lab);
    fs::write(lab.path("script"), "#!/no/such/shell").unwrap();
    lab.run("chmod +x script");
    for command in ["record -o", "record --format kmon --kmon-extended -o", "profile -o", "top -l"]
    {
        let line = format!("ktrail {command} out/x --buffer-size 1M -- ./script");
        assert_eq!(lab.attempt(&line).code, Some(127));
        assert!(tree(&lab) == before, "{command}: {:?}", names(&lab));
    }
}

#[test]
fn an_edited_alias_file_stays() {
    let _ = tracing!();
    let lab = lab_with(&[]);
    lab.run("ktrail record -e locks -- workload futexes 5");
    let export = || lab.run("ktrail export trace.ktr --format ptt -o out/x").err;
    export();
    assert!(export().contains("names to out/x.aliases"));
    let written = lab.read("out/x.aliases");
    let edited = written.clone() + "0x10 my lock\n";
    fs::write(lab.path("out/x.aliases"), &edited).unwrap();
    let messages = [export(), export()];
    assert_eq!(lab.read("out/x.aliases"), edited);
    assert!(messages.iter().all(|text| text.contains("names to out/x.2.aliases")));
    assert_eq!(lab.read("out/x.2.aliases"), written);
}

#[test]
fn under_sudo_a_set_of_files_is_the_callers() {
    let _ = tracing!();
    for mode in ["777", "755"] {
        let lab = lab_with(&[]);
        lab.run(&format!("chmod {mode} out"));
        for flags in ["ti-perf -o out/new/logs", "parquet -o out/tables", "kmon -o out/x"].repeat(2)
        {
            lab.run(&format!("env SUDO_UID={NOBODY} ktrail export trace.ktr --format {flags}"));
        }
        for (path, contents) in tree(&lab) {
            let found = lab.path("out").join(&path).metadata().unwrap();
            let mode = if contents.is_some() { 0o600 } else { 0o700 };
            assert_eq!((found.uid(), found.mode() & 0o777), (NOBODY, mode), "{path:?}");
        }
    }
}

#[test]
fn a_recording_replaces_an_earlier_one_while_it_runs() {
    let lab = tracing!();
    fs::write(lab.path("trace.ktr"), "earlier").unwrap();
    let server = lab.start_server();
    let agent = lab.spawn(&format!("ktrail record --buffer-size 1M -p {}", server.pid()));
    wait_until("the recording has its name", || lab.size("trace.ktr") > "earlier".len() as u64);
    drop(agent);
    assert!(number(&lab.info()["events"]) > 0 && lab.read("trace.ktr.old") == "earlier");
}

#[test]
fn a_running_recording_and_the_traced_program_are_not_displaced() {
    let lab = tracing!();
    let server = lab.start_server();
    let agent = lab.start_recording(&format!("--buffer-size 1M -p {}", server.pid()));
    lab.attempt("ktrail record --buffer-size 1M -- true").failed(125, &["another ktrail"]);
    agent.interrupt().ok();
    assert_eq!(lab.info()["recording"]["target"]["kind"], "pids");

    fs::copy(built("workload"), lab.path("program")).unwrap();
    lab.attempt("ktrail record --buffer-size 1M -o program -- ./program spin 1")
        .failed(125, &["displace"]);
}

#[test]
fn a_file_with_a_year_or_a_date_is_not_taken_for_a_part() {
    let _ = tracing!();
    let lab = lab_with(&["run.0007.ktr", "run.2024.ktr", "run.20261229.ktr"]);
    lab.run("ktrail record --buffer-size 1M --rotate-time 1h -o out/run.ktr -- true");
    assert_eq!(
        names(&lab).join(" "),
        "run.0001.ktr run.0007.ktr.old run.2024.ktr run.20261229.ktr"
    );
}

#[test]
fn an_empty_result_displaces_nothing() {
    let lab = lab_with(&["x"]);
    let before = tree(&lab);
    for format in ["perfetto", "kmon", "ktop"] {
        let export = format!("ktrail export trace.ktr --format {format} --comm typo -o out/x");
        lab.attempt(&export).failed(1, &["passes the filters"]);
    }
    fs::write(lab.path("notes"), "This is no kmon log.\n").unwrap();
    lab.run("ktrail legacy kmonparse -i notes -o out/x");
    assert_eq!(tree(&lab), before);
}
