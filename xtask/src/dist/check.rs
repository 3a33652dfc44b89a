//! Uses a package or a binary as its user would, in a folder outside the checkout.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use walkdir::WalkDir;

use super::deb::{BASH_COMPLETION, CONFIGURATION, MAN_PAGES, UNIT};
use crate::{
    setup,
    shell::{Run, is_root, skipped},
};

/// Installs it under a root of its own.
pub fn package(package: &Path) -> Result<()> {
    setup::packages(&["groff-base"])?;
    let root = tempfile::tempdir()?;
    let root = root.path();
    Command::new("dpkg")
        .args(["--force-not-root", "--force-script-chrootless", "--force-bad-path"])
        .args(["--log=/dev/null", "--path-include=*", &format!("--root={}", root.display()), "-i"])
        .arg(package)
        .read()?;
    let files = WalkDir::new(root.join("etc")).into_iter().flatten();
    let files = files.filter(|file| !file.file_type().is_dir()).map(|file| file.into_path());
    ensure!(files.eq([root.join(CONFIGURATION)]), "the package does more in /etc than configure");
    let binary = root.join("usr/bin/ktrail");
    manuals(root, &binary)?;
    unit(root)?;
    records(&binary)?;
    eprintln!("xtask: the .deb passed");
    Ok(())
}

/// The arm64 `binary` runs in an emulator, and reads a trace as this machine's `own` does.
pub fn reads_as(binary: &Path, own: &Path) -> Result<()> {
    let trace = crate::shell::root().join("agent/tests/fixtures/version-2-all.ktr");
    let dump = |command: &mut Command| command.args(["dump", "--json"]).arg(&trace).read();
    let emulated = dump(Command::new("qemu-aarch64").arg(binary))?;
    ensure!(
        emulated == dump(&mut Command::new(own))?,
        "the binaries read {} differently",
        trace.display()
    );
    Ok(())
}

/// Each command of `--help` has a page that groff sets with all its flags, and bash offers it.
fn manuals(root: &Path, binary: &Path) -> Result<()> {
    let script = "source \"$0\"; COMP_WORDS=(ktrail ''); COMP_CWORD=1; _ktrail ktrail '' ktrail; \
                  echo \"${COMPREPLY[@]}\"";
    let offered =
        Command::new("bash").args(["-c", script]).arg(root.join(BASH_COMPLETION)).read()?;
    let offered: Vec<_> = offered.split(' ').filter(|word| !word.starts_with('-')).collect();
    let help = Command::new(binary).arg("--help").read()?;
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    let commands: Vec<_> =
        listed.filter_map(|line| line.split_whitespace().next()).filter(|&c| c != "help").collect();
    ensure!(commands.contains(&"record") && offered == commands, "bash offers {offered:?}");
    for command in commands {
        let page = Command::new("sh")
            .args(["-c", "zcat \"$0\" | groff -k -man -Tascii -P-cbou -rHY=0"])
            .arg(root.join(MAN_PAGES).join(format!("ktrail-{command}.1.gz")))
            .read()?;
        let help = Command::new(binary).args([command, "--help"]).read()?;
        let words = help.split(|c: char| c != '-' && !c.is_ascii_lowercase());
        for flag in words.filter(|word| word.starts_with("--")) {
            ensure!(page.contains(flag), "the page of {command} lacks {flag}");
        }
    }
    Ok(())
}

fn unit(root: &Path) -> Result<()> {
    /// In tenths, on systemd's scale from 0 to 10.
    const MOST_EXPOSURE: &str = "--threshold=35";
    if which::which("systemd-analyze").is_err() {
        return skipped("the unit's check needs systemd-analyze");
    }
    let text = fs::read_to_string(root.join(UNIT))?;
    let unit = root.join("ktrail.service");
    fs::write(&unit, text.replace("=/usr/bin/", &format!("={}/usr/bin/", root.display())))?;
    let verify = ["verify", "--man=no", "--recursive-errors=no"];
    Command::new("systemd-analyze").args(verify).arg(&unit).run()?;
    let security = ["security", "--offline=yes", MOST_EXPOSURE];
    let verdict = Command::new("systemd-analyze").args(security).arg(&unit).read()?;
    eprintln!("xtask: {}", verdict.lines().last().unwrap_or_default());
    Ok(())
}

/// Records a command as under sudo, which takes a look-up of the user, and reads the trace.
pub fn records(binary: &Path) -> Result<()> {
    if !is_root() || !Path::new("/sys/kernel/btf/vmlinux").exists() {
        return skipped(&format!("recording with {} needs root and BTF", binary.display()));
    }
    let folder = tempfile::tempdir()?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777))?;
    let ktrail = |arguments: &[&str]| {
        let environment = [("PATH", "/usr/bin:/bin"), ("SUDO_UID", "65534")];
        Command::new(binary)
            .args(arguments)
            .env_clear()
            .envs(environment)
            .current_dir(&folder)
            .read()
    };
    let script = "echo $USER $(id -G); dd if=/dev/zero of=/dev/null bs=1 count=321 status=none";
    let user = ktrail(&["record", "-e", "syscalls,stacks", "--", "sh", "-c", script])?;
    let groups = Command::new("id").args(["-G", "nobody"]).read()?;
    ensure!(user == format!("nobody {groups}"), "the command ran as '{user}'");
    let report = ktrail(&["report", "syscalls", "--json", "--comm", "dd", "trace.ktr"])?;
    let report: Value = serde_json::from_str(&report)?;
    let mut rows = report["rows"].as_array().context("the report has no rows")?.iter();
    ensure!(
        rows.any(|row| row["syscall"] == "write" && row["calls"] == 321),
        "the trace lacks dd's writes: {report}"
    );
    Ok(())
}
