//! `ktrail legacy kmonparse`.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Read, Write},
    num::NonZeroU64,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use ktrail_formats::known::Known;
use ktrail_trace::{Errno, Name};

use crate::{
    cli::Usage,
    input,
    output::Outputs,
    render::kmonparse::{DEFAULT_SCALE, Lines},
    say,
};

const HELP: &str = "\
Flags:
  -i INFILE   The log [default: standard input]
  -o OUTFIL   Where to print it [default: standard output]
  -s TSCALE   Nanoseconds in a unit of ts [default: 1000]
  -h          Print the original's usage line, and exit with 99
  --extended  Also print the records that --kmon-extended adds

Example:
  ktrail legacy kmonparse -i trace.kmon -s 1000000";

/// The longest record is half of this.
const CHUNK: usize = 128 << 10;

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

/// Reports a failure as C's `perror` does, and gives the original's status for it.
fn fail(what: impl AsRef<OsStr>, error: anyhow::Error, status: u8) -> Result<ExitCode> {
    let errno = error.downcast_ref().and_then(io::Error::raw_os_error);
    let known = errno.and_then(|errno| Errno(errno as u16).description());
    let cause = known.map_or_else(|| error.root_cause().to_string(), String::from);
    say!("{}: {cause}", Name::new(what.as_ref().as_bytes()));
    Ok(status.into())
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
    let (file, name) = match input::open_file(&flags.input) {
        Ok(opened) => opened,
        Err(error) => return fail(&flags.input, error, 3),
    };
    // If this fails, so does the next read, which reports it.
    let start = Known::start(&file).unwrap_or_default();
    Known::Kmon.or_unknown(&start).with_context(|| name.clone())?;
    let mut outputs = Outputs::default();
    let mut output = match outputs.create(&flags.output) {
        Ok(output) => output,
        Err(error) => return fail(&flags.output, error, 4),
    };
    let (mut input, mut lines) = (start.chain(file), Lines::new(scale, flags.extended));
    let (mut chunk, mut held, mut offset) = (vec![0; CHUNK], 0, 0);
    loop {
        let read = input.read(&mut chunk[held..]);
        held += read.as_ref().unwrap_or(&0);
        let whole = lines.add(&chunk[..held])?;
        chunk.copy_within(whole..held, 0);
        (held, offset) = (held - whole, offset + whole);
        _ = io::stderr().write_all(&lines.warnings);
        output.write_all(&lines.text)?;
        lines.warnings.clear();
        lines.text.clear();
        match read {
            Ok(0) => break,
            Ok(_) => {}
            Err(error) => return fail("reading kmon log data", error.into(), 0),
        }
    }
    outputs.commit()?;
    if held > 0 {
        say!("ktrail: warning: {}: the record at offset {offset} is cut short", Name::new(name));
    }
    Ok(ExitCode::SUCCESS)
}
