//! Running ktrail and the workloads, and reading what they print.

pub mod folder;

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, ChildStdout, Command, Output, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub const NOBODY: u32 = 65534;
pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");

/// The syscall that the C library's `function` makes. arm64 has only the newer forms.
pub fn call_of(function: &str) -> &str {
    match function {
        "pause" | "poll" if IS_ARM64 => "ppoll",
        "epoll_wait" if IS_ARM64 => "epoll_pwait",
        same => same,
    }
}

/// A program that Cargo has built. Those are in the folder above the tests' own programs.
pub fn built(name: &str) -> PathBuf {
    env::current_exe().unwrap().parent().unwrap().with_file_name(name)
}

pub fn in_vm() -> bool {
    env::var_os("KTRAIL_VM").is_some()
}

pub fn can_trace() -> bool {
    static FIT: LazyLock<bool> = LazyLock::new(|| {
        in_vm()
            || rustix::process::geteuid().is_root() && Path::new("/sys/kernel/btf/vmlinux").exists()
    });
    *FIT
}

/// A folder in which commands run.
pub struct Lab(tempfile::TempDir);

impl Default for Lab {
    fn default() -> Self {
        Self::new()
    }
}

impl Lab {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    pub fn for_whole_system() -> Self {
        assert!(in_vm(), "this test touches the whole system: run it with `cargo xtask vm`");
        Self::new()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `line` is split as a shell would. The built programs are first on its PATH.
    pub fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).unwrap();
        let inherited = env::var_os("PATH").unwrap();
        let path =
            env::join_paths([built("")].into_iter().chain(env::split_paths(&inherited))).unwrap();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&self.0).env("PATH", path).env_remove("SUDO_UID");
        // SAFETY: the hook calls only functions that are safe between fork and exec.
        unsafe { command.pre_exec(reset_signals) };
        command
    }

    /// Runs Python with a package that `cargo xtask test` has installed, and returns its output.
    #[track_caller]
    pub fn python_with(&self, package: &str, arguments: &[&str]) -> String {
        let folder = built("../python").join(package);
        assert!(folder.exists(), "{package} is missing; `cargo xtask test` installs it");
        let mut python = self.command("python3 -B");
        python.args(arguments).env("PYTHONPATH", folder).env("TZ", "UTC");
        Ran::from(python.output().unwrap()).ok().out
    }

    pub fn attempt(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        self.attempt(line).ok()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line).out).unwrap()
    }

    pub fn info(&self) -> Value {
        self.json("ktrail info --json trace.ktr")
    }

    /// Records a workload to trace.ktr, with nothing lost.
    #[track_caller]
    pub fn record(&self, workload: &str) -> Ran {
        let ran = self.run(&format!("ktrail record --buffer-size 8M -- {workload}"));
        assert!(ran.err.contains(", 0 lost;"), "{}", ran.err);
        ran
    }

    pub fn events(&self) -> Vec<Value> {
        self.run("ktrail dump --json trace.ktr")
            .out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn spawn(&self, line: &str) -> Running {
        let mut command = self.command(line);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Running { output: BufReader::new(child.stdout.take().unwrap()), child: Some(child) }
    }

    /// Starts `ktrail record`, and returns once its probes are recording.
    pub fn start_recording(&self, flags: &str) -> Running {
        let agent = self.spawn(&format!("ktrail record {flags}"));
        wait_until("the trace has a header", || self.size("trace.ktr") > 0);
        agent
    }

    /// Starts the workload that makes calls on request.
    pub fn start_server(&self) -> Running {
        let mut server = self.spawn("workload on-request");
        server.expect("ready");
        server.wait_until_asleep();
        server
    }

    pub fn size(&self, name: &str) -> u64 {
        self.path(name).metadata().map_or(0, |file| file.len())
    }
}

/// A command would otherwise inherit what the tests were started with: `nohup` ignores SIGHUP, and
/// a shell ignores SIGINT and SIGQUIT for a job in the background.
fn reset_signals() -> std::io::Result<()> {
    // SAFETY: the default actions run no code, and the set is initialised before it is read.
    unsafe {
        (1..=libc::SIGRTMAX()).for_each(|signal| _ = libc::signal(signal, libc::SIG_DFL));
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
    Ok(())
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("text output is UTF-8");
        Self { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    /// It failed with `code`, and said why in one line that has all of `words`.
    #[track_caller]
    pub fn failed(&self, code: i32, words: &[&str]) {
        assert_eq!((self.code, self.err.lines().count()), (Some(code), 1), "{}", self.err);
        assert!(words.iter().all(|word| self.err.contains(word)), "{}", self.err);
    }

    /// The numbers on each line that a workload began with `word`.
    pub fn reports(&self, word: &str) -> Vec<Vec<u64>> {
        let lines = self.out.lines().filter_map(|line| line.strip_prefix(word));
        lines
            .map(|line| line.split_whitespace().map(|number| number.parse().unwrap()).collect())
            .collect()
    }
}

/// A process that is killed if the test ends first.
pub struct Running {
    child: Option<Child>,
    pub output: BufReader<ChildStdout>,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    /// Waits until each thread is in the state with this letter.
    pub fn wait_for_state(&self, state: char) {
        wait_until("the process has settled", || {
            let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
            threads.all(|thread| {
                let status = fs::read_to_string(thread.path().join("status")).unwrap_or_default();
                status.contains(&format!("State:\t{state}"))
            })
        });
    }

    pub fn wait_until_asleep(&self) {
        self.wait_for_state('S');
    }

    pub fn expect(&mut self, expected: &str) {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line.trim(), expected);
    }

    pub fn send(&mut self, line: impl std::fmt::Display) {
        writeln!(self.child.as_mut().unwrap().stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Has the server make `calls` getppid calls.
    pub fn request(&mut self, calls: u64) {
        self.send(calls);
        self.expect("done");
    }

    pub fn finish(mut self) -> Ran {
        let mut child = self.child.take().unwrap();
        drop(child.stdin.take());
        let out = std::io::read_to_string(&mut self.output).unwrap();
        Ran { out, ..child.wait_with_output().unwrap().into() }
    }

    pub fn interrupt(self) -> Ran {
        self.signal(Signal::INT);
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

pub fn of_kind<'a>(events: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    events.iter().filter(move |event| event["kind"] == kind)
}

pub fn entries<'a>(events: &'a [Value], syscall: &'a str) -> impl Iterator<Item = &'a Value> {
    of_kind(events, "sys_enter").filter(move |event| event["syscall"] == syscall)
}

#[track_caller]
pub fn assert_no_control_characters(text: &str) {
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

/// For what is recorded in another task's context. Some hosts' kernels hide the events of their
/// own tasks from every tracer, so only in a VM must all of them be there.
#[track_caller]
pub fn assert_all_there(found: u64, truth: u64) {
    let least = if in_vm() { truth } else { truth - truth / 5 };
    assert!((least..=truth).contains(&found), "{found} of {truth}");
}
