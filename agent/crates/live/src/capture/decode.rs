//! Turns ring records into events.

use std::sync::Arc;

use bytemuck::Pod;
use foldhash::HashSet;
use ktrail_common::{
    config::IDS,
    futex::Operation,
    python::CodeRecord,
    record::{self, ARGS_LIMIT, Head, PATH_LIMIT, RecordType, context, flag, irq},
};
use ktrail_trace::{
    Args, CgroupId, Cpu, Event, Kind, Loss, LossClass, Meta, Name, PathArg, Program, Quota,
    RunState, Status, Switch, Syscall, ThreadInfo, Tid, Time, WaitStart, WakeContext,
};

use super::{
    Item, Options, Purpose, RawStack, StackEvent, Target, arch, calls,
    catalog::loss_class,
    locks::{Locks, Look, Output},
    polls::Polls,
    python::Python,
    raw::Items,
    reasons::Reasons,
    resources::{self, Resources},
    run_states::{self, off_cpu},
    settings::role_of,
    sleepers::{Sleeper, Sleepers, SleepingStack},
    sockets,
    user_stack::Extras,
    waits::{call_with, may_be_in_call},
};

pub struct Decoder {
    /// The agent's id for each global id, or 0. Empty in the initial pid namespace.
    local_ids: Vec<u32>,
    pub(super) options: Options,
    pub(super) agent: Tid,
    /// Whom each CPU's last switch put on it.
    on_cpu: Vec<Option<u32>>,
    /// The live stand-in ids that have been described.
    stand_ins: HashSet<u32>,
    online_cpus: u64,
    /// False while the syscall probes are detached, or only some are attached.
    pub has_syscalls: bool,
    /// A process has been moved into the target cgroup.
    pub saw_arrival: bool,
    /// What comes before the events in the list that is being filled. Empty unless there are stacks.
    pub items: Items,
    pub locks: Locks,
    pub sleepers: Sleepers,
    pub reasons: Reasons,
    pub resources: Resources,
    pub polls: Polls,
    pub python: Python,
}

/// The start of a record, which the ring has aligned.
#[inline]
pub fn view<T: Pod>(record: &[u8]) -> &T {
    bytemuck::from_bytes(&record[..size_of::<T>()])
}

/// Whether the probes made this id up, for a reaped task whose own has been reused.
#[inline]
fn is_stand_in(global: u32) -> bool {
    global as usize >= IDS
}

/// What is lost if the record is not handed on.
pub fn class(record: &[u8]) -> LossClass {
    loss_class(view::<Head>(record).kind())
}

impl Decoder {
    pub fn new(in_namespace: bool, cpus: usize, options: Options) -> Self {
        Self {
            local_ids: vec![0; if in_namespace { IDS } else { 0 }],
            reasons: Reasons::new(&options),
            has_syscalls: !options.partial_syscalls,
            resources: Resources::new(options.raw_names),
            options,
            // SAFETY: it takes no pointer.
            online_cpus: unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as u64,
            agent: Tid(std::process::id()),
            on_cpu: vec![None; cpus],
            stand_ins: HashSet::default(),
            saw_arrival: false,
            items: Items::default(),
            locks: Locks::default(),
            sleepers: Sleepers::default(),
            polls: Polls::default(),
            python: Python::default(),
        }
    }

    #[inline]
    pub(super) fn tid(&self, global: u32) -> Tid {
        match self.local_ids.get(global as usize) {
            Some(0) if global != 0 => Tid(Tid::OUTSIDE + global),
            Some(&local) => Tid(local),
            None if is_stand_in(global) => Tid(Tid::OUTSIDE + global),
            None => Tid(global),
        }
    }

    /// Whether the agent's ids are not those in the records.
    pub fn renumbers(&self) -> bool {
        !self.local_ids.is_empty()
    }

    /// Syscalls are most of a trace. Kept apart, they need no call.
    #[inline(always)]
    pub fn decode(&mut self, cpu: Cpu, ts: Time, record: &[u8], events: &mut Vec<Event>) {
        let head: &Head = view(record);
        if !matches!(head.kind(), RecordType::SysEnter | RecordType::SysExit) {
            return self.decode_sched(cpu, ts, record, events);
        }
        if !self.has_syscalls {
            return;
        }
        let tid = self.tid(head.id);
        if head.kind() == RecordType::SysEnter {
            let (syscall, args, ticket) = calls::entry(record);
            let resource = if ticket == 0 { None } else { self.resources.get(ticket) };
            let args = Args::new(args.iter().copied());
            push(events, || Event {
                ts,
                cpu,
                tid,
                kind: Kind::SysEnter { syscall, args, resource },
            });
        } else {
            let (syscall, result, message_bytes) = calls::exit(record);
            if let Some(bytes) = message_bytes {
                events.push(Event { ts, cpu, tid, kind: Kind::MessageBytes { bytes } });
            }
            push(events, || Event { ts, cpu, tid, kind: Kind::SysExit { syscall, result } });
        }
    }

