//! `ktrail legacy kmonparse`, whose flags are read as the original read them.

use std::{
    ffi::{OsStr, OsString},
    num::NonZeroU64,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use ktrail_trace::Name;

use crate::{cli::Usage, legacy::kmonparse, render::kmonparse::DEFAULT_SCALE, say};

const HELP: &str = "\
Flags:
  -i INFILE   The log [default: standard input]
  -o OUTFIL   Where to print it [default: standard output]
  -s TSCALE   Nanoseconds in a unit of ts [default: 1000]
  -h          Print the original's usage line, and exit with 99
  --extended  Also print the records that --kmon-extended adds

Example:
  ktrail legacy kmonparse -i trace.kmon -s 1000000";

/// Print a kmon log, as kmon's decoder did
#[derive(clap::Args)]
#[command(after_help = HELP, disable_help_flag = true)]
pub struct Args {
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
    /// Read as getopt reads them, which carries on after a bad one
    #[arg(value_name = "FLAG", allow_hyphen_values = true)]
    words: Vec<OsString>,
}

struct Flags {
    input: PathBuf,
    output: PathBuf,
    scale: u64,
    extended: bool,
    usage: bool,
}

impl Flags {
    fn parse(words: &[OsString]) -> Self {
        let (input, output) = ("-".into(), "-".into());
        let mut flags = Self { input, output, scale: DEFAULT_SCALE, extended: false, usage: false };
        let mut words = words.iter().map(|word| word.as_bytes()).take_while(|word| word != b"--");
        while let Some(word) = words.next() {
            let mut letters = match word {
                b"--extended" => {
                    flags.extended = true;
                    continue;
                }
                [b'-', letters @ ..] => letters,
                _ => {
                    say!("ktrail: warning: {} is ignored; name the log with -i", Name::new(word));
                    continue;
                }
            };
            while let Some(&letter) = letters.split_off_first() {
                let value = b"ios".contains(&letter).then(|| {
                    Some(std::mem::take(&mut letters))
                        .filter(|rest| !rest.is_empty())
                        .or_else(|| words.next())
                });
                let name = Name::new([letter]);
                match (letter, value) {
                    (b'h', _) => return Self { usage: true, ..flags },
                    (_, None) => say!("kmonparse: invalid option -- '{name}'"),
                    (_, Some(None)) => say!("kmonparse: option requires an argument -- '{name}'"),
                    (b'i', Some(Some(path))) => flags.input = OsStr::from_bytes(path).into(),
                    (b'o', Some(Some(path))) => flags.output = OsStr::from_bytes(path).into(),
                    (_, Some(Some(scale))) => flags.scale = leading_number(scale),
                }
            }
        }
        flags
    }
}

/// As C's `atol` reads it, but 0 if it is negative.
fn leading_number(text: &[u8]) -> u64 {
    let text = text.trim_ascii_start();
    let digits = text.strip_prefix(b"+").unwrap_or(text).iter().take_while(|c| c.is_ascii_digit());
    digits.fold(0i64, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
        as u64
}

pub fn run(args: Args) -> Result<ExitCode> {
    let flags = Flags::parse(&args.words);
    if flags.usage {
        let program =
            std::env::args_os().next().filter(|path| Path::new(path).ends_with("kmonparse"));
        let program = Name::new(program.unwrap_or("kmonparse".into()).as_bytes());
        say!("use: {program} [-i INFILE] [-o OUTFIL] [-s TSCALE ({})] [-h]", flags.scale);
        return Ok(99.into());
    }
    let scale = NonZeroU64::new(flags.scale)
        .ok_or(Usage("-s takes the nanoseconds in a unit of time, a number above 0"))?;
    kmonparse::run(&flags.input, &flags.output, scale, flags.extended)
}
