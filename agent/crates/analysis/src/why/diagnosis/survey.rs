//! A run's work by cause, in a form that outlives its trace, so that two runs can be compared.

use std::cmp::Reverse;

use foldhash::HashMap;
use ktrail_trace::{Ending, Integrity, Level, Meta, Name, Scope};

use super::{
    FindingKind, Latency, Timeline,
    blame::{Blame, Guard, Ledger},
    facts::Facts,
    functions::telling,
    parts::{Group, Part},
    phrases::{Figures, in_call, other},
    traffic::Service,
    work::Focus,
};
use crate::why::Subject;

/// This many of the busiest addresses are surveyed.
const MAX_SERVICES: usize = 8;
/// The smaller parts of a kind are added up beyond this many.
const MAX_PARTS: usize = 2000;

pub struct Survey {
    pub meta: Meta,
    pub integrity: Integrity,
    pub duration_ns: u64,
    /// The names of the traced processes, the one with the most CPU time first.
    pub programs: Vec<Name>,
    /// That of a command, or of a thread that was chosen by its id.
    pub life: Option<Life>,
    /// The busiest first.
    pub services: Vec<Served>,
    /// `why` would explain requests, even if there is a life.
    pub is_service: bool,
    /// The time of the threads that tried to go on. Empty if it has requests, or a life with an end.
    pub busy: Vec<CauseSum>,
}

pub struct Life {
    pub program: Name,
    /// None if it did not end in the trace.
    pub ending: Option<Ending>,
    /// The recording ended first.
    pub is_cut: bool,
    pub causes: Vec<CauseSum>,
    pub timeline: Timeline,
}

/// The requests to one address.
pub struct Served {
    pub identity: Identity,
    pub latency: Latency,
    pub causes: Vec<CauseSum>,
    /// How many had no answer, beyond those in progress at the end.
    pub unanswered: u64,
    /// Of the slowest request, and of a typical one.
    pub timelines: Vec<Timeline>,
}

/// What a thing is known by in another run, where its ids differ.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// Only things of one class can be the same.
    pub class: String,
    /// A file, address, lock, cgroup or program. It may be empty.
    pub name: Name,
    /// What may tell it if its name has changed, such as the program behind an address.
    pub alias: Option<Name>,
}

/// All the time that one cause took.
#[derive(Default)]
pub struct CauseSum {
    pub kind: Option<FindingKind>,
    pub identity: Identity,
    pub ns: u64,
    /// The hypervisor or ktrail itself had the CPU.
    pub is_intrusion: bool,
    /// None if it is no thing that is counted, or if the trace has only a part of the count.
    pub tallied: Option<Tallied>,
    /// What was going on, with no figures.
    pub text: String,
    /// For a lock, who held it and what that was doing.
    pub holding: Option<String>,
    /// The functions, innermost first, of that part of the time which has stacks.
    pub stacks: Vec<(Vec<Name>, u64)>,
}

#[derive(Clone, Copy)]
pub struct Tallied {
    pub count: u64,
    pub noun: &'static str,
}

