//! The VM's root file system: busybox, and some programs at their own paths.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{
    arch::Arch,
    debian::{Archive, STABLE},
    shell::{Run, target_dir},
};

const INIT: &str = include_str!("init.sh");
/// Tests need these as Debian has them, not as busybox does.
const TOOLS: [&str; 8] = ["flock", "unshare", "setpriv", "strace", "tar", "sort", "dash", "getent"];
/// The packages that have those, busybox, Python and the libraries of Rust's programs.
const PACKAGES: [&str; 9] = [
    "util-linux",
    "strace",
    "tar",
    "coreutils",
    "dash",
    "libc-bin",
    "busybox-static",
    "python3-minimal",
    "libgcc-s1",
];

/// What a VM runs, and what it needs for that.
#[derive(Default)]
pub struct Job {
    /// For busybox's shell, which runs it as root. Its status is the verdict.
    pub script: String,
    /// These are copied to the same paths, with their libraries.
    pub programs: Vec<PathBuf>,
    /// Other files, by their absolute paths in the VM.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    pub folders: Vec<PathBuf>,
    /// Folders that are copied whole to the same paths. Their files keep their times, by which
    /// Python knows that its compiled modules are valid.
    pub trees: Vec<PathBuf>,
}

/// The folder that is to a VM of `arch` what `/` is to this machine: its programs come from there.
pub fn source(arch: Arch) -> Result<PathBuf> {
    if arch == Arch::X86_64 {
        return Ok("/".into());
    }
    let place = target_dir().join(arch.debian_name());
    Archive::fetch(place, STABLE, arch, |it| it.unpack(&it.closure(&PACKAGES)?))
}

pub fn build(job: &Job, arch: Arch, archive: &Path) -> Result<()> {
    let (root, source) = (tempfile::tempdir()?, source(arch)?);
    let root = root.path();
    let folders = std::env::join_paths(["usr/bin", "bin"].map(|folder| source.join(folder)))?;
    let tools = TOOLS.iter().map(|name| which::which_in(name, Some(&folders), "/"));
    let mut programs = tools.collect::<Result<BTreeSet<_>, _>>()?;
    programs.extend(job.programs.iter().cloned());
    let place = |file: &Path| {
        let path = root.join(file.strip_prefix(&source).or(file.strip_prefix("/"))?);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        anyhow::Ok(path)
    };
    for program in &programs {
        // The machine's `ldd` knows only its own programs. Another architecture's VM gets all libraries.
        let is_own = arch == Arch::X86_64;
        let libraries =
            if is_own { Command::new("ldd").arg(program).read()? } else { String::new() };
        let libraries =
            libraries.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
        for file in libraries.chain([program.as_path()]) {
            // Links stay links: the C library is found beside the loader's real path.
            let real = file.canonicalize()?;
            let (copy, link) = (place(&real)?, place(file)?);
            fs::copy(file, &copy)?;
            if link.symlink_metadata().is_err() {
                std::os::unix::fs::symlink(Path::new("/").join(copy.strip_prefix(root)?), link)?;
            }
        }
    }
    fs::copy(source.join("bin/busybox"), root.join("busybox"))?;
    for folder in &job.folders {
        fs::create_dir_all(place(folder)?)?;
    }
    let libraries = ["lib", "usr/lib/aarch64-linux-gnu"].map(|folder| source.join(folder));
    for tree in job.trees.iter().chain(libraries.iter().filter(|_| arch == Arch::Arm64)) {
        Command::new("cp").arg("-aT").arg(tree).arg(place(tree)?).run()?;
    }
    for (path, bytes) in &job.files {
        fs::write(place(path)?, bytes)?;
    }
    fs::write(root.join("job"), &job.script)?;
    fs::write(root.join("init"), INIT)?;
    for path in [root, &root.join("init")] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    }
    Command::new("sh")
        .args(["-c", "find . | cpio --quiet -o -H newc -R 0:0"])
        .current_dir(root)
        .stdout(File::create(archive)?)
        .run()
}
