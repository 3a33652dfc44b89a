//! The architectures that ktrail runs on, and building for them on an x86-64 machine.

use std::process::Command;

use anyhow::Result;

use crate::{setup, shell::Run};

#[derive(Clone, Copy, PartialEq, Debug, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64", alias = "amd64")]
    X86_64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    /// As `uname -m` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// Rust's name for it.
    pub fn triple(self) -> String {
        format!("{}-unknown-linux-gnu", self.name())
    }

    /// The name of `gcc` or one of the binutils for it.
    pub fn tool(self, name: &str) -> String {
        format!("{}-linux-gnu-{name}", self.name())
    }

    /// Installs its linker and its standard library. Returns false if rustup cannot fetch the latter.
    pub fn install_toolchain(self) -> Result<bool> {
        if self == Self::Arm64 {
            setup::packages(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
        }
        Ok(setup::sysroot()?.join("lib/rustlib").join(self.triple()).exists()
            || Command::new("rustup").args(["target", "add", &self.triple()]).run().is_ok())
    }

    /// Makes a `cargo` command build for it.
    pub fn aim(self, cargo: &mut Command) -> Result<()> {
        if !self.install_toolchain()? {
            setup::rust_source()?;
            cargo.arg("-Zbuild-std").env("RUSTC_BOOTSTRAP", "1");
        }
        let linker = format!("--config=target.{}.linker='{}'", self.triple(), self.tool("gcc"));
        cargo.args(["--target", &self.triple(), &linker]);
        Ok(())
    }
}
