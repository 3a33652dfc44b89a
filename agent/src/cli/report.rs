//! `ktrail report`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use ktrail_analysis::{profile::By, report, syscalls::Grouping};
use ktrail_trace::{Integrity, SyscallSet};
use serde::Serialize;

use super::{aliases::AliasArgs, choices, input, print, print_json, profile_flags::WeightArgs};
use crate::render::{self, integrity};

#[derive(Subcommand)]
pub enum Report {
    Syscalls(SyscallsArgs),
    Files(FilesArgs),
    Sched(SchedArgs),
    /// Show the process tree, with command lines, times and exit statuses
    #[command(after_help = "Example:
  ktrail report processes trace.ktr")]
    Processes(Common),
    Profile(ProfileArgs),
    Locks(LocksArgs),
    Requests(RequestsArgs),
}

#[derive(clap::Args)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub clock: input::ClockArgs,
    #[command(flatten)]
    pub input: input::Args,
}

/// Count and time syscalls, as strace -c does, with the slowest, the errors and histograms
#[derive(clap::Args)]
#[command(after_help = "Example:
  ktrail report syscalls --by process trace.ktr")]
pub struct SyscallsArgs {
    /// Whose calls share a row; JSON is always by thread
    #[arg(long, default_value = "syscall", value_parser = choices::grouping(), ignore_case = true)]
    by: Grouping,
    /// Only these syscalls: names, or classes such as %file
    #[arg(long, value_name = "LIST")]
    syscalls: Option<SyscallSet>,
    /// How many of the slowest calls to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    slowest: u16,
    /// How many syscalls get a histogram, from the top of the table
    #[arg(long, value_name = "N", default_value_t = 2)]
    histograms: u16,
    #[command(flatten)]
    common: Common,
}

/// Count the calls, errors, bytes and time of each file, socket and pipe
#[derive(clap::Args)]
#[command(after_help = "Example:
  ktrail report files --comm 'cc1*' trace.ktr")]
pub struct FilesArgs {
    /// How many rows with the most time to print; JSON has all
    #[arg(long, value_name = "N", default_value_t = 30)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: input::Args,
}

/// Split each thread's time into running, runnable and blocked, with whom it waited for
#[derive(clap::Args)]
#[command(after_help = "Example:
  ktrail report sched --pid 812 trace.ktr")]
pub struct SchedArgs {
    /// For how many threads to say whom they waited behind and who woke them
    #[arg(long, value_name = "N", default_value_t = 5)]
    details: u32,
    #[command(flatten)]
    common: Common,
}

/// Show who waited for which lock, who held it, and any deadlock
#[derive(clap::Args)]
#[command(after_help = "Example:
  sudo ktrail record -e locks -p 812 -d 5s && ktrail report locks trace.ktr")]
pub struct LocksArgs {
    /// How many rows each table has; JSON has all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// For how many locks to list the holders and call sites
    #[arg(long, value_name = "N", default_value_t = 3)]
    details: usize,
    #[command(flatten)]
    aliases: AliasArgs,
    #[command(flatten)]
    common: Common,
}

/// Count and time the requests to each address that is served or called, with the slowest
#[derive(clap::Args)]
#[command(after_help = "Example:
  sudo ktrail record -e sockets -p nginx -d 5s && ktrail report requests trace.ktr")]
pub struct RequestsArgs {
    /// How many addresses each table has; JSON has all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// How many of the slowest requests to list
    #[arg(long, value_name = "N", default_value_t = 5)]
    slowest: u16,
    #[command(flatten)]
    common: Common,
}

/// Show where sampled time went
#[derive(clap::Args)]
#[command(after_help = "Example:
  sudo ktrail record -e samples -- ./prog && ktrail report profile --by line trace.ktr")]
