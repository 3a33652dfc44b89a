//! `cargo xtask dist`.

mod check;
pub mod deb;
mod library;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use self::deb::Package;
use crate::{
    arch::Arch,
    setup,
    shell::{Run, cargo, root, target_dir, unoptimised},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only test packaging, `cargo install` and the library, with a development build
    #[arg(long)]
    quick: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.quick { test() } else { release() }
}

/// x86-64 comes first, since its binary writes the manuals for both.
fn release() -> Result<()> {
    setup::packages(&["binutils", "lintian", "qemu-user"])?;
    let folder = target_dir().join("dist");
    let own = folder.join(format!("ktrail-{}", Arch::X86_64.name()));
    fs::create_dir_all(&folder)?;
    for arch in [Arch::X86_64, Arch::Arm64] {
        let binary = &folder.join(format!("ktrail-{}", arch.name()));
        fs::copy(build_static(arch)?, binary)?;
        let package = Package { binary, arch, manuals_from: &own, suffix: "", compression: "xz" };
        let package = deb::build(&package, &folder)?;
        Command::new("lintian").args(["--fail-on", "error"]).arg(&package).run()?;
        match arch {
            Arch::X86_64 => check::package(&package)?,
            Arch::Arm64 => check::reads_as(binary, &own)?,
        }
        println!("{}\n{}", binary.display(), package.display());
    }
    fs::copy(own, folder.join("ktrail"))?;
    Ok(())
}

fn build_static(arch: Arch) -> Result<PathBuf> {
    let mut cargo = cargo();
    // With a target, the flags do not reach build scripts and macros, which cannot be static.
    arch.aim(cargo.args(["build", "--release", "--locked", "-p", "ktrail"]))?;
    cargo
        .env("RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env("CARGO_PROFILE_RELEASE_STRIP", "symbols")
        .run()?;
    let binary = target_dir().join(arch.triple()).join("release/ktrail");
    let headers = Command::new("readelf").arg("-dl").arg(&binary).read()?;
    ensure!(!headers.contains("INTERP") && !headers.contains("NEEDED"), "ktrail is not static");
    Ok(binary)
}

/// Both ways to install, and the use of the library, from the dependencies that the tests have already compiled.
pub fn test() -> Result<()> {
    let work = tempfile::tempdir()?;
    let address = snapshot()?;
    let binary = install_from_git(&address, work.path())?;
    check::records(&binary)?;
    eprintln!("xtask: the ktrail that cargo installed from git passed");
    library::counts_events(&address, &binary)?;
    let (binary, arch) = (&binary, Arch::X86_64);
    let package = Package { binary, arch, manuals_from: binary, suffix: "", compression: "none" };
    check::package(&deb::build(&package, work.path())?)
}

/// Makes a git repository with the files as they are now, committed or not. Returns its address.
fn snapshot() -> Result<String> {
    setup::packages(&["git"])?;
    // Cargo keeps a clone for each address, so the address stays the same.
    let repository = target_dir().join("install.git");
    if repository.exists() {
        fs::remove_dir_all(&repository)?;
    }
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.env_clear().env("GIT_DIR", &repository).env("GIT_WORK_TREE", root());
        git.envs(["GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"].map(|name| (name, "@0 +0000")));
        git.args(["-c", "user.name=xtask", "-c", "user.email="]).args(arguments);
        git.current_dir(root()).run()
    };
    git(&["init", "-q"])?;
    git(&["add", "-A"])?;
    git(&["commit", "-qm", "Snapshot"])?;
    Ok(format!("file://{}", repository.display()))
}

fn install_from_git(address: &str, prefix: &Path) -> Result<PathBuf> {
    cargo()
        .args(["install", "--debug", "--locked", "--git", address])
        // The tests turn this on, and it changes a feature of getrandom. Without it, Cargo would
        // compile gimli and parquet again.
        .args(["--features", "ktrail-trace/testing"])
        .args(unoptimised())
        .args(["ktrail", "--root"])
        .arg(prefix)
        .env("CARGO_TARGET_DIR", target_dir())
        .current_dir(prefix)
        .run()?;
    Ok(prefix.join("bin/ktrail"))
}
