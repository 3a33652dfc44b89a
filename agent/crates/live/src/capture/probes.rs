//! Loads and attaches the probes. Dropping them, or the end of the process, detaches everything.

use std::{
    fs,
    io::Read,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
};

use aya::{
    Ebpf, EbpfLoader, Endianness,
    maps::{HashMap, Map},
    programs::{Iter, Program, UProbe},
};
use bytemuck::{Zeroable, bytes_of, cast_slice};
use ktrail_common::{
    config::{Config, Control, IDS},
    reason::{REQUEST_NOTES, THREAD_NOTES},
    record,
    ring::SEGMENT,
    socket::{LISTENER_SLOTS, SOCKET_SLOTS},
};
use ktrail_trace::{Limit, Tid};

use super::{
    Error, Gate, Options, Target, arch,
    btf::Btf,
    catalog,
    hooks::{Hooked, Links},
    hotplug::{PerfEvents, Sampler},
    layout::{Cause, Lack, Layout},
    locks::{Batches, PrivateFile, uprobes},
    losses::{Overflows, Skips, Watched},
    perf_hooks::{PerfHooks, preempts_probes},
    preflight::{self, Problem},
    reasons::can_name_functions,
    ring::{self, Ring},
    settings::{config, rules},
    sockets::CensusTaker,
    syscall_hooks::SyscallHooks,
    verifier,
};

/// What the probes log. It is readable when it has something to flush.
pub type Diagnostics = aya_log::EbpfLogger<&'static dyn log::Log>;

const SMALLEST_RING_WITH_STACKS: u32 = 256 << 10;
/// In a storm of forks, every run may come upon a child just before its birth has marked it.
const MAX_MARKING_RUNS: usize = 32;

/// Probes that are attached, and record nothing until their gate opens.
pub struct Probes {
    pub(super) ebpf: Ebpf,
    /// Empty unless [`Options::partial_syscalls`] was asked for.
    pub(super) syscall_hooks: SyscallHooks,
    _links: Links,
    _uprobes: Vec<OwnedFd>,
    /// It is still to be started.
    pub(super) census: Option<CensusTaker>,
    names_polls: bool,
    pub(super) options: Options,
    pub(super) gate: Arc<Gate>,
    pub(super) present_cpus: usize,
    /// By CPU: for those that are present, and some that may be added.
    pub(super) rings: Vec<Ring>,
    pub(super) ring_size: u32,
    pub(super) overflows: Overflows,
    pub(super) skips: Skips,
    pub(super) perf_events: Option<PerfEvents>,
    /// What this kernel keeps from the probes.
    pub lacks: Vec<Lack>,
    /// Why the kernel may skip the probes on syscalls and sockets.
    pub preemption: Option<Problem>,
    /// The link of the iterator over every process's pipes and sockets.
    pub(super) holdings: Option<OwnedFd>,
    /// What a command must be started with.
    pub private_files: Vec<PrivateFile>,
    /// Set if messages are being logged.
    pub diagnostics: Option<Diagnostics>,
}

