//! The command line: a file for each command, and what they share.

mod aliases;
mod choices;
mod daemon;
mod diff;
mod dump;
mod export;
#[cfg(fuzzing)]
pub mod fuzz;
mod info;
mod input;
mod legacy;
mod manuals;
mod profile;
mod profile_flags;
mod record;
mod report;
mod source;
mod synthetic;
mod target;
mod top;
pub mod values;
mod why;

use std::{env, ffi::OsString, io::Write, path::Path, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};
use ktrail_trace::Name;

use crate::{
    error::{Usage, is_closed_pipe},
    output::{print, print_json},
    say,
    session::{inherited, launch},
};

/// Traces the Linux scheduler and syscalls, and says why something is slow.
#[derive(Parser)]
#[command(name = "ktrail", version, max_term_width = 100)]
#[command(after_help = "Examples:
  sudo ktrail why -- make
  sudo ktrail why -p postgres
  sudo ktrail top
  sudo ktrail profile -- ./prog")]
struct Cli {
    /// Print diagnostics, the probes' own among them
    #[arg(short, long, global = true, display_order = 900)]
    verbose: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    Top(top::Args),
    Profile(profile::Args),
    Daemon(daemon::Args),
    Why(why::Args),
    Diff(diff::Args),
    /// Sum up a trace
    #[command(subcommand)]
    #[command(after_help = "Example:
  ktrail report syscalls trace.ktr")]
    Report(report::Report),
    Info(info::Args),
    Dump(dump::Args),
    Export(export::Args),
    /// Check that this machine can be traced
    #[command(after_help = "Example:\n  sudo ktrail doctor")]
    Doctor,
    /// Run the successor of an old tool, with that tool's flags
    #[command(subcommand)]
    #[command(after_help = "Example:
  ktrail legacy kmonparse -i trace.kmon")]
    Legacy(legacy::Tool),
    #[command(hide = true)]
    Manuals(manuals::Args),
    #[command(hide = true)]
    Synthetic(synthetic::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        let done = |()| ExitCode::SUCCESS;
        match self {
            Self::Record(args) => record::run(args),
            Self::Top(args) => top::run(args),
            Self::Report(args) => report::run(args).map(done),
            Self::Profile(args) => profile::run(args),
            Self::Daemon(args) => daemon::run(args),
            Self::Why(args) => why::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Info(args) => info::run(args).map(done),
            Self::Dump(args) => dump::run(args),
            Self::Export(args) => export::run(args).map(done),
            Self::Synthetic(args) => synthetic::run(&args).map(done),
            Self::Doctor => crate::doctor::run(),
            Self::Legacy(tool) => tool.run(),
            Self::Manuals(args) => manuals::run(&args).map(done),
        }
    }

    /// A traced command's own statuses must stay apart from ktrail's failures.
    fn failure_code(&self) -> u8 {
        match self {
            Self::Record(args) if args.target.has_command() => 125,
            Self::Top(args) if args.target.has_command() => 125,
            Self::Profile(args) if args.target.has_command() => 125,
            Self::Daemon(args) if args.target.has_command() => 125,
            Self::Why(args) if args.source.target.has_command() => 125,
            Self::Dump(args) if args.source.target.has_command() => 125,
            _ => 1,
        }
    }
}

/// Runs ktrail with the arguments of this process.
pub fn main() -> ExitCode {
    inherited::reset_signals();
    let cli = match Cli::try_parse_from(arguments()) {
        Ok(cli) => cli,
        Err(error) => return usage(&error),
    };
    print_log(cli.verbose);
    let failure = cli.command.failure_code();
    cli.command.run().unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        // Messages quote paths and names, which must not reach a terminal raw.
        say!("ktrail: {}", Name::new(format!("{error:#}")).printable());
        let code = error.downcast_ref().map(launch::Unlaunchable::code);
        code.or((error.is::<Usage>() || error.is::<profile::BadSetting>()).then_some(2))
            .unwrap_or(failure)
            .into()
    })
}

/// The libraries and the probes log their warnings, and with `verbose` their diagnostics.
fn print_log(verbose: bool) {
    let level = if verbose { log::LevelFilter::Debug } else { log::LevelFilter::Warn };
    let mut logger = env_logger::Builder::new();
    if !verbose {
        logger.format(|line, record| writeln!(line, "ktrail: warning: {}", record.args()));
    }
    logger.filter_module("ktrail", level).init();
}

/// Under the name of a legacy tool, ktrail is that tool.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = env::args_os().collect();
    let name =
        arguments.first().and_then(|path| Path::new(path).file_name()).map(ToOwned::to_owned);
    if let Some(name) = name
        && Cli::command()
            .find_subcommand("legacy")
            .is_some_and(|all| all.find_subcommand(&name).is_some())
    {
        arguments.splice(..1, ["ktrail".into(), "legacy".into(), name]);
    }
    arguments
}

fn usage(error: &clap::Error) -> ExitCode {
    if error.kind() == ErrorKind::ValueValidation {
        let text = error.to_string();
        say!("ktrail: {}", text.lines().next().unwrap_or_default().trim_start_matches("error: "));
    } else {
        _ = error.print();
    }
    ExitCode::from(error.exit_code() as u8)
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_flags_clash() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn every_help_has_an_example_that_parses() {
        let mut commands = vec![<super::Cli as clap::CommandFactory>::command()];
        while let Some(command) = commands.pop() {
            commands.extend(
                command.get_subcommands().filter(|command| !command.is_hide_set()).cloned(),
            );
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let lines = help
                .lines()
                .filter(|line| line.starts_with("  "))
                .flat_map(|line| line.split(['&', '|']));
            let examples: Vec<_> =
                lines.filter_map(|line| shlex::split(&line[line.find("ktrail ")?..])).collect();
            assert!(!examples.is_empty(), "{}", command.get_name());
            for words in examples {
                assert!(<super::Cli as clap::Parser>::try_parse_from(&words).is_ok(), "{words:?}");
            }
        }
    }
}
