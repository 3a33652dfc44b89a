//! Python's stacks beside Python's own account and py-spy's, and interpreters in other settings.

use std::{fs, io::BufRead};

use serde_json::{Value, json};

use crate::{daemon, harness::*, python::*};

/// The most Python frames of one stack, less those that the interpreter hides.
const MAX_FRAMES: usize = 256;

/// Returns the workload, and each of its threads by name.
fn park(lab: &Lab, interpreter: &str) -> (Running, Value) {
    fs::write(lab.path("parked.py"), include_str!("../../workload/python/parked.py")).unwrap();
    let mut workload = lab.spawn(&format!("{interpreter} -I parked.py"));
    let mut line = String::new();
    workload.output.read_line(&mut line).unwrap();
    workload.wait_until_asleep();
    (workload, serde_json::from_str(&line).unwrap())
}

fn assert_is_as_python_says(name: &str, seen: &Seen, thread: &Value) {
    let frames = thread["frames"].as_array().unwrap();
    let kept = &frames[..frames.len().min(MAX_FRAMES)];
    assert_eq!((&seen.python[..], seen.cut), (kept, kept.len() < frames.len()), "{name}");
}

/// From the callback outwards come ctypes, libffi, the C library's `bsearch`, and those two again.
fn assert_native_frames_lie_between(name: &str, seen: &Seen) {
    let files = seen.objects.iter().map(|path| path.rsplit('/').next().unwrap());
    let known = ["[python]", "libffi", "libc.so", "python", "libpython"];
    let files = files.filter_map(|file| known.into_iter().find(|start| file.starts_with(start)));
    let mut files = Vec::from_iter(files.skip_while(|file| *file != "[python]"));
    files.dedup();
    assert_eq!(files, ["[python]", "libffi", "libc.so", "libffi", "[python]", "libc.so"], "{name}");
}

