//! What a diagnosis needs to know of each thread and process, beyond its spans.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{
    Activity, Event, Flow, Kind, Loss, Name, Observer, PerThread, Resource, Selection, Serial,
    SocketRole, Span, StackId, Syscall, Thread, Tid, Time, Tracker, Traits,
};

use crate::tally::Sum;

/// A thread that computes for longer than this between two children is doing other work.
const MAX_BETWEEN_FORKS_NS: u64 = 20 * ktrail_trace::MILLISECOND;
/// With more samples than this, every second one is dropped.
const MAX_SAMPLES: usize = 1 << 20;
/// With more stretches of reclaim than this in one thread, neighbours are joined.
const MAX_RECLAIMS: usize = 1 << 14;
/// This many of a thread's stacks are enough to tell its runtime.
const MAX_TELLING_STACKS: usize = 4;

#[derive(Clone, Copy)]
pub struct Sample {
    pub at: Time,
    pub stack: StackId,
    pub call: Option<Syscall>,
}

/// A stretch that a thread spent freeing memory.
pub struct Reclaim {
    pub from: Time,
    pub to: Time,
    pub cgroup: Name,
}

#[derive(Default)]
pub struct ThreadVitals {
    pub cpu_ns: u64,
    pub runnable_ns: u64,
    /// 0 if unknown.
    pub allowed_cpus: u16,
    pub is_kernel: bool,
    pub ppid: Tid,
    /// It was created during the trace.
    pub is_born: bool,
    /// Some if it has exited.
    pub wait_status: Option<u32>,
    /// The processes that it started soon after another, with its time on a CPU in between.
    pub quick_forks: Sum,
    /// In order of time, as are the reclaims.
    pub samples: Vec<Sample>,
    pub reclaims: Vec<Reclaim>,
    stacks: Vec<StackId>,
    /// Its time on a CPU when it last started a process.
    cpu_at_fork: Option<u64>,
    has_execed: bool,
    listens: bool,
    was_asked: bool,
}

#[derive(Default)]
pub struct ProcessVitals {
    pub cpu_ns: u64,
    pub has_execed: bool,
    /// It has waited for connections.
    pub listens: bool,
    /// A client has woken it.
    pub was_asked: bool,
    /// A few of its stacks.
    pub stacks: Vec<StackId>,
}

/// Gaps, which may overlap.
#[derive(Default)]
pub struct Gaps {
    /// How much of the selected time they cover.
    pub ns: u64,
    end: Time,
}

impl Gaps {
    fn add(&mut self, loss: &Loss, tracker: &Tracker) {
        let Selection { from, to, .. } = *tracker.selection();
        self.ns += loss.until.min(to).since(self.end.max(tracker.now).max(from));
        self.end = self.end.max(loss.until);
    }
}

#[derive(Default)]
pub struct Vitals {
    pub threads: HashMap<Serial, ThreadVitals>,
    /// Only those that are traced.
    pub processes: HashMap<Serial, ProcessVitals>,
    /// Lost stacks make none.
    pub gaps: Gaps,
    /// Those in which more than syscalls is missing.
    pub gaps_beside_calls: Gaps,
    /// Added up over the machine's CPUs, if the trace has that.
    pub idle_cpu_ns: Option<u64>,
    live: PerThread<ThreadVitals>,
    kept_samples: usize,
    seen_samples: u64,
    /// One sample in two to this power is kept.
    thinning: u32,
}

impl ThreadVitals {
    /// It has been on its CPU for `running_ns`, which no span has counted yet.
    fn note_fork(&mut self, running_ns: u64) {
        let now = self.cpu_ns.saturating_add(running_ns);
        let between = self.cpu_at_fork.replace(now).map(|then| now.saturating_sub(then));
        if let Some(ns @ ..MAX_BETWEEN_FORKS_NS) = between {
            self.quick_forks.add(Sum { ns, count: 1 });
        }
    }

    fn note_stack(&mut self, stack: StackId) {
        if self.stacks.len() < MAX_TELLING_STACKS && !self.stacks.contains(&stack) {
            self.stacks.push(stack);
        }
    }

    /// The samples that stand for the time from `from` to `to`: those in it, or else the nearest.
    pub fn samples_for(&self, from: Time, to: Time) -> &[Sample] {
        let first = self.samples.partition_point(|sample| sample.at < from);
        let end = self.samples.partition_point(|sample| sample.at < to);
        if first < end {
            return &self.samples[first..end];
        }
        let around = &self.samples[first.saturating_sub(1)..self.samples.len().min(first + 1)];
        let distance = |sample: &&Sample| from.since(sample.at).max(sample.at.since(to));
        around.iter().min_by_key(distance).map_or(&[], std::slice::from_ref)
    }

    /// How much of that time went to reclaim, and for which cgroup.
    pub fn reclaim_in(&self, from: Time, to: Time) -> Option<(u64, &Name)> {
        let later = &self.reclaims[self.reclaims.partition_point(|it| it.to <= from)..];
        let inside = later.iter().take_while(|it| it.from < to);
        let ns =
            inside.map(|it| it.to.min(to).since(it.from.max(from))).fold(0, u64::saturating_add);
        Some((ns.min(to.since(from)), &later.first().filter(|_| ns > 0)?.cgroup))
    }

