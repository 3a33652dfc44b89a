//! Prints the number of events in a .ktr file.
//!
//!     cargo run -p ktrail-trace --example count trace.ktr

use std::{env, error::Error, fs::File};

use ktrail_trace::{Event, Flow, Kind, Observer, Tracker, replay, store::Reader};

struct Count(u64);

impl Observer for Count {
    fn event(&mut self, event: &Event, _: &Tracker) -> Flow {
        self.0 += u64::from(!matches!(event.kind, Kind::Tick));
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args_os().nth(1).ok_or("usage: count FILE")?;
    let mut count = Count(0);
    let tracker = replay(&mut Reader::open(File::open(path)?)?, &mut count)?;
    println!("{}", count.0);
    if !tracker.integrity().complete {
        eprintln!("warning: the trace is cut short or damaged");
    }
    Ok(())
}
