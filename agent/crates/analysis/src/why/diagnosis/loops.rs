//! The syscalls that a thread repeats to little purpose: tiny reads and writes, and calls that fail
//! and are tried again. Only a trace with syscalls shows them.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{
    Activity, Bytes, Call, Errno, Event, Flow, Interrupt, Kind, Name, Observer, Outcome, PerThread,
    Resource, ResourceKind, Serial, Slot, Span, Syscall, Thread, Time, Tracker, Traits, errno,
};

use super::waits::is_durability;
use crate::tally::Tally;

/// A read or write of at most this many bytes costs about the same as an empty one.
const TINY_BYTES: u64 = 512;
/// A loop is worth naming from this many calls on.
const MIN_LOOP_CALLS: u64 = 1000;
/// With fewer calls than this on one object, there is no loop at all.
const MIN_SHORT_LOOP_CALLS: u64 = 16;
/// The time before a call counts as the call's own overhead, up to this many times its length.
const OVERHEAD: u64 = 3;
/// A sleep belongs to a failure if at most this many calls lie between them.
const NEAR_CALLS: u32 = 32;
/// A call is being retried if it has failed this often in one thread.
const MIN_FAILURES: u64 = 3;
/// Bounds the loops of a process, and the failures of a thread.
const MAX_KEYS: usize = 256;
/// Bounds [`Loops::empty_handed`].
const MAX_EMPTY_HANDED: usize = 1 << 14;

const WOULD_BLOCK: Errno = Errno(errno::EAGAIN as u16);

/// What a call works on. A resource gets its label only if a finding names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Target {
    Resource(Arc<Resource>),
    Named(Option<Name>),
    /// All those whose loops are too short to name one by one.
    Many,
}

impl Target {
    fn of(thread: &Thread, call: &Call) -> Self {
        // Any other call may be tried again on a new descriptor, as `connect` is.
        match call.resource.as_ref().filter(|_| call.syscall.has(Traits::READS | Traits::WRITES)) {
            Some(resource) => Self::Resource(resource.clone()),
            None => Self::Named(thread.call_object()),
        }
    }

    fn label(&self) -> Option<Name> {
        match self {
            Self::Resource(resource) => Some(resource.label()),
            Self::Named(name) => name.clone(),
            Self::Many => Some(Name::new("many files or sockets")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    syscall: Syscall,
    target: Target,
    error: Option<Errno>,
}

/// One call that is made again and again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Repeated {
    pub syscall: Syscall,
    pub object: Option<Name>,
    /// None if it succeeds, and moves a few bytes.
    pub error: Option<Errno>,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub calls: u64,
    pub bytes: u64,
    /// On a CPU, for a loop; asleep between the tries, for a retry.
    ns: u64,
}

#[derive(Default)]
struct Caller {
    /// The time that it has spent off its CPU. Less that, a time is on its own CPU clock.
    off_cpu_ns: u64,
    /// On that clock, when its last call ended and when the present one began.
    ended: u64,
    began: u64,
    /// Its latest transfer or failure.
    previous: Option<Key>,
    failures: HashMap<Key, Counts>,
    /// The latest failure that had happened before, and how many calls have followed it.
    retrying: Option<(Key, u32)>,
    /// Its time in sleeps and in waits for children that follow no failure.
    paused_ns: u64,
    /// The same for its waits for events that have timed out.
    timed_out_ns: u64,
    /// Its present call has waited for data to be durable, as a write with `O_SYNC` does.
    has_synced: bool,
}

#[derive(Default)]
struct Process {
    /// While syscalls were recorded.
    cpu_ns: u64,
    loops: HashMap<Key, Counts>,
}

#[derive(Default)]
pub struct Loops {
    /// When syscalls were recorded, and none was lost. The last stretch may have no end.
    hooked: Vec<(Time, Time)>,
    has_seen_event: bool,
    live: PerThread<Caller>,
    processes: HashMap<Serial, Process>,
    /// The threads that have had EAGAIN from a call since it last succeeded, in any thread.
    empty_handed: HashMap<Key, Vec<Slot>>,
    /// The threads whose sleeps mostly lie between the tries of one call.
    retriers: HashMap<Serial, Repeated>,
    /// The calls of every loop and retry that is worth naming.
    counts: HashMap<Repeated, Counts>,
    /// The calls that made data durable, by file.
    syncs: Tally<Option<Name>, 4096>,
}

impl Counts {
    fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.ns = self.ns.saturating_add(other.ns);
    }
}

impl Key {
    /// Whether it is a read, a write or an accept that had nothing to do.
    fn is_empty_handed(&self) -> bool {
        self.error == Some(WOULD_BLOCK)
            && self.syscall.has(Traits::READS | Traits::WRITES | Traits::NETWORK)
    }

