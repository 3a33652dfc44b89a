//! What the probes are told before they are loaded: the options, and a rule for each syscall.

use bytemuck::Zeroable;
use ktrail_common::config::{Config, RULES_PER_ABI, SyscallRule, creates, role, scope};
use ktrail_trace::{ArgKind, FlagSet, MILLISECOND, Syscall, Traits};

use super::{Options, Target, arch, layout::Layout};
use crate::enrich::cgroups::Folder;

pub fn config(options: &Options, layout: &Layout, cpus: usize) -> Config {
    let mut config = Config::zeroed();
    config.scope = match &options.target {
        Target::System => scope::SYSTEM,
        Target::Command(_) => scope::COMMAND,
        Target::Processes(_) => scope::PROCESSES,
        Target::Cgroup(Folder { path, parent, .. }) => {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            let room = bytemuck::bytes_of_mut(&mut config.cgroup_name).iter_mut();
            room.zip(name).for_each(|(place, byte)| *place = *byte);
            config.cgroup_parent = parent.0;
            scope::CGROUP
        }
    };
    // One thread unwinds them all.
    config.wait_stack_interval = MILLISECOND * cpus.div_ceil(4) as u64;
    options.configure_waits(&mut config);
    config.switches = options.features.sched.into();
    config.present_children = (options.present_children && config.scope == scope::PROCESSES).into();
    config.trace_self = options.trace_self.into();
    let mut sigreturns =
        Syscall::all_named().filter(|call| call.signature().has(Traits::ENDS_HANDLER));
    config.keep_sigreturn = sigreturns.any(|call| options.records(call)).into();
    config.rq_to_preempt_count = layout.preempt_count.rq_to_count;
    config.rq_to_current = layout.preempt_count.rq_to_current;
    config.rq_to_steal = if options.features.waits { layout.rq_to_steal } else { 0 };
    config.hardirq_mask = layout.preempt_count.hardirq_mask;
    config
}

pub fn rules(options: &Options) -> Vec<SyscallRule> {
    let calls = |abi| (0..RULES_PER_ABI as i32).map(move |nr| Syscall { abi, nr });
    let rule = |call: Syscall| {
        let signature = call.signature();
        let mask = |kinds: &[ArgKind]| {
            let args = signature.args.iter().rev();
            args.fold(0, |mask, arg| mask << 1 | u8::from(kinds.contains(&arg.kind)))
        };
        SyscallRule {
            selected: options.records(call).into(),
            args: signature.args.len() as u8,
            paths: mask(&[ArgKind::Path]),
            role: role_of(call),
            descriptors: mask(&[ArgKind::Fd, ArgKind::DirFd]),
            directories: mask(&[ArgKind::DirFd]),
            address: signature
                .last_pointer()
                .filter(|_| call.has(Traits::TAKES_ADDRESS))
                .map_or(0, |arg| 1 << arg),
            creates: creation_of(call),
        }
    };
    arch::ABIS.into_iter().flat_map(calls).map(rule).collect()
}

fn creation_of(call: Syscall) -> u8 {
    let signature = call.signature();
    match signature.last_pointer().filter(|_| call.has(Traits::MAKES_PAIR)) {
        Some(0) => creates::PAIR_AT_FIRST,
        Some(3) => creates::PAIR_AT_FOURTH,
        _ if call.has(Traits::RETURNS_DESCRIPTOR) => creates::RESULT,
        _ if signature.kind(1) == Some(ArgKind::Named(FlagSet::Fcntl)) => creates::BY_COMMAND,
        _ => 0,
    }
}

pub fn role_of(call: Syscall) -> u8 {
    let roles = [
        (Traits::FUTEX, role::FUTEX),
        (Traits::FUTEX_WAIT, role::FUTEX_WAIT),
        (Traits::FUTEX_WAITV, role::FUTEX_WAITV),
        (Traits::FUTEX_WAKE, role::FUTEX_WAKE),
        (Traits::RESTARTS, role::RESTART),
        (Traits::SOCKETCALL | Traits::COUNTS_MESSAGES, role::MESSAGES),
        (Traits::EXECS, role::EXEC),
        (Traits::LOCKS_FILE | Traits::MAY_LOCK_FILE, role::LOCKS_FILE),
        (Traits::POLLS, role::POLL),
        (Traits::EPOLLS, role::EPOLL),
        (Traits::CLOSES | Traits::CLOSES_RANGE, role::CLOSE),
        (Traits::SUBMITS_AIO, role::AIO_SUBMIT),
        (Traits::ENTERS_RING, role::RING_ENTER),
    ];
    roles.into_iter().find(|&(traits, _)| call.has(traits)).map_or(0, |(_, role)| role)
}
