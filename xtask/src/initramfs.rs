//! The VM's only file system: busybox, and some of this machine's programs at their own paths.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{shell::Run, test::runner::Test};

const INIT: &str = include_str!("init.sh");
/// Tests need these as Debian has them, not as busybox does.
const TOOLS: [&str; 7] = ["unshare", "setpriv", "strace", "tar", "sort", "dash", "getent"];

/// The VM runs `tests`, in order. `tools` are the programs that they run.
pub fn build(tests: &[&Test], tools: &[PathBuf], archive: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    let root = root.path();
    let mut programs = TOOLS.iter().map(which::which).collect::<Result<BTreeSet<_>, _>>()?;
    programs.extend(tests.iter().map(|test| &test.program).chain(tools).cloned());
    programs.insert(env::current_exe()?);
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
    std::os::unix::fs::symlink(env::current_exe()?, root.join("xtask"))?;
    for test in tests {
        fs::create_dir_all(place(&test.folder)?)?;
    }
    fs::write(root.join("tests.json"), serde_json::to_vec(tests)?)?;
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
