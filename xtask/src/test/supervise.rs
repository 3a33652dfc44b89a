//! Runs one test with a deadline, and leaves none of its processes behind.

use std::{
    ffi::OsString,
    fs,
    process::{Command, ExitCode},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

/// How long killed processes may take to end. One in an uninterruptible sleep may never do so.
const GRACE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = humantime::parse_duration)]
    deadline: Duration,
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// The calling process becomes the parent of every orphan below it, even of one that has left its
/// session. So each test needs a supervising process of its own.
pub fn run(args: &Args) -> Result<ExitCode> {
    set_child_subreaper(Some(getpid()))?;
    let test = Command::new(&args.command[0]).args(&args.command[1..]).spawn();
    let test = Pid::from_child(&test.context("cannot start the test")?);
    let (sender, statuses) = mpsc::channel();
    // The thread ends, and closes the channel, when no child is left.
    thread::spawn(move || {
        while let Ok(Some((pid, status))) = wait(WaitOptions::empty()) {
            if pid == test {
                _ = sender.send(status);
            }
        }
    });
    let status = statuses.recv_timeout(args.deadline);
    let ended = Instant::now();
    while statuses.recv_timeout(POLL).err() != Some(RecvTimeoutError::Disconnected) {
        ensure!(ended.elapsed() < GRACE, "some of the test's processes cannot be killed");
        kill_children()?;
    }
    let deadline = humantime::format_duration(args.deadline);
    let status = status.ok().with_context(|| format!("the test timed out after {deadline}"))?;
    ensure!(status.exited(), "the test was killed: {status:?}");
    Ok(if status.exit_status() == Some(0) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn kill_children() -> Result<()> {
    let is_child = format!("\nPPid:\t{}\n", std::process::id());
    for entry in fs::read_dir("/proc")?.flatten() {
        let pid = entry.file_name().to_string_lossy().parse().ok().and_then(Pid::from_raw);
        let status = fs::read(entry.path().join("status")).unwrap_or_default();
        if let Some(pid) = pid.filter(|_| String::from_utf8_lossy(&status).contains(&is_child)) {
            _ = kill_process(pid, Signal::KILL);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path, process::Output};

    use crate::shell::cargo;

    /// Runs `then` after starting an orphan in a session of its own, which ignores SIGTERM and
    /// SIGHUP. Fails if the orphan outlives the supervisor.
    fn supervise(deadline: &str, then: &str) -> Output {
        let pid = tempfile::NamedTempFile::new().unwrap();
        let script =
            format!("trap '' TERM HUP; (setsid sleep 60 >&- 2>&- & echo $! >\"$0\"); {then}");
        let mut command = cargo();
        command.args(["xtask", "supervise", deadline, "sh", "-c", &script]).arg(pid.path());
        let output = command.output().unwrap();
        let pid = fs::read_to_string(pid).unwrap();
        assert!(!Path::new("/proc").join(pid.trim()).exists(), "{output:?}");
        output
    }

    #[test]
    fn a_test_that_hangs_fails_and_leaves_no_process() {
        let output = supervise("3s", "sleep 60");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains("timed out after 3s"), "{output:?}");
    }

    #[test]
    fn a_test_that_ends_keeps_its_verdict_and_leaves_no_process() {
        for (then, passes) in [("exit 0", true), ("exit 101", false), ("kill -KILL $$", false)] {
            assert_eq!(supervise("1m", then).status.success(), passes, "{then}");
        }
    }
}
