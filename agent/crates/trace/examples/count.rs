//! Prints the number of events in a .ktr file.
//!
//!     cargo run -p ktrail-trace --example count trace.ktr

use std::{env, error::Error, fs::File};

use ktrail_trace::{replay, store::Reader};

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: count FILE")?;
    let tracker = replay(&mut Reader::open(File::open(path)?)?, &mut ())?;
    println!("{}", tracker.events);
    if !tracker.integrity().complete {
        eprintln!("warning: the trace is cut short or damaged");
    }
    Ok(())
}
