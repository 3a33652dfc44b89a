//! The thread state machine. It accepts any sequence of events, and never guesses across a gap.
//!
//! `identity` and `exec` decide which thread an id means, `states` follows running, runnable and
//! blocked, `calls` follows syscalls, and `locks` follows futex waits.

mod calls;
mod checkpoint;
mod descriptors;
mod exec;
mod hooks;
mod identity;
mod locks;
mod pruning;
mod states;
#[cfg(test)]
mod tests;
mod totals;
mod waits;

use std::{collections::VecDeque, sync::Arc};

use foldhash::{HashMap, HashSet};

pub use self::checkpoint::Checkpoint;
pub(crate) use self::checkpoint::fields::{Field, load as load_field};
pub use self::descriptors::{Descriptor, DescriptorKind, Descriptors};
use crate::{
    CgroupId, Container, Cpu, Event, Flow, Integrity, Kind, Loss, LossCause, LossCounts, Meta,
    Name, Observer, Peer, PendingHalt, Program, RunState, Selection, Serial, Slot, Symbols, Thread,
    Tid, Time, Unreported, WakeContext, softirq_name,
};

/// A cgroup's path, and the container that it belongs to.
type Cgroup = (Name, Option<Arc<Container>>);

/// Follows every thread through a stream of events, and tells an [`Observer`] what they mean.
#[derive(Default)]
pub struct Tracker {
    /// The trace's description.
    pub meta: Meta,
    /// The time of the latest event.
    pub now: Time,
    /// Events so far, without ticks and those that introduce a window or a later part.
    pub events: u64,
    /// The loss that has been declared so far.
    pub lost: LossCounts,
    /// Syscall exits whose entry the trace does not have.
    pub orphan_exits: u64,
    /// What the kernel has hidden so far.
    pub unreported: Unreported,
    /// The input is cut or damaged.
    pub(super) is_incomplete: bool,
    pub(super) selection: Selection,
    /// The stacks that have been defined, with their names.
    pub symbols: Symbols,
    threads: Vec<Thread>,
    free: Vec<Slot>,
    by_tid: HashMap<Tid, Slot>,
    /// The latest answer from `by_tid`. Most events concern the same thread as the one before.
    recent: Option<(Tid, Slot)>,
    serials: u64,
    /// The threads that ended last. A wait's end can be recorded after that of its waker.
    departed: VecDeque<(Peer, Name)>,
    processes: HashMap<Tid, Process>,
    cgroups: HashMap<CgroupId, Cgroup>,
    irqs: HashMap<u32, Name>,
    queues: Vec<Queue>,
    /// States cannot be trusted up to this time.
    state_gap: Option<Time>,
    /// That gap may have held the last switches of threads that had begun to exit.
    unreaped_gap: bool,
    /// Threads may have ended unseen up to this time.
    exit_gap: Option<Time>,
    /// Calls cannot be paired up to this time.
    call_gap: Option<Time>,
    lock_gap: Option<Time>,
    /// When the syscall probes were attached and detached, with [`Meta::partial_syscalls`].
    hooked: Vec<(Time, Option<Time>)>,
    idle_cpu_ns: Option<u64>,
    /// By process.
    words: HashMap<Serial, locks::Words>,
    lock_ids: u64,
    /// The loss events whose gaps may not have ended.
    gaps: Vec<Event>,
    /// The loss before the part of the recording that `lost` counts.
    lost_earlier: LossCounts,
    /// It has stacks or cgroups that came as no event.
    pub(super) has_unseen_definitions: bool,
    pub(super) has_finished: bool,
    /// See [`Self::is_unfollowed`].
    pub(super) unfollowed: HashSet<Serial>,
    halt: PendingHalt,
}

#[derive(Default)]
struct Process {
    serial: Serial,
    program: Option<Arc<Program>>,
    descriptors: Descriptors,
    threads: HashSet<Slot>,
    leader_gone: bool,
    /// A leader that has lost its id to an exec, until its last switch.
    deposed: Option<Slot>,
}