    #[inline(never)]
    fn decode_sched(&mut self, cpu: Cpu, ts: Time, record: &[u8], events: &mut Vec<Event>) {
        let (id, kind) = match view::<Head>(record).kind() {
            kind @ (RecordType::Switch | RecordType::Wait) => {
                let switch: &record::Switch = view(record);
                if is_stand_in(switch.prev | switch.next) {
                    self.describe_stand_ins(cpu, ts, switch, events);
                }
                let expected = self.on_cpu[usize::from(cpu.0)].replace(switch.next);
                if u32::from(switch.flags) & flag::TRACED != 0
                    && expected.is_some_and(|id| id != switch.prev)
                {
                    events.push(Event {
                        ts,
                        cpu,
                        tid: self.tid(switch.prev),
                        kind: Kind::Ran { ns: switch.ran_ns },
                    });
                }
                self.sleepers.remove(self.tid(switch.next));
                // A kernel may have hidden the wake-up, and the switch to the thread too.
                self.end_disk_wait(cpu, ts, switch.next, events);
                self.futex_awake(cpu, ts, switch.next, events);
                if expected != Some(switch.prev) {
                    self.sleepers.remove(self.tid(switch.prev));
                    self.end_disk_wait(cpu, ts, switch.prev, events);
                    self.futex_awake(cpu, ts, switch.prev, events);
                }
                if kind == RecordType::Wait {
                    let state = off_cpu(switch.state.into(), switch.flags.into());
                    self.wait(cpu, ts, record, state, events);
                }
                self.switch(switch)
            }
            RecordType::Waking => {
                let waking: &record::Waking = view(record);
                let (target, context) = (self.tid(waking.target), wake_context(waking));
                if waking.context == context::OWN_PACKET {
                    let (tid, kind) = (self.tid(waking.current), Kind::OwnPacket { target });
                    events.push(Event { ts, cpu, tid, kind });
                }
                if self.options.derives_futexes() {
                    self.futex_waking(cpu, ts, waking, events);
                }
                (waking.current, Kind::Waking { target, context })
            }
            RecordType::Wakeup => {
                let wakeup: &record::Wakeup = view(record);
                let new = u32::from(wakeup.flags) & flag::NEW != 0;
                let quota = quota(wakeup.flags, wakeup.throttled_ns);
                self.end_disk_wait(cpu, ts, wakeup.tid, events);
                let kind = Kind::Wakeup { queue: Cpu(wakeup.cpu), new, quota };
                push(events, || Event { ts, cpu, tid: self.tid(wakeup.tid), kind });
                // This comes second, so that the futex wait is still open when its span ends.
                return self.futex_awake(cpu, ts, wakeup.tid, events);
            }
            RecordType::Received => {
                let received = sockets::received(ts, view(record), &self.resources);
                let Some(kind) = received else { return };
                (view::<Head>(record).id, kind)
            }
            RecordType::Sent => {
                let Some(kind) = sockets::sent(ts, view(record), &self.resources) else { return };
                (view::<Head>(record).id, kind)
            }
            _ => return self.decode_rare(cpu, ts, record, events),
        };
        push(events, || Event { ts, cpu, tid: self.tid(id), kind });
    }

    /// A task that lost its id while the probe ran comes undescribed, and would pass for traced.
    #[cold]
    fn describe_stand_ins(
        &mut self,
        cpu: Cpu,
        ts: Time,
        switch: &record::Switch,
        events: &mut Vec<Event>,
    ) {
        for id in [switch.prev, switch.next] {
            if is_stand_in(id) && self.stand_ins.insert(id) {
                let tid = self.tid(id);
                let info = ThreadInfo { pid: tid, traced: false, ..ThreadInfo::default() };
                events.push(Event { ts, cpu, tid, kind: Kind::Thread(Box::new(info)) });
            }
        }
        if off_cpu(switch.state.into(), 0) == RunState::Dead {
            self.stand_ins.remove(&switch.prev);
        }
    }

