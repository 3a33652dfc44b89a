//! Installs what a task needs and the machine lacks, and says so.

use std::{
    env,
    ffi::OsString,
    path::PathBuf,
    process::{Command, Stdio},
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, as_root, cargo, target_dir};

/// bpf-linker must use the compiler's own major version of LLVM.
const LLVM: &str = "22";
const BPF_LINKER: &str = "0.13.0";
const CARGO_FUZZ: &str = "0.13.2";

/// Refreshes apt's package lists, once a run.
pub fn apt_update() -> Result<()> {
    static DONE: Mutex<bool> = Mutex::new(false);
    let mut is_done = DONE.lock().unwrap();
    if !std::mem::replace(&mut *is_done, true) {
        as_root("apt-get").args(["update", "-qq"]).run()?;
    }
    Ok(())
}

/// Installs those of the Debian `packages` that are missing.
pub fn packages(packages: &[&str]) -> Result<()> {
    // dpkg does one thing at a time.
    static INSTALLING: Mutex<()> = Mutex::new(());
    let installed = |package: &str| {
        let query =
            Command::new("dpkg-query").args(["-Wf", "${db:Status-Status}", package]).output();
        query.is_ok_and(|output| output.stdout == b"installed")
    };
    let missing: Vec<_> = packages.iter().copied().filter(|name| !installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let _turn = INSTALLING.lock().unwrap();
    let names = missing.join(" ");
    ensure!(which::which("apt-get").is_ok(), "this task needs Debian, to install: {names}");
    eprintln!("xtask: installing {names}");
    apt_update()?;
    as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qqy"])
        .arg("--no-install-recommends")
        .args(missing)
        .stdout(Stdio::null())
        .run()
}

pub fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).read()?.into())
}

pub fn rustc_version() -> Result<String> {
    let text = Command::new("rustc").arg("--version").read()?;
    Ok(text.split(' ').nth(1).context("rustc printed no version")?.to_owned())
}

/// Installs the eBPF toolchain. Returns a PATH that has it.
pub fn ebpf_toolchain() -> Result<OsString> {
    packages(&[&format!("llvm-{LLVM}-dev")])?;
    let llvm = PathBuf::from(format!("/usr/lib/llvm-{LLVM}/bin"));
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths([llvm].into_iter().chain(env::split_paths(&inherited)))?;
    let linker = Command::new("bpf-linker").arg("--version").env("PATH", &path).read();
    if !linker.is_ok_and(|version| version.contains(BPF_LINKER)) {
        eprintln!("xtask: installing bpf-linker {BPF_LINKER}");
        // Its work is done in LLVM's library, so optimising it would only slow the set-up.
        cargo()
            .args(["install", "bpf-linker", "--version", BPF_LINKER, "--locked", "--debug"])
            .args(["--no-default-features", "--features", &format!("llvm-{LLVM}")])
            .env("PATH", &path)
            .run()?;
    }
    rust_source()?;
    Ok(path)
}

/// libFuzzer is C++, and is built from source.
pub fn cargo_fuzz() -> Result<()> {
    packages(&["g++"])?;
    if cargo().args(["fuzz", "--version"]).output()?.status.success() {
        return Ok(());
    }
    eprintln!("xtask: installing cargo-fuzz {CARGO_FUZZ}");
    cargo().args(["install", "cargo-fuzz", "--version", CARGO_FUZZ, "--locked"]).run()
}

/// The BPF target has no prebuilt `core`, so its source is needed.
pub fn rust_source() -> Result<()> {
    let rustlib = sysroot()?.join("lib/rustlib");
    if rustlib.join("src/rust/library/core").exists() {
        return Ok(());
    }
    eprintln!("xtask: installing rust-src");
    if Command::new("rustup").args(["component", "add", "rust-src"]).run().is_ok() {
        return Ok(());
    }
    eprintln!("xtask: rustup could not; taking rust-src from conda-forge");
    let prefix = target_dir().join("rust-src");
    Command::new("micromamba")
        .args(["create", "-qy", "--no-deps", "-c", "conda-forge", "-p"])
        .arg(&prefix)
        .arg(format!("rust-src={}", rustc_version()?))
        .run()?;
    Command::new("cp").arg("-r").arg(prefix.join("lib/rustlib/src")).arg(rustlib).run()
}