    /// The cgroup for whose limit it last freed memory, and so the likely reason why it swaps.
    pub fn limiting_cgroup(&self) -> Option<Name> {
        Some(self.reclaims.last()?.cgroup.clone()).filter(|cgroup| !cgroup.is_empty())
    }

    fn add_reclaim(&mut self, reclaim: Reclaim) {
        if self.reclaims.len() >= MAX_RECLAIMS {
            // A joined stretch has the length of both, and the end of the later.
            let mut pairs = std::mem::take(&mut self.reclaims).into_iter();
            while let Some((first, mut second)) = pairs.next().zip(pairs.next()) {
                second.from = Time(second.from.0.saturating_sub(first.to.since(first.from)));
                self.reclaims.push(second);
            }
        }
        self.reclaims.push(reclaim);
    }
}

impl Vitals {
    fn add_sample(&mut self, thread: &Thread, sample: Sample) {
        self.seen_samples += 1;
        // A hash keeps the thinning out of step with the order in which CPUs are sampled.
        if (self.seen_samples.wrapping_mul(0x9e37_79b9_7f4a_7c15)).leading_zeros() < self.thinning {
            return;
        }
        let vitals = self.live.entry(thread);
        vitals.note_stack(sample.stack);
        vitals.samples.push(sample);
        self.kept_samples += 1;
        if self.kept_samples >= MAX_SAMPLES {
            (self.kept_samples, self.thinning) = (self.kept_samples / 2, self.thinning + 1);
            for vitals in self.live.values_mut().chain(self.threads.values_mut()) {
                vitals.samples = vitals.samples.iter().copied().step_by(2).collect();
            }
        }
    }
}

fn waits_for_connections(thread: &Thread) -> bool {
    let watched = thread.waiting.as_ref().and_then(|waiting| waiting.watched.as_ref());
    let mut resources = watched.into_iter().flat_map(|it| &it.resources).chain(thread.resource());
    resources.any(|resource| resource.role == SocketRole::Listener)
        || thread.call().is_some_and(|call| {
            call.syscall.has(Traits::MAKES_SOCKET) && call.syscall.has(Traits::AWAITS_WORK)
        })
}

impl Observer for Vitals {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let thread = || tracker.thread(event.tid);
        match &event.kind {
            &Kind::Sample { stack, call } if let Some(thread) = thread() => {
                let call = call.or_else(|| Some(thread.call()?.syscall));
                self.add_sample(thread, Sample { at: tracker.now, stack, call });
            }
            Kind::Reclaimed { ns, cgroup } if let Some(thread) = thread() => {
                let (from, to) = (Time(tracker.now.0.saturating_sub(*ns)), tracker.now);
                self.live.entry(thread).add_reclaim(Reclaim { from, to, cgroup: cgroup.clone() });
            }
            Kind::Fork { child } if let Some(thread) = thread() => {
                let Some(child) = tracker.thread(*child) else { return Ok(()) };
                if child.process != thread.process {
                    self.live.entry(thread).note_fork(tracker.now.since(thread.since));
                }
                self.live.entry(child).is_born = true;
            }
            &Kind::Exit { status } if let Some(thread) = thread() => {
                self.live.entry(thread).wait_status = Some(status);
            }
            Kind::CpuIdle { ns } => {
                self.idle_cpu_ns = Some(self.idle_cpu_ns.unwrap_or(0).saturating_add(*ns))
            }
            Kind::Exec { .. } if let Some(thread) = thread() => {
                self.live.entry(thread).has_execed = true;
            }
            Kind::Loss(loss) if loss.counts.total() > loss.counts.stack => {
                self.gaps.add(loss, tracker);
                if loss.counts.beside_calls().total() > loss.counts.stack {
                    self.gaps_beside_calls.add(loss, tracker);
                }
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let vitals = self.live.entry(thread);
        match span.activity {
            _ if span.is_cpu_time() => vitals.cpu_ns += span.ns(),
            Activity::Runnable(_) => vitals.runnable_ns += span.ns(),
            Activity::Blocked(_, waker) => {
                let is_from_client = |it: &Arc<Resource>| {
                    matches!(it.role, SocketRole::Server | SocketRole::Listener)
                };
                vitals.was_asked |=
                    waker.is_some() && thread.resource().is_some_and(is_from_client);
                vitals.listens = vitals.listens || waits_for_connections(thread);
                thread.stack.into_iter().for_each(|stack| vitals.note_stack(stack));
            }
            Activity::Running | Activity::Unknown => {}
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        let mut vitals = self.live.take(thread).unwrap_or_default();
        vitals.is_kernel = thread.info.kernel;
        (vitals.allowed_cpus, vitals.ppid) = (thread.info.allowed_cpus, thread.info.ppid);
        if thread.info.traced {
            let process = self.processes.entry(thread.process).or_default();
            process.cpu_ns = process.cpu_ns.saturating_add(vitals.cpu_ns);
            process.has_execed |= vitals.has_execed;
            process.listens |= vitals.listens;
            process.was_asked |= vitals.was_asked;
            if process.stacks.len() < MAX_TELLING_STACKS * 8 {
                process.stacks.append(&mut vitals.stacks);
            }
        }
        self.threads.insert(thread.serial, vitals);
        Ok(())
    }
}