    #[inline]
    fn switch(&self, switch: &record::Switch) -> (u32, Kind) {
        let flags = u32::from(switch.flags);
        let runnable = flags & flag::RUNNABLE != 0;
        let decoded = Switch {
            next: self.tid(switch.next),
            state: if runnable { RunState::Runnable } else { off_cpu(switch.state.into(), flags) },
            voluntary: flags & flag::VOLUNTARY != 0,
            prev_prio: switch.prev_prio,
            next_prio: switch.next_prio,
            prev_quota: quota(switch.flags, switch.prev_throttled_ns),
            next_throttled_ns: switch.next_throttled_ns,
        };
        (switch.prev, Kind::Switch(decoded))
    }

    #[inline(never)]
    fn decode_rare(&mut self, cpu: Cpu, ts: Time, record: &[u8], events: &mut Vec<Event>) {
        let head: &Head = view(record);
        let tid = self.tid(head.id);
        let mut push = |kind| events.push(Event { ts, cpu, tid, kind });
        match head.kind() {
            RecordType::Migrate => {
                let &record::Migrate { from, to, behind, throttled_ns, .. } = view(record);
                let behind = (behind != u32::MAX).then(|| self.tid(behind));
                push(Kind::Migrate { from: Cpu(from), to: Cpu(to), behind, throttled_ns });
            }
            RecordType::Path if !self.has_syscalls => {}
            RecordType::Path => {
                let record::Path { arg, len, bytes, .. } = view(record);
                let len = (*len as usize).saturating_sub(1);
                let path = Name::new(&bytes[..len.min(PATH_LIMIT)]);
                push(Kind::Path(PathArg { arg: *arg as u8, cut: len > PATH_LIMIT, path }));
            }
            RecordType::FileDefinition => self.resources.define_file(record),
            RecordType::SocketDefinition => self.resources.define_socket(view(record)),
            RecordType::Operand => self.resources.operand(view(record)).into_iter().for_each(push),
            RecordType::SocketAddress => {
                resources::address(view(record)).into_iter().for_each(push)
            }
            RecordType::Signal => push(resources::signal(view(record))),
            RecordType::SocketNews => {
                sockets::news(ts, view(record), &self.resources).into_iter().for_each(push)
            }
            RecordType::Blocked => self
                .reasons
                .blocked(ts, tid, view(record), &self.resources)
                .into_iter()
                .for_each(push),
            RecordType::Reclaimed | RecordType::Stolen | RecordType::Throttled => {
                self.reasons.setback(view(record)).into_iter().for_each(push)
            }
            RecordType::CgroupPath => self.reasons.define_cgroup(view(record)),
            RecordType::DiskDone => self.reasons.disks.completed(ts, view(record)),
            RecordType::Fork => {
                let child = self.tid(view::<record::Value>(record).value);
                self.locks.forked(tid, child);
                push(Kind::Fork { child });
            }
            RecordType::Exit => {
                self.locks.exited(tid);
                push(Kind::Exit { status: view::<record::Value>(record).value });
            }
            RecordType::Exec => {
                let exec: &record::Exec = view(record);
                let filename = Name::terminated(&exec.filename[..PATH_LIMIT]);
                self.locks.execed(self.tid(exec.old_tid), tid);
                push(Kind::Exec { old_tid: self.tid(exec.old_tid), filename });
                push(Kind::Program(Arc::new(program(exec))));
                push(Kind::Affinity { cpus: exec.allowed_cpus.min(self.online_cpus) as u16 });
            }
            RecordType::Rename => {
                push(Kind::Rename { comm: Name::terminated(&view::<record::Rename>(record).comm) });
            }
            RecordType::Cgroup => {
                let record::Cgroup { id, path, .. } = view(record);
                push(Kind::Cgroup {
                    id: CgroupId(*id),
                    path: Name::terminated(path),
                    container: None,
                });
            }
            RecordType::Task => self.task(cpu, ts, view(record), events),
            RecordType::Sample | RecordType::OffCpu | RecordType::WaitSite => {
                self.stack(cpu, ts, record, events)
            }
            RecordType::PythonFrame => self.python.add_frame(tid, view(record)),
            RecordType::PythonCode => {
                self.python.define(self.tid(view::<CodeRecord>(record).pid), record)
            }
            RecordType::Polled => {
                let polled: &record::Polled = view(record);
                let resource = self.resources.get(polled.ticket);
                self.polls.decode(tid, polled, resource).into_iter().for_each(push);
            }
            RecordType::FutexWait => {
                let wait: &record::FutexWait = view(record);
                self.locks.wait(
                    self.tid(wait.pid),
                    wait,
                    &mut Output { ts, cpu, tid, events, items: &mut self.items },
                );
            }
            RecordType::FutexEnd => {
                let &record::FutexEnd { result, waker, .. } = view(record);
                // After any other result, whoever woke the thread had only sent a signal.
                let waker = self.tid(if result >= 0 { waker } else { 0 });
                self.locks.end_wait(tid, result);
                events.push(Event {
                    ts,
                    cpu,
                    tid,
                    kind: Kind::FutexEnd { result: result.into(), waker },
                });
            }
            RecordType::FutexWake => {
                let &record::FutexWake { word, count, .. } = view(record);
                events.push(Event { ts, cpu, tid, kind: Kind::FutexWake { word, count } });
            }
            RecordType::Pthread => {
                let call: &record::Pthread = view(record);
                self.locks.call(
                    self.tid(call.pid),
                    call,
                    &mut Output { ts, cpu, tid, events, items: &mut self.items },
                );
            }
            // The callers have decoded these, and the ring hands on no holes.
            RecordType::SysEnter
            | RecordType::SysExit
            | RecordType::Switch
            | RecordType::Wait
            | RecordType::Waking
            | RecordType::Wakeup
            | RecordType::Received
            | RecordType::Sent
            | RecordType::Nothing => {}
        }
    }

