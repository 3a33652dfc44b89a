//! Runs tests and other jobs in QEMU, on Debian's kernels.
//!
//! A VM has cgroup v2 with every controller, a slow disk with a journalling ext4 at /disk, and swap
//! on a second disk. The disks are NVMe, for which Debian's cloud kernels need no module.

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::{
    arch::Arch,
    initramfs::{self, Job},
    kernels::Kernel,
    python, setup,
    shell::Run,
    test::{
        build::{self, Built, Effort},
        places::{PLACES, Place, Places, can_run_in_vm},
        runner::Test,
    },
};

/// Each test has a deadline inside the VM. This one is for a kernel that hangs, and allows for all tests on arm64.
const DEADLINE: &str = "2h";
pub const PACKAGES: [&str; 8] = [
    "qemu-system-x86",
    "qemu-system-arm",
    "busybox-static",
    "cpio",
    "e2fsprogs",
    "python3",
    "strace",
    "util-linux",
];
/// The size of each disk. Their files are sparse.
const DISK_SIZE: u64 = 1 << 30;
/// QEMU's limits make /disk about as slow as a rotating disk, so that a queue builds up.
const SLOW: &str = "throttling.iops-total=500,throttling.bps-total=50000000";
const SLOW_SWAP: &str = "throttling.iops-total=5000,throttling.bps-total=50000000";

#[derive(clap::Args)]
pub struct Args {
    #[arg(short, long, default_value = "6.12")]
    kernel: Kernel,
    /// Run the tests whose names contain one of these [default: those of tests/places.txt; on arm64, all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Share the tests among this many VMs, each of which keeps a CPU busy
    #[arg(short, long, default_value = "1")]
    jobs: std::num::NonZeroUsize,
    /// Boot each VM this many times, to find a test that fails now and then
    #[arg(short, long, default_value = "1")]
    repeat: std::num::NonZeroUsize,
}

pub fn run(args: &Args) -> Result<()> {
    let &Args { kernel, jobs, repeat, .. } = args;
    let built =
        if kernel == Kernel::Arm64 { build::for_arm64(Effort::Full)? } else { build::all()? };
    let places = Places::parse(PLACES)?;
    let is_wanted = |test: &&Test| match kernel {
        _ if !can_run_in_vm(test) || places.is_only_elsewhere(test, kernel) => false,
        _ if !args.names.is_empty() => args.names.iter().any(|name| test.name.contains(name)),
        Kernel::Arm64 => true,
        // These have no lists of their own.
        Kernel::Realtime | Kernel::Newest => {
            [Kernel::Lts61, Kernel::Lts612].into_iter().any(|it| places.runs(test, Place::Vm(it)))
        }
        _ => places.runs(test, Place::Vm(kernel)),
    };
    let tests = Vec::from_iter(built.tests.iter().filter(is_wanted));
    let share = |first| Vec::from_iter(tests.iter().copied().skip(first).step_by(jobs.get()));
    let prepare = |first| Machine::prepare(kernel, &share(first), &built);
    let machines =
        (0..jobs.get().min(tests.len()).max(1)).map(prepare).collect::<Result<Vec<_>>>()?;
    thread::scope(|threads| {
        let test = |it: &Machine| (0..repeat.get()).map(|_| it.test()).fold(Ok(()), Result::and);
        let running = Vec::from_iter(machines.iter().map(|it| threads.spawn(move || test(it))));
        running.into_iter().map(crate::test::join).fold(Ok(()), Result::and)
    })
}

pub struct Machine {
    kernel: Kernel,
    initramfs: NamedTempFile,
}

