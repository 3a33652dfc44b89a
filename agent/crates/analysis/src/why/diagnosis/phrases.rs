//! Puts each cause into words. The answer and its evidence use the same phrases, and so the same figures.

use std::fmt::Display;

use ktrail_trace::{Container, Ending, Holdup, Name, ProcessLabel, Reason, Serial, Traits};

use super::{
    blame::{Amount, Awaiting, Blame, DeadlockLink, Guard, Holder, Side},
    facts::Facts,
    functions::{Site, site},
    loops::Repeated,
    runtimes::{Runtime, RuntimeLock},
};
use crate::{
    units::{bytes, count, counted, duration},
    why::Place,
};

/// One thread, or one other process, stands for all that took part if it has this share.
const MOSTLY: f64 = 0.8;
/// A thread with less than one part in this many of the largest one's time hardly took part.
const HARDLY: u64 = 50;
const MAX_FUNCTION_WIDTH: usize = 48;
/// No further caller is named once a chain is this wide.
const FULL_CHAIN_WIDTH: usize = 56;

/// Whether a phrase has its counts and mean times. `diff` gives those of two runs instead.
#[derive(Clone, Copy, PartialEq)]
pub enum Figures {
    With,
    Without,
}

impl Figures {
    fn choose(self, with: String, without: &str) -> String {
        if self == Self::With { with } else { without.into() }
    }
}

/// `before` and the value, or nothing.
pub fn optional(before: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!("{before}{value}")).unwrap_or_default()
}

/// Adds the full stop and the capital. A name keeps its case.
pub fn as_sentence(text: &str) -> String {
    match text.split_once(' ') {
        Some(("it" | "the" | "that" | "for" | "in", _)) => {
            format!("{}{}.", text[..1].to_uppercase(), &text[1..])
        }
        _ => format!("{text}."),
    }
}

pub fn ending_words(ending: Ending) -> String {
    match ending {
        Ending::Exited(code) => format!("exited with {code}"),
        Ending::Killed(signal) => format!("was killed by signal {signal}"),
    }
}

pub fn in_call(place: Place) -> String {
    optional(" in ", if let Place::Call(call) = place { Some(call) } else { None })
}

/// `12 waits of 200 ms on average`.
fn waits(amount: &Amount) -> String {
    match amount.waits.count() {
        ..=1 => format!("one wait of {}", duration(amount.waits.mean_ns())),
        many => format!("{} waits of {} on average", count(many), duration(amount.waits.mean_ns())),
    }
}

/// `a < b < c`, innermost first.
pub fn chain(site: &Site) -> Option<String> {
    let short = |name: &Name| {
        let source = site.source.as_ref().filter(|frame| frame.function == *name).map(|frame| {
            format!(
                " ({}:{})",
                frame.file.text().rsplit('/').next().unwrap_or_default(),
                frame.line
            )
        });
        let (name, source) = (name.text(), source.unwrap_or_default());
        let name = without_parameters(&name);
        match name.char_indices().nth(MAX_FUNCTION_WIDTH) {
            Some((at, _)) => format!("{}~{source}", &name[..at]),
            None => format!("{name}{source}"),
        }
    };
    let join = |chain: String, (at, caller): (usize, String)| {
        if at > 0 && chain.len() >= FULL_CHAIN_WIDTH {
            chain
        } else {
            format!("{chain} < {caller}")
        }
    };
    let mut names = site.functions.iter().map(short);
    let innermost = names.next()?;
    Some(names.enumerate().fold(innermost, join))
}

/// As [`chain`], of functions that have no lines.
pub fn call_chain(functions: &[Name]) -> Option<String> {
    chain(&Site { functions: functions.into(), ..Site::default() })
}

/// A C++ function's name without its list of parameters.
fn without_parameters(function: &str) -> &str {
    let name = function.trim_end_matches(" const");
    let mut depth = 0;
    let opening = name.char_indices().rev().find(|&(_, it)| {
        depth += i32::from(it == ')') - i32::from(it == '(');
        depth == 0
    });
    opening
        .filter(|&(at, it)| at > 0 && it == '(')
        .map_or(function, |(at, _)| name[..at].trim_end())
}

/// The process outside the path that took the largest part.
pub fn other(amount: &Amount) -> Option<ProcessLabel> {
    amount.others.ranked().into_iter().next().map(|(other, _)| other)
}

