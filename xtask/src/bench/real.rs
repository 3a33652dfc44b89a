//! A real server and a real build, to be run under a tracer.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    process::{Child, Command},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{Bench, measure::measure};
use crate::shell::{Run, root};

pub const REDIS_PACKAGES: [&str; 2] = ["redis-server", "redis-tools"];
/// With its usual 50 connections redis-benchmark is the bottleneck, and hides what the server loses.
/// With one, each request waits for the server.
pub const LOADS: [&str; 2] = ["-t set,get -n 30000", "-t set,get -n 8000 -c 1"];

/// Runs under a tracer's words. Returns the seconds that the work took, and what the tracer said.
pub type Workload<'a> = &'a dyn Fn(&str) -> Result<(f64, String)>;

/// A process that is killed if the benchmark fails before it has ended.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// A redis-server on loopback. It and its launcher write to the file `log`.
pub struct Redis {
    server: Owned,
    pub address: SocketAddr,
}

impl Redis {
    /// `launcher` is the words before the server's name.
    pub fn start(bench: &Bench, launcher: &str) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let (port, log) = (address.port(), fs::File::create(bench.path("log"))?);
        let mut server = bench
            .command(&format!("{launcher} redis-server --bind 127.0.0.1 --port {port} --save"));
        let mut server = Owned(server.arg("").stdout(log.try_clone()?).stderr(log).spawn()?);
        while TcpStream::connect(address).is_err() {
            ensure!(server.0.try_wait()?.is_none(), "redis did not start:\n{}", log_of(bench)?);
            thread::sleep(Duration::from_millis(20));
        }
        Ok(Self { server, address })
    }

    /// Starts it on the last CPU. Its speed would otherwise depend on whether the scheduler puts it
    /// beside its client, which [`Self::load_apart`] keeps on the first.
    pub fn start_apart(bench: &Bench) -> Result<Self> {
        Self::start(bench, &on_cpu(Iterator::last)?)
    }

    pub fn load_apart(&self, bench: &Bench, flags: &str) -> Result<Command> {
        let (launcher, port) = (on_cpu(|mut cpus| cpus.next())?, self.address.port());
        Ok(bench.command(&format!("{launcher} redis-benchmark -p {port} -q {flags}")))
    }

    pub fn pid(&self) -> u32 {
        self.server.0.id()
    }
}

/// The words that run a command on the CPU that `choose` takes from those that are allowed.
fn on_cpu(choose: fn(std::vec::IntoIter<usize>) -> Option<usize>) -> Result<String> {
    let allowed = sched_getaffinity(None)?;
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    Ok(format!("taskset -c {}", choose(cpus.into_iter()).context("no CPU is allowed")?))
}

fn log_of(bench: &Bench) -> Result<String> {
    Ok(fs::read_to_string(bench.path("log"))?)
}

pub fn redis(bench: &Bench, tracer: &str, load: &str) -> Result<(f64, String)> {
    let mut redis = Redis::start(bench, tracer)?;
    let port = redis.address.port();
    let load = measure(&mut bench.command(&format!("redis-benchmark -p {port} -q {load}")));
    bench.command(&format!("redis-cli -p {port} shutdown nosave")).run()?;
    ensure!(redis.server.0.wait()?.success(), "{tracer} redis-server failed:\n{}", log_of(bench)?);
    Ok((load?.wall_s, log_of(bench)?))
}

/// Timed from within, so that neither tracer's start and end count.
pub fn build(bench: &Bench, tracer: &str) -> Result<(f64, String)> {
    let script = "TIMEFORMAT='took %R'; time cargo build -q --offline -p ktrail-tests --manifest-path \"$0\" --target-dir target";
    let mut build = bench.command(&format!("{tracer} bash -c"));
    let said = measure(build.arg(script).arg(root().join("Cargo.toml")).env("LC_ALL", "C"))?.output;
    fs::remove_dir_all(bench.path("target"))?;
    let seconds = said.lines().find_map(|line| line.strip_prefix("took "));
    Ok((seconds.context("the build was not timed")?.parse()?, said))
}
