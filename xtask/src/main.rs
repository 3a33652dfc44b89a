//! ktrail's development tasks. Each installs what it lacks.

mod arch;
mod bench;
mod debian;
mod demo;
mod dist;
mod ebpf;
mod fleet;
mod fuzz;
mod glibc;
mod initramfs;
mod kernels;
#[cfg(test)]
mod layers;
mod lint;
mod python;
#[cfg(test)]
mod ring_model;
mod score;
mod setup;
mod shell;
mod system;
mod test;
mod vm;

use std::{ffi::OsString, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(name = "cargo xtask", bin_name = "cargo xtask")]
enum Task {
    /// Build ktrail and record a small workload; with arguments, run ktrail with those
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run all tests: on this machine, and in QEMU on Linux 6.1, 6.12 and arm64
    Test(test::Args),
    /// Run tests in QEMU on one kernel
    Vm(vm::Args),
    /// Measure ktrail beside its peers
    Bench(bench::Args),
    /// Plant faults in real programs, and grade what `ktrail why` says of each
    Score(score::Args),
    /// Run the queries of docs/fleet.md in DuckDB, ClickHouse and Spark, and try Prometheus
    Fleet(fleet::Args),
    /// Build the static binaries and the .deb files in target/dist, and check them
    Dist(dist::Args),
    /// Boot Debian with systemd, Docker and Podman; try the .deb's service, and containers
    System(system::Args),
    /// Check that the daemon's memory stays flat while processes come and go
    Soak(bench::soak::Args),
    /// Rebuild the committed eBPF objects
    Ebpf {
        /// Only check that they match their sources
        #[arg(long)]
        check: bool,
    },
    /// Fuzz the parsers
    Fuzz(fuzz::Args),
    /// Run rustfmt and clippy on all code
    Lint,
    /// Run one test with a deadline, and kill what it leaves behind
    #[command(hide = true)]
    Supervise(test::supervise::Args),
    /// Run the tests that a file lists; this is what a VM does
    #[command(hide = true)]
    RunListed { list: PathBuf },
    /// Boot a VM for the score's cases
    #[command(hide = true)]
    ScoreVm(score::VmArgs),
}

fn main() -> Result<ExitCode> {
    match Task::parse() {
        Task::Run { arguments } => return demo::run(&arguments),
        Task::Test(args) => test::run(&args),
        Task::Vm(args) => vm::run(&args),
        Task::Bench(args) => bench::run(&args),
        Task::Score(args) => return score::run(&args),
        Task::ScoreVm(args) => score::boot(args),
        Task::Fleet(args) => fleet::run(args),
        Task::Dist(args) => dist::run(&args),
        Task::System(args) => system::run(&args),
        Task::Soak(args) => bench::soak::run(&args),
        Task::Ebpf { check: true } => ebpf::check(),
        Task::Ebpf { check: false } => ebpf::update(),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Lint => lint::run(),
        Task::Supervise(args) => return test::supervise::run(&args),
        Task::RunListed { list } => test::runner::run_listed(&list),
    }?;
    Ok(ExitCode::SUCCESS)
}
