//! A real server and a real build, to be run under a tracer.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{Bench, measure::measure};
use crate::shell::{Run, root};

pub const REDIS_PACKAGES: [&str; 2] = ["redis-server", "redis-tools"];
/// With its usual 50 connections redis-benchmark is the bottleneck, and hides what the server loses.
/// With one, each request waits for the server.
pub const LOADS: [&str; 2] = ["-t set,get -n 30000", "-t set,get -n 8000 -c 1"];

/// Runs under a tracer's words. Returns the seconds that the work took, and what the tracer said.
pub type Workload<'a> = &'a dyn Fn(&str) -> Result<(f64, String)>;

pub fn redis(bench: &Bench, tracer: &str, load: &str) -> Result<(f64, String)> {
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let (port, log) = (address.port(), fs::File::create(bench.path("log"))?);
    let mut server =
        bench.command(&format!("{tracer} redis-server --bind 127.0.0.1 --port {port} --save"));
    let mut server = server.arg("").stdout(log.try_clone()?).stderr(log).spawn()?;
    let said = || fs::read_to_string(bench.path("log"));
    while TcpStream::connect(address).is_err() {
        ensure!(server.try_wait()?.is_none(), "redis did not start:\n{}", said()?);
        thread::sleep(Duration::from_millis(20));
    }
    let load = measure(&mut bench.command(&format!("redis-benchmark -p {port} -q {load}")));
    bench.command(&format!("redis-cli -p {port} shutdown nosave")).run()?;
    ensure!(server.wait()?.success(), "{tracer} redis-server failed:\n{}", said()?);
    Ok((load?.wall_s, said()?))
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