    /// Forgets what a gap may have made untrue.
    pub fn lost(&mut self, loss: &Loss, meta: &Meta) {
        if loss.counts.beside_calls().total() > 0 {
            self.sleepers.lost(loss.until);
            self.polls.lost();
        }
        if loss.counts.breaks_states() {
            self.reasons.disks.forget();
        }
        if meta.breaks_locks(loss.counts) {
            self.locks.lost(loss.until);
        }
    }

    pub fn look(&mut self, ts: Time, look: Look, events: &mut Vec<Event>) {
        let output = &mut Output { ts, cpu: Cpu(0), tid: look.tid, events, items: &mut self.items };
        self.locks.confirm(look, output);
    }

    pub fn sleeper(&mut self, ts: Time, stack: SleepingStack, events: &mut Vec<Event>) {
        let Some((cpu, mut stack, paths)) = self.sleepers.confirm(stack) else { return };
        let tid = stack.tid;
        events.extend(paths.into_iter().map(|path| Event { ts, cpu, tid, kind: Kind::Path(path) }));
        let purpose =
            if self.options.features.stacks { Purpose::OffCpu } else { Purpose::WaitSite };
        stack.wait = self.locks.open_wait(tid).filter(|_| purpose == Purpose::WaitSite);
        self.items.push(events, Item::Stack(StackEvent { ts, cpu, purpose, stack }));
    }

    fn stack(&mut self, cpu: Cpu, ts: Time, record: &[u8], events: &mut Vec<Event>) {
        let header: &record::Stack = view(record);
        let &record::Stack { head, pid, kernel_len, registers, parts, ref kernel, .. } = header;
        let (pid, tid, kernel) =
            (self.tid(pid), self.tid(head.id), kernel[..kernel_len.max(0) as usize / 8].to_vec());
        let (memory, extras) = Extras::split(header, &record[size_of_val(header)..]);
        self.sleepers.remove(tid);
        let purpose = match head.kind() {
            RecordType::Sample => {
                let call = Syscall { abi: arch::abi(header.flags), nr: header.nr };
                Purpose::Sample((call.nr >= 0 && registers.ip != 0).then_some(call))
            }
            RecordType::OffCpu => Purpose::OffCpu,
            _ => Purpose::WaitSite,
        };
        let at_switch = purpose == Purpose::OffCpu;
        let wait = self.locks.open_wait(tid).filter(|_| purpose == Purpose::WaitSite);
        let base = parts.base;
        let python = self.python.take_chain(tid).filter(|_| header.flags & flag::PYTHON != 0);
        let stack =
            RawStack { pid, tid, at_switch, kernel, registers, wait, base, memory, extras, python };
        self.items.push(events, Item::Stack(StackEvent { ts, cpu, purpose, stack }));
    }

