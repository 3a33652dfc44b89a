//! The VM's root file system: busybox, and some of this machine's programs at their own paths.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::shell::Run;

const INIT: &str = include_str!("init.sh");
/// Tests need these as Debian has them, not as busybox does.
const TOOLS: [&str; 8] = ["flock", "unshare", "setpriv", "strace", "tar", "sort", "dash", "getent"];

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

pub fn build(job: &Job, archive: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    let root = root.path();
    let mut programs = TOOLS.iter().map(which::which).collect::<Result<BTreeSet<_>, _>>()?;
    programs.extend(job.programs.iter().cloned());
    let place = |file: &Path| {
        let path = root.join(file.strip_prefix("/")?);
        fs::create_dir_all(path.parent().unwrap_or(root))?;
        anyhow::Ok(path)
    };
    for program in &programs {
        let libraries = Command::new("ldd").arg(program).read()?;
        let libraries =
            libraries.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new);
        for file in libraries.chain([program.as_path()]) {
            // Links stay links: the C library is found beside the loader's real path.
            let real = file.canonicalize()?;
            let (copy, link) = (place(&real)?, place(file)?);
            fs::copy(file, copy)?;
            if link.symlink_metadata().is_err() {
                std::os::unix::fs::symlink(real, link)?;
            }
        }
    }
    fs::copy("/bin/busybox", root.join("busybox"))?;
    for folder in &job.folders {
        fs::create_dir_all(place(folder)?)?;
    }
    for tree in &job.trees {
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
