//! `cargo xtask test`.

pub mod build;
pub mod places;
pub mod runner;
pub mod supervise;

use std::thread::{self, ScopedJoinHandle};

use anyhow::{Context, Result, ensure};

use self::{
    build::{Built, Effort},
    places::{PLACES, Place, Places},
};
use crate::{
    arch::Arch,
    dist, ebpf, glibc, initramfs,
    kernels::Kernel,
    lint, python, setup,
    shell::{Run, cargo, root},
    vm,
};

/// The VMs of the first CPU, and those of the second. Each takes its turn.
const KERNELS: [&[Kernel]; 2] = [&[Kernel::Lts61, Kernel::Lts510], &[Kernel::Lts612]];

#[derive(clap::Args)]
pub struct Args {
    /// Also check the eBPF objects and run rustfmt and clippy, in the time that the VMs leave idle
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
    let libraries = ["libc6-dev", "libc6-dbg", "lib32gcc-12-dev", "libc6-dev-i386"];
    setup::packages(&[&["binutils", "gcc", "g++"][..], &libraries].concat())?;
    setup::packages(&build::ARM64_PACKAGES)?;
    let built = thread::scope(|threads| {
        let downloads = threads.spawn(|| download(args));
        let built = build::all();
        join(downloads).and(built)
    })?;
    let places = Places::parse(PLACES)?;
    places.check(&built.tests)?;
    let wanted = args.host.as_deref().unwrap_or_default();
    let at = |place| {
        let here = built.tests.iter().filter(|test| places.runs(test, place));
        Vec::from_iter(here.filter(|test| test.name.contains(wanted)))
    };
    let (shared, alone) = (at(Place::Shared), at(Place::Alone));
    ensure!(shared.len() + alone.len() > 0, "no test matches '{wanted}'");
    let run_shared = || runner::run(&shared, thread::available_parallelism()?.get());
    let mut results = vec![runner::run(&alone, 1)];
    if wanted.is_empty() {
        results.push(doc_tests());
    }
    if args.host.is_some() {
        results.push(run_shared());
    } else {
        thread::scope(|threads| {
            // Tests leave a CPU idle whenever they sleep. Cargo does one build at a time.
            let for_arm64 = threads.spawn(|| yielding(|| build::for_arm64(Effort::Least)));
            results.push(run_shared());
            results.push(in_vms(args, &places, &built, for_arm64));
        });
    }
    let failures = results.into_iter().filter_map(Result::err).map(|error| format!("{error:#}"));
    let failures = Vec::from_iter(failures);
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

pub fn join<T>(thread: ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().ok().context("a thread panicked")?
}

/// Fetches what the tests need and their build does not.
fn download(args: &Args) -> Result<()> {
    let mut packages =
        vec!["curl", "dwz", "golang-1.19-go", "linux-perf", "musl-tools", "pajeng", "perl"];
    packages.extend(["python3-prometheus-client", "strace", "util-linux", "xz-utils"]);
    packages.extend(["chromium", "make", "nginx-light", "openssl", "spin"]);
    packages.extend(["gdb", "iproute2", "llvm-14", "redis-server"]);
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
        for kernel in KERNELS.concat().into_iter().chain([Kernel::Arm64]) {
            kernel.fetch()?;
        }
        initramfs::source(Arch::Arm64)?;
        Arch::Arm64.install_toolchain()?;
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

/// Runs the VMs, each of which uses one CPU, and the remaining checks in the time that they leave.
fn in_vms(
    args: &Args,
    places: &Places,
    built: &Built,
    for_arm64: ScopedJoinHandle<Result<Built>>,
) -> Result<()> {
    let prepare = |kernel, built: &Built| {
        let tests = built.tests.iter().filter(|test| places.runs(test, Place::Vm(kernel)));
        vm::Machine::prepare(kernel, &Vec::from_iter(tests), built)
    };
    // The check of `cargo install` replaces the built ktrail, so the VMs get their copies first.
    let turns =
        KERNELS.iter().map(|kernels| kernels.iter().map(|&it| prepare(it, built)).collect());
    let turns = turns.collect::<Result<Vec<Vec<_>>>>()?;
    let in_turn =
        |machines: &[vm::Machine]| machines.iter().map(|it| it.test()).fold(Ok(()), Result::and);
    thread::scope(|threads| {
        let mut running =
            Vec::from_iter(turns.iter().map(|machines| threads.spawn(move || in_turn(machines))));
        let for_arm64 = join(for_arm64);
        let checks = threads.spawn(|| {
            yielding(|| {
                let linted = if args.lint { ebpf::check().and(lint::run()) } else { Ok(()) };
                dist::test().and(linted)
            })
        });
        // A third VM would slow the others' tests past their patience.
        let first = running.pop().map_or(Ok(()), join);
        let on_arm64 = for_arm64.and_then(|built| prepare(Kernel::Arm64, &built)?.test());
        running.into_iter().chain([checks]).map(join).fold(first.and(on_arm64), Result::and)
    })
}

/// Does `work` at the lowest priority.
fn yielding<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|threads| {
        // On Linux this lowers only the calling thread, and the programs that it starts.
        join(threads.spawn(|| rustix::process::nice(19).map_err(Into::into).and_then(|_| work())))
    })
}
