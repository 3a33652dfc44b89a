//! Debian's kernels, which the VMs boot.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ValueEnum;
use walkdir::WalkDir;

use crate::{
    arch::Arch,
    debian::{Archive, STABLE},
    shell::target_dir,
};

#[derive(Clone, Copy, PartialEq, Debug, ValueEnum)]
pub enum Kernel {
    /// Too old to record on. It shows what ktrail makes of an old kernel's BTF
    #[value(name = "5.10")]
    Lts510,
    #[value(name = "6.1")]
    Lts61,
    #[value(name = "6.12")]
    Lts612,
    /// Fully preemptible
    #[value(name = "6.12-rt", alias = "rt")]
    Realtime,
    #[value(name = "6.12-arm64")]
    Arm64,
    /// That of Debian unstable or experimental, when it was first fetched
    Newest,
}

impl Kernel {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub fn arch(self) -> Arch {
        if self == Self::Arm64 { Arch::Arm64 } else { Arch::X86_64 }
    }

    /// Where it is, and the package that depends on its latest version.
    fn source(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Lts510 => (&["bullseye"], "linux-image-cloud-amd64"),
            Self::Lts61 => (STABLE, "linux-image-cloud-amd64"),
            Self::Lts612 => (STABLE, "linux-image-6.12-cloud-amd64"),
            Self::Realtime => (STABLE, "linux-image-6.12-rt-amd64"),
            Self::Arm64 => (STABLE, "linux-image-6.12-cloud-arm64"),
            Self::Newest => (&["sid", "experimental"], "linux-image-cloud-amd64"),
        }
    }

    /// Downloads the kernel's image, unless an earlier run has.
    pub fn fetch(self) -> Result<PathBuf> {
        let (suites, package) = self.source();
        Archive::fetch(
            target_dir().join("kernels").join(self.name()),
            suites,
            self.arch(),
            |archive| {
                let mut packages = archive.closure(&[package])?;
                packages.retain(|name| name.starts_with("linux-"));
                let files = WalkDir::new(archive.unpack(&packages)?).into_iter().flatten();
                let mut files = files.filter(|file| file.file_type().is_file());
                let image =
                    files.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz"));
                Ok(image.with_context(|| format!("{package} has no kernel"))?.into_path())
            },
        )
    }
}
