//! What a machine needs before it can be traced. The kernel answers EPERM to most of these.

use std::{fmt, fs, path::Path};

use rustix::thread::{CapabilitySet as Caps, capabilities, set_capabilities};

use super::btf::Btf;

pub const KERNEL_BTF: &str = "/sys/kernel/btf/vmlinux";

#[derive(Clone, Debug)]
pub struct Problem {
    pub cause: String,
    pub fix: &'static str,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.cause, self.fix)
    }
}

/// What was found, or what is wrong.
pub type Finding = Result<String, Problem>;

fn problem(cause: impl Into<String>, fix: &'static str) -> Finding {
    Err(Problem { cause: cause.into(), fix })
}

pub(super) fn require() -> Result<(), Problem> {
    privileges().and(lockdown()).and(btf()).map(drop)
}

/// Something that ktrail can do, and all that it needs for that. docs/install.md has the same list.
pub struct Ability {
    pub name: &'static str,
    /// Beyond CAP_BPF and CAP_PERFMON.
    pub needs: Caps,
}

pub const ABILITIES: [Ability; 8] = {
    const fn ability(name: &'static str, needs: Caps) -> Ability {
        Ability { name, needs }
    }
    let private = Caps::SYS_PTRACE.union(Caps::DAC_READ_SEARCH);
    [
        ability("recording", Caps::empty()),
        ability("raised priority", Caps::SYS_NICE),
        ability("kernel function names", Caps::SYSLOG),
        ability("other users' executables and stacks", Caps::SYS_PTRACE),
        ability("stacks in their private files", private),
        ability("stacks in their deleted files", private.union(Caps::CHECKPOINT_RESTORE)),
        ability("other users' deadlocks", Caps::SYS_PTRACE),
        ability("pthread calls", Caps::SYS_ADMIN.union(Caps::CHOWN).union(Caps::FOWNER)),
    ]
};

/// The effective capabilities, with those that the kernel takes them to imply.
pub fn capabilities_held() -> Caps {
    let mut held = capabilities(None).map_or(Caps::empty(), |sets| sets.effective);
    if held.contains(Caps::SYS_ADMIN) {
        held |= Caps::BPF | Caps::PERFMON | Caps::CHECKPOINT_RESTORE;
    }
    if held.contains(Caps::DAC_OVERRIDE) {
        held |= Caps::DAC_READ_SEARCH;
    }
    held
}

/// Gives up CAP_SYS_ADMIN for good, in this thread and those that it starts, unless the user is root or
/// lacks the narrower capabilities that stand for it.
pub fn give_up_admin() -> std::io::Result<()> {
    let mut sets = capabilities(None)?;
    let narrower = Caps::BPF | Caps::PERFMON | Caps::CHECKPOINT_RESTORE;
    if sets.effective.contains(narrower) && !rustix::process::geteuid().is_root() {
        for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
            set.remove(Caps::SYS_ADMIN);
        }
        set_capabilities(None, sets)?;
    }
    Ok(())
}

pub fn privileges() -> Finding {
    let held = capabilities_held();
    let admin = held.contains(Caps::SYS_ADMIN);
    if !held.contains(Caps::BPF | Caps::PERFMON) {
        return if rustix::process::geteuid().is_root() {
            problem(
                "this root lacks CAP_BPF and CAP_PERFMON, as in a container",
                "run ktrail on the host, or give the container those capabilities",
            )
        } else {
            problem("tracing needs root, or CAP_BPF and CAP_PERFMON", "run it with sudo")
        };
    }
    let ids = fs::read_to_string("/proc/self/uid_map");
    if ids.is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"])) {
        return problem(
            "capabilities in a user namespace do not allow tracing",
            "run ktrail as the host's root",
        );
    }
    Ok(if admin { "CAP_SYS_ADMIN" } else { "CAP_BPF and CAP_PERFMON" }.into())
}

/// The newest of the helpers that the probes cannot do without. Distributions backport them, so the
/// kernel's version tells nothing.
const NEWEST_HELPER: &str = "task_pt_regs";

pub(super) fn helpers(btf: &Btf) -> Result<(), Problem> {
    btf.constant(&format!("BPF_FUNC_{NEWEST_HELPER}")).map(drop).ok_or_else(|| Problem {
        cause: format!("this kernel lacks the BPF helper bpf_{NEWEST_HELPER}"),
        fix: "boot Linux 5.15 or later, or RHEL 9.1 or later",
    })
}

/// What the kernel answers if it cannot compile a program that it has verified.
pub(super) const ENOTSUPP: i32 = 524;

pub(super) fn without_atomics() -> Problem {
    Problem {
        cause: "this kernel cannot compile the probes, which need BPF's atomic operations".into(),
        fix: "on arm64, boot Linux 5.18 or later",
    }
}

/// Its release and architecture. Whether it will do is found by trying.
pub fn kernel() -> String {
    let system = rustix::system::uname();
    format!(
        "Linux {} on {}",
        system.release().to_string_lossy(),
        system.machine().to_string_lossy()
    )
}

pub fn btf() -> Finding {
    if Path::new(KERNEL_BTF).exists() {
        return Ok(KERNEL_BTF.into());
    }
    problem(
        format!("the kernel offers no BTF at {KERNEL_BTF}"),
        "boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, or mount /sys in this container",
    )
}

pub fn lockdown() -> Finding {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => Err(locked_down()),
        mode => Ok(mode.unwrap_or("not reported").into()),
    }
}

pub(super) fn locked_down() -> Problem {
    Problem {
        cause: "kernel lockdown is in confidentiality mode, which forbids tracing".into(),
        fix: "boot with lockdown=integrity",
    }
}
