//! The fuzz targets, which exist only under `cargo xtask fuzz`. Each has `seeds` and `run`.
//!
//! An input's first byte chooses among a target's parsers or commands.

mod commands;
pub mod elf;
pub mod events;
pub mod flags;
pub mod go;
pub mod kernel;
pub mod kmon;
pub mod ktr;
pub mod lines;
pub mod ptt;
pub mod python;
pub mod ti_perf;

use std::{
    backtrace::Backtrace,
    env,
    fs::{self, File},
    io::{self, Write},
    os::fd::AsFd,
    panic,
    path::PathBuf,
    process,
};

type Seeds = Vec<Vec<u8>>;

/// Moves to an empty scratch folder, and adds the seeds to the corpus beside it.
pub fn start(seeds: fn() -> Seeds) {
    // The fuzzer is about to discard what the commands print, and a panic's message with it.
    let log = File::from(io::stderr().as_fd().try_clone_to_owned().unwrap());
    panic::set_hook(Box::new(move |panic| {
        _ = writeln!(&log, "{panic}\n{}", Backtrace::force_capture());
        process::abort();
    }));
    let folder = PathBuf::from(env::var_os("KTRAIL_FUZZ_DIR").expect("use `cargo xtask fuzz`"));
    let [scratch, corpus] = ["scratch", "corpus"].map(|name| folder.join(name));
    _ = fs::remove_dir_all(&scratch);
    [&scratch, &corpus].into_iter().try_for_each(fs::create_dir_all).unwrap();
    env::set_current_dir(scratch).unwrap();
    for (number, seed) in seeds().into_iter().enumerate() {
        fs::write(corpus.join(format!("seed-{number}")), seed).unwrap();
    }
}

/// What an input's first byte chooses, and the rest of the input.
fn choose<'a, T: Copy>(choices: &[T], input: &'a [u8]) -> (T, &'a [u8]) {
    let (&choice, rest) = input.split_first().unwrap_or((&0, input));
    (choices[usize::from(choice) % choices.len()], rest)
}

/// An input that makes that choice.
fn chosen(choice: usize, rest: impl AsRef<[u8]>) -> Vec<u8> {
    [&[choice as u8], rest.as_ref()].concat()
}

/// Each of the files with each of the choices.
fn with_each<T>(choices: &[T], files: &[Vec<u8>]) -> Seeds {
    let with = |choice| files.iter().map(move |file| chosen(choice, file));
    (0..choices.len()).flat_map(with).collect()
}
