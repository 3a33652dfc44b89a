//! Turns the records that describe waits into events.

use ktrail_common::{
    config::Config,
    futex::Operation,
    record::{self, FUTEX_RELEASE, LongWait, context},
};
use ktrail_trace::{
    Args, Cpu, Event, Kind, MILLISECOND, RunState, SECOND, Sleep, Syscall, Tid, Time, WaitStart,
};

use super::{
    Options, Target, arch,
    decode::{Decoder, view},
    locks::{Output, RawWait, WakeCause},
    restart,
    settings::role_of,
    sleepers::Sleeper,
};

impl Options {
    /// Whether futex waits are followed from the scheduler's records.
    pub(super) fn derives_futexes(&self) -> bool {
        self.features.waits && !self.features.locks
    }

    /// Each place where a thread waits gives one stack in this time, and so does a wait that is
    /// longer. A whole system has too many threads to unwind them as often as a chosen few.
    fn wait_site_interval(&self) -> u64 {
        if matches!(self.target, Target::System) { SECOND } else { 10 * MILLISECOND }
    }

    pub(super) fn configure_waits(&self, config: &mut Config) {
        config.wait_site_interval = self.wait_site_interval();
        // A daemon pays for these stacks all day, and every new process has some that are due.
        if matches!(self.target, Target::System) && self.derives_futexes() {
            config.wait_stack_interval *= 10;
        }
        config.futexes_from_sched = self.derives_futexes().into();
    }
}

/// The call with as many of `args` as it takes.
pub fn call_with(syscall: Syscall, args: [u64; 6]) -> (Syscall, Args) {
    (syscall, Args::new(args.into_iter().take(syscall.signature().args.len())))
}

/// A debugger's stop at the entry of a call has that call's registers, but the call has not begun.
pub fn may_be_in_call(state: RunState) -> bool {
    matches!(state, RunState::Blocked(sleep) if sleep != Sleep::Stopped)
}

impl Decoder {
    /// Whether the stacks and locks of a process's waits are to be followed. The agent's own are not.
    pub(super) fn follows(&self, pid: Tid) -> bool {
        self.options.trace_self || pid != self.agent
    }

    /// Makes the events that precede the switch in a [`record::Wait`].
    pub(super) fn wait(
        &mut self,
        cpu: Cpu,
        ts: Time,
        record: &[u8],
        state: RunState,
        events: &mut Vec<Event>,
    ) {
        let &record::Wait { ref switch, pid, nr, args, ticket, registers, pointer } = view(record);
        let long = (record.len() == size_of::<LongWait>()).then(|| view::<LongWait>(record));
        let (pid, tid) = (self.tid(pid), self.tid(switch.prev));
        let syscall = (nr >= 0 && may_be_in_call(state)).then(|| {
            let syscall = Syscall { abi: arch::abi(switch.flags.into()), nr };
            long.map_or(syscall, |long| restart::original(syscall, long.restart, args))
        });
        let start = WaitStart {
            call: syscall.map(|syscall| call_with(syscall, args)),
            resource: syscall.and_then(|_| self.resources.get(ticket)),
            found: false,
        };
        events.push(Event { ts, cpu, tid, kind: Kind::Wait(Box::new(start)) });
        if registers.ip == 0 || !self.follows(pid) {
            return;
        }
        // In any other state the call waits for its word's page, and not for the word.
        if let (Some(long), Some(syscall), RunState::Blocked(Sleep::Interruptible)) =
            (long, syscall, state)
            && self.options.derives_futexes()
            && let Some(Operation::Wait(wait)) = Operation::of(role_of(syscall), |at| args[at])
        {
            let output = &mut Output { ts, cpu, tid, events, items: &mut self.items };
            let raw = RawWait::new(args[0], wait, long.memory);
            self.locks.begin(pid, raw, (registers, pointer), false, output);
        }
        if !self.options.features.stacks {
            let due = ts.plus(self.options.wait_site_interval());
            self.sleepers
                .insert(tid, Sleeper { pid, cpu, registers, pointer, since: ts, due, call: None });
        }
    }

    /// Notes what is waking a thread, in case that is in a futex wait.
    pub(super) fn futex_waking(
        &mut self,
        cpu: Cpu,
        ts: Time,
        waking: &record::Waking,
        events: &mut Vec<Event>,
    ) {
        let (tid, target) = (self.tid(waking.current), self.tid(waking.target));
        let cause = match (waking.context, waking.source) {
            (context::TASK | context::UNKNOWN, FUTEX_RELEASE) => WakeCause::Release(tid),
            (context::TASK, _) => WakeCause::Signal,
            _ => WakeCause::Interrupt,
        };
        let output = &mut Output { ts, cpu, tid, events, items: &mut self.items };
        self.locks.waking(target, cause, output);
    }

    /// Ends the thread's futex wait, if it has one that only the scheduler's records can end.
    #[inline]
    pub(super) fn futex_awake(&mut self, cpu: Cpu, ts: Time, id: u32, events: &mut Vec<Event>) {
        if self.options.derives_futexes() && id != 0 {
            let tid = self.tid(id);
            self.locks.awake(&mut Output { ts, cpu, tid, events, items: &mut self.items });
        }
    }
}
