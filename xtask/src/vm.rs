//! Runs tests and other jobs in QEMU, on Debian's kernels.
//!
//! A VM has cgroup v2 with every controller, a slow disk with a journalling ext4 at /disk, and swap
//! on a second disk. The disks are NVMe, for which Debian's cloud kernels need no module.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tempfile::NamedTempFile;

use crate::{
    initramfs::{self, Job},
    python, setup,
    shell::{Run, target_dir},
    test::{
        build,
        places::{PLACES, Place, Places},
        runner::Test,
    },
};

/// Each test has a deadline inside the VM. This one is for a kernel that hangs.
const DEADLINE: &str = "45m";
pub const PACKAGES: [&str; 7] =
    ["qemu-system-x86", "busybox-static", "cpio", "e2fsprogs", "python3", "strace", "util-linux"];
/// The size of each disk. Their files are sparse.
const DISK_SIZE: u64 = 1 << 30;
/// QEMU's limits make /disk about as slow as a rotating disk, so that a queue builds up.
const SLOW: &str = "throttling.iops-total=500,throttling.bps-total=50000000";
const SLOW_SWAP: &str = "throttling.iops-total=5000,throttling.bps-total=50000000";

#[derive(clap::Args)]
pub struct Args {
    #[arg(short, long, default_value = "6.12")]
    kernel: Kernel,
    /// Run the tests whose names contain one of these [default: those of tests/places.txt]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Debug, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    Lts61,
    #[value(name = "6.12")]
    Lts612,
    /// Fully preemptible
    #[value(name = "6.12-rt", alias = "rt")]
    Realtime,
}

pub fn run(args: &Args) -> Result<()> {
    let built = build::all()?;
    let places = Places::parse(PLACES, &built.tests)?;
    let is_wanted = |test: &&Test| {
        if args.names.is_empty() {
            // The realtime kernel is a 6.12 too.
            let listed = if args.kernel == Kernel::Realtime { Kernel::Lts612 } else { args.kernel };
            return places.runs(test, Place::Vm(listed));
        }
        let is_portable = test.name.starts_with("suite::") && !test.name.contains("::host::");
        (test.needs_vm || is_portable) && args.names.iter().any(|name| test.name.contains(name))
    };
    let tests = Vec::from_iter(built.tests.iter().filter(is_wanted));
    Machine::prepare(args.kernel, &tests, &built.tools)?.test()
}

impl Kernel {
    /// Its name, and the Debian package that depends on its latest version.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Lts61 => ("6.1", "linux-image-cloud-amd64"),
            Self::Lts612 => ("6.12", "linux-image-6.12-cloud-amd64"),
            Self::Realtime => ("6.12-rt", "linux-image-6.12-rt-amd64"),
        }
    }

    /// Downloads the kernel's image, unless an earlier run has.
    pub fn fetch(self) -> Result<PathBuf> {
        let (name, meta_package) = self.names();
        let folder = target_dir().join("kernels");
        let image = folder.join(name);
        if !image.exists() {
            setup::apt_update()?;
            let relations = Command::new("apt-cache").args(["depends", meta_package]).read()?;
            let package = relations.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
            let package = package.with_context(|| format!("apt does not know {meta_package}"))?;
            eprintln!("xtask: downloading {package}");
            fs::create_dir_all(&folder)?;
            let work = tempfile::tempdir_in(&folder)?;
            let script = "apt-get -qq -o APT::Sandbox::User=root download \"$1\" && dpkg-deb --fsys-tarfile ./*.deb \
                          | tar -x --wildcards './boot/vmlinuz-*' && mv boot/vmlinuz-* \"$2\"";
            Command::new("sh")
                .args(["-c", script, "sh", package])
                .arg(&image)
                .current_dir(&work)
                .run()?;
        }
        Ok(image)
    }
}

pub struct Machine {
    kernel: Kernel,
    initramfs: NamedTempFile,
}

