//! Packages of other Debian releases and architectures than the machine's. Its own apt is left alone.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::{arch::Arch, setup, shell::Run};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The release that the tests' programs are built on.
pub const STABLE: &[&str] = &["bookworm", "bookworm-security"];

/// The lists of packages of some suites, in a folder of their own.
pub struct Archive {
    folder: TempDir,
    arch: Arch,
}

impl Archive {
    /// Gives `place`. Unless an earlier run has made that, `fill` returns what is moved there.
    pub fn fetch(
        place: PathBuf,
        suites: &[&str],
        arch: Arch,
        fill: impl FnOnce(&Self) -> Result<PathBuf>,
    ) -> Result<PathBuf> {
        if !place.exists() {
            eprintln!("xtask: filling {} from Debian {}", place.display(), suites[0]);
            let parent = place.parent().context("there is no folder for the download")?;
            fs::create_dir_all(parent)?;
            let archive = Self::open(parent, suites, arch)?;
            fs::rename(fill(&archive)?, &place)?;
        }
        Ok(place)
    }

    fn open(parent: &Path, suites: &[&str], arch: Arch) -> Result<Self> {
        let archive = Self { folder: tempfile::tempdir_in(parent)?, arch };
        let source = |suite: &&str| {
            Ok(format!("deb [signed-by={KEYRING}] {} {suite} main\n", mirror(suite)?))
        };
        let sources = suites.iter().map(source).collect::<Result<String>>()?;
        fs::write(archive.folder.path().join("sources.list"), sources)?;
        // The latest version wins, even that of experimental.
        fs::write(
            archive.folder.path().join("pins"),
            "Package: *\nPin: release o=Debian\nPin-Priority: 500\n",
        )?;
        fs::create_dir_all(archive.folder.path().join("lists/partial"))?;
        archive.apt().args(["-qq", "update", "--error-on=any"]).run()?;
        Ok(archive)
    }

    /// `packages`, and all that they depend on.
    pub fn closure(&self, packages: &[&str]) -> Result<Vec<String>> {
        let plan =
            self.apt().args(["-s", "--no-install-recommends", "install"]).args(packages).read()?;
        let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
        Ok(names.map(String::from).collect())
    }

    /// Returns a folder with the files of `packages`. None of their scripts has run.
    pub fn unpack(&self, packages: &[String]) -> Result<PathBuf> {
        self.apt().args(["-qq", "download"]).args(packages).run()?;
        let script = "for package in *.deb; do dpkg-deb -x \"$package\" root; done";
        Command::new("sh").args(["-ec", script]).current_dir(&self.folder).run()?;
        Ok(self.folder.path().join("root"))
    }

    fn apt(&self) -> Command {
        let (within, arch) = (self.folder.path().display(), self.arch.debian_name());
        let options = [
            format!("Dir::Etc::SourceList={within}/sources.list"),
            format!("Dir::State::Lists={within}/lists"),
            format!("Dir::Etc::Preferences={within}/pins"),
            format!("Dir::Cache={within}"),
            format!("APT::Architecture={arch}"),
            format!("APT::Architectures={arch}"),
            "Dir::Etc::SourceParts=-".into(),
            "Dir::State::Status=/dev/null".into(),
            "Acquire::Languages=none".into(),
            "APT::Sandbox::User=root".into(),
        ];
        let mut apt = Command::new("apt-get");
        apt.args(options.iter().flat_map(|option| ["-o", option])).current_dir(&self.folder);
        apt
    }
}

/// Where this machine gets the packages of such a suite from.
pub fn mirror(suite: &str) -> Result<String> {
    setup::apt_update()?;
    let label =
        if suite.ends_with("-security") { "Label: Debian-Security" } else { "Label: Debian" };
    let mirrors = Command::new("apt-get")
        .args(["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", label])
        .read()?;
    Ok(mirrors.lines().next().context("apt has no Debian mirror among its sources")?.into())
}
