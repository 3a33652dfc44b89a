//! The table of probes and of the records that they write.

use ktrail_common::{config::Field, record::RecordType};
use ktrail_trace::{Feature, Features, Limit, LossClass};

use super::{
    Options,
    btf::Btf,
    layout::{Cause, Layout},
    perf_hooks::preempts_probes,
};

/// What is lost if a record of this type is not handed on.
pub fn loss_class(record: RecordType) -> LossClass {
    use RecordType::*;
    match record {
        SysEnter => LossClass::SysEnter,
        SysExit => LossClass::SysExit,
        Path | Polled | Operand | SocketAddress | Signal => LossClass::Path,
        FileDefinition | SocketDefinition => LossClass::Path,
        Switch | Wait | Waking | Wakeup | Migrate => LossClass::Sched,
        Task | Fork | Exec | Exit | Rename | Cgroup => LossClass::Task,
        Blocked | DiskDone | CgroupPath | Reclaimed | Stolen | Throttled => LossClass::Stack,
        Sample | OffCpu | WaitSite | PythonFrame | PythonCode => LossClass::Stack,
        FutexWait | FutexEnd | FutexWake | Pthread => LossClass::Lock,
        Received | Sent | SocketNews => LossClass::Socket,
        Nothing => LossClass::Unknown,
    }
}

/// A probe on a tracepoint, or on the entry of a kernel function.
#[derive(Clone, Copy)]
pub struct Probe {
    /// The name of its function in the eBPF object. That decides which of the two it is on.
    pub name: &'static str,
    /// The tracepoint or the function.
    pub hook: &'static str,
    when: When,
    /// What is lost if the kernel skips it. None if it only keeps notes for other probes, or is a spare.
    pub writes: Option<RecordType>,
    /// A spare counts the skipped runs that it makes up for.
    pub has_spare: bool,
    /// What a recording lacks without it. None if there is no recording without it.
    pub limit: Option<Limit>,
    /// A tracepoint that makes it needless.
    stands_in_for: Option<&'static str>,
}

#[allow(dead_code, reason = "a table may use either without the other")]
impl Probe {
    /// A kernel that lacks its hook, or refuses to attach it to a function, has `limit`. It is left
    /// out where the kernel has that limit already, so it may read the fields that the limit is for.
    const fn optional(self, limit: Limit) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// It is only for kernels that lack `tracepoint`. The probes on that are then left out, and
    /// cause no limit.
    const fn instead_of(self, tracepoint: &'static str) -> Self {
        Self { stands_in_for: Some(tracepoint), ..self }
    }
}

impl Probe {
    pub fn is_ruled_out(&self, layout: &Layout) -> bool {
        self.limit.is_some_and(|limit| layout.is_limited(limit))
    }

    pub fn records_syscalls(&self) -> bool {
        matches!(self.writes, Some(RecordType::SysEnter | RecordType::SysExit))
    }
}

