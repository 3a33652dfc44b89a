//! `ktrail report`.

use anyhow::{Result, ensure};
use clap::Subcommand;

use super::{input, print, print_json};
use crate::{
    analysis::syscalls::{Grouping, Pairs, Slowest},
    model::SyscallSet,
    ui::report,
};

/// Some 40 MB of rows.
const MOST_PAIRS: usize = 1 << 16;

#[derive(Subcommand)]
pub enum Report {
    Syscalls(SyscallsArgs),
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

pub fn run(report: Report) -> Result<()> {
    match report {
        Report::Syscalls(args) => syscalls(args),
    }
}

fn syscalls(args: SyscallsArgs) -> Result<()> {
    let mut trace = args.common.input.open()?;
    ensure!(trace.meta().syscalls, "{} was recorded without syscalls", trace.name);
    let clock = args.common.clock.clock(trace.meta())?;
    let (mut pairs, mut slowest) =
        (Pairs::new(MOST_PAIRS), Slowest::new(args.slowest.into(), args.syscalls.clone()));
    let tracker = trace.replay(&mut (&mut pairs, &mut slowest))?;
    let mut rows = pairs.into_rows();
    rows.retain(|row| args.syscalls.as_ref().is_none_or(|set| set.contains(row.syscall)));
    let report = report::syscalls::Report { rows, slowest, lost: trace.lost };
    if args.common.json {
        return print_json(&report.json());
    }
    let only = tracker
        .meta
        .syscall_filter
        .map(|list| format!("Only {} were recorded. ", crate::model::Name::new(list)));
    print(format!(
        "{}\n{}{}",
        report.text(args.by, args.histograms.into(), &clock),
        only.unwrap_or_default(),
        trace.loss_line()
    ))
}