    fn repeated(&self) -> Repeated {
        Repeated { syscall: self.syscall, object: self.target.label(), error: self.error }
    }
}

/// Whether the error says "not now". The others answer a question, as `ENOTTY` does.
fn is_worth_retrying(call: Syscall, Errno(error): Errno) -> bool {
    use errno::*;
    let is_answer = matches!(
        error.into(),
        EINTR | ENOTTY | ESPIPE | EINVAL | EINPROGRESS | ENOSYS | EBADF | ENODATA
    );
    !is_answer && !call.has(Traits::PROCESS | Traits::SIGNAL | Traits::FUTEX | Traits::SLEEPS)
}

/// Takes out the keys with fewer than `least` calls. The loops among them are kept as one.
fn fold_short(table: &mut HashMap<Key, Counts>, least: u64) {
    let short = table.extract_if(|key, counts| counts.calls < least && key.target != Target::Many);
    for (key, counts) in Vec::from_iter(short.filter(|it| it.1.calls >= MIN_SHORT_LOOP_CALLS)) {
        table.entry(Key { target: Target::Many, ..key }).or_default().add(&counts);
    }
}

/// The entry for `key`. A full table first loses the rarer half of its keys.
fn entry<'a>(table: &'a mut HashMap<Key, Counts>, key: &Key) -> Option<&'a mut Counts> {
    if !table.contains_key(key) {
        if table.len() >= MAX_KEYS {
            let mut calls = Vec::from_iter(table.values().map(|counts| counts.calls));
            let median = *calls.select_nth_unstable(MAX_KEYS / 2).1;
            fold_short(table, median + 1);
        }
        table.insert(key.clone(), Counts::default());
    }
    table.get_mut(key)
}

impl Loops {
    /// How much of that time had its syscalls recorded.
    fn hooked_ns(&self, from: Time, to: Time) -> u64 {
        let overlapping = self.hooked.iter().rev().take_while(|&&(_, off)| off > from);
        overlapping.map(|&(on, off)| off.min(to).since(on.max(from))).sum()
    }

    /// Call this once the trace has ended.
    pub fn finish(&mut self) {
        for process in self.processes.values_mut() {
            fold_short(&mut process.loops, MIN_LOOP_CALLS);
            process.loops.retain(|_, counts| counts.calls >= MIN_LOOP_CALLS);
            for (key, counts) in &process.loops {
                self.counts.entry(key.repeated()).or_default().add(counts);
            }
        }
    }

    /// A process's loops, each with its share of the process's time on a CPU.
    pub fn of_process(&self, process: Serial) -> Vec<(Repeated, f64)> {
        let Some(Process { cpu_ns, loops }) = self.processes.get(&process) else {
            return Vec::new();
        };
        let whole =
            loops.values().map(|counts| counts.ns).fold(0, u64::saturating_add).max(*cpu_ns).max(1);
        loops
            .iter()
            .map(|(key, counts)| (key.repeated(), counts.ns as f64 / whole as f64))
            .collect()
    }

    /// The call that a thread sleeps between the tries of.
    pub fn retried_by(&self, thread: Serial) -> Option<&Repeated> {
        self.retriers.get(&thread)
    }

    pub fn counts(&self, call: &Repeated) -> Counts {
        self.counts.get(call).copied().unwrap_or_default()
    }

    /// How often `file` was synced.
    pub fn syncs(&self, file: &Option<Name>) -> u64 {
        self.syncs.get(file).count
    }
}

