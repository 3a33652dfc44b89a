//! The fuzz targets' way into the command line.

use std::{cell::RefCell, ffi::OsStr, os::unix::ffi::OsStrExt, process::ExitCode};

use clap::{ArgMatches, CommandFactory, FromArgMatches};
use foldhash::HashMap;

use super::{Cli, Command, values};
use crate::{daemon::server, output};

thread_local! {
    static GRAMMAR: RefCell<clap::Command> = Cli::command().into();
    /// Parsing takes longer than most commands do on a small file.
    static PARSED: RefCell<HashMap<&'static str, ArgMatches>> = RefCell::default();
}

fn words(text: &[u8]) -> impl Iterator<Item = &OsStr> {
    text.split(|&byte| byte == b' ').map(OsStr::from_bytes)
}

fn matches<'a>(arguments: impl Iterator<Item = &'a OsStr>) -> Result<ArgMatches, clap::Error> {
    GRAMMAR.with_borrow_mut(|cli| cli.try_get_matches_from_mut(words(b"ktrail").chain(arguments)))
}

fn command(line: &'static str) -> Command {
    PARSED.with_borrow_mut(|parsed| {
        let found = parsed.entry(line).or_insert_with(|| matches(words(line.as_bytes())).unwrap());
        Cli::from_arg_matches(found).unwrap().command
    })
}

/// As if in a new process.
pub fn run(line: &'static str) -> anyhow::Result<ExitCode> {
    output::IN_USE.lock().unwrap().clear();
    command(line).run()
}

pub fn values(text: &[u8]) {
    let text = &String::from_utf8_lossy(text);
    _ = (values::duration(text), values::interval(text), values::size(text));
    _ = (values::ring_size(text), values::ids(text), values::cpus(text), values::frequency(text));
    _ = (values::range(text), values::step(text), values::pthread_levels(text));
    _ = values::percentage(text);
    _ = (values::address(text), values::processes(text), values::features(text));
}

pub fn request(bytes: &[u8]) {
    server::judge(bytes);
}

pub fn ozone_setting(text: &[u8]) {
    let Command::Profile(mut args) = command("profile -- true") else { unreachable!() };
    _ = args.apply_ozone_setting(OsStr::from_bytes(text));
}

/// It stops at `-h`, before it opens a file. The first may be taken for another flag's value.
pub fn kmonparse_flags(text: &[u8]) {
    let flags = words(text).filter(|&word| word != "--");
    if let Ok(found) = matches(words(b"legacy kmonparse").chain(flags).chain(words(b"-h -h"))) {
        let status = Cli::from_arg_matches(&found).unwrap().command.run();
        assert_eq!(status.unwrap(), 99.into());
    }
}

pub fn ptt_view_flags(text: &[u8]) {
    _ = matches(words(b"legacy ptt-view").chain(words(text)));
}
