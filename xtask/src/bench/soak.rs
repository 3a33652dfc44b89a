//! `cargo xtask soak`: the daemon's memory while processes, stacks, cgroups and executables come
//! and go, with scrapes and snapshots.

use std::{
    fs,
    io::{self, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::Child,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{
    Bench, again_as_root,
    daemon::lost,
    measure::{at_most, median, memory_mb},
};
use crate::shell::{build_release, is_root};

/// Each turn makes a process with a name that no other had, some threads, and stacks, cgroups and
/// an executable that are new too. It ends between two turns, so that no cgroup is left behind.
const CHURN: &str = r#"trap exit TERM; while :; do
    n=$((n + 1)); (echo churn-$n >/proc/self/comm; "$0" churn 5)
    printf 'stacks 200\ncgroups 5\nprograms 1\n' | "$0" ever-new >/dev/null
done"#;
/// Allows for the window, whose size follows the rate of events.
const MOST_GROWTH_MB: f64 = 1.0;

#[derive(clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u64).range(20..))]
    seconds: u64,
    /// The folder with ktrail and its workloads, if they are built already
    #[arg(long, hide = true)]
    built: Option<PathBuf>,
}

fn scrape(address: SocketAddr) -> Result<()> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    ensure!(io::read_to_string(stream)?.ends_with("# EOF\n"), "a scrape was cut short");
    Ok(())
}

/// The daemon's memory at each second of `length`.
fn watch(daemon: &Child, address: SocketAddr, length: Duration) -> Result<Vec<f64>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < length {
        thread::sleep(Duration::from_secs(1));
        samples.push(memory_mb(daemon)?);
        if samples.len() % 3 == 0 {
            scrape(address)?;
            kill_process(Pid::from_child(daemon), Signal::USR1)?;
        }
    }
    Ok(samples)
}

pub fn run(args: &Args) -> Result<()> {
    let built = args.built.clone().map_or_else(build_release, Ok)?;
    if !is_root() {
        return again_as_root(&built);
    }
    let bench = Bench { built, folder: tempfile::tempdir()?, rounds: 1 };
    let (address, window) =
        (TcpListener::bind("127.0.0.1:0")?.local_addr()?, (args.seconds / 20).min(30));
    // The limits are small, so that all that is bounded is full early in the run.
    let flags = format!(
        "-e sched,syscalls,samples,stacks,locks --window {window}s --memory 4M --max-size 64M --max-series 240 --listen {address} --trigger runq>20ms --trigger syscall>1s"
    );
    let mut daemon = bench.command(&format!("ktrail daemon --dir snapshots {flags} -- sh -c"));
    daemon
        .arg(CHURN)
        .arg(bench.built.join("workload"))
        .stderr(fs::File::create(bench.path("log"))?);
    let mut daemon = daemon.spawn()?;
    let samples = watch(&daemon, address, Duration::from_secs(args.seconds));
    kill_process(Pid::from_child(&daemon), Signal::TERM)?;
    daemon.wait()?;
    let said = fs::read_to_string(bench.path("log"))?;
    said.lines().filter(|line| !line.contains("; wrote ")).for_each(|line| println!("{line}"));

    let samples = samples?;
    let quarters: Vec<_> =
        samples.chunks_exact(samples.len() / 4).map(|part| median(part.iter().copied())).collect();
    println!("RssAnon in each quarter of the run, MB: {quarters:.1?}");
    // The first quarter fills the window.
    let growth = quarters[3] - quarters[1];
    at_most("MB grown from the second quarter to the last", growth, MOST_GROWTH_MB);
    at_most("events lost", lost(&said)?, 0.0);
    ensure!(growth <= MOST_GROWTH_MB, "the daemon's memory grew");
    Ok(())
}