    pub fn task(&mut self, cpu: Cpu, ts: Time, task: &record::Task, events: &mut Vec<Event>) {
        for (global, local) in [(task.head.id, task.local_tid), (task.pid, task.local_pid)] {
            if let Some(slot) = self.local_ids.get_mut(global as usize) {
                *slot = local;
            }
        }
        if is_stand_in(task.head.id) {
            self.stand_ins.insert(task.head.id);
        }
        let has = |flag| task.flags & flag != 0;
        self.saw_arrival |= has(flag::PROCESS_MOVED)
            && has(flag::TRACED)
            && matches!(self.options.target, Target::Cgroup { .. });
        let mut push = |kind| events.push(Event { ts, cpu, tid: self.tid(task.head.id), kind });
        push(Kind::Thread(Box::new(ThreadInfo {
            pid: self.tid(task.pid),
            ppid: Tid(task.local_ppid),
            ns_tid: (task.ns_tid != 0).then_some(Tid(task.ns_tid)),
            start: Time(task.start_ns),
            cgroup: CgroupId(task.cgroup),
            comm: Name::terminated(&task.comm),
            traced: has(flag::TRACED),
            kernel: has(flag::KERNEL),
            born: has(flag::NEW),
            process_moved: has(flag::PROCESS_MOVED),
            allowed_cpus: task.allowed_cpus.min(self.online_cpus) as u16,
        })));
        let state = run_states::found(task);
        let in_call = !has(flag::KERNEL) && state.is_some_and(may_be_in_call) && task.nr >= 0;
        let syscall = Syscall { abi: arch::abi(task.flags), nr: task.nr as i32 };
        // The end of any other call would never come.
        let is_recorded = in_call && self.has_syscalls && self.options.records(syscall);
        let syscall = super::restart::original(syscall, task.restart, task.args);
        let call = in_call.then(|| call_with(syscall, task.args));
        if let Some(state) = state {
            let call = call.filter(|_| is_recorded);
            push(Kind::Status(Box::new(Status { state, cpu: Cpu(task.cpu as u16), call })));
        }
        let (pid, tid) = (self.tid(task.pid), self.tid(task.head.id));
        let (features, is_blocked) =
            (&self.options.features, matches!(state, Some(RunState::Blocked(_))));
        let resource = call.and_then(|_| self.resources.get(task.ticket));
        if is_blocked && features.waits || is_recorded && resource.is_some() {
            push(Kind::Wait(Box::new(WaitStart { call, resource, found: true })));
        }
        if !has(flag::TRACED) || has(flag::KERNEL) {
            return;
        }
        if is_blocked && (features.stacks || features.waits && self.follows(pid)) {
            let (registers, call) = (task.registers, call.filter(|_| features.waits));
            let pointer = task.pointer;
            self.sleepers
                .insert(tid, Sleeper { pid, cpu, registers, pointer, since: ts, due: ts, call });
        }
        if features.locks || features.waits && self.follows(pid) {
            let futex =
                Operation::of(role_of(syscall), |index| task.args[index]).filter(|_| in_call);
            self.locks.describe(
                pid,
                task,
                futex,
                &mut Output { ts, cpu, tid, events, items: &mut self.items },
            );
        }
    }
}

/// Builds the event where it will lie. `Vec::push` would build it aside, in case it has to grow.
#[inline(always)]
fn push(events: &mut Vec<Event>, event: impl FnOnce() -> Event) {
    events.reserve(1);
    events.spare_capacity_mut()[0].write(event());
    // SAFETY: the first spare element has just been written.
    unsafe { events.set_len(events.len() + 1) };
}

fn quota(flags: u16, throttled_ns: u64) -> Quota {
    Quota { throttled: u32::from(flags) & flag::THROTTLED != 0, throttled_ns }
}

fn wake_context(waking: &record::Waking) -> WakeContext {
    match (waking.context, waking.source) {
        (context::TASK, _) => WakeContext::Task,
        (context::SOFTIRQ | context::OWN_PACKET, vector) => WakeContext::SoftIrq(vector as u8),
        (context::HARDIRQ, irq::OTHER) => WakeContext::OtherIrq,
        (context::HARDIRQ, irq::TIMER) => WakeContext::TimerIrq,
        (context::HARDIRQ, source) => WakeContext::DeviceIrq(source - irq::FIRST_LINE),
        _ => WakeContext::Unknown,
    }
}

fn program(exec: &record::Exec) -> Program {
    let len = exec.args_len as usize;
    Program::new(
        resources::executable(&exec.exe),
        &exec.args[..len.min(ARGS_LIMIT)],
        len > ARGS_LIMIT,
    )
}

#[cfg(test)]
mod tests {
    use ktrail_trace::testing::Script;

    use super::*;

    #[test]
    fn a_stand_in_that_comes_undescribed_is_not_traced() {
        let mut decoder = Decoder::new(false, 1, Options::new(Target::System));
        let (mut switch, mut events): (record::Switch, _) =
            (bytemuck::Zeroable::zeroed(), Vec::new());
        switch.head = Head::new(0, 0, size_of_val(&switch), RecordType::Switch, 0);
        switch.next = IDS as u32 + 7;
        decoder.decode(Cpu(0), Time(1), bytemuck::bytes_of(&switch), &mut events);
        let mut tracker = ktrail_trace::Tracker::new(Script::new().meta);
        events.iter().for_each(|event| tracker.apply(event, &mut ()).unwrap());
        assert!(!tracker.thread(Tid(1_004_194_311)).unwrap().info.traced);
    }
}