pub struct ProfileArgs {
    #[command(flatten)]
    view: ProfileView,
    #[command(flatten)]
    weight: WeightArgs,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct ProfileView {
    /// What has a row
    #[arg(long, default_value = "function", value_parser = choices::profile_rows(), ignore_case = true)]
    by: By,
    /// How many rows with the most own time to print; JSON has all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print each function's callers as a tree
    #[arg(long, conflicts_with_all = ["json", "by", "top"])]
    tree: bool,
}

pub fn run(report: Report) -> Result<()> {
    match report {
        Report::Syscalls(args) => syscalls(args),
        Report::Files(args) => files(args),
        Report::Sched(args) => sched(args),
        Report::Processes(args) => processes(args),
        Report::Profile(args) => profile(args),
        Report::Locks(args) => locks(args),
        Report::Requests(args) => requests(args),
    }
}

fn syscalls(args: SyscallsArgs) -> Result<()> {
    let mut trace = args.common.input.open()?;
    trace.require_syscalls()?;
    trace.selection.syscalls = args.syscalls;
    let clock = args.common.clock.clock(trace.meta())?;
    let report = report::syscalls::run(&mut trace, args.by, args.slowest.into())?;
    print_result(&report, &report.integrity, args.common.json, || {
        render::report::syscalls::text(&report, args.histograms.into(), &clock)
    })
}

fn files(args: FilesArgs) -> Result<()> {
    let mut trace = args.input.open()?;
    let features = &trace.meta().features;
    ensure!(
        features.syscalls || features.waits,
        "{} names no files; record with -e syscalls or -e waits",
        trace.name
    );
    let report = report::files::run(&mut trace)?;
    print_result(&report, &report.integrity, args.json, || {
        render::report::files::text(&report, args.top)
    })
}

fn sched(args: SchedArgs) -> Result<()> {
    let mut trace = args.common.input.open()?;
    trace.require_sched()?;
    let clock = args.common.clock.clock(trace.meta())?;
    let report = report::sched::run(&mut trace)?;
    print_result(&report, &report.integrity, args.common.json, || {
        render::report::sched::text(&report, args.details as usize, &clock) + "\n"
    })
}

fn processes(args: Common) -> Result<()> {
    let mut trace = args.input.open()?;
    let clock = args.clock.clock(trace.meta())?;
    let report = report::processes::run(&mut trace)?;
    // On a terminal, a long command line is cut and not wrapped.
    let width = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_col);
    let max_width = if width >= 80 { width.into() } else { usize::MAX };
    print_result(&report, &report.integrity, args.json, || {
        render::report::processes::text(&report, max_width, &clock) + "\n"
    })
}

fn locks(args: LocksArgs) -> Result<()> {
    let (aliases, mut trace) = (&args.aliases.read()?, args.common.input.open()?);
    ensure!(
        trace.meta().features.has_futex_waits(),
        "{} has no lock events; record with -e locks or -e waits",
        trace.name
    );
    ensure!(
        trace.selection.cpus.is_empty(),
        super::Usage("a wait is on no CPU, so report locks takes no --cpu")
    );
    let clock = args.common.clock.clock(trace.meta())?;
    let report = report::locks::run(&mut trace, &|pid, lock| aliases.name(pid, lock))?;
    print_result(&report, &report.integrity, args.common.json, || {
        render::report::locks::text(&report, args.top, args.details, &clock)
    })
}

fn requests(args: RequestsArgs) -> Result<()> {
    let mut trace = args.common.input.open()?;
    ensure!(
        trace.selection.cpus.is_empty(),
        super::Usage("a request is on no one CPU, so report requests takes no --cpu")
    );
    let clock = args.common.clock.clock(trace.meta())?;
    let report = report::requests::run(&mut trace, args.slowest.into())?;
    ensure!(
        report.evidence.is_some() || !report.holdups.is_empty(),
        "{} cannot show requests; record with -e {}",
        trace.name,
        if trace.meta().features.sockets { "sockets,syscalls on this kernel" } else { "sockets" }
    );
    print_result(&report, &report.integrity, args.common.json, || {
        render::report::requests::text(&report, args.top, &clock)
    })
}

fn profile(args: ProfileArgs) -> Result<()> {
    let mut trace = args.common.input.open()?;
    let profile = args.weight.profile(trace.meta())?;
    let report = report::profile::run(&mut trace, profile, args.view.options())?;
    args.view.print(&report, args.common.json)
}

impl ProfileView {
    pub fn options(&self) -> report::profile::Options {
        report::profile::Options { by: self.by, callers: self.tree }
    }

    pub fn print(&self, report: &report::profile::Report, json: bool) -> Result<()> {
        print_result(report, &report.integrity, json, || {
            render::report::profile::text(report, self.top) + "\n"
        })
    }
}

/// Prints a result as JSON, or as its `text` followed by how far it can be trusted.
pub fn print_result(
    result: &impl Serialize,
    integrity: &Integrity,
    json: bool,
    text: impl FnOnce() -> String,
) -> Result<()> {
    if json { print_json(result) } else { print(text() + &integrity::text(integrity) + "\n") }
}
