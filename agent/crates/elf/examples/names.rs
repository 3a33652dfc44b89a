//! Names the addresses on standard input as `llvm-symbolizer` does, so that the two can be compared.
//!
//!     cargo run -p ktrail-elf --example names PROGRAM [DEBUG-FILE [SUPPLEMENT]] < addresses

use std::{env, fs::File, io};

use ktrail_elf::{Binary, Image, Parts};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut images = Vec::new();
    for path in env::args_os().skip(1) {
        images.push(Image::open(&File::open(path)?).ok_or("not an ELF file")?);
    }
    let mut images = images.into_iter();
    let mut binary = Binary::new(Parts {
        program: images.next().ok_or("name a program")?,
        debug: images.next(),
        supplements: images.collect(),
        package: None,
        open_split: Box::new(|path| Vec::from_iter(File::open(path).ok())),
    });
    for line in io::stdin().lines() {
        for frame in binary.frames(u64::from_str_radix(line?.trim_start_matches("0x"), 16)?) {
            println!("{}\n{}:{}", frame.function, String::from_utf8_lossy(&frame.file), frame.line);
        }
        println!();
    }
    Ok(())
}
