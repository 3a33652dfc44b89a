//! `cargo xtask test`.

pub mod build;
pub mod places;
pub mod runner;
pub mod supervise;

use std::thread::{self, ScopedJoinHandle};

use anyhow::{Context, Result, ensure};

use self::places::{PLACES, Place, Places};
use crate::{
    dist, ebpf, glibc, lint, python, setup,
    shell::{Run, cargo, root},
    vm::{self, Kernel},
};

const KERNELS: [Kernel; 2] = [Kernel::Lts61, Kernel::Lts612];

#[derive(clap::Args)]
pub struct Args {
    /// Also check the eBPF object and run rustfmt and clippy, in the time that the VMs leave idle
    #[arg(long)]
    lint: bool,
    /// Only run the tests on this machine; with NAME, those whose names contain it
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with = "lint")]
    host: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    // These can upgrade the compiler and the C library, so they are not installed during the build.
    // The last two are for PTT's reader at 32 bits.
    setup::packages(&["binutils", "gcc", "g++", "libc6-dev", "lib32gcc-12-dev", "libc6-dev-i386"])?;
    let built = thread::scope(|threads| {
        let downloads = threads.spawn(|| download(args));
        let built = build::all();
        join(downloads).and(built)
    })?;
    let places = Places::parse(PLACES, &built.tests)?;
    let wanted = args.host.as_deref().unwrap_or_default();
    let at = |place| {
        let here = built.tests.iter().filter(|test| places.runs(test, place));
        Vec::from_iter(here.filter(|test| test.name.contains(wanted)))
    };
    let (shared, alone) = (at(Place::Shared), at(Place::Alone));
    ensure!(shared.len() + alone.len() > 0, "no test matches '{wanted}'");
    let mut results =
        vec![runner::run(&shared, thread::available_parallelism()?.get()), runner::run(&alone, 1)];
    if wanted.is_empty() {
        results.push(doc_tests());
    }
    if args.host.is_none() {
        // The check of `cargo install` replaces the built ktrail, so the VMs get their copies first.
        let prepare = |kernel| vm::Machine::prepare(kernel, &at(Place::Vm(kernel)), &built.tools);
        let machines = KERNELS.into_iter().map(prepare).collect::<Result<Vec<_>>>()?;
        thread::scope(|threads| {
            let mut running =
                Vec::from_iter(machines.iter().map(|machine| threads.spawn(|| machine.test())));
            running.push(threads.spawn(|| in_idle_time(args)));
            results.extend(running.into_iter().map(join));
        });
    }
    let failures = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}"));
    let failures = Vec::from_iter(failures);
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn join(thread: ScopedJoinHandle<Result<()>>) -> Result<()> {
    thread.join().ok().context("a thread panicked")?
}

/// Fetches what the tests need and their build does not.
fn download(args: &Args) -> Result<()> {
    let mut packages =
        vec!["curl", "dwz", "golang-1.19-go", "linux-perf", "musl-tools", "pajeng", "perl"];
    packages.extend(["python3-prometheus-client", "strace", "util-linux", "xz-utils"]);
    packages.extend(["chromium", "make", "nginx-light", "openssl"]);
    // These two often come from elsewhere than Debian.
    for (program, package) in [("node", "nodejs"), ("pip3", "python3-pip")] {
        packages.extend(which::which(program).is_err().then_some(package));
    }
    setup::packages(&packages)?;
    glibc::fetch()?;
    python::fetch_interpreters()?;
    python::fetch_py_spy()?;
    python::fetch_readers()?;
    if args.host.is_none() {
        setup::packages(&vm::PACKAGES)?;
        KERNELS.into_iter().try_for_each(|kernel| kernel.fetch().map(drop))?;
    }
    if args.lint {
        setup::ebpf_toolchain()?;
    }
    Ok(())
}

fn doc_tests() -> Result<()> {
    let mut supervised = runner::supervised()?;
    supervised.arg(cargo().get_program()).args(["test", "--locked", "--doc"]);
    supervised.current_dir(root()).run()
}

/// An emulated VM uses one CPU, and leaves it idle whenever its tests sleep.
fn in_idle_time(args: &Args) -> Result<()> {
    // On Linux this lowers only the calling thread, and the programs that it starts.
    rustix::process::nice(19)?;
    let linted = if args.lint { ebpf::check().and(lint::run()) } else { Ok(()) };
    dist::test().and(linted)
}