impl<B> Facts<'_, B> {
    pub fn site(&self, amount: &Amount) -> Site {
        site(&self.tracker.symbols, &amount.stacks)
    }

    /// The process outside the path that took the largest part, or its name if many have it.
    pub fn others(&self, amount: &Amount) -> Option<String> {
        let ranked = amount.others.ranked();
        let (first, sum) = ranked.first()?;
        let namesakes = ranked.iter().filter(|it| it.0.comm == first.comm);
        let (processes, ns) =
            (namesakes.clone().count(), namesakes.clone().map(|it| it.1.ns).sum::<u64>());
        if sum.ns as f64 >= ns as f64 * MOSTLY {
            return Some(self.directory.process_words(first));
        }
        let container = self.shared_container(namesakes.map(|it| it.0.clone()));
        Some(format!("{processes} {} processes{container}", first.comm))
    }

    /// ` (in web)` if all of `processes` are.
    fn shared_container(&self, processes: impl Iterator<Item = ProcessLabel>) -> String {
        let mut containers = processes.map(|process| self.directory.container_of(&process));
        let first = containers.next().flatten();
        Container::suffix(first.filter(|_| containers.all(|other| other == first)))
    }

    /// The container or the pod that the cgroup is, or else `before` and its path.
    fn cgroup_words(&self, before: &str, path: &Name) -> String {
        self.directory.owner_of_cgroup(path).unwrap_or_else(|| format!("{before}{path}"))
    }

    /// `name id`, with its process if that has another name.
    pub fn thread_name(&self, thread: Serial) -> String {
        let (who, program) = (self.directory.thread(thread), self.program(thread));
        if who.label.comm == program {
            who.to_string()
        } else {
            format!("{program}'s thread {who}")
        }
    }

    /// The thread that had most of `amount`, or how many shared it.
    pub fn threads_of(&self, amount: &Amount) -> String {
        let mut threads = amount.threads.ranked();
        let Some(&(first, sum)) = threads.first() else { return "it".into() };
        threads.retain(|it| it.1.ns >= sum.ns / HARDLY);
        if sum.ns as f64 >= amount.ns as f64 * MOSTLY {
            return self.thread_name(first);
        }
        let program = self.program(first);
        let alike =
            Vec::from_iter(threads.iter().map(|it| it.0).filter(|&it| self.program(it) == program));
        let named = match alike.iter().all(|&it| self.process_of(it) == self.process_of(first)) {
            _ if alike.len() == 1 => self.thread_name(first),
            true => {
                let process = self.directory.process_words(&self.process_label(first));
                format!("{} threads of {process}", count(alike.len() as u64))
            }
            false => {
                let container =
                    self.shared_container(alike.iter().map(|&it| self.process_label(it)));
                format!("{} {program} processes{container}", count(self.processes_among(&alike)))
            }
        };
        let unlike = Vec::from_iter(threads.iter().filter(|it| self.program(it.0) != program));
        let unlike_ns: u64 = unlike.iter().map(|it| it.1.ns).sum();
        let are_notable = unlike_ns as f64 > amount.ns as f64 * (1.0 - MOSTLY);
        named
            + &optional(" and ", are_notable.then(|| counted(unlike.len() as u64, "other thread")))
    }

    fn processes_among(&self, threads: &[Serial]) -> u64 {
        foldhash::HashSet::from_iter(threads.iter().map(|&it| self.process_of(it))).len() as u64
    }

    pub fn guard_name(&self, guard: &Guard) -> String {
        match guard {
            Guard::Futex(id) => self.directory.locks.get(id).map_or("a lock".into(), |known| {
                let (kind, name) =
                    (known.lock.kind.name(), (self.name_lock)(known.pid, &known.lock));
                format!("the {kind} {}", name.text().trim_start_matches(&format!("{kind} ")))
            }),
            Guard::Word(word) => format!("the lock at {word:#x}"),
            Guard::File(Some(file)) => format!("the file lock on {file}"),
            Guard::File(None) => "a file lock".into(),
            Guard::Kernel(function) => {
                format!(
                    "a kernel lock{}",
                    optional(" in ", Some(function).filter(|it| !it.is_empty()))
                )
            }
            Guard::Runtime(RuntimeLock::Gil) => "Python's GIL".into(),
            Guard::Runtime(RuntimeLock::JavaMonitor) => "a Java monitor (synchronized)".into(),
            Guard::Runtime(RuntimeLock::PythonLock) => "a threading.Lock".into(),
            Guard::Inferred => "what looks like a lock of the program's own".into(),
        }
    }

    pub fn holder_name(&self, holder: &Holder) -> Option<String> {
        match holder {
            Holder::Traced(thread) => Some(self.thread_name(*thread)),
            Holder::Untraced(process) => Some(process.to_string()),
            Holder::Unknown => None,
        }
    }

    /// Says that a count of calls is from only part of the trace.
    pub fn while_hooked(&self) -> String {
        let (hooked, whole) = (self.tracker.syscall_ns(), self.duration_ns());
        optional(
            " in the ",
            (hooked < whole / 10 * 9).then(|| format!("{} watched", duration(hooked))),
        )
    }

    fn repeat(&self, call: &Repeated, figures: Figures) -> String {
        let (counts, syscall, watched) =
            (self.loops.counts(call), call.syscall, self.while_hooked());
        let (calls, object) = (count(counts.calls), optional(" on ", call.object.as_ref()));
        match call.error {
            Some(error) => {
                let meaning =
                    error.description().map(|words| format!(" ({words})")).unwrap_or_default();
                let failed = figures.choose(format!("failed {calls} times{watched}"), "fails");
                format!("retrying {syscall}{object}, which {failed} with {}{meaning}", error.name())
            }
            None => {
                let mean = bytes((counts.bytes as f64 / counts.calls.max(1) as f64).round() as u64);
                let sizes = figures.choose(format!(": {calls}{watched}, of {mean} on average"), "");
                format!("making tiny {syscall} calls{object}{sizes}")
            }
        }
    }

    fn deadlock(&self, links: &[DeadlockLink]) -> String {
        let nexts = links.iter().cycle().skip(1);
        let each = links.iter().zip(nexts).map(|(link, next)| {
            let (who, next) =
                (self.directory.thread(link.thread), self.directory.thread(next.thread));
            match &link.awaited {
                Awaiting::Lock(guard) => {
                    format!("{who} waits for {}, held by {next}", self.guard_name(guard))
                }
                Awaiting::Call(place, object) => {
                    format!(
                        "{who} waits{}{} for {next}",
                        in_call(*place),
                        optional(" on ", object.as_ref())
                    )
                }
            }
        });
        format!("in a deadlock: {}", Vec::from_iter(each).join("; "))
    }

    /// How many waits, calls or processes a part is made of.
    pub fn count_of(&self, blame: &Blame, amount: &Amount) -> u64 {
        match blame {
            Blame::Repeat(call) => self.loops.counts(call).calls,
            Blame::Spawn { .. } => self.brief_programs().iter().map(|it| it.1).sum(),
            Blame::Serial { .. } => self.processes_among(&Vec::from_iter(
                amount.threads.ranked().into_iter().map(|it| it.0),
            )),
            Blame::Sync { file }
                if self.while_hooked().is_empty() && self.loops.syncs(file) > 0 =>
            {
                self.loops.syncs(file)
            }
            _ => amount.waits.count(),
        }
    }

    /// What was going on, to follow "was".
    pub fn phrase(&self, blame: &Blame, amount: &Amount, figures: Figures) -> String {
        let (waits, others) =
            (figures.choose(format!(" ({})", waits(amount)), ""), self.others(amount));
        match blame {
            Blame::Running | Blame::Compute { .. } => "computing".into(),
            Blame::Repeat(call) => self.repeat(call, figures),
            Blame::Spawn { .. } => {
                let programs = self.brief_programs();
                let many = |number| figures.choose(format!("{} ", count(number)), "");
                let named =
                    programs.iter().take(3).map(|(name, runs)| format!("{}{name}", many(*runs)));
                let total = many(self.count_of(blame, amount));
                format!("starting {total}short processes ({})", Vec::from_iter(named).join(", "))
            }
            Blame::Serial { program } => {
                let (jobs, used) =
                    (counted(self.count_of(blame, amount), "run"), self.parallelism().busy);
                let cpus = self.tracker.meta.cpus;
                format!(
                    "computing in {jobs} of {program}, one at a time, on {used:.1} of {cpus} CPUs"
                )
            }
            Blame::Collect(runtime) => format!("garbage collection in {}", runtime.name()),
            Blame::CpuWait { .. } => {
                format!(
                    "waiting for a CPU{}{}",
                    optional(" that went to ", others),
                    self.affinity(amount)
                )
            }
            Blame::Quota { cgroup } => {
                format!(
                    "held back by the CPU quota of {}{waits}",
                    cgroup.as_ref().map_or("its cgroup".into(), |path| self.cgroup_words("", path))
                )
            }
            Blame::Steal => "waiting for the hypervisor, which had taken the CPU away".into(),
            Blame::Sleep { place, .. } => format!("asleep{} until a timer{waits}", in_call(*place)),
            Blame::Sync { file } => {
                let (syncs, name) =
                    (self.loops.syncs(file), file.as_ref().map_or("data".into(), Name::text));
                let is_counted = syncs > 0 && self.while_hooked().is_empty();
                let times = figures.choose(format!(" ({})", counted(syncs, "time")), "");
                format!("syncing {name} to disk{}", if is_counted { times } else { waits })
            }
            Blame::Disk { file, reason, device } => {
                let what = reason.map_or("the disk", Reason::words);
                format!(
                    "waiting for {what}{}{}{waits}",
                    optional(", on ", file.as_ref()),
                    optional(", disk ", device.as_ref())
                )
            }
            Blame::SharedDisk { file, device } => {
                let (device, others) = (optional(" ", device.as_ref()), optional("", others));
                let file = optional(" under ", file.as_ref());
                format!("waiting for the disk{device}{file}, whose queue {others} filled{waits}")
            }
            Blame::Fault { file } => {
                format!(
                    "reading pages{} from disk in major faults{waits}",
                    optional(" of ", file.as_ref())
                )
            }
            Blame::Memory { reason, cgroup } => {
                format!(
                    "waiting for memory{}: {}",
                    optional(
                        " in ",
                        cgroup.as_ref().map(|path| self.cgroup_words("the cgroup ", path))
                    ),
                    reason.words()
                )
            }
            Blame::Lock(guard) => format!("waiting for {}{waits}", self.guard_name(guard)),
            Blame::Deadlock(links) => self.deadlock(links),
            Blame::Peer { side, address } => {
                format!("{}{waits}", peer(*side, address.as_ref(), others))
            }
            Blame::Network { holdup, address } => network(*holdup, address, amount, &waits),
            Blame::Stopped { is_frozen: true } => format!("frozen with its cgroup{waits}"),
            Blame::Stopped { is_frozen: false } => {
                let by = others
                    .map_or("a signal or a debugger".into(), |it| format!("a signal from {it}"));
                format!("stopped by {by}{waits}")
            }
            Blame::Parked { place: Place::Call(call), runtime: Some(runtime) }
                if call.has(Traits::EPOLLS) && *runtime != Runtime::Go =>
            {
                format!(
                    "waiting in the event loop of {}, on a timer, a lock or a queue that the kernel cannot see",
                    runtime.name()
                )
            }
            Blame::Parked { runtime: Some(runtime), .. } => {
                format!(
                    "waiting inside {}, on a lock, a queue or a timer that the kernel cannot see",
                    runtime.name()
                )
            }
            Blame::Parked { place, .. } => {
                format!("waiting{} for something that the trace does not show", in_call(*place))
            }
            Blame::Listening => "waiting for connections".into(),
            Blame::Tracer => "waiting for a CPU that ktrail itself had".into(),
            Blame::Unknown if self.vitals.gaps.ns > 0 => "in gaps of the trace".into(),
            Blame::Unknown => "in a state that the trace does not show".into(),
        }
    }

    /// How many CPUs the waiting thread may use, if that kept it from idle ones.
    pub fn confinement(&self, amount: &Amount) -> Option<u16> {
        /// This share of a CPU was free.
        const SPARE: f64 = 0.4;
        let allowed = self.thread(amount.threads.ranked().first()?.0)?.allowed_cpus;
        let is_confined = (1..self.tracker.meta.cpus).contains(&allowed.into());
        (is_confined && self.parallelism().idle >= SPARE).then_some(allowed)
    }

    pub fn affinity(&self, amount: &Amount) -> String {
        let cpus = self.tracker.meta.cpus;
        let limit = self.confinement(amount).map(|allowed| format!("{allowed} of {cpus} CPUs"));
        optional("; others were idle, but it may use only ", limit)
    }
}