impl Machine {
    pub fn prepare(kernel: Kernel, tests: &[&Test], built: &Built) -> Result<Self> {
        ensure!(!tests.is_empty(), "no test that a VM can run matches");
        let mut tests = tests.to_vec();
        // Lockdown cannot be undone, so its test runs last.
        tests.sort_by_key(|test| test.name.contains("::lockdown::"));
        let source = initramfs::source(kernel.arch())?;
        let job = Job {
            script: format!("'{}' run-listed /tests.json", built.runner.display()),
            programs: tests
                .iter()
                .map(|it| &it.program)
                .chain(&built.tools)
                .chain([&built.runner, &source.join(python::DEBIAN)])
                .cloned()
                .collect(),
            files: vec![("/tests.json".into(), serde_json::to_vec(&tests)?)],
            folders: tests.iter().map(|test| test.folder.clone()).collect(),
            trees: vec![source.join(python::DEBIAN_ENCODINGS)],
        };
        Self::new(kernel, &job)
    }

    pub fn new(kernel: Kernel, job: &Job) -> Result<Self> {
        setup::packages(&PACKAGES)?;
        let machine = Self { kernel, initramfs: NamedTempFile::new()? };
        initramfs::build(job, kernel.arch(), machine.initramfs.path())?;
        Ok(machine)
    }

    pub fn test(&self) -> Result<()> {
        self.run(|line| println!("[{}] {line}", self.kernel.name()))
    }

    /// Boots with new disks, and hands on each line of the console. Fails if the job does.
    pub fn run(&self, each_line: impl FnMut(&str)) -> Result<()> {
        let disk = empty_disk()?;
        // Left to the kernel, zeroing the inode tables would keep the disk busy.
        Command::new("/sbin/mkfs.ext4")
            .args(["-q", "-N", "16384", "-J", "size=16", "-E", "lazy_itable_init=0"])
            .arg(disk.path())
            .run()?;
        let swap = empty_disk()?;
        let disks = [(disk.path(), SLOW), (swap.path(), SLOW_SWAP)];
        // The kernel passes a parameter that it does not know to init, as a variable.
        let in_ci = if env::var_os("CI").is_some() { "CI=true" } else { "" };
        boot(
            self.kernel,
            &disks,
            &["-initrd".as_ref(), self.initramfs.path().as_ref()],
            in_ci,
            each_line,
        )
    }
}

/// Runs a VM until it powers off, and hands on each line of its console. Fails unless one is the verdict
/// that it has passed. Each disk has its limits, and `parameters` are the kernel's.
pub fn boot(
    kernel: Kernel,
    disks: &[(&Path, &str)],
    arguments: &[&OsStr],
    parameters: &str,
    mut each_line: impl FnMut(&str),
) -> Result<()> {
    let (arch, name) = (kernel.arch(), kernel.name());
    let console = if arch == Arch::Arm64 { "ttyAMA0" } else { "ttyS0" };
    let mut qemu = Command::new("timeout")
        .args([
            "--foreground",
            DEADLINE,
            &format!("qemu-system-{}", arch.name()),
            "-smp",
            "4",
            "-m",
            "2G",
        ])
        .args(processor(arch))
        .args(["-device", "nvme,serial=ktrail"])
        .args((1..).zip(disks).flat_map(|(number, (file, limits))| namespace(number, file, limits)))
        .args(["-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-kernel"])
        .arg(kernel.fetch()?)
        .args(arguments)
        .args([
            "-append",
            &format!("console={console} loglevel=3 panic=-1 mitigations=off {parameters}"),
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

fn empty_disk() -> Result<NamedTempFile> {
    let file = NamedTempFile::new()?;
    file.as_file().set_len(DISK_SIZE)?;
    Ok(file)
}

/// QEMU's arguments that make `file` the VM's NVMe namespace `number`. A flush does not reach the
/// host's own disk.
fn namespace(number: u32, file: &Path, limits: &str) -> [String; 4] {
    let file = file.display().to_string().replace(',', ",,");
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
fn processor(arch: Arch) -> &'static [&'static str] {
    match arch {
        // This one signs return addresses, with a cipher that is quick to emulate.
        Arch::Arm64 => &[
            "-accel",
            "tcg,thread=single",
            "-M",
            "virt",
            "-cpu",
            "max,pauth-impdef=on,sve=off,sme=off",
        ],
        Arch::X86_64 if has_kvm() => &["-accel", "kvm", "-cpu", "host"],
        Arch::X86_64 => &["-accel", "tcg,thread=single", "-cpu", "qemu64"],
    }
}