impl<B: AsRef<[u8]>> Facts<'_, B> {
    pub fn survey(&self, focus: Focus, integrity: Integrity) -> Survey {
        let life = match focus {
            Focus::Life(subject) | Focus::Stretch(subject) => Some(self.surveyed_life(subject)),
            Focus::All => None,
        };
        let mut services = Vec::from_iter(&self.traffic.services);
        services.sort_by_key(|(address, service)| {
            (service.is_handshakes, Reverse(service.times.total), *address)
        });
        services.truncate(MAX_SERVICES);
        let is_command = matches!(self.tracker.meta.target, Scope::Command { .. });
        let is_whole = life.as_ref().is_some_and(|life| is_command && !life.is_cut);
        let busy = (!is_whole && services.is_empty()).then(|| self.busy().groups);
        Survey {
            meta: self.tracker.meta.clone(),
            integrity,
            duration_ns: self.duration_ns(),
            programs: self.programs(),
            is_service: !services.is_empty()
                && (life.is_none() || self.case(focus).address().is_some()),
            life,
            services: services.into_iter().map(|(at, service)| self.served(at, service)).collect(),
            busy: self.sums(&busy.unwrap_or_default()),
        }
    }

    fn programs(&self) -> Vec<Name> {
        let mut times: HashMap<Name, u64> = HashMap::default();
        for (&process, vitals) in &self.vitals.processes {
            *times.entry(self.program(process)).or_default() += vitals.cpu_ns;
        }
        let mut programs = Vec::from_iter(times.keys().cloned());
        programs.sort_by_cached_key(|program| (Reverse(times[program]), program.clone()));
        programs
    }

    fn surveyed_life(&self, subject: Subject) -> Life {
        let (ledger, timeline) = self.drawn_life(subject);
        Life {
            program: self.program(subject.thread),
            ending: self.thread(subject.thread).and_then(|it| it.wait_status).map(Ending::of),
            is_cut: self.is_cut(subject),
            causes: self.sums(&self.groups(&[&ledger], true)),
            timeline,
        }
    }

    fn served(&self, address: &Name, service: &Service) -> Served {
        let (ledgers, unseen) = self.ledgers(address, service);
        let ledgers: Vec<&Ledger> = ledgers.iter().chain([&unseen]).collect();
        let alias = service.threads.iter().min().map(|&thread| self.program(thread));
        Served {
            identity: Identity { class: "served".into(), name: address.clone(), alias },
            latency: Latency::of(service),
            causes: self.sums(&self.groups(&ledgers, false)),
            unanswered: service.stuck().unwrap_or(0),
            timelines: self.request_timelines(service),
        }
    }

    fn sums(&self, groups: &[Group]) -> Vec<CauseSum> {
        let mut sums = Vec::new();
        for Group { kind, ns, parts } in groups {
            // The words and the count of a start of processes are those of all programs together.
            let most = if *kind == Some(FindingKind::Spawn) { 1 } else { MAX_PARTS };
            let mut own = Vec::from_iter(parts.iter().take(most).map(|part| self.sum(part)));
            let rest = ns - own.iter().map(|sum| sum.ns).sum::<u64>();
            match own.first_mut().filter(|_| most == 1) {
                Some(only) => only.ns += rest,
                None if rest > 0 => {
                    let words = kind.map_or("time that is not explained", FindingKind::words);
                    let identity = Identity { class: words.into(), ..Identity::default() };
                    let text = format!("{words}, in many small parts");
                    own.push(CauseSum { kind: *kind, identity, ns: rest, text, ..<_>::default() });
                }
                None => {}
            }
            sums.append(&mut own);
        }
        sums
    }

    fn sum(&self, part: &Part) -> CauseSum {
        let Part { blame, amount, holders } = part;
        // A wait for a CPU has the stacks of whoever had that CPU.
        let is_own = !matches!(blame, Blame::CpuWait { .. } | Blame::Spawn { .. });
        let stacks = amount.stacks.ranked().into_iter().filter(|_| is_own).map(|(stack, sum)| {
            let levels = telling(&self.tracker.symbols, stack).into_iter();
            (levels.map(function_name).collect(), sum.ns)
        });
        CauseSum {
            kind: blame.kind(),
            identity: self.identity(part),
            ns: amount.ns,
            is_intrusion: matches!(blame, Blame::Steal | Blame::Tracer),
            tallied: self.tallied(part),
            text: self.part_phrase(part, Figures::Without),
            holding: holders.first().map(|holding| self.holding_phrase(holding)),
            stacks: stacks.collect(),
        }
    }

    fn identity(&self, Part { blame, amount, .. }: &Part) -> Identity {
        let thread = amount.threads.ranked().first().map(|it| it.0);
        let thread_name = thread.map(|it| self.directory.thread(it).label.comm.clone());
        let any = || Some(Name::default());
        let first_object = || self.objects(blame, amount).into_iter().next();
        let (class, name, alias) = match blame {
            // One program's running is `serial` in a run that leaves CPUs idle.
            Blame::Compute { program } | Blame::Serial { program } => {
                let is_first = thread.is_some_and(|it| self.parent(it).is_none());
                ("running".into(), Some(program.clone()), any().filter(|_| is_first))
            }
            Blame::Repeat(call) => {
                (format!("{} {:?}", call.syscall, call.error), call.object.clone(), None)
            }
            Blame::Sleep { place, function } => {
                (format!("sleep{}", in_call(*place)), function.clone().or(thread_name), any())
            }
            Blame::Parked { .. } => (self.phrase(blame, amount, Figures::Without), None, None),
            Blame::Peer { side, address } => {
                (format!("{side:?}"), address.clone(), other(amount).map(|it| it.comm))
            }
            Blame::Network { holdup, address } => {
                (format!("{holdup:?}"), Some(address.clone()), any())
            }
            Blame::CpuWait { rival } => ("cpu_wait".into(), rival.clone(), None),
            Blame::Lock(Guard::Inferred) => ("lock".into(), None, None),
            Blame::Listening | Blame::Tracer | Blame::Unknown => (format!("{blame:?}"), None, None),
            _ => {
                use FindingKind::*;
                let has_name = !matches!(blame.kind(), Some(Spawn | Deadlock | Stopped));
                let class = blame.kind().map(FindingKind::name).unwrap_or_default();
                (class.into(), has_name.then(first_object).flatten(), None)
            }
        };
        Identity { class, name: name.unwrap_or_default(), alias }
    }

    fn tallied(&self, Part { blame, amount, .. }: &Part) -> Option<Tallied> {
        use FindingKind::*;
        let has_all_calls = self.while_hooked().is_empty();
        let noun = match (blame, blame.kind()?) {
            (Blame::Sync { file }, _) if has_all_calls && self.loops.syncs(file) > 0 => "sync",
            (_, SmallIo | Retry) => Some("call").filter(|_| has_all_calls)?,
            (_, Spawn) => "process",
            (_, Compute | Serial | CpuWait | Steal | Gc | Memory | Deadlock) => return None,
            _ => "wait",
        };
        Some(Tallied { count: self.count_of(blame, amount), noun })
    }
}

/// Each Python file has a `<module>`, and may have a `<lambda>`.
fn function_name(Level { frame, object, .. }: Level) -> Name {
    if !(object.is_python() && frame.function.bytes().ends_with(b">")) {
        return frame.function;
    }
    let file = frame.file.bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    Name::new([frame.function.bytes(), b" of ", file].concat())
}