/// One CPU's run queue, as far as the trace shows it.
#[derive(Default)]
struct Queue {
    /// The thread that the latest switch put on the CPU.
    current: Option<Tid>,
    waiters: Vec<Slot>,
    /// The latest switch that had too many waiters to be noted for each.
    crowded_until: Time,
}

impl Tracker {
    /// A tracker at the start of the trace that `meta` describes.
    pub fn new(meta: Meta) -> Self {
        Self { now: meta.start, meta, ..Self::default() }
    }

    /// The live thread that has this id now.
    #[inline]
    pub fn thread(&self, tid: Tid) -> Option<&Thread> {
        self.find(tid).map(|slot| &self.threads[slot.0])
    }

    /// The thread with this id, and its name, also if it has just ended.
    pub fn latest(&self, tid: Tid) -> Option<(Peer, &Name)> {
        let live = self.thread(tid).map(|thread| (thread.peer(), &thread.info.comm));
        let departed = self.departed.iter().take_while(|_| tid != Tid::IDLE);
        live.or_else(|| departed.map(|(peer, comm)| (*peer, comm)).find(|it| it.0.tid == tid))
    }

    /// The live threads, in no particular order.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.by_tid.values().map(|slot| &self.threads[slot.0])
    }

    /// What [`crate::Selected`] passes on in this replay. The tracker itself follows every thread,
    /// so an observer asks this of the threads that it looks up here.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// Which interrupt a wake-up came from, if it came from one.
    pub fn interrupt(&self, context: WakeContext) -> Option<Name> {
        Some(match context {
            WakeContext::Task | WakeContext::Unknown => return None,
            WakeContext::SoftIrq(vector) => Name::new(softirq_name(vector)),
            WakeContext::TimerIrq => Name::new("timer"),
            WakeContext::DeviceIrq(line) => match self.irqs.get(&line) {
                Some(name) if !name.is_empty() => name.clone(),
                _ => Name::new(format!("irq {line}")),
            },
            WakeContext::OtherIrq => Name::new("other"),
        })
    }

    /// How far all that has been read can be trusted.
    pub fn integrity(&self) -> Integrity {
        let declared = (!self.meta.plain_kmon).then_some(self.lost);
        let limits = self.meta.limits.iter().copied().collect();
        Integrity { complete: !self.is_incomplete, declared, unreported: self.unreported, limits }
    }

    /// The time from the start of the trace to the latest event.
    pub fn duration_ns(&self) -> u64 {
        self.now.since(self.meta.start)
    }

    /// Whether scheduler events may be missing at the present time.
    pub fn in_state_gap(&self) -> bool {
        self.state_gap.is_some_and(|until| self.now <= until)
    }

    /// Whether syscalls may be missing at the present time.
    pub fn in_call_gap(&self) -> bool {
        self.call_gap.is_some_and(|until| self.now <= until)
    }

    /// Takes in the next event, unless the observer halts in [`Observer::advance`].
    #[inline]
    pub fn apply(&mut self, event: &Event, observer: &mut impl Observer) -> Flow {
        if self.unreaped_gap && self.state_gap < Some(event.ts) {
            self.reap(observer);
        }
        observer.advance(event.ts, self)?;
        self.now = self.now.max(event.ts);
        self.events += 1;
        let mut ended = None;
        match &event.kind {
            Kind::SysEnter { syscall, args, resource } => {
                self.enter(event, *syscall, args, resource, observer)
            }
            Kind::SysExit { syscall, result } => self.leave(event, *syscall, *result, observer),
            Kind::Switch(switch) => {
                let prev = self.switch(event, switch, observer);
                ended = prev.filter(|_| switch.state == RunState::Dead);
            }
            Kind::Waking { target, context } => self.waking(event.tid, *target, *context),
            Kind::Wakeup { queue, quota, .. } => self.wakeup(event.tid, *queue, *quota, observer),
            Kind::Migrate { to, behind, throttled_ns, .. } => {
                self.migrate(event.tid, *to, *behind, *throttled_ns, observer);
            }
            Kind::Tick => self.events -= 1,
            _ => ended = self.apply_rare(event, observer),
        }
        let flow = observer.event(event, self);
        self.halt.note(flow);
        if let Some(slot) = ended {
            self.end(slot, observer);
        }
        self.halt.take()
    }

    /// Returns the thread that the event ends, if any.
    fn apply_rare(&mut self, event: &Event, observer: &mut impl Observer) -> Option<Slot> {
        match &event.kind {
            Kind::Path(path) => {
                self.add_path(event.tid, path);
                self.describe_wait(event)?
            }
            Kind::Operand(operand) => {
                self.add_operand(event.tid, operand);
                self.describe_wait(event)?
            }
            Kind::MessageBytes { bytes } => {
                let slot = self.resolve(event.tid)?;
                self.threads[slot.0].message_bytes = Some(*bytes);
            }
            Kind::OwnPacket { .. } => {
                let slot = self.resolve(event.tid)?;
                self.threads[slot.0].delivers_own_packet = true;
            }
            Kind::Wait(start) => self.wait(event, start),
            Kind::WaitReason(_) | Kind::DiskQueue(_) | Kind::Ready { .. } | Kind::Watched(_) => {
                self.describe_wait(event)?
            }
            Kind::Thread(info) => self.describe(event.tid, info, observer),
            Kind::Status(status) => {
                let slot = self.resolve(event.tid)?;
                self.found_in_state(slot, status.state, status.cpu, observer);
                self.found_in_call(slot, status, observer);
            }
            Kind::Program(program) => self.set_program(event.tid, program),
            Kind::Fork { child } => self.inherit_descriptors(event.tid, *child),
            Kind::Exec { old_tid, filename } => {
                self.renumber(*old_tid, event.tid, observer);
                self.add_exec_path(event.tid, filename);
                self.close_on_exec(event.tid);
                let process = self.thread(event.tid)?.process;
                self.words.remove(&process);
            }
            Kind::Rename { comm } => {
                let slot = self.resolve_renamed(event.tid)?;
                self.threads[slot.0].info.comm = comm.clone();
            }
            Kind::Exit { status } => {
                let slot = self.resolve(event.tid)?;
                self.threads[slot.0].exit = Some((self.now, *status));
                self.abandon_call(slot, false, observer);
                self.end_lock_wait(slot, None, None, observer);
                // With scheduler events it lives on until its last switch.
                return (!self.meta.features.sched).then_some(slot);
            }
            Kind::Cgroup { id, path, container } => {
                _ = self.cgroups.insert(*id, (path.clone(), container.clone()))
            }
            Kind::Irq { line, name } => _ = self.irqs.insert(*line, name.clone()),
            Kind::Stolen { ns } => self.stolen(event.tid, *ns, observer)?,
            Kind::Throttled { cgroup } => self.throttled(event, cgroup)?,
            Kind::SyscallProbes { attached } => self.switch_syscalls(*attached, observer),
            Kind::Affinity { cpus } => {
                let slot = self.find(event.tid)?;
                self.threads[slot.0].info.allowed_cpus = *cpus;
            }
            Kind::CpuIdle { ns } => {
                self.idle_cpu_ns = Some(ns.saturating_add(self.idle_cpu_ns.unwrap_or(0)));
            }
            Kind::Ran { ns } => self.ran(event, *ns, observer),
            Kind::Loss(loss) => {
                self.keep_gap(event);
                self.gap(loss, observer);
            }
            Kind::OffCpu { stack } => {
                let slot = self.resolve(event.tid)?;
                let thread = &mut self.threads[slot.0];
                thread.stack_change = (self.now, thread.stack.replace(*stack));
            }
            Kind::FutexWait(_)
            | Kind::FutexEnd { .. }
            | Kind::FutexWake { .. }
            | Kind::WaitSite { .. }
            | Kind::Lock { .. }
            | Kind::PthreadEnter(_)
            | Kind::PthreadExit { .. }
            | Kind::ThreadPointer { .. } => _ = self.apply_lock_event(event, observer),
            Kind::Object { .. } | Kind::Location { .. } | Kind::Stack { .. } => {
                self.symbols.define(&event.kind)
            }
            // `apply` has taken these.
            Kind::SysEnter { .. }
            | Kind::SysExit { .. }
            | Kind::Switch(_)
            | Kind::Waking { .. }
            | Kind::Wakeup { .. }
            | Kind::Migrate { .. }
            | Kind::Tick => {}
            #[allow(unreachable_patterns, reason = "a plain kind may have an arm of its own")]
            Kind::Sample { .. }
            | Kind::Received(_)
            | Kind::Sent { .. }
            | Kind::Congestion(_)
            | Kind::Closed { .. }
            | Kind::Pending(_)
            | Kind::Signal { .. }
            | plain_kind!() => {}
        }
        None
    }

    /// Any CPU's lost records may concern any thread, so a gap applies to all.
    fn gap(&mut self, loss: &Loss, observer: &mut impl Observer) {
        self.lost.add(loss.counts);
        self.is_incomplete |= loss.cause == LossCause::Damaged;
        let until = Some(loss.until.max(self.now));
        // With scheduler events a thread's last switch shows its end, even if its exit is lost.
        if loss.counts.breaks_lives() && (loss.counts.breaks_states() || !self.meta.features.sched)
        {
            for slot in self.live_slots() {
                self.threads[slot.0].alive_at = self.last_known_alive(slot);
            }
            self.exit_gap = self.exit_gap.max(until);
        }
        if loss.counts.breaks_states() {
            if !self.in_state_gap() {
                self.forget_states(observer);
            }
            self.state_gap = self.state_gap.max(until);
            self.unreaped_gap = true;
        }
        if self.meta.breaks_locks(loss.counts) {
            if !self.in_lock_gap() {
                self.live_slots()
                    .into_iter()
                    .for_each(|slot| self.end_lock_wait(slot, None, None, observer));
            }
            self.lock_gap = self.lock_gap.max(until);
        }
        // Calls and descriptors go last, since they name the waits that have just been ended.
        if loss.counts.breaks_calls() || loss.counts.breaks_lives() {
            self.forget_descriptors();
        }
        if loss.counts.breaks_calls() {
            if !self.in_call_gap() {
                self.break_calls();
            }
            self.call_gap = self.call_gap.max(until);
        }
    }

    fn reap(&mut self, observer: &mut impl Observer) {
        self.unreaped_gap = false;
        for slot in self.live_slots() {
            if self.threads[slot.0].exit.is_some() {
                self.end(slot, observer);
            }
        }
    }

    /// Ends every thread that is still alive, at the time of the last event or where a gap hides it.
    pub fn finish(&mut self, observer: &mut impl Observer) -> Flow {
        self.has_finished = true;
        let flow = observer.input_ended(&self.integrity(), self);
        self.halt.note(flow);
        for slot in self.live_slots() {
            if self.last_known_alive(slot) < self.now {
                self.end(slot, observer);
            }
        }
        let slots = self.live_slots();
        // Waits are settled first, while the threads that they are behind can still be named.
        for &slot in &slots {
            self.close_span(slot, observer);
            self.end_lock_wait(slot, None, None, observer);
            self.abandon_call(slot, true, observer);
        }
        for slot in slots {
            self.end(slot, observer);
        }
        self.halt.take()
    }

    /// In order of first appearance.
    fn live_slots(&self) -> Vec<Slot> {
        let mut slots: Vec<_> = self.by_tid.values().copied().collect();
        slots.sort_unstable_by_key(|slot| self.threads[slot.0].serial);
        slots
    }

    fn queue(&mut self, cpu: Cpu) -> &mut Queue {
        let index = usize::from(cpu.0);
        if index >= self.queues.len() {
            self.queues.resize_with(index + 1, Queue::default);
        }
        &mut self.queues[index]
    }
}
