//! `ktrail report`.

use anyhow::{Result, ensure};
use clap::Subcommand;
use ktrail_analysis::{
    cpus::Cpus,
    directory::Directory,
    locks::Locks,
    processes::Processes,
    profile::By,
    sched::Accounts,
    syscalls::{Grouping, Pairs, Slowest},
    unprobed::Unprobed,
};
use ktrail_trace::{Integrity, Name, Scope, SyscallSet};

use super::{aliases::AliasArgs, input, print, print_json, profile_flags::WeightArgs};
use crate::render::{integrity, report};

/// Some 40 MB of rows.
const MOST_PAIRS: usize = 1 << 16;

#[derive(Subcommand)]
pub enum Report {
    Syscalls(SyscallsArgs),
    Sched(SchedArgs),
    /// Show the process tree, with command lines, times and exit statuses
    #[command(after_help = "Example:
  ktrail report processes trace.ktr")]
    Processes(Common),
    Profile(ProfileArgs),
    Locks(LocksArgs),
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
    #[arg(long, default_value = "syscall", ignore_case = true)]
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
    #[arg(long, default_value = "function", ignore_case = true)]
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
        Report::Sched(args) => sched(args),
        Report::Processes(args) => processes(args),
        Report::Profile(args) => profile(args),
        Report::Locks(args) => locks(args),
    }
}

fn syscalls(args: SyscallsArgs) -> Result<()> {
    let mut trace = args.common.input.open()?;
    trace.require_syscalls()?;
    trace.selection.syscalls = args.syscalls;
    let clock = args.common.clock.clock(trace.meta())?;
    let (mut pairs, mut slowest) = (Pairs::new(MOST_PAIRS), Slowest::new(args.slowest.into()));
    let tracker = trace.replay(&mut (&mut pairs, &mut slowest))?;
    let rows = pairs.into_rows();
    let report = report::syscalls::Report { rows, slowest, integrity: trace.integrity };
    if args.common.json {
        return print_json(&report.json());
    }
    let only = tracker
        .meta
        .syscall_filter
        .map(|list| format!("The recording has only these syscalls: {}.\n", Name::new(list)));
    let text = report.text(args.by, args.histograms.into(), &clock);
    print_result(text + "\n" + &only.unwrap_or_default(), &trace.integrity)
}

fn sched(args: SchedArgs) -> Result<()> {
    let mut trace = args.common.input.open()?;
    trace.require_sched()?;
    let clock = args.common.clock.clock(trace.meta())?;
    let (mut accounts, mut directory) =
        (Accounts::new(trace.selection.clone()), Directory::default());
    let mut cpus = (trace.meta().target == Scope::System)
        .then(|| Cpus::new(trace.meta(), trace.selection.clone()));
    let tracker = trace.replay_beside(&mut accounts, &mut (&mut directory, &mut cpus))?;
    let cpus = cpus.map(|cpus| cpus.finish(tracker.now)).unwrap_or_default();
    let mut report = report::sched::Report {
        accounts: accounts.ended,
        cpus,
        directory,
        plain_kmon: tracker.meta.plain_kmon,
        has_throttling: tracker.meta.has_throttling(),
        integrity: trace.integrity,
    };
    report.sort();
    if args.common.json {
        return print_json(&report.json());
    }
    print_result(report.text(args.details as usize, &clock) + "\n", &trace.integrity)
}

fn processes(args: Common) -> Result<()> {
    let mut trace = args.input.open()?;
    let (clock, mut processes) =
        (args.clock.clock(trace.meta())?, Processes::new(trace.selection.clone()));
    let meta = trace.replay_beside(&mut (), &mut processes)?.meta;
    let processes = processes.tree();
    if args.json {
        return print_json(&report::processes::json(&processes, &meta, trace.integrity));
    }
    let text = report::processes::text(&processes, &meta, &clock);
    // On a terminal, a long command line is cut and not wrapped.
    let width =
        rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| usize::from(size.ws_col));
    let lines = text.lines().map(|line| {
        crate::render::grid::cut(line, if width >= 80 { width } else { usize::MAX }) + "\n"
    });
    print_result(lines.collect::<String>() + "\n", &trace.integrity)
}

fn locks(args: LocksArgs) -> Result<()> {
    let (aliases, mut trace) = (&args.aliases.read()?, args.common.input.open()?);
    ensure!(trace.meta().features.locks, "{} has no lock events; record with -e locks", trace.name);
    ensure!(
        trace.selection.cpus.is_empty(),
        super::Usage("a wait is on no CPU, so report locks takes no --cpu")
    );
    let clock = args.common.clock.clock(trace.meta())?;
    let (mut locks, mut directory, mut unprobed) =
        (Locks::new(trace.selection.clone()), Directory::default(), Unprobed::default());
    let tracker =
        &trace.replay_beside(&mut (), &mut (&mut locks, (&mut directory, &mut unprobed)))?;
    locks.waiters.sort_by_key(|waiter| std::cmp::Reverse((waiter.waits.ns, waiter.idle.ns)));
    let (rows, locks, directory, unprobed) = (locks.rows(), &locks, &directory, &unprobed);
    let report = report::locks::Report {
        locks,
        rows,
        tracker,
        directory,
        aliases,
        unprobed,
        integrity: trace.integrity,
    };
    if args.common.json {
        return print_json(&report.json());
    }
    print_result(report.text(args.top, args.details, &clock), &trace.integrity)
}

fn profile(args: ProfileArgs) -> Result<()> {
    let mut trace = args.common.input.open()?;
    let mut profile = args.weight.profile(trace.meta())?;
    let tracker = trace.replay(&mut profile)?;
    let report = report::profile::Report {
        profile: &profile,
        symbols: &tracker.symbols,
        integrity: trace.integrity,
    };
    print_profile(&report, &args.view, args.common.json)
}

pub fn print_profile(
    report: &report::profile::Report,
    view: &ProfileView,
    json: bool,
) -> Result<()> {
    if json {
        return print_json(&report.json(view.by));
    }
    let text = if view.tree { report.tree() } else { report.text(view.by, view.top) };
    print_result(text + "\n", &report.integrity)
}

/// Prints a result, and then how far it can be trusted.
pub fn print_result(text: String, integrity: &Integrity) -> Result<()> {
    print(text + &integrity::text(integrity) + "\n")
}