#[test]
fn waiting_threads_have_the_stacks_that_python_gives() {
    let lab = tracing!();
    let interpreters = interpreters();
    let mut parked = Vec::from_iter(interpreters.iter().map(|it| park(&lab, it)));
    let pids = Vec::from_iter(parked.iter().map(|it| it.0.pid().to_string())).join(",");
    let agent = lab.start_recording(&format!("--buffer-size 32M -e sched,stacks -p {pids}"));
    // The agent reads the threads that it has found asleep before it writes its next block.
    let header = lab.size("trace.ktr");
    wait_until("the sleepers have been read", || {
        lab.size("trace.ktr") > header && {
            let dump = lab.attempt("ktrail dump --json trace.ktr").out;
            dump.matches(r#""off_cpu""#).count() >= 9 * parked.len()
        }
    });
    for (workload, _) in &mut parked {
        workload.request(1);
    }
    agent.interrupt().ok();
    let seen = stacks(&lab);
    for (interpreter, (_, threads)) in interpreters.iter().zip(&parked) {
        for (function, thread) in threads.as_object().unwrap() {
            let own = Vec::from_iter(seen.iter().filter(|it| thread["tid"] == it.tid));
            // The first was read from outside, and any other by the probe.
            assert_eq!(own.len() > 1, function != "in_queue", "{interpreter} {function}");
            for stack in [own[0], own[own.len() - 1]] {
                let name = format!("{interpreter} {function}: {stack:#?}");
                assert_is_as_python_says(&name, stack, thread);
                if function == "in_callback" {
                    assert_native_frames_lie_between(&name, stack);
                }
            }
        }
    }
}

#[test]
fn py_spy_finds_the_same_frames() {
    let lab = tracing!();
    let spy = built("../python/py-spy/bin/py-spy");
    if !spy.exists() {
        return skipped("`cargo xtask test` installs py-spy");
    }
    let (workload, _) = park(&lab, DEBIAN);
    let theirs = lab.json(&format!("'{}' dump --json -p {}", spy.display(), workload.pid()));
    workload.wait_until_asleep();
    lab.run(&format!("ktrail record -e waits -d 1s -p {}", workload.pid()));
    let seen = stacks(&lab);
    assert_eq!(theirs.as_array().unwrap().len(), 9);
    // py-spy gives line 0 where the table is as large as that of `far`.
    for thread in theirs.as_array().unwrap().iter().filter(|it| it["thread_name"] != "far") {
        let ours = seen.iter().find(|it| thread["os_thread_id"] == it.tid).unwrap();
        // py-spy leaves out the class or the function that a function is in.
        let bare = |name: &Value| name.as_str().unwrap().rsplit('.').next().unwrap().to_owned();
        let ours = ours.python.iter().map(|frame| json!([bare(&frame[0]), frame[1], frame[2]]));
        let frames = thread["frames"].as_array().unwrap().iter().take(MAX_FRAMES);
        let frames = frames.map(|it| json!([bare(&it["name"]), it["filename"], it["line"]]));
        assert_eq!(Vec::from_iter(ours), Vec::from_iter(frames));
    }
}

#[test]
fn a_venv_a_container_an_embedder_and_newer_glibcs_have_frames() {
    let lab = tracing!();
    lab.run(&format!("{DEBIAN} -m venv --without-pip --copies venv"));
    // The interpreter is at a path that only its own mount namespace has.
    let hidden = format!("mount -t tmpfs none box; cp {DEBIAN} box/app; exec box/app \"$@\"");
    fs::create_dir(lab.path("box")).unwrap();
    fs::write(lab.path("box.sh"), hidden).unwrap();
    let mut commands = vec!["venv/bin/python".to_owned(), "unshare -m sh -e box.sh".into()];
    if let Some(conda) = conda("3.14") {
        let home = conda.rsplitn(3, '/').last().unwrap();
        let source = "int Py_BytesMain(int, char **); int main(int n, char **v) { return Py_BytesMain(n, v); }";
        fs::write(lab.path("host.c"), source).unwrap();
        lab.run(&format!(
            "gcc host.c -o host '{home}/lib/libpython3.14.so' '-Wl,-rpath,{home}/lib'"
        ));
        commands.push(format!("PYTHONHOME='{home}' ./host"));
    }
    for suite in ["trixie", "forky"] {
        let folder = built(&format!("../glibc/{suite}/usr/lib/x86_64-linux-gnu"));
        if folder.exists() {
            let folder = folder.display();
            commands.push(format!(
                "'{folder}/ld-linux-x86-64.so.2' --library-path '{folder}' {DEBIAN}"
            ));
        } else {
            skipped(&format!("`cargo xtask test` fetches the glibc of Debian {suite}"));
        }
    }
    let (runs, _) = record_busy(&lab, "-e waits,samples -F 499", &commands);
    assert_the_gil_is_named(&lab, &runs);
    let seen = stacks(&lab);
    runs.iter().for_each(|run| assert_samples_are_at_the_hot_line(&seen, run));
}

#[test]
fn an_unknown_interpreter_has_native_frames_and_one_line_says_so() {
    let lab = tracing!();
    // Its threads and frames are much like those of 3.9.
    let Some(old) = conda("3.8") else { return };
    let (runs, said) = record_busy(&lab, "-e waits,samples -F 499", &[old.clone(), old]);
    let lines = Vec::from_iter(said.lines().filter(|line| line.contains("Python")));
    assert!(runs.len() == 2 && lines.len() == 1 && lines[0].contains("bin/python3.8 "), "{said}");
    let seen = stacks(&lab);
    assert!(seen.iter().all(|stack| stack.python.is_empty()));
    assert!(seen.iter().any(|stack| stack.objects.iter().any(|path| path.ends_with("python3.8"))));
}

#[test]
fn a_lock_that_is_never_released_has_its_waiters_in_a_snapshot_and_in_every_export() {
    let lab = tracing!();
    let script = "import signal, threading
lock = threading.Lock()
def settle_accounts():
    print('ready', flush=True)
    lock.acquire()
signal.alarm(300)
lock.acquire()
settle_accounts()";
    fs::write(lab.path("stuck.py"), script).unwrap();
    // The snapshot must not need the interpreter.
    fs::copy(DEBIAN, lab.path("python")).unwrap();
    let mut stuck = lab.spawn("./python stuck.py");
    stuck.expect("ready");
    stuck.wait_until_asleep();
    let recorder = daemon::start(&lab, &format!("-e waits,stacks,samples -p {}", stuck.pid()));
    let has_function = |text: &str| text.contains("settle_accounts");
    wait_until("a snapshot has the stack", || {
        fs::rename(lab.path(&daemon::snapshot(&lab, &recorder)), lab.path("trace.ktr")).unwrap();
        has_function(&lab.run("ktrail dump").out)
    });
    recorder.interrupt().ok();
    drop(stuck);
    fs::remove_file(lab.path("python")).unwrap();

    let answer = lab.json("ktrail why --json")["answer"].to_string();
    assert!(
        answer.contains("threading.Lock") && answer.contains("settle_accounts (stuck.py:5)"),
        "{answer}"
    );
    for command in ["report locks", "report profile --wall"] {
        assert!(has_function(&lab.run(&format!("ktrail {command} trace.ktr")).out), "{command}");
    }
    for name in ["a.html", "a.pftrace", "a.svg", "a.folded", "a.pb.gz"] {
        lab.run(&format!("ktrail export trace.ktr --wall -o {name}"));
        assert!(has_function(&lab.run(&format!("sh -c 'zcat -f {name} | strings'")).out), "{name}");
    }
    lab.run("ktrail export trace.ktr -o a.parquet");
    let read = "import duckdb; print(duckdb.sql(\"SELECT functions FROM 'a.parquet/waits.parquet'\").fetchall())";
    assert!(has_function(&lab.python_with("duckdb", &["-c", read])));
}
