//! `cargo xtask run`.

use std::{
    ffi::OsString,
    fs,
    path::Path,
    process::{Command, ExitCode},
};

use anyhow::Result;

use crate::shell::{Run, as_root, build_release, target_dir};

pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let built = build_release()?;
    let ktrail = built.join("ktrail");
    if arguments.is_empty() {
        show(&ktrail, &built.join("workload"))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut command = if traces(arguments) { privileged(&ktrail)? } else { Command::new(&ktrail) };
    Ok(ExitCode::from(command.args(arguments).status()?.code().unwrap_or(1) as u8))
}

/// Whether ktrail needs privileges for these arguments.
fn traces(arguments: &[OsString]) -> bool {
    let own: Vec<_> =
        arguments.iter().map_while(|word| word.to_str().filter(|&word| word != "--")).collect();
    let words: Vec<_> = own.iter().copied().filter(|word| !word.starts_with('-')).collect();
    let has_target = own.len() < arguments.len()
        || own.iter().any(|word| ["-a", "-p", "--pid", "--cgroup"].contains(word));
    let is_live = match words[..] {
        ["record" | "top" | "profile" | "daemon" | "doctor", ..] | ["legacy", "kmonlog", ..] => {
            true
        }
        ["why" | "dump", ..] => has_target,
        _ => false,
    };
    is_live && !own.iter().any(|word| ["-h", "--help", "-i", "--input"].contains(word))
}

fn privileged(ktrail: &Path) -> Result<Command> {
    let can_trace = Command::new(ktrail).arg("doctor").output()?.status.success();
    Ok(if can_trace { Command::new(ktrail) } else { as_root(ktrail) })
}

fn show(ktrail: &Path, workload: &Path) -> Result<()> {
    let folder = target_dir().join("demo");
    fs::create_dir_all(&folder)?;
    let run = |mut command: Command, words: &str| {
        println!("\n$ ktrail {words}");
        let words = words
            .split(' ')
            .map(|word| if word == "workload" { workload } else { Path::new(word) });
        command.args(words).current_dir(&folder).run()
    };
    println!("\nThe workload is a small service whose requests are slow. ktrail is not told why.");
    run(privileged(ktrail)?, "why -o trace.ktr -- workload shop")?;
    run(Command::new(ktrail), "export trace.ktr --format kmon -o trace.kmon")?;
    println!("\nThe trace, the kmon log and its pids.dat are in {}.", folder.display());
    Ok(())
}
