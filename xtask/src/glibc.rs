//! Fetches newer versions of glibc than the machine's, for the tests of locks.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result};

use crate::{
    setup,
    shell::{Run, target_dir},
};

/// Debian 13 has glibc 2.41, and its successor 2.43 or later. The tests look for these names.
const SUITES: [&str; 2] = ["trixie", "forky"];
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Unpacks each suite's `libc6` in `target/glibc/SUITE`, unless an earlier run has.
pub fn fetch() -> Result<()> {
    let folder = target_dir().join("glibc");
    for suite in SUITES.into_iter().filter(|suite| !folder.join(suite).exists()) {
        eprintln!("xtask: downloading libc6 of Debian {suite}");
        fs::create_dir_all(&folder)?;
        let work = tempfile::tempdir_in(&folder)?;
        let source = format!("deb [arch=amd64 signed-by={KEYRING}] {} {suite} main\n", mirror()?);
        fs::write(work.path().join("sources.list"), source)?;
        fs::create_dir_all(work.path().join("lists/partial"))?;
        private_apt(work.path()).args(["update", "--error-on=any"]).run()?;
        private_apt(work.path()).args(["download", "libc6"]).run()?;
        Command::new("sh").args(["-c", "dpkg-deb -x libc6_*.deb root"]).current_dir(&work).run()?;
        fs::rename(work.path().join("root"), folder.join(suite))?;
    }
    Ok(())
}

/// Where this machine gets Debian's packages from.
fn mirror() -> Result<String> {
    setup::apt_update()?;
    let mirrors = Command::new("apt-get")
        .args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"])
        .read()?;
    Ok(mirrors.lines().next().context("apt has no Debian mirror among its sources")?.into())
}

/// An `apt-get` whose sources and state are all in `folder`, so that the machine's are left alone.
fn private_apt(folder: &Path) -> Command {
    let within = folder.display();
    let options = [
        format!("Dir::Etc::SourceList={within}/sources.list"),
        format!("Dir::State::Lists={within}/lists"),
        format!("Dir::Cache={within}"),
        "Dir::Etc::SourceParts=-".into(),
        "Dir::State::Status=/dev/null".into(),
        "Acquire::Languages=none".into(),
        "APT::Sandbox::User=root".into(),
    ];
    let mut apt = Command::new("apt-get");
    apt.arg("-qq").args(options.iter().flat_map(|option| ["-o", option])).current_dir(folder);
    apt
}
