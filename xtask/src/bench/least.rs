//! How near ktrail comes to the least that tracing a syscall can cost, beside its first release.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};

use super::{
    Bench, floor,
    measure::{Measured, at_most, measure},
    number,
    turns::Turns,
};

const CALLS: f64 = 2e6;
const LOOP: &str = "workload loop 2000000";
/// Out of reach of tracefs, ktrail attaches as the floor and the release do, whatever the kernel.
const PLAIN: &str = "unshare -m sh without-tracefs ktrail";
const WITHOUT_TRACEFS: &str =
    r#"umount /sys/kernel/tracing && exec setpriv --bounding-set -sys_ptrace "$@""#;

/// The workload is held in a shell until the probe has its id.
fn under_the_floor(bench: &Bench) -> Result<f64> {
    let workload = bench.command(LOOP);
    let mut shell = bench.command("sh -c");
    shell
        .args(["read go && exec \"$@\"", "sh"])
        .arg(workload.get_program())
        .args(workload.get_args());
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let _probes = floor::attach(shell.id())?;
    writeln!(shell.stdin.take().context("no pipe")?)?;
    let output = String::from_utf8(shell.wait_with_output()?.stdout)?;
    Measured { cpu_s: 0.0, wall_s: 0.0, output }.ns_each()
}

/// A call's time, and the CPU time that `agent` says it has used for each.
fn recorded(bench: &Bench, agent: &str) -> Result<[f64; 2]> {
    let run = measure(&mut bench.command(&format!("{agent} record -- {LOOP}")))?;
    ensure!(number(&bench.info("trace.ktr")?, "lost")? == 0.0, "{agent} lost events");
    let used = run.output.split_once("itself used ").context("no summary")?.1;
    let ns = match used.split(' ').collect::<Vec<_>>()[..] {
        [ms, "ms", ..] => ms.parse::<f64>()? * 1e6,
        [s, ..] => s.parse::<f64>()? * 1e9,
        [] => 0.0,
    };
    Ok([run.ns_each()?, ns / CALLS])
}

fn traced(bench: &Bench) -> Result<()> {
    let [time, cpu] =
        Turns::<5>::take_several(3 * usize::from(bench.rounds), |contender| match contender {
            0 => Ok([measure(&mut bench.command(LOOP))?.ns_each()?, 0.0]),
            1 => Ok([under_the_floor(bench)?, 0.0]),
            2 => recorded(bench, "released"),
            3 => recorded(bench, PLAIN),
            _ => recorded(bench, "ktrail"),
        })?;
    println!("\nA traced syscall ({LOOP}, {:.0} ns untraced)", time.time(0));
    println!("  the floor adds {:.0} ns", time.added(1));
    let agents = [(2, "the release"), (3, "ktrail without tracefs"), (4, "ktrail with it")];
    let [released, ours, _] = agents.map(|(index, name)| {
        let (ns, ratio) = (time.added(index), time.share_of_added(index, 1));
        println!(
            "  {name} adds {ns:.0} ns, {ratio:.2} times that, and uses {:.0} ns of CPU",
            cpu.time(index)
        );
        ratio
    });
    let target = (100.0 * 1f64.midpoint(released.max(1.0))).round() / 100.0;
    at_most("added time, as a multiple of the floor's", ours, target);
    at_most("the agent's CPU, as a share of the release's", cpu.share_of_added(3, 2), 0.5);
    Ok(())
}

fn bystander(bench: &Bench) -> Result<()> {
    let time = || measure(&mut bench.command(LOOP))?.ns_each();
    let beside = |agent: &str| {
        let mut agent = bench.command(&format!("{agent} -- workload on-request"));
        let mut agent =
            agent.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut output = BufReader::new(agent.stdout.take().context("no pipe")?);
        output.read_line(&mut String::new())?;
        let ns = time();
        agent.wait()?;
        ns
    };
    let turns = Turns::<6>::take(3 * usize::from(bench.rounds), |contender| match contender {
        0 => time(),
        1 => floor::attach(u32::MAX).and_then(|_probes| time()),
        2 => beside("released record"),
        3 => beside(&format!("{PLAIN} record")),
        4 => beside("ktrail record"),
        _ => measure(&mut bench.command(&format!("{PLAIN} record --syscalls openat -- {LOOP}")))?
            .ns_each(),
    })?;
    println!(
        "\nA syscall that is not recorded: a probe that only filters adds {:.0} ns",
        turns.added(1)
    );
    for (index, name) in [
        (2, "the release, in another process"),
        (3, "ktrail without tracefs, in another process"),
        (4, "ktrail with it, in another process"),
        (5, "ktrail without it, outside --syscalls"),
    ] {
        println!(
            "  {name}: {:.0} ns, {:.2} times that",
            turns.added(index),
            turns.share_of_added(index, 1)
        );
    }
    at_most("added time, as a share of that probe's", turns.share_of_added(3, 1), 1.0);
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    std::fs::write(bench.path("without-tracefs"), WITHOUT_TRACEFS)?;
    traced(bench)?;
    bystander(bench)
}
