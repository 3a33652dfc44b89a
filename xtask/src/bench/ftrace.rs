//! ftrace at its best: a private instance whose buffer holds the whole run, with no reader.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::shell::Run;

const TRACEFS: &str = "/sys/kernel/tracing";
const BUFFER_KB: u32 = 256 << 10;

/// The peers need tracefs. It is mounted for this process and its children alone.
pub fn mount_privately() -> Result<()> {
    if !Path::new(TRACEFS).join("instances").exists() {
        // SAFETY: a new mount namespace leaves every descriptor as it is.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.context("cannot make a mount namespace")?;
        Command::new("mount").args(["--make-rprivate", "/"]).run()?;
        Command::new("mount").args(["-t", "tracefs", "tracefs", TRACEFS]).run()?;
    }
    Ok(())
}

pub struct Instance(PathBuf);

impl Instance {
    pub fn new() -> Result<Self> {
        let path =
            Path::new(TRACEFS).join(format!("instances/ktrail-bench-{}", std::process::id()));
        fs::create_dir(&path).context("cannot create an ftrace instance")?;
        let instance = Self(path);
        fs::write(instance.0.join("buffer_size_kb"), BUFFER_KB.to_string())?;
        fs::write(instance.0.join("options/event-fork"), "1")?;
        Ok(instance)
    }

    /// `workload`, traced from its exec. No event is on until the instance has its id.
    pub fn tracing(&self, events: &[&str], workload: &Command) -> Command {
        let script =
            "cd \"$1\" && echo $$ >set_event_pid && echo $2 >set_event && shift 2 && exec \"$@\"";
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh"]).arg(&self.0).arg(events.join(" "));
        command.arg(workload.get_program()).args(workload.get_args());
        command
    }

    /// The sum of one figure over all CPUs.
    pub fn total(&self, name: &str) -> Result<f64> {
        fs::write(self.0.join("set_event"), "")?;
        let mut total = 0.0;
        for cpu in fs::read_dir(self.0.join("per_cpu"))? {
            let figures = fs::read_to_string(cpu?.path().join("stats"))?;
            let figure =
                figures.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
            total += figure.with_context(|| format!("ftrace gives no {name}"))?.parse::<f64>()?;
        }
        Ok(total)
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("xtask: cannot remove {}: {error}", self.0.display());
        }
    }
}
