//! Runs tests in QEMU, on Debian's kernels.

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
    initramfs, setup,
    shell::{Run, target_dir},
    test::{
        build,
        places::{PLACES, Place, Places},
        runner::Test,
    },
};

/// Each test has a deadline inside the VM. This one is for a kernel that hangs.
const DEADLINE: &str = "45m";
pub const PACKAGES: [&str; 5] =
    ["qemu-system-x86", "busybox-static", "cpio", "strace", "util-linux"];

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
        setup::packages(&PACKAGES)?;
        let mut tests = tests.to_vec();
        // Lockdown cannot be undone, so its test runs last.
        tests.sort_by_key(|test| test.name.contains("::lockdown::"));
        let machine = Self { kernel, initramfs: NamedTempFile::new()? };
        initramfs::build(&tests, tools, machine.initramfs.path())?;
        Ok(machine)
    }

    pub fn test(&self) -> Result<()> {
        let name = self.kernel.names().0;
        // The kernel passes a parameter that it does not know to init, as a variable.
        let in_ci = if env::var_os("CI").is_some() { "CI=true" } else { "" };
        let mut qemu = Command::new("timeout")
            .args(["--foreground", DEADLINE, "qemu-system-x86_64", "-smp", "4", "-m", "2G"])
            .args(acceleration())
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
            println!("[{name}] {}", line.trim_end());
        }
        let status = qemu.wait()?;
        ensure!(
            passed,
            "the tests failed on Linux {name} (QEMU's {status}; its deadline is {DEADLINE})"
        );
        Ok(())
    }
}

/// /dev/kvm can exist where no guest boots, so the CPU's flags decide. Without KVM, QEMU's
/// multi-threaded mode can lock up when the guest attaches probes.
fn acceleration() -> [&'static str; 4] {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let capable = cpus.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
    if capable && fs::File::options().read(true).write(true).open("/dev/kvm").is_ok() {
        ["-accel", "kvm", "-cpu", "host"]
    } else {
        ["-accel", "tcg,thread=single", "-cpu", "qemu64"]
    }
}
