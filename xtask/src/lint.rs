//! `cargo xtask lint`.

use anyhow::Result;

use crate::{
    ebpf, fuzz,
    shell::{Run, cargo},
};

pub fn run() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["clippy", "--locked", "--all-targets", "--", "-D", "warnings"]).run()?;
    fuzz::clippy()?;
    ebpf::clippy()
}
