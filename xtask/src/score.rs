//! `cargo xtask score`. The cases and their grading are Python, in tests/faults.

use std::{
    env, fs,
    path::{self, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Result, ensure};

use crate::{
    initramfs::Job,
    kernels::Kernel,
    setup,
    shell::{as_root, build_release, root},
    vm::{self, Machine},
};

/// Debian's own, which is also what the cases trace.
const PYTHON: &str = "/usr/bin/python3";
const KERNEL: Kernel = Kernel::Lts612;
const HOST_PACKAGES: [&str; 16] = [
    "curl",
    "fio",
    "gcc",
    "git",
    "golang-go",
    "libc6-dev",
    "make",
    "memcached",
    "nginx-light",
    "openjdk-17-jdk-headless",
    "perl",
    "postgresql",
    "redis-server",
    "sqlite3",
    "strace",
    "wrk",
];

#[derive(clap::Args)]
pub struct Args {
    /// Run these cases, as well as those of --set [default: all]
    #[arg(value_name = "CASE")]
    cases: Vec<String>,
    /// Run the cases of these sets
    #[arg(long = "set", value_name = "SET", value_delimiter = ',')]
    #[arg(value_parser = ["starting", "added", "vm"])]
    sets: Vec<String>,
    /// Only list the cases, each with its set, its right kinds and its true cause
    #[arg(long)]
    list: bool,
    /// Grade `ktrail diff` instead, on the cases that can also run without their fault
    #[arg(long)]
    diff: bool,
    /// Use the ktrail in this folder [default: a release build]
    #[arg(long, value_name = "DIR")]
    built: Option<PathBuf>,
    /// Run each case this many times
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Keep each case's trace, answer and log in a folder below this one
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    setup::packages(&["python3"])?;
    let score = |mut python: Command| {
        python.arg("-B").arg(root().join("tests/faults/score.py")).args(&args.cases);
        python.args(args.sets.iter().map(|set| format!("--set={set}")));
        python.args(args.diff.then_some("--diff"));
        python
    };
    // A mistyped name fails here, before anything is built or installed.
    let listed = score(Command::new(PYTHON)).arg("--list").stderr(Stdio::inherit()).output()?;
    let list = String::from_utf8_lossy(&listed.stdout);
    if args.list || !listed.status.success() {
        print!("{list}");
        return Ok(ExitCode::from(u8::from(!listed.status.success())));
    }
    let ktrail = path::absolute(args.built.clone().map_or_else(build_release, Ok)?)?.join("ktrail");
    ensure!(ktrail.is_file(), "{} does not exist", ktrail.display());
    let is_in_vm = |line: &str| line.starts_with("vm ");
    if !list.lines().all(is_in_vm) {
        let mut packages = HOST_PACKAGES.to_vec();
        // Node.js often comes from elsewhere than Debian.
        packages.extend(which::which("node").is_err().then_some("nodejs"));
        setup::packages(&packages)?;
    }
    if list.lines().any(is_in_vm) {
        // Later, as root, the download would leave files in target/ that the user cannot remove.
        KERNEL.fetch()?;
    }
    let mut python = score(as_root(PYTHON));
    python.arg("--ktrail").arg(ktrail).arg("--xtask").arg(env::current_exe()?);
    python.arg(format!("--runs={}", args.runs)).args(vm::has_kvm().then_some("--kvm"));
    if let Some(keep) = &args.keep {
        fs::create_dir_all(keep)?;
        python.arg("--keep").arg(keep);
    }
    Ok(ExitCode::from(python.status()?.code().unwrap_or(1) as u8))
}

#[derive(clap::Args)]
pub struct VmArgs {
    /// Copy this program into the VM, with its libraries
    #[arg(long = "program")]
    programs: Vec<PathBuf>,
    /// Copy this folder into the VM
    #[arg(long = "tree")]
    trees: Vec<PathBuf>,
    /// For the VM's shell
    script: String,
}

/// Boots the VM for tests/faults/guest.py, which reads the console from standard output.
pub fn boot(args: VmArgs) -> Result<()> {
    let VmArgs { programs, trees, script } = args;
    let job = Job { script, programs, trees, ..Job::default() };
    Machine::new(KERNEL, &job)?.run(|line| println!("{line}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grading_and_the_cases_pass_their_own_tests() {
        setup::packages(&["python3"]).unwrap();
        let mut python = Command::new(PYTHON);
        python
            .args(["-B", "-m", "unittest", "test_score"])
            .current_dir(root().join("tests/faults"));
        let output = python.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
