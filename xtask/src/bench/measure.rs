//! Running a contender, and judging the figures.

use std::{
    fs,
    io::{Read, Seek},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

pub struct Measured {
    pub wall_s: f64,
    /// Of the command and everything that it waited for.
    pub cpu_s: f64,
    pub output: String,
}

pub fn children_cpu_s() -> f64 {
    // SAFETY: the struct is plain integers, which the call fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum()
}

/// The CPU time so far of all threads of a running process.
pub fn cpu_s(pid: u32) -> Result<f64> {
    let mut ns = 0.0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
        ns += figures.split(' ').next().unwrap_or_default().parse::<f64>()?;
    }
    Ok(ns / 1e9)
}

pub fn measure(command: &mut Command) -> Result<Measured> {
    let mut output = tempfile::tempfile()?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let (cpu_before, start) = (children_cpu_s(), Instant::now());
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    let (wall_s, cpu_s) = (start.elapsed().as_secs_f64(), children_cpu_s() - cpu_before);
    let mut bytes = Vec::new();
    output.rewind().and_then(|()| output.read_to_end(&mut bytes))?;
    let output = String::from_utf8_lossy(&bytes).into_owned();
    ensure!(status.success(), "{command:?} failed: {status}\n{output}");
    Ok(Measured { wall_s, cpu_s, output })
}

impl Measured {
    /// What the workload found one repetition to take.
    pub fn ns_each(&self) -> Result<f64> {
        let line = self.output.lines().find_map(|line| line.strip_prefix("ns_each "));
        Ok(line
            .with_context(|| format!("the workload printed no time:\n{}", self.output))?
            .parse()?)
    }
}

pub fn quietly(command: &mut Command) -> Result<Child> {
    Ok(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
}

/// The most anonymous memory that `child` is seen to hold before it exits.
pub fn peak_memory_mb(mut child: Child) -> Result<f64> {
    let mut peak = 0f64;
    while child.try_wait()?.is_none() {
        peak = peak.max(memory_mb(&child)?);
        thread::sleep(Duration::from_millis(10));
    }
    Ok(peak)
}

pub fn memory_mb(child: &Child) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id()))?;
    let kb = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    Ok(kb.map_or(Ok(0.0), |kb| kb.trim().parse())? / 1024.0)
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

pub fn at_most(what: &str, value: f64, target: f64) {
    verdict(what, value, &format!("at most {target}"), value <= target);
}

pub fn at_least(what: &str, value: f64, target: f64) {
    verdict(what, value, &format!("at least {target}"), value >= target);
}

fn verdict(what: &str, value: f64, target: &str, met: bool) {
    println!("  {what:<52}{value:>9.2}   {target}: {}", if met { "met" } else { "MISSED" });
}
