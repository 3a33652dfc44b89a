//! Python's frames and its GIL, in processes that are gone a moment after they start.

use std::{collections::HashMap, env, fs, path::PathBuf};

use serde_json::{Value, json};

use crate::{harness::*, locks::report};

const BUSY: &str = include_str!("../workload/python/busy.py");
/// It is stripped, and not position-independent.
pub const DEBIAN: &str = "/usr/bin/python3";

/// conda-forge's interpreter of this version, which has no libpython in it.
pub fn conda(version: &str) -> Option<String> {
    let path = built(&format!("../python/{version}/bin/python{version}"));
    if !path.exists() {
        skipped(&format!("`cargo xtask test` installs Python {version} with micromamba"));
    }
    path.exists().then(|| path.display().to_string())
}

/// Debian's, and outside the VMs each version from conda-forge and any that pyenv has.
pub fn interpreters() -> Vec<String> {
    let mut all = vec![DEBIAN.to_owned()];
    let pyenv = env::var_os("PYENV_ROOT").map(PathBuf::from);
    let pyenv = pyenv.or_else(|| Some(env::home_dir()?.join(".pyenv"))).unwrap_or_default();
    for version in (9..=14).filter(|_| !in_vm()).map(|minor| format!("3.{minor}")) {
        all.extend(conda(&version));
        let releases = fs::read_dir(pyenv.join("versions")).into_iter().flatten().flatten();
        let mut programs = releases.map(|it| it.path().join(format!("bin/python{version}")));
        all.extend(programs.find(|it| it.exists()).map(|it| it.display().to_string()));
    }
    all
}

/// An event that has a stack.
#[derive(Debug)]
pub struct Seen {
    pub kind: String,
    pub tid: u64,
    pub cut: bool,
    /// Innermost first: the function, the file and the line.
    pub python: Vec<Value>,
    /// Innermost first, of all frames.
    pub objects: Vec<String>,
}

pub fn stacks(lab: &Lab) -> Vec<Seen> {
    let (mut defined, mut seen) = (HashMap::new(), Vec::new());
    let events = lab.events();
    for event in &events {
        let kind = event["kind"].as_str().unwrap();
        if ["object", "location", "stack"].contains(&kind) {
            defined.insert((kind, number(&event["id"])), event);
        } else if ["sample", "off_cpu", "wait_site"].contains(&kind) {
            let find = |kind, id: &Value| defined[&(kind, number(id))];
            let stack = find("stack", &event["stack"]);
            let (mut python, mut objects) = (Vec::new(), Vec::new());
            for id in stack["locations"].as_array().unwrap() {
                let location = find("location", id);
                let object = find("object", &location["object"])["path"].as_str().unwrap();
                let frame = &location["frames"][0];
                if object == "[python]" {
                    python.push(json!([frame["function"], frame["file"], frame["line"]]));
                }
                objects.push(object.to_owned());
            }
            let (tid, cut) = (number(&event["tid"]), stack["cut"] == true);
            seen.push(Seen { kind: kind.into(), tid, cut, python, objects });
        }
    }
    seen
}

/// The frame at the line of busy.py that ends with this comment.
fn frame(function: &str, comment: &str) -> Value {
    let line = BUSY.lines().position(|line| line.ends_with(&format!("# {comment}"))).unwrap();
    json!([function, "/busy.py", line + 1])
}

/// One run of busy.py.
pub struct Run {
    interpreter: String,
    pid: u64,
    holder: u64,
}

/// Has a shell run busy.py with each of the `commands`. Returns what ktrail said, too.
pub fn record_busy(lab: &Lab, flags: &str, commands: &[String]) -> (Vec<Run>, String) {
    fs::write(lab.path("busy.py"), BUSY).unwrap();
    // The file has the same name in each version and each folder.
    let start = "exec(compile(open('busy.py').read(), '/busy.py', 'exec'))";
    let lines = commands.iter().map(|command| format!("{command} -S -c \"{start}\"\n"));
    fs::write(lab.path("all.sh"), String::from_iter(lines)).unwrap();
    let ran = lab.run(&format!("ktrail record --buffer-size 32M {flags} -- sh -e all.sh"));
    let ids = ran.reports("process").into_iter().zip(ran.reports("holder"));
    let runs = Vec::from_iter(commands.iter().zip(ids).map(|(command, (process, holder))| Run {
        interpreter: command.clone(),
        pid: process[0],
        holder: holder[0],
    }));
    assert_eq!(runs.len(), commands.len(), "{}", ran.out);
    (runs, ran.err)
}

pub fn assert_samples_are_at_the_hot_line(seen: &[Seen], run: &Run) {
    let samples =
        Vec::from_iter(seen.iter().filter(|it| it.kind == "sample" && it.tid == run.holder));
    let expected = [frame("crunch", "hot"), frame("holder", "calls crunch")];
    let right = samples.iter().filter(|sample| sample.python == expected && !sample.cut).count();
    assert!(right >= 10 && right * 2 > samples.len(), "{}: {samples:#?}", run.interpreter);
}

/// The main thread waits for the GIL each time that it has slept.
pub fn assert_the_gil_is_named(lab: &Lab, runs: &[Run]) {
    let report = report(lab);
    for Run { interpreter, pid, holder } in runs {
        let rows = report["rows"].as_array().unwrap().iter().filter(|row| row["pid"] == *pid);
        let gils = Vec::from_iter(rows.filter(|row| row["kind"] == "gil"));
        let [gil] = gils[..] else { panic!("{interpreter}: {report:#}") };
        let mut holders = gil["holders"].as_array().unwrap().iter();
        assert!(
            gil["name"] == "GIL"
                && holders.any(|it| it["tid"] == *holder && it["role"] == "holder")
                && gil["sites"].to_string().contains("poll (busy.py:"),
            "{interpreter}: {gil:#}"
        );
    }
}

#[test]
fn samples_and_waits_have_function_file_and_line() {
    let lab = tracing!();
    let (runs, said) = record_busy(&lab, "-e waits,samples -F 499", &interpreters());
    assert!(!said.contains("Python"), "{said}");
    let seen = stacks(&lab);
    for run in &runs {
        assert_samples_are_at_the_hot_line(&seen, run);
        let mut waits = seen.iter().filter(|it| it.kind == "wait_site" && it.tid == run.pid);
        let polls = frame("poll", "polls");
        assert!(waits.any(|wait| wait.python.first() == Some(&polls)), "{}", run.interpreter);
    }
    assert_the_gil_is_named(&lab, &runs);
}

#[test]
fn code_that_is_freed_at_once_keeps_its_own_name() {
    let lab = tracing!();
    let (runs, _) = record_busy(&lab, "-e locks,stacks", &interpreters());
    let seen = stacks(&lab);
    let made = |number| json!([format!("made_{number:02}"), format!("<made {number:02}>"), 2]);
    for Run { interpreter, pid, .. } in &runs {
        let innermost = seen.iter().filter(|it| it.tid == *pid).filter_map(|it| it.python.first());
        let is_made =
            |frame: &&Value| frame[0].as_str().unwrap().starts_with("made") && frame[2] == 2;
        let mut found = Vec::from_iter(innermost.filter(is_made).cloned());
        found.dedup();
        assert_eq!(found, Vec::from_iter((0..50).map(made)), "{interpreter}");
    }
    assert_the_gil_is_named(&lab, &runs);
}
