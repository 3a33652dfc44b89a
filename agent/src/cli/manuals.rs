//! `ktrail manuals`, with which a package gets its man pages and shell completions.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_complete::{Generator, Shell};
use clap_mangen::Man;

use super::Cli;
use crate::output::write_folder;

/// Write the man pages, and completions for bash, fish and zsh
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ktrail manuals out && man out/ktrail-record.1")]
pub struct Args {
    /// Where to write them
    folder: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let mut files = Vec::new();
    let mut ktrail = visible_commands();
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut ktrail, "ktrail", &mut script);
        files.push((shell.file_name("ktrail"), script));
    }
    let mut commands = vec![&ktrail];
    while let Some(command) = commands.pop() {
        commands.extend(command.get_subcommands());
        let page = Man::new(command.clone()).source(concat!("ktrail ", env!("CARGO_PKG_VERSION")));
        let mut text = Vec::new();
        page.render(&mut text)?;
        files.push((page.get_filename(), text));
    }
    write_folder(&args.folder, files)
}

/// The generators would offer hidden commands too.
fn visible_commands() -> Command {
    let all = Cli::command();
    Command::new("ktrail")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(
            all.get_after_help().cloned().map_or(clap::builder::Resettable::Reset, Into::into),
        )
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
        .subcommand_required(true)
        .disable_help_subcommand(true)
}
