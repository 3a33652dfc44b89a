//! The agent's memory in a flood, and how soon it stops.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    Bench,
    measure::{at_most, peak_memory_mb, quietly},
};

const FLOOD: &str = "workload loop 100000000000";

pub fn run(bench: &Bench) -> Result<()> {
    println!("\nA flood of syscalls");
    let memory = |seconds| {
        peak_memory_mb(quietly(
            &mut bench.command(&format!("ktrail record -d {seconds}s -- {FLOOD}")),
        )?)
    };
    let (short, long) = (memory(2)?, memory(20)?);
    at_most("peak RssAnon in 2 s, MB", short, 64.0);
    at_most("peak RssAnon in 20 s, MB", long, 64.0);

    let mut agent = quietly(&mut bench.command(&format!("ktrail record -- {FLOOD}")))?;
    thread::sleep(Duration::from_secs(2));
    let signalled = Instant::now();
    kill_process(Pid::from_child(&agent), Signal::INT)?;
    agent.wait()?;
    at_most("seconds from SIGINT to exit", signalled.elapsed().as_secs_f64(), 2.0);
    ensure!(bench.info("trace.ktr")?["complete"] == true, "the interrupted trace is not whole");
    Ok(())
}