impl Observer for Loops {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let open = self.hooked.last_mut().filter(|last| last.1 == Time::MAX);
        let is_first = !std::mem::replace(&mut self.has_seen_event, true);
        match (open, tracker.records_syscalls() && !tracker.in_call_gap()) {
            (Some(open), false) => open.1 = tracker.now,
            (None, true) => {
                let was_so = is_first && !matches!(event.kind, Kind::SyscallProbes { .. });
                self.hooked.push((if was_so { Time(0) } else { tracker.now }, Time::MAX));
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let ns @ 1.. = self.hooked_ns(span.from, span.to) else { return Ok(()) };
        if span.activity == Activity::Running {
            let cpu_ns = &mut self.processes.entry(thread.process).or_default().cpu_ns;
            *cpu_ns = cpu_ns.saturating_add(ns);
            return Ok(());
        }
        let caller = self.live.entry(thread);
        caller.off_cpu_ns += span.ns();
        let reason = thread.waiting.as_ref().and_then(|waiting| waiting.reason.as_ref());
        caller.has_synced |= reason.is_some_and(|why| is_durability(why.reason));
        if let (Activity::Blocked(_, waker), Some(call)) = (span.activity, thread.original_call())
            && (call.syscall.has(Traits::SLEEPS | Traits::PROCESS)
                || waker.is_some_and(|it| Interrupt::of(it.context, |_| None) == Interrupt::Timer))
        {
            // After EAGAIN, a wait for events is how it is meant to be done.
            let is_event_wait = call.syscall.has(Traits::EPOLLS | Traits::FUTEX);
            let retrying = caller.retrying.as_ref().filter(|(key, calls)| {
                *calls <= NEAR_CALLS && !(is_event_wait && key.is_empty_handed())
            });
            match retrying.and_then(|(key, _)| caller.failures.get_mut(key)) {
                Some(counts) => counts.ns += ns,
                None if call.syscall.has(Traits::SLEEPS | Traits::PROCESS) => {
                    caller.paused_ns += ns
                }
                None if is_event_wait => caller.timed_out_ns += ns,
                None => {}
            }
        }
        Ok(())
    }

    #[inline]
    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        let caller = self.live.entry(thread);
        caller.began = call.since.0.saturating_sub(caller.off_cpu_ns);
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        let caller = self.live.entry(thread);
        let ended = outcome.at.0.saturating_sub(caller.off_cpu_ns);
        let inside = ended.saturating_sub(caller.began);
        let before = caller.began.saturating_sub(std::mem::replace(&mut caller.ended, ended));
        caller.retrying.iter_mut().for_each(|(_, calls)| *calls = calls.saturating_add(1));
        if std::mem::take(&mut caller.has_synced) || call.syscall.has(Traits::SYNCS) {
            self.syncs.add(thread.call_object(), 1);
        }
        let error = outcome.error(call).filter(|&error| is_worth_retrying(call.syscall, error));
        let bytes = outcome.bytes(call).and_then(Bytes::exact);
        let is_accept =
            call.syscall.has(Traits::MAKES_SOCKET) && call.syscall.has(Traits::AWAITS_WORK);
        if error.is_none() && bytes.is_none() && !is_accept || outcome.elapsed.exact().is_none() {
            return Ok(());
        }
        let key = Key { syscall: call.syscall, target: Target::of(thread, call), error };
        let is_again = caller.previous.replace(key.clone()).as_ref() == Some(&key);
        let kind = call.resource.as_ref().map(|resource| resource.kind);
        let is_repeated = if error.is_some() {
            let Some(counts) = entry(&mut caller.failures, &key) else { return Ok(()) };
            counts.calls += 1;
            if counts.calls > 1 {
                caller.retrying = Some((key.clone(), 0));
            } else if key.is_empty_handed() {
                if self.empty_handed.len() >= MAX_EMPTY_HANDED {
                    self.empty_handed.clear();
                }
                let threads = self.empty_handed.entry(key.clone()).or_default();
                threads.extend(Some(thread.slot).filter(|slot| !threads.contains(slot)));
            }
            if key.is_empty_handed() { is_again } else { counts.calls > 1 }
        } else {
            // An event loop reads until it gets EAGAIN. That is no retry, since reads succeed too.
            // In a pool, they may do so in another thread.
            if !(caller.failures.is_empty() && self.empty_handed.is_empty()) {
                let failure = Key { error: Some(WOULD_BLOCK), ..key.clone() };
                let others = self.empty_handed.remove(&failure).unwrap_or_default();
                for slot in others.into_iter().chain([thread.slot]) {
                    self.live.slot(slot).as_mut().map(|it| it.failures.remove(&failure));
                }
            }
            // One small message for each turn is what a protocol asks for, and an eventfd takes no more.
            let is_message =
                kind.map_or(call.syscall.has(Traits::NETWORK), ResourceKind::is_socket);
            bytes.is_some_and(|bytes| bytes <= TINY_BYTES)
                && (is_again || !is_message)
                && kind != Some(ResourceKind::Anonymous)
        };
        let loops = &mut self.processes.entry(thread.process).or_default().loops;
        if is_repeated && let Some(counts) = entry(loops, &key) {
            // A failure counts from its second time on, and then brings the first with it.
            let calls = if error.is_some() && counts.calls == 0 { 2 } else { 1 };
            let ns = inside.saturating_add(before.min(inside.saturating_mul(OVERHEAD)));
            counts.add(&Counts { calls, bytes: bytes.unwrap_or(0), ns });
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        let Some(Caller { failures, paused_ns, timed_out_ns, .. }) = self.live.take(thread) else {
            return Ok(());
        };
        let retried = failures.iter().filter(|(_, counts)| counts.calls >= MIN_FAILURES);
        if let Some((key, counts)) = retried.max_by_key(|&(key, counts)| (counts.ns, key))
            && counts.ns > paused_ns + if key.is_empty_handed() { timed_out_ns } else { 0 }
        {
            if counts.calls < MIN_LOOP_CALLS {
                self.counts.entry(key.repeated()).or_default().calls += counts.calls;
            }
            self.retriers.insert(thread.serial, key.repeated());
        }
        Ok(())
    }
}