impl Machine {
    pub fn prepare(kernel: Kernel, tests: &[&Test], tools: &[PathBuf]) -> Result<Self> {
        ensure!(!tests.is_empty(), "no test that a VM can run matches");
        let mut tests = tests.to_vec();
        // Lockdown cannot be undone, so its test runs last.
        tests.sort_by_key(|test| test.name.contains("::lockdown::"));
        let xtask = env::current_exe()?;
        let job = Job {
            script: format!("'{}' run-listed /tests.json", xtask.display()),
            programs: tests
                .iter()
                .map(|it| &it.program)
                .chain(tools)
                .chain([&xtask, &python::DEBIAN.into()])
                .cloned()
                .collect(),
            files: vec![("/tests.json".into(), serde_json::to_vec(&tests)?)],
            folders: tests.iter().map(|test| test.folder.clone()).collect(),
            trees: vec![python::DEBIAN_ENCODINGS.into()],
        };
        Self::new(kernel, &job)
    }

    pub fn new(kernel: Kernel, job: &Job) -> Result<Self> {
        setup::packages(&PACKAGES)?;
        let machine = Self { kernel, initramfs: NamedTempFile::new()? };
        initramfs::build(job, machine.initramfs.path())?;
        Ok(machine)
    }

    pub fn test(&self) -> Result<()> {
        self.run(|line| println!("[{}] {line}", self.kernel.names().0))
    }

    /// Boots with new disks, and hands on each line of the console. Fails if the job does.
    pub fn run(&self, mut each_line: impl FnMut(&str)) -> Result<()> {
        let name = self.kernel.names().0;
        let (disk, swap) = (empty_disk()?, empty_disk()?);
        // Left to the kernel, zeroing the inode tables would keep the disk busy.
        Command::new("/sbin/mkfs.ext4")
            .args(["-q", "-N", "16384", "-J", "size=16", "-E", "lazy_itable_init=0"])
            .arg(disk.path())
            .run()?;
        // The kernel passes a parameter that it does not know to init, as a variable.
        let in_ci = if env::var_os("CI").is_some() { "CI=true" } else { "" };
        let mut qemu = Command::new("timeout")
            .args(["--foreground", DEADLINE, "qemu-system-x86_64", "-smp", "4", "-m", "2G"])
            .args(acceleration())
            .args(["-device", "nvme,serial=ktrail"])
            .args(namespace(1, &disk, SLOW))
            .args(namespace(2, &swap, SLOW_SWAP))
            .args(["-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-kernel"])
            .arg(self.kernel.fetch()?)
            .arg("-initrd")
            .arg(self.initramfs.path())
            .args([
                "-append",
                &format!("console=ttyS0 loglevel=3 panic=-1 mitigations=off {in_ci}"),
            ])
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start QEMU")?;
        let mut passed = false;
        for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            passed |= line.trim() == "verdict: passed";
            each_line(line.trim_end());
        }
        let status = qemu.wait()?;
        ensure!(
            passed,
            "the VM's job failed on Linux {name} (QEMU's {status}; its deadline is {DEADLINE})"
        );
        Ok(())
    }
}

fn empty_disk() -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    file.as_file().set_len(DISK_SIZE)?;
    Ok(file)
}

/// QEMU's arguments that make `file` the VM's /dev/nvme0n`number`. A flush does not reach the
/// host's own disk.
fn namespace(number: u32, file: &NamedTempFile, limits: &str) -> [String; 4] {
    let file = file.path().display().to_string().replace(',', ",,");
    let drive = format!("id=disk{number},if=none,format=raw,cache=unsafe,file={file},{limits}");
    let device = format!("nvme-ns,drive=disk{number},nsid={number}");
    ["-drive".into(), drive, "-device".into(), device]
}

/// /dev/kvm can exist where no guest boots, so the CPU's flags decide.
pub fn has_kvm() -> bool {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let capable = cpus.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    capable && fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// Without KVM, QEMU's multi-threaded mode can lock up when the guest attaches probes.
fn acceleration() -> [&'static str; 4] {
    if has_kvm() {
        ["-accel", "kvm", "-cpu", "host"]
    } else {
        ["-accel", "tcg,thread=single", "-cpu", "qemu64"]
    }
}