/// When a probe is attached.
#[derive(Clone, Copy)]
enum When {
    Always,
    Recording(Feature),
    RecordingAny(&'static [Feature]),
    /// Any of the features that unwind stacks is recorded.
    Unwinding,
    KernelHas(Field),
    /// The first feature is recorded, and the second is not.
    Without(Feature, Feature),
    /// The descriptors of waits in epoll, poll and select are named.
    NamingPolls,
    /// Samples are recorded, beside probes that may be on perf's tracepoints.
    SamplingBesidePerf,
}

const fn probe(
    name: &'static str,
    hook: &'static str,
    when: When,
    writes: Option<RecordType>,
) -> Probe {
    Probe { name, hook, when, writes, has_spare: false, limit: None, stands_in_for: None }
}

/// Probes on one tracepoint run in this order. A stack comes before its switch, and a futex wait
/// lies within its syscall.
#[rustfmt::skip]
const PROBES: &[Probe] = {
    use {Feature::*, RecordType::*, When::*};
    &[
        probe("task_newtask",         "task_newtask",         Always,              Some(Task)),
        probe("sched_process_fork",   "sched_process_fork",   Always,              Some(Fork)),
        probe("sched_process_exec",   "sched_process_exec",   Always,              Some(Exec)),
        probe("sched_process_exit",   "sched_process_exit",   Always,              Some(Exit)),
        probe("task_rename",          "task_rename",          Always,              Some(Rename)),
        probe("cgroup_attach_task",   "cgroup_attach_task",   KernelHas(Field::TaskCgroups), Some(Task)),
        probe("cgroup_mkdir",         "cgroup_mkdir",         KernelHas(Field::CgroupRoot),  Some(Cgroup)),
        probe("cpuhp_exit",           "cpuhp_exit",           Unwinding,           None),
        probe("off_cpu",              "sched_switch",         Recording(Stacks),   Some(OffCpu)),
        probe("sched_switch",         "sched_switch",         Without(Sched, Waits), Some(Switch)),
        probe("sched_switch_waits",   "sched_switch",         Recording(Waits),    Some(Wait)),
        probe("wait_reason",          "sched_switch",         Recording(Waits),    Some(Blocked)),
        probe("contention_begin",     "contention_begin",     Recording(Waits),    None).optional(Limit::KernelLocks),
        probe("block_getrq",          "block_getrq",          Recording(Waits),    None).optional(Limit::Disks),
        probe("block_rq_complete",    "block_rq_complete",    Recording(Waits),    None).optional(Limit::Disks),
        probe("reclaim_end",   "mm_vmscan_direct_reclaim_end",   Recording(Waits), None).optional(Limit::Reclaim),
        probe("reclaim_begin", "mm_vmscan_direct_reclaim_begin", Recording(Waits), None).optional(Limit::Reclaim),
        probe("memcg_end",     "mm_vmscan_memcg_reclaim_end",    Recording(Waits), None).optional(Limit::MemoryLimits),
        probe("memcg_begin",   "mm_vmscan_memcg_reclaim_begin",  Recording(Waits), None).optional(Limit::MemoryLimits),
        probe("sched_waking",         "sched_waking",         Recording(Sched),    Some(Waking)),
        probe("poll_waking",          "sched_waking",         NamingPolls,         Some(Polled)),
        probe("sched_wakeup",         "sched_wakeup",         Recording(Sched),    Some(Wakeup)),
        probe("sched_wakeup_new",     "sched_wakeup_new",     Recording(Sched),    Some(Wakeup)),
        probe("sched_migrate_task",   "sched_migrate_task",   Recording(Sched),    Some(Migrate)),
        probe("irq_handler_entry",    "irq_handler_entry",    Recording(Sched),    None),
        probe("irq_handler_exit",     "irq_handler_exit",     Recording(Sched),    None),
        probe("hrtimer_expire_entry", "hrtimer_expire_entry", Recording(Sched),    None),
        probe("hrtimer_expire_exit",  "hrtimer_expire_exit",  Recording(Sched),    None),
        probe("note_timer",           "hrtimer_expire_entry", SamplingBesidePerf,  None),
        probe("skipped_sample",       "hrtimer_expire_exit",  SamplingBesidePerf,  None),
        probe("softirq_entry",        "softirq_entry",        Recording(Sched),    None),
        probe("softirq_raise",        "softirq_raise",        Recording(Sched),    None),
        probe("signal_generate",      "signal_generate",      RecordingAny(&[Sched, Syscalls]), Some(Signal)),
        probe("note_connector",       "inet_sock_set_state",  RecordingAny(&[Syscalls, Sockets]), None),
        probe("sys_enter",            "sys_enter",            Recording(Syscalls), Some(SysEnter)),
        probe("futex_enter",          "sys_enter",            Recording(Locks),    Some(FutexWait)),
        probe("futex_exit",           "sys_exit",             Recording(Locks),    Some(FutexEnd)),
        probe("futex_waking",         "sched_waking",         Recording(Locks),    None),
        probe("sys_exit",             "sys_exit",             Recording(Syscalls), Some(SysExit)),
    ]
};

/// Every recording has it first, so what the kernel says of it holds for them all.
pub const FIRST_PROBE: &str = PROBES[0].name;

/// Before Linux 6.3, probes on functions stand in for the tracepoints on sockets.
#[rustfmt::skip]
const SOCKET_PROBES: &[Probe] = {
    use {Feature::*, Limit::*, RecordType::*, When::*};
    const SOCKETS: When = Recording(Sockets);
    &[
        probe("socket_arrival",  "sk_data_ready",        SOCKETS, None).optional(Arrivals),
        probe("socket_readable", "sock_def_readable",    SOCKETS, None).optional(Arrivals).instead_of("sk_data_ready"),
        probe("socket_state",    "inet_sock_set_state",  SOCKETS, Some(SocketNews)).optional(Arrivals),
        probe("socket_received", "sock_recv_length",     SOCKETS, Some(Received)).optional(Transfers),
        probe("tcp_received",    "tcp_recvmsg",          SOCKETS, Some(Received)).optional(Transfers).instead_of("sock_recv_length"),
        probe("unix_received",   "unix_stream_recvmsg",  SOCKETS, Some(Received)).optional(Transfers).instead_of("sock_recv_length"),
        probe("socket_sent",     "sock_send_length",     SOCKETS, Some(Sent)).optional(Transfers),
        probe("tcp_sent",        "tcp_sendmsg",          SOCKETS, Some(Sent)).optional(Transfers).instead_of("sock_send_length"),
        probe("tcp_sent_page",   "tcp_sendpage",         SOCKETS, Some(Sent)).optional(Transfers).instead_of("sock_send_length"),
        probe("unix_sent",       "unix_stream_sendmsg",  SOCKETS, Some(Sent)).optional(Transfers).instead_of("sock_send_length"),
        probe("unix_sent_page",  "unix_stream_sendpage", SOCKETS, Some(Sent)).optional(Transfers).instead_of("sock_send_length"),
        probe("tcp_retransmit",  "tcp_retransmit_skb",   Recording(Waits), Some(SocketNews)).optional(Holdups),
    ]
};

/// Each probe that has a spare, the spare, and whether an interrupt can reach their hook.
#[rustfmt::skip]
const SPARES: &[(&str, &str, bool)] = &[
    ("task_newtask",       "task_newtask_spare",       false),
    ("sched_process_fork", "sched_process_fork_spare", false),
    ("sched_process_exec", "sched_process_exec_spare", false),
    ("sched_process_exit", "sched_process_exit_spare", false),
    ("task_rename",        "task_rename_spare",        false),
    ("socket_state",       "socket_state_spare",       true),
];

/// The probe, and then its spare if this kernel may skip it.
fn with_spare(probe: Probe, is_preempted: bool) -> Vec<Probe> {
    let is_needed = |&&(name, _, is_interrupted): &&(&str, &str, bool)| {
        name == probe.name && (is_preempted || is_interrupted)
    };
    let Some(&(_, name, _)) = SPARES.iter().find(is_needed) else { return vec![probe] };
    // An interrupt stops one of the two at most, so only preemption can lose an event.
    let writes = probe.writes.filter(|_| is_preempted);
    vec![Probe { writes, has_spare: true, ..probe }, Probe { name, writes: None, ..probe }]
}

/// The probes that a recording needs, in the order of attachment. Missing hooks become limits.
pub fn selected(options: &Options, layout: &mut Layout, btf: &Btf) -> Vec<Probe> {
    let is_preempted = preempts_probes(btf);
    let probes = PROBES.iter().chain(SOCKET_PROBES);
    let mut probes = Vec::from_iter(probes.flat_map(|&probe| with_spare(probe, is_preempted)));
    probes.retain(|probe| match probe.when {
        When::Always => true,
        When::Recording(feature) => options.features.has(feature),
        When::RecordingAny(features) => features.iter().any(|&it| options.features.has(it)),
        When::Unwinding => options.unwinds(),
        When::KernelHas(field) => layout.has(field),
        When::Without(one, other) => options.features.has(one) && !options.features.has(other),
        When::SamplingBesidePerf => {
            let Features { frequency, syscalls, sockets, locks, .. } = options.features;
            frequency > 0 && (syscalls || sockets || locks) && is_preempted
        }
        When::NamingPolls => names_polls(options, layout),
    });
    probes.retain(|probe| probe.stands_in_for.is_none_or(|hook| !btf.has_tracepoint(hook)));
    let replaced = Vec::from_iter(probes.iter().filter_map(|probe| probe.stands_in_for));
    probes.retain(|probe| !replaced.contains(&probe.hook));
    for &Probe { hook, limit, .. } in &probes {
        if let Some(limit) = limit
            && !(btf.has_tracepoint(hook) || btf.has_function(hook))
        {
            layout.add_lack(limit, Cause::Missing(hook));
        }
    }
    probes
}

/// Whether a recording has both waits and their calls, on a kernel that shows what a poll is for.
pub fn names_polls(options: &Options, layout: &Layout) -> bool {
    let features = &options.features;
    (features.waits || features.sched && features.syscalls) && layout.has(Field::EpollFile)
}
