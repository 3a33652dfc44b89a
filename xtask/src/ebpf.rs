//! Builds the eBPF objects, which are committed so that installing ktrail needs only stable Rust.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use crate::{
    setup,
    shell::{Run, cargo, root, target_dir},
};

/// Each architecture's object, and the features that it is built with.
const OBJECTS: [(&str, &str); 2] =
    [("agent/ebpf/x86_64.bpf.o", ""), ("agent/ebpf/arm64.bpf.o", "arm64")];
/// Holds the digest of the sources, and the compiler that the object was built with.
const STAMP: &str = "agent/ebpf/stamp";
const STALE: &str = "run `cargo xtask ebpf` and commit the result";

/// Rebuilds the committed objects.
pub fn update() -> Result<()> {
    fs::create_dir_all(root().join("agent/ebpf"))?;
    for (object, features) in OBJECTS {
        fs::write(root().join(object), build(features)?)?;
    }
    fs::write(root().join(STAMP), format!("{}\nrustc {}\n", digest()?, setup::rustc_version()?))?;
    Ok(())
}

/// Fails unless the sources build to the committed objects, byte for byte.
pub fn check() -> Result<()> {
    let compiler = check_stamp()?;
    for (object, features) in OBJECTS {
        ensure!(
            build(features)? == fs::read(root().join(object))?,
            "{object}, built with {compiler}, is not what rustc {} builds: {STALE}",
            setup::rustc_version()?
        );
    }
    eprintln!("xtask: the eBPF objects match their sources");
    Ok(())
}

pub fn clippy() -> Result<()> {
    OBJECTS.into_iter().try_for_each(|(_, features)| {
        for_bpf("clippy", features)?.args(["--", "-D", "warnings"]).run()
    })
}

/// Returns the compiler named in the stamp.
fn check_stamp() -> Result<String> {
    let stamp = fs::read_to_string(root().join(STAMP))?;
    let (stamped, compiler) = stamp.split_once('\n').context("the stamp is damaged")?;
    ensure!(stamped == digest()?, "the eBPF sources have changed: {STALE}");
    Ok(compiler.trim().to_owned())
}

fn digest() -> Result<String> {
    let mut hasher = Sha256::new();
    for folder in ["agent-common", "agent-ebpf"] {
        for entry in WalkDir::new(root().join(folder)).sort_by_file_name() {
            let path = entry?.into_path();
            if path.extension().is_some_and(|ending| ending == "rs" || ending == "toml") {
                hasher.update(path.strip_prefix(root())?.as_os_str().as_encoded_bytes());
                hasher.update(fs::read(&path)?);
            }
        }
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

fn build(features: &str) -> Result<Vec<u8>> {
    for_bpf("build", features)?.run()?;
    let built = target_dir().join("bpf/bpfel-unknown-none/ebpf/ktrail-ebpf");
    let stripped = built.with_extension("o");
    Command::new("llvm-objcopy")
        .env("PATH", setup::ebpf_toolchain()?)
        .arg("--strip-debug")
        .args([&built, &stripped])
        .run()?;
    Ok(fs::read(stripped)?)
}

fn for_bpf(subcommand: &str, features: &str) -> Result<Command> {
    let path = setup::ebpf_toolchain()?;
    // aya-ebpf insists on an architecture, for its access to registers. The probes use their own.
    let mut flags = ["-Clink-arg=--btf", "-Ctarget-cpu=v3", "--cfg=bpf_target_arch=\"x86_64\""]
        .map(String::from)
        .to_vec();
    // BTF holds source paths. Left absolute, they would differ from one machine to the next.
    let mut remap =
        |from: &Path, to| flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    remap(root(), "ktrail");
    remap(&setup::sysroot()?, "rust");
    for registry in fs::read_dir(cargo_home()?.join("registry/src"))? {
        remap(&registry?.path(), "crates");
    }
    let mut cargo = cargo();
    cargo
        .args([
            subcommand,
            "--locked",
            "-p",
            "ktrail-ebpf",
            "--profile",
            "ebpf",
            "--features",
            features,
        ])
        .args(["--target", "bpfel-unknown-none", "-Zbuild-std=core", "--target-dir"])
        .arg(target_dir().join("bpf"))
        .env("PATH", path)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

fn cargo_home() -> Result<PathBuf> {
    env::var_os("CARGO_HOME").map(PathBuf::from).context("run this through `cargo xtask`")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_object_is_stamped_with_these_sources() {
        super::check_stamp().unwrap();
    }
}
