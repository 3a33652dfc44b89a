//! `cargo xtask test`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context, Result, ensure};

use crate::{
    dist, glibc, lint, setup,
    shell::{Run, cargo, target_dir, unoptimised},
    vm::{Kernel, Machine},
};

/// Cargo's arguments for each group of tests.
const GROUPS: [&[&str]; 3] = [&["--bins", "--examples", "--test", "*"], &["--lib"], &["--doc"]];

#[derive(clap::Args)]
pub struct Args {
    /// Also run rustfmt and clippy, in the time that the VMs leave idle
    #[arg(long)]
    lint: bool,
}

pub fn run(args: &Args) -> Result<()> {
    setup::packages(&["binutils", "g++", "golang-1.19-go", "linux-perf", "pajeng", "perl"])?;
    // For PTT's reader at 32 bits.
    setup::packages(&["lib32gcc-12-dev", "libc6-dev-i386"])?;
    setup::packages(&["curl", "python3-prometheus-client", "xz-utils"])?;
    setup::packages(&["musl-tools"])?;
    glibc::fetch()?;
    // These two often come from elsewhere than Debian.
    for (program, package) in [("node", "nodejs"), ("pip3", "python3-pip")] {
        if which::which(program).is_err() {
            setup::packages(&[package])?;
        }
    }
    let machine = Machine::prepare(&build()?)?;
    let kernels = [Kernel::Lts61, Kernel::Lts612];
    let images = kernels.iter().map(|kernel| kernel.fetch()).collect::<Result<Vec<_>>>()?;
    // Tests that compare with the kernel's own figures need the CPUs to themselves.
    let on_host = GROUPS
        .map(|group| cargo_test(group).arg("--no-fail-fast").env("RUST_TEST_THREADS", "1").run());
    let side_by_side: Vec<_> = thread::scope(|threads| {
        let boot = |(kernel, image)| {
            let machine = &machine;
            threads.spawn(move || machine.test(kernel, image, None))
        };
        let mut running: Vec<_> =
            kernels.into_iter().zip(images.iter().map(PathBuf::as_path)).map(boot).collect();
        running.push(threads.spawn(|| in_idle_time(args)));
        running.into_iter().map(|thread| thread.join().ok().context("a thread panicked")?).collect()
    });
    side_by_side.into_iter().chain(on_host).collect()
}

/// An emulated VM uses one CPU, and one of them ends minutes before the other.
fn in_idle_time(args: &Args) -> Result<()> {
    // On Linux this lowers only the calling thread, and the programs that it starts.
    rustix::process::nice(19)?;
    let linted = if args.lint { lint::run() } else { Ok(()) };
    dist::test().and(linted)
}

fn cargo_test(group: &[&str]) -> Command {
    let mut cargo = cargo();
    cargo.args(["test", "--locked"]).args(group);
    if group == ["--lib"] {
        cargo.args(unoptimised());
    }
    cargo
}

/// Builds the tests. Returns the integration suite, the unit tests, and the programs that they run.
pub fn build() -> Result<Vec<PathBuf>> {
    setup::packages(&["gcc", "libc6-dev", "strace", "util-linux"])?;
    let arguments = ["--no-run", "--message-format=json-render-diagnostics"];
    let [integration, units, _] = GROUPS;
    let find = |group: &[&str], name: &str| {
        let messages = cargo_test(group).args(arguments).read()?;
        let mut messages = messages.lines().flat_map(serde_json::from_str::<serde_json::Value>);
        let tests = messages.find(|message| {
            message["target"]["name"] == name && message["profile"]["test"] == true
        });
        tests
            .and_then(|tests| tests["executable"].as_str().map(PathBuf::from))
            .context("cargo built no tests")
    };
    let built = target_dir().join("debug");
    let mut programs = vec![find(integration, "suite")?, find(units, "ktrail_trace")?];
    programs.extend(["ktrail", "workload"].map(|name| built.join(name)));
    if let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") {
        programs.push(build_kmonparse(Path::new(&reference), &built)?);
    }
    Ok(programs)
}

/// Builds the original decoder, with stand-ins for the headers of kmon's kernel patch.
pub fn build_kmonparse(reference: &Path, folder: &Path) -> Result<PathBuf> {
    let source = reference.join("originals/kmonparse.c");
    ensure!(source.exists(), "KTRAIL_REFERENCE_DIR has no {}", source.display());
    let headers = tempfile::tempdir()?;
    fs::create_dir(headers.path().join("linux"))?;
    fs::write(headers.path().join("linux/kmon.h"), "")?;
    let types =
        "enum { KMON_DT_TSKQUEUE = 1, KMON_DT_TSKDEQUEUE, KMON_DT_TSKSWITCH, KMON_DT_TSKWAKEUP };";
    fs::write(headers.path().join("linux/kmon-stats.h"), types)?;
    let program = folder.join("original-kmonparse");
    Command::new("gcc")
        .args(["-O2", "-w", "-I"])
        .arg(headers.path())
        .arg(source)
        .arg("-o")
        .arg(&program)
        .run()?;
    Ok(program)
}