fn peer(side: Side, address: Option<&Name>, process: Option<String>) -> String {
    let named = match (address, &process) {
        (Some(address), Some(process)) => format!("{address} ({process})"),
        (Some(address), None) => address.to_string(),
        (None, Some(process)) => process.clone(),
        (None, None) => "the other end".into(),
    };
    match side {
        Side::Reply => format!("waiting for replies from {named}"),
        Side::NoReply => format!("waiting for {named} and then giving up, with no reply"),
        Side::Connect => format!("connecting to {named}"),
        Side::Client => format!("waiting for its client{} to send", optional(" ", process)),
        Side::Input => format!("waiting for input from {named}"),
        Side::Room => {
            let reader = process.unwrap_or_else(|| "the other end".into());
            format!("waiting for {reader} to read what it wrote{}", optional(" to ", address))
        }
        Side::Wake => format!("waiting to be woken by {named}"),
    }
}

fn network(holdup: Holdup, address: &Name, amount: &Amount, waits: &str) -> String {
    let is_unseen = amount.waits.mean_ns() == 0;
    let times = amount.waits.count();
    match holdup {
        Holdup::Nagle => {
            format!("Nagle's algorithm holding bytes back for a delayed ACK, on {address}{waits}")
        }
        Holdup::AcceptQueueFull if is_unseen => {
            format!(
                "clients waiting to try again, after the full accept queue of {address} dropped {}",
                counted(times, "connection attempt")
            )
        }
        Holdup::AcceptQueueFull => {
            format!("waiting for room in the full accept queue of {address}{waits}")
        }
        Holdup::Retransmit if is_unseen => {
            format!("{} of lost packets from {address}", counted(times, "retransmit"))
        }
        Holdup::Retransmit => {
            format!("waiting for retransmits of lost packets, on {address}{waits}")
        }
        Holdup::Unknown => format!("held up by the network, on {address}"),
    }
}
