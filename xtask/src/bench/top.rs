//! What live `top` costs, beside bpftrace.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    Bench,
    measure::{at_most, measure, median, peak_memory_mb, quietly},
};
use crate::setup;

const LOOP: &str = "workload loop 3000000";
/// Counts and times each thread's calls, as `top` does.
const ONE_LINER: &str = "\
    tracepoint:raw_syscalls:sys_enter /pid == cpid/ { @start[tid] = nsecs; } \
    tracepoint:raw_syscalls:sys_exit /@start[tid]/ { @calls[tid, args->id] = count(); \
    @ns[tid, args->id] = sum(nsecs - @start[tid]); delete(@start[tid]); }";

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&["bpftrace"])?;
    let (mut rounds, mut lost) = (Vec::new(), 0);
    for _ in 0..bench.rounds {
        let untraced = measure(&mut bench.command(LOOP))?.ns_each()?;
        let top = measure(&mut bench.command(&format!("ktrail top -b -- {LOOP}")))?;
        lost += u32::from(top.output.contains("LOST"));
        let workload = LOOP.replace("workload", &bench.built.join("workload").to_string_lossy());
        let bpftrace = measure(bench.command("bpftrace -e").args([ONE_LINER, "-c", &workload]))?;
        rounds.push([top.ns_each()? - untraced, bpftrace.ns_each()? - untraced]);
    }
    let [top, bpftrace] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
    println!("\ntop ({LOOP}): adds {top:.0} ns to a call, and bpftrace {bpftrace:.0} ns");
    at_most(
        "added time, as a share of bpftrace's",
        median(rounds.iter().map(|round| round[0] / round[1])),
        0.4,
    );
    at_most("rounds with loss", lost.into(), 0.0);
    at_most("percent of a CPU with an idle target", idle_percent(bench)?, 1.0);
    let churn = quietly(&mut bench.command("ktrail top -b -- workload churn 100000"))?;
    at_most("peak RssAnon with 100,000 short threads, MB", peak_memory_mb(churn)?, 64.0);
    Ok(())
}

/// With its screens, in a terminal that script(1) provides.
fn idle_percent(bench: &Bench) -> Result<f64> {
    const SECONDS: u64 = 10;
    let top = format!(
        "stty rows 50 cols 200; echo $$ >pid; exec '{}' top -- sleep 100",
        bench.built.join("ktrail").display()
    );
    let mut script = bench.command("script -qc");
    script.args([&top, "/dev/null"]).env("TERM", "xterm").stdin(std::process::Stdio::piped());
    let mut script = script.stdout(std::process::Stdio::null()).spawn()?;
    thread::sleep(Duration::from_secs(2));
    let pid: i32 = fs::read_to_string(bench.path("pid"))?.trim().parse()?;
    let cpu_ns = || -> Result<f64> {
        let mut total = 0.0;
        for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            total += figures.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(total)
    };
    let before = cpu_ns()?;
    thread::sleep(Duration::from_secs(SECONDS));
    let used = cpu_ns()? - before;
    kill_process(Pid::from_raw(pid).context("no pid")?, Signal::TERM)?;
    script.wait()?;
    Ok(used / 1e7 / SECONDS as f64)
}
