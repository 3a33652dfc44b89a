//! `cargo xtask system`: boots a whole Debian, with systemd and real container runtimes.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use tempfile::NamedTempFile;

use crate::{
    arch::Arch,
    debian::{self, STABLE},
    dist::deb::{self, Package},
    kernels::Kernel,
    setup,
    shell::{Run, is_root, target_dir},
    test::{
        build,
        places::{PLACES, Place, Places},
    },
    vm,
};

const PACKAGES: &str =
    "systemd-sysv,dbus,systemd-container,apparmor,docker.io,containerd,podman,crun,busybox-static";
const DISK_SIZE: u64 = 6 << 30;
const UNLIMITED: &str = "throttling.iops-total=0";
/// The first of the VM's units that is not Debian's runs this.
const JOB: &str = "#!/bin/sh
export KTRAIL_VM=1 HOME=/root
systemctl start dbus
echo \"guest: Linux $(uname -r), $(systemctl --version | head -n 1)\"
\"$(cat /runner)\" run-listed /tests.json && echo 'verdict: passed'
";

#[derive(clap::Args)]
pub struct Args {
    /// Run the tests whose names contain one of these
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(is_root(), "installing Debian in a folder needs root");
    setup::packages(&[&vm::PACKAGES[..], &["mmdebstrap"]].concat())?;
    let (base, built, places) = (installed_debian()?, build::all()?, Places::parse(PLACES)?);
    let is_named =
        |name: &str| args.names.is_empty() || args.names.iter().any(|it| name.contains(it));
    let tests =
        built.tests.iter().filter(|it| places.runs(it, Place::System) && is_named(&it.name));
    let tests = Vec::from_iter(tests);
    ensure!(!tests.is_empty(), "no test matches");

    // Hard links make a copy that costs nothing. Files are only added to it.
    let work = tempfile::tempdir_in(target_dir())?;
    let root = work.path().join("root");
    Command::new("cp").arg("-al").arg(base).arg(&root).run()?;
    let programs = tests.iter().map(|it| &it.program).chain(&built.tools).chain([&built.runner]);
    for program in programs {
        Command::new("cp").arg("--parents").arg(program).arg(&root).run()?;
    }
    for test in &tests {
        fs::create_dir_all(root.join(test.folder.strip_prefix("/")?))?;
    }
    add_packages(&built.tools[0], &root)?;
    fs::write(root.join("tests.json"), serde_json::to_vec(&tests)?)?;
    fs::write(root.join("runner"), built.runner.as_os_str().as_encoded_bytes())?;
    fs::write(root.join("job"), JOB)?;

    let disk = NamedTempFile::new_in(&work)?;
    disk.as_file().set_len(DISK_SIZE)?;
    Command::new("/sbin/mkfs.ext4").args(["-q", "-d"]).args([&root, disk.path()]).run()?;
    let parameters = "root=/dev/nvme0n1 rootwait rw systemd.show_status=no \
        systemd.mask=serial-getty@ttyS0.service systemd.run=\"/bin/sh -c 'sh /job >/dev/console 2>&1'\" \
        systemd.run_success_action=poweroff-immediate systemd.run_failure_action=poweroff-immediate";
    vm::boot(Kernel::Lts612, &[(disk.path(), UNLIMITED)], &[], parameters, |line| {
        println!("{line}")
    })
}

/// /ktrail.deb, and the same with a later version as /ktrail-next.deb.
fn add_packages(binary: &Path, root: &Path) -> Result<()> {
    for (suffix, name) in [("", "ktrail.deb"), ("+next", "ktrail-next.deb")] {
        let package = Package {
            binary,
            arch: Arch::X86_64,
            manuals_from: binary,
            suffix,
            compression: "none",
        };
        fs::rename(deb::build(&package, root)?, root.join(name))?;
    }
    Ok(())
}

/// Installs Debian in `target/debian`, unless an earlier run has.
fn installed_debian() -> Result<PathBuf> {
    let folder = target_dir().join("debian");
    if !folder.exists() {
        eprintln!("xtask: installing Debian in {}", folder.display());
        let work = tempfile::tempdir_in(target_dir())?;
        let root = work.path().join("root");
        // In a mount namespace of its own, it leaves nothing mounted.
        Command::new("unshare")
            .args([
                "--mount",
                "mmdebstrap",
                "--variant=minbase",
                &format!("--include={PACKAGES}"),
                STABLE[0],
            ])
            .arg(&root)
            .arg(debian::mirror(STABLE[0])?)
            .run()?;
        fs::rename(root, &folder)?;
    }
    Ok(folder)
}