impl Probes {
    pub fn load(mut options: Options) -> Result<Self, Error> {
        preflight::require().map_err(Error::Unfit)?;
        let bytes =
            fs::read(preflight::KERNEL_BTF).map_err(Error::doing("read the kernel's BTF"))?;
        let types = Btf::parse(&bytes).ok_or(Error::BadBtf)?;
        let mut layout = Layout::read(&types)?;
        preflight::helpers(&types).map_err(Error::Unfit)?;
        let btf = aya::Btf::parse(&bytes, Endianness::default()).map_err(|_| Error::BadBtf)?;
        let (possible, present) = (cpu_count("possible")?, cpu_count("present")?);
        layout.check(&options.target, possible)?;
        let smallest = if options.unwinds() { SMALLEST_RING_WITH_STACKS } else { 0 };
        let ring_size = ring::size(options.ring_size, present).max(smallest);
        let ring_count = ring::count(ring_size, present, possible);
        let config = Config {
            ring_size: ring_size.into(),
            room_beside_calls: ring::room_beside_calls(ring_size, options.unwinds()),
            switch_has_state: (types.tracepoint_arguments("sched_switch") > Some(3)).into(),
            tcp_recvmsg_parameters: types.parameters("tcp_recvmsg").unwrap_or(0),
            ..config(&options, &layout, present)
        };
        let mut wanted = Vec::from_iter(options.trace_self.then(|| Tid(std::process::id())));
        if let Target::Processes(pids) = &options.target {
            wanted.extend(pids);
        }
        let cgroup_id = if let Target::Cgroup(folder) = &options.target { folder.id.0 } else { 0 };
        let control = Control { cgroup_id, ..Control::zeroed() };
        let verbose = log::log_enabled!(log::Level::Debug);
        let log_level = if verbose { log::Level::Debug as u8 } else { 0 };
        let mut ebpf = EbpfLoader::new()
            .btf(Some(&btf))
            .override_global("CONFIG", bytes_of(&config), true)
            .override_global("CONTROL", bytes_of(&control), true)
            .override_global("OFFSETS", &layout.offsets, true)
            .override_global("ARCH_OFFSETS", &layout.arch_offsets, true)
            .override_global("RULES", cast_slice::<_, u8>(&rules(&options)), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("CPUS", possible as u32)
            .map_max_entries(
                "RINGS",
                (config.ring_size * ring_count as u64).div_ceil(SEGMENT) as u32,
            )
            .map_max_entries("WAITS", if options.features.locks { IDS as u32 } else { 1 })
            .map_max_entries("NOTES", if options.features.waits { THREAD_NOTES as u32 } else { 1 })
            .map_max_entries(
                "REQUESTS",
                if options.features.waits { REQUEST_NOTES as u32 } else { 1 },
            )
            .map_max_entries("NOTED_RUNS", if preempts_probes(&types) { IDS as u32 / 8 } else { 1 })
            .map_max_entries("WANTED", wanted.len().max(1) as u32)
            .map_max_entries(
                "SOCKETS",
                if options.features.waits { SOCKET_SLOTS } else { 1 } as u32,
            )
            .map_max_entries(
                "LISTENERS",
                if options.features.waits { LISTENER_SLOTS } else { 1 } as u32,
            )
            .load(arch::OBJECT)
            .map_err(Error::doing(format!(
                "create the probes' maps, with {ring_count} rings of {} (see --buffer-size)",
                bytesize::ByteSize(config.ring_size)
            )))?;
        // Before any map is taken.
        let batches = if options.features.pthread.is_empty() {
            None
        } else {
            Batches::load(&ebpf, "pthread")
        };
        let diagnostics = verbose.then(|| Diagnostics::init(&mut ebpf)).transpose();
        let diagnostics = diagnostics.map_err(Error::doing("read the probes' log"))?;

        let (perf_hooks, preemption) = match PerfHooks::find(&types) {
            Ok(hooks) => (hooks, None),
            Err(problem) => (PerfHooks::default(), Some(problem)),
        };
        let mut selected = catalog::selected(&options, &mut layout, &types);
        selected.retain(|probe| !probe.is_ruled_out(&layout));
        let selected = Vec::from_iter(selected.into_iter().map(|it| Hooked::new(it, &perf_hooks)));
        let features = &options.features;
        let has_census = features.waits && !layout.is_limited(Limit::Holdups);
        let has_holdings = features.syscalls || features.waits || features.sockets;
        let names_polls = catalog::names_polls(&options, &layout);
        let others = [
            (true, "snapshot", "task"),
            (options.finds_reasons(), "found_reasons", "task"),
            (names_polls, "open_polls", "task"),
            (has_holdings, "list_holdings", "task_file"),
            (has_census, "socket_census", "task_file"),
            (has_census, "tcp_segment", "tcp_probe"),
            (!features.pthread.is_empty(), "pthread", ""),
            (features.frequency > 0, "sample", ""),
        ];
        let others = others.iter().filter(|it| it.0);
        let programs = selected.iter().map(|it| (&*it.name, it.probe.hook));
        let programs = programs.chain(others.clone().map(|&(_, name, hook)| (name, hook)));
        let mut refusals = verifier::load(&mut ebpf, &programs.collect(), &btf);

        let (mut links, mut watched) = (Links::default(), Vec::new());
        let mut syscall_hooks = SyscallHooks::default();
        for hooked in selected {
            let probe = hooked.probe;
            if probe.is_ruled_out(&layout) {
                continue;
            }
            let is_deferred = options.partial_syscalls && probe.records_syscalls();
            let link = refusals
                .check(&hooked.name)
                .and_then(|()| (!is_deferred).then(|| hooked.attach(&mut ebpf)).transpose());
            let program = ebpf.program(&hooked.name).ok_or_else(|| lacking(&hooked.name))?;
            match (link, probe.limit) {
                // A function's entry needs ftrace, which BTF does not vouch for.
                (Err(error), Some(limit))
                    if matches!(program, Program::FEntry(_) | Program::FExit(_)) =>
                {
                    layout.add_lack(limit, Cause::Refused(error.to_string()));
                    continue;
                }
                (link, _) => links.0.extend(link?),
            }
            if let (Some(_), Ok(fd)) = (probe.writes, program.fd()) {
                let fd = fd.as_fd().try_clone_to_owned();
                let fd = fd.map_err(Error::doing("keep a probe's descriptor"))?;
                watched.push(Watched::new(probe, fd));
            }
            syscall_hooks.probes.extend(is_deferred.then_some(hooked));
        }
        others.into_iter().try_for_each(|(_, name, _)| refusals.check(name))?;
        let has_transfers = features.sockets
            && !(layout.is_limited(Limit::Transfers) || layout.is_limited(Limit::Arrivals));
        let census = has_census.then(|| prepare_census(&ebpf, has_transfers)).transpose()?;
        if options.features.waits && !can_name_functions() {
            let cause =
                "/proc/kallsyms hides addresses without CAP_SYSLOG, or if kptr_restrict is 2";
            layout.add_lack(Limit::Reasons, Cause::Refused(cause.into()));
        }
        layout.lacks.retain(|lack| lack.limit.concerns(&options.features));
        let marked = mark_targets(&mut ebpf, &wanted)?;
        // Without hooks on sockets, only the syscalls show requests.
        options.partial_syscalls &= !layout.is_limited(Limit::Transfers);
        if !options.partial_syscalls || matches!(options.target, Target::Command(_)) {
            syscall_hooks.attach(&mut ebpf)?;
        }
        let holdings = has_holdings.then(|| link_holdings(&ebpf)).transpose()?;

        let (mut private_files, mut uprobes) = (Vec::new(), Vec::new());
        if !options.features.pthread.is_empty() {
            let probe: &mut UProbe = program(&mut ebpf, "pthread")?;
            private_files = uprobes::attach(probe, batches, &mut uprobes, &options, &marked)?;
        }

        let sampler =
            (options.features.frequency > 0).then(|| sampler(&ebpf, options.features.frequency));
        let sampler = sampler.transpose()?;

        let mut map = |name| ebpf.take_map(name).ok_or_else(|| lacking(name));
        let (Map::Array(rings), Map::Array(cpus)) = (map("RINGS")?, map("CPUS")?) else {
            return Err(lacking("CPUS"));
        };
        let perf_events = options.unwinds().then(|| PerfEvents::open(cpus.fd(), possible, sampler));
        let perf_events = match perf_events.transpose() {
            // Debian keeps perf events for CAP_SYS_ADMIN, and waits are of use without their stacks.
            Err(error) if !options.needs_stacks() => {
                let cause = format!("{error}; see kernel.perf_event_paranoid");
                layout.add_lack(Limit::Mappings, Cause::Refused(cause));
                None
            }
            opened => opened?,
        };
        let probes = Self {
            present_cpus: present,
            gate: Arc::new(Gate::new(typed(map(".data.control")?)?)),
            rings: (0..ring_count)
                .map(|cpu| Ring::new(rings.fd(), cpus.fd(), cpu, ring_size))
                .collect::<Result<_, _>>()
                .map_err(Error::doing("map the rings"))?,
            ring_size,
            overflows: Overflows::new(cpus.fd(), possible, ring_count)
                .map_err(Error::doing("map the counters"))?,
            skips: Skips::new(watched, typed(map("RESCUES")?)?),
            perf_events,
            lacks: layout.lacks,
            private_files,
            diagnostics,
            options,
            ebpf,
            syscall_hooks,
            _links: links,
            _uprobes: uprobes,
            preemption,
            census,
            names_polls,
            holdings,
        };
        log::debug!("{ring_count} rings of {ring_size} bytes; {config:x?}");
        Ok(probes)
    }

    /// Lists the targets as they are now.
    pub(super) fn snapshot(&mut self) -> Result<Vec<record::Task>, Error> {
        run_iterator(&mut self.ebpf, "snapshot")
    }

    /// Writes to the rings why the kernel holds up each target that is asleep.
    pub(super) fn list_reasons(&mut self) -> Result<(), Error> {
        if self.options.finds_reasons() {
            run_iterator::<u8>(&mut self.ebpf, "found_reasons")?;
        }
        Ok(())
    }

    /// Writes to the rings what the targets in epoll, poll and select wait for, once for each wait.
    pub(super) fn list_open_polls(&mut self) -> Result<(), Error> {
        if self.names_polls {
            run_iterator::<u8>(&mut self.ebpf, "open_polls")?;
        }
        Ok(())
    }
}

/// Runs a task iterator, and returns what it writes.
fn run_iterator<T: bytemuck::Pod>(ebpf: &mut Ebpf, name: &str) -> Result<Vec<T>, Error> {
    const ACTION: &str = "list the threads";
    let iterator: &mut Iter = program(ebpf, name)?;
    let link = iterator.attach().and_then(|id| iterator.take_link(id));
    let mut file = link.map_err(Error::doing(ACTION))?.into_file().map_err(Error::doing(ACTION))?;
    let mut bytes = Vec::new();
    // The kernel answers EAGAIN after many tasks with no output.
    while let Err(error) = file.read_to_end(&mut bytes) {
        if error.kind() != std::io::ErrorKind::WouldBlock {
            return Err(Error::doing(ACTION)(error));
        }
    }
    Ok(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

/// With the gate closed, the iterator finds the agent and marks the targets. Returns their ids.
///
/// A marked process passes its mark on when it forks. A child that was forked just before that, or
/// has a lower id than its parent, is found by the next run. So a run that marks nothing shows
/// that no descendant is missed.
fn mark_targets(ebpf: &mut Ebpf, wanted: &[Tid]) -> Result<Vec<Tid>, Error> {
    let map = ebpf.map_mut("WANTED").ok_or_else(|| lacking("WANTED"))?;
    let mut ids = HashMap::<_, u32, u8>::try_from(map).map_err(Error::doing("list the targets"))?;
    for pid in wanted {
        ids.insert(pid.0, 1, 0).map_err(Error::doing("list the targets"))?;
    }
    let mut marked = Vec::new();
    for _ in 0..MAX_MARKING_RUNS {
        match &run_iterator::<u32>(ebpf, "snapshot")?[..] {
            [] => break,
            more => marked.extend(more.iter().copied().map(Tid)),
        }
    }
    Ok(marked)
}

/// The most samples a second that the kernel allows.
pub fn max_frequency() -> Option<u32> {
    fs::read_to_string("/proc/sys/kernel/perf_event_max_sample_rate").ok()?.trim().parse().ok()
}

fn prepare_census(ebpf: &Ebpf, has_transfers: bool) -> Result<CensusTaker, Error> {
    const ACTION: &str = "prepare the census of sockets";
    let fd =
        |name| ebpf.program(name).ok_or_else(|| lacking(name))?.fd().map_err(Error::doing(ACTION));
    let Some(Map::Array(shared)) = ebpf.map("CENSUS") else { return Err(lacking("CENSUS")) };
    CensusTaker::new(fd("socket_census")?, fd("tcp_segment")?, shared.fd(), has_transfers)
        .map_err(Error::doing(ACTION))
}

fn link_holdings(ebpf: &Ebpf) -> Result<OwnedFd, Error> {
    const ACTION: &str = "list the pipes and sockets";
    let iterator = ebpf.program("list_holdings").ok_or_else(|| lacking("list_holdings"))?;
    let iterator = iterator.fd().map_err(Error::doing(ACTION))?;
    super::programs::link_iterator(iterator.as_fd()).map_err(Error::doing(ACTION))
}

fn sampler(ebpf: &Ebpf, frequency: u32) -> Result<Sampler, Error> {
    if let Some(limit) = max_frequency()
        && frequency > limit
    {
        return Err(Error::Kernel(
            format!("sample at {frequency} Hz"),
            format!("kernel.perf_event_max_sample_rate is {limit}"),
        ));
    }
    let probe = ebpf.program("sample").ok_or_else(|| lacking("sample"))?;
    let probe = probe.fd().map_err(Error::doing("use the sampling probe"))?.as_fd();
    let probe = probe.try_clone_to_owned().map_err(Error::doing("keep a probe's descriptor"))?;
    Ok(Sampler { probe, frequency })
}

/// One more than the highest number in one of the kernel's CPU lists.
fn cpu_count(list: &str) -> Result<usize, Error> {
    let path = format!("/sys/devices/system/cpu/{list}");
    let text = fs::read_to_string(&path).map_err(Error::doing(format!("read {path}")))?;
    let last = text.trim().rsplit([',', '-']).next().unwrap_or_default().parse::<usize>();
    Ok(last.map_err(Error::doing(format!("read {path}")))? + 1)
}

pub(super) fn lacking(name: &str) -> Error {
    Error::Kernel("use the eBPF object".into(), format!("it lacks {name}"))
}

fn typed<T: TryFrom<Map, Error = aya::maps::MapError>>(map: Map) -> Result<T, Error> {
    map.try_into().map_err(Error::doing("use the eBPF object"))
}

fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut P, Error>
where
    &'a mut P: TryFrom<&'a mut Program>,
{
    ebpf.program_mut(name).and_then(|program| program.try_into().ok()).ok_or_else(|| lacking(name))
}
