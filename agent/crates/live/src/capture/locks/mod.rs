//! Turns the records of futex and pthread calls into events, and looks at waits that last.

mod batch;
mod calls;
mod futex;
mod joins;
mod pieces;
mod private;
pub mod sites;
mod sleeps;
pub mod uprobes;

use foldhash::{HashMap, HashSet};
use ktrail_common::{
    futex::{Operation, Wait},
    record,
};

pub use batch::Batches;
pub use futex::{Look, RawWait};
use pieces::Pieces;
pub use private::PrivateFile;
pub use sleeps::WakeCause;

use ktrail_trace::{Cpu, Event, Kind, Lock, LockKind, MILLISECOND, SECOND, Tid, Time};

use super::{Item, LockEvent, Purpose, RawStack, StackEvent, raw::Items};

/// A wait is looked at once it has lasted this long.
const LONG_WAIT: u64 = 50 * MILLISECOND;
/// At most 8 MB.
const STACKS_IN_A_LOOK: usize = 256;

#[derive(Default)]
struct Thread {
    pid: Tid,
    /// Its id in its own pid namespace, once it has been described.
    own_id: Option<Tid>,
    pointer: u64,
    wait: Option<OpenWait>,
    /// The latest wait with its error, unless it succeeded.
    failed: Option<(OpenWait, i32)>,
    calls: calls::Open,
    /// Of the wake-up that has begun and has yet to put it on a run queue.
    wake_cause: Option<WakeCause>,
}

#[derive(Clone, Copy)]
struct OpenWait {
    pid: Tid,
    cpu: Cpu,
    raw: RawWait,
    registers: record::Registers,
    /// The thread's `pthread_t`.
    pointer: u64,
    /// Tells it from the thread's next wait.
    since: Time,
    due: Time,
    looked_at: bool,
    /// The kernel refused to let it wait for this mutex, and it sleeps on its stack instead.
    is_parked: bool,
}

/// Where the events of one record go.
pub struct Output<'a> {
    pub ts: Time,
    pub cpu: Cpu,
    pub tid: Tid,
    pub events: &'a mut Vec<Event>,
    pub items: &'a mut Items,
}

impl Output<'_> {
    fn push(&mut self, kind: Kind) {
        self.events.push(Event { ts: self.ts, cpu: self.cpu, tid: self.tid, kind });
    }
}

#[derive(Default)]
pub struct Locks {
    threads: HashMap<Tid, Thread>,
    descriptors: joins::Descriptors,
    /// The words whose names have been asked for since `asked_since`. Each is named again every
    /// second, for readers that start in the middle of a trace.
    asked: HashSet<(Tid, u64, LockKind)>,
    asked_since: Time,
    /// The end of the latest gap. The end of a call that begins in it may be lost.
    gap: Time,
    last_look: Time,
}

impl Locks {
    /// The event's lock is filled in by whoever knows the process's files.
    fn ask_name(
        &mut self,
        pid: Tid,
        word: u64,
        (address, kind): (u64, LockKind),
        output: &mut Output,
    ) {
        if output.ts.since(self.asked_since) > SECOND {
            self.asked.clear();
            self.asked_since = output.ts;
        }
        if self.asked.insert((pid, word, kind)) {
            let &mut Output { ts, cpu, tid, .. } = output;
            let guess = Lock { address, kind, ..Lock::default() };
            output
                .items
                .push(output.events, Item::Lock(LockEvent { ts, cpu, pid, tid, word, guess }));
        }
    }

    fn thread(&mut self, pid: Tid, pointer: u64, output: &mut Output) -> &mut Thread {
        let thread = self.threads.entry(output.tid).or_default();
        if thread.pointer != pointer {
            self.descriptors.remove(thread.pid, thread.pointer, output.tid);
            self.descriptors.insert(pid, pointer, output.tid);
            (thread.pid, thread.pointer) = (pid, pointer);
            output.push(Kind::ThreadPointer { address: pointer });
        }
        thread
    }

    /// The thread that a wait in process `pid` joins, by its own id.
    fn joined(&self, pid: Tid, raw: &RawWait) -> Option<Tid> {
        let own_id = |tid| self.threads.get(&tid)?.own_id;
        match self.descriptors.joined(pid, raw.word, raw.wait) {
            Some(tid) => own_id(tid),
            // A main thread sets its pointer after the exec, and shows it only when it waits itself.
            None if raw.wait.is_shared() && raw.wait.value > 3 => {
                own_id(pid).filter(|id| id.0 == raw.wait.value && self.threads[&pid].pointer == 0)
            }
            None => None,
        }
    }

    pub fn wait(&mut self, pid: Tid, record: &record::FutexWait, output: &mut Output) {
        let wait = Wait { op: record.op, value: record.value, timed: record.timed != 0 };
        let raw = RawWait::new(record.word, wait, record.memory);
        self.begin(pid, raw, (record.registers, record.pointer), false, output);
    }

    pub fn begin(
        &mut self,
        pid: Tid,
        mut raw: RawWait,
        (registers, pointer): (record::Registers, u64),
        found: bool,
        output: &mut Output,
    ) {
        let (since, is_whole) = (output.ts, output.ts > self.gap);
        let mut is_parked = false;
        let mut due = since.plus(if found { 0 } else { LONG_WAIT });
        raw.joined = self.joined(pid, &raw);
        let thread = self.thread(pid, pointer, output);
        if let Some((last, error)) = thread.failed.take() {
            is_parked = raw.is_parking(registers.sp)
                && (last.is_parked || matches!(error, libc::EDEADLK | libc::ESRCH));
            if is_parked {
                raw = RawWait { wait: Wait { timed: raw.wait.timed, ..last.raw.wait }, ..last.raw };
            }
            // However often signals restart it, it is one long wait.
            if raw.word == last.raw.word && !matches!(error, libc::EAGAIN | libc::ETIMEDOUT) {
                due = due.min(last.due);
            }
        }
        thread.wait = is_whole.then_some(OpenWait {
            pid,
            cpu: output.cpu,
            raw,
            registers,
            pointer,
            since,
            due,
            looked_at: false,
            is_parked,
        });
        let object = thread.calls.object_around(raw.word).unwrap_or_else(|| raw.object());
        self.ask_name(pid, raw.word, object, output);
        output.push(Kind::FutexWait(raw.event(found)));
    }

    /// A traced thread, and the futex call that it is blocked in.
    pub fn describe(
        &mut self,
        pid: Tid,
        task: &record::Task,
        call: Option<Operation>,
        output: &mut Output,
    ) {
        // A new thread's id may be that of one whose end was lost.
        if task.flags & record::flag::NEW != 0 {
            self.exited(output.tid);
        }
        let own_id = if task.ns_tid == 0 { output.tid } else { Tid(task.ns_tid) };
        let thread = self.thread(pid, task.pointer, output);
        thread.own_id = Some(own_id);
        if thread.wait.is_none()
            && let Some(Operation::Wait(wait)) = call
        {
            let raw = RawWait::new(task.args[0], wait, record::LockMemory::default());
            self.begin(pid, raw, (task.registers, task.pointer), true, output);
        }
    }

    pub fn open_wait(&self, tid: Tid) -> Option<RawWait> {
        Some(self.threads.get(&tid)?.wait.as_ref()?.raw)
    }

    pub fn end_wait(&mut self, tid: Tid, result: i32) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.failed = thread.wait.take().filter(|_| result < 0).map(|wait| (wait, -result));
        }
    }

    pub fn call(&mut self, pid: Tid, record: &record::Pthread, output: &mut Output) {
        let is_whole = output.ts > self.gap;
        let calls = &mut self.thread(pid, record.pointer, output).calls;
        let Some(kind) = calls.follow(record) else { return };
        if !is_whole {
            *calls = calls::Open::default();
        }
        if let Kind::PthreadEnter(call) | Kind::PthreadExit { call, .. } = kind
            && let Some(kind) = call.function.lock_kind().filter(|_| call.object != 0)
        {
            self.ask_name(pid, call.object, (call.object, kind), output);
        }
        output.push(kind);
    }

    pub fn forked(&mut self, parent: Tid, child: Tid) {
        let pointer = self.threads.get(&child).map_or(0, |child| child.pointer);
        if let Some(parent) = self.threads.get_mut(&parent) {
            parent.calls.newest_thread = pointer;
        }
    }

    pub fn exited(&mut self, tid: Tid) {
        if let Some(thread) = self.threads.remove(&tid) {
            self.descriptors.remove(thread.pid, thread.pointer, tid);
        }
    }

    pub fn execed(&mut self, old_tid: Tid, tid: Tid) {
        let own_id = self.threads.get(&tid).and_then(|leader| leader.own_id);
        self.exited(old_tid);
        self.exited(tid);
        self.threads.insert(tid, Thread { own_id, ..Thread::default() });
        self.asked.clear();
    }

    pub fn lost(&mut self, until: Time) {
        self.gap = self.gap.max(until);
        self.threads.clear();
        self.descriptors = joins::Descriptors::default();
    }

    /// Reads the locks and stacks of waits that have newly become long. A lock changes hands
    /// without a word to those who sleep on it, so each new wait that may close a cycle has all the
    /// others read again.
    pub fn look(&mut self, now: Time, reads_stacks: bool) -> Vec<Look> {
        if now.since(self.last_look) < LONG_WAIT {
            return Vec::new();
        }
        self.last_look = now;
        let waits =
            self.threads.iter_mut().filter_map(|(&tid, thread)| Some((tid, thread.wait.as_mut()?)));
        let mut due: Vec<_> = waits.filter(|(_, wait)| wait.due <= now).collect();
        let has_news = due.iter().any(|(_, wait)| !wait.looked_at && wait.raw.may_name_owner());
        let mut stacks = 0;
        let look = |(tid, wait): &mut (Tid, &mut OpenWait)| {
            let with_stack = reads_stacks && !wait.looked_at && stacks < STACKS_IN_A_LOOK;
            if !(with_stack || has_news && wait.raw.may_name_owner()) {
                return None;
            }
            stacks += usize::from(with_stack);
            wait.looked_at |= with_stack || !reads_stacks;
            Look::take(*tid, wait, with_stack)
        };
        due.iter_mut().filter_map(look).collect()
    }

    /// A look counts only if its wait is still open now that all earlier events have been seen.
    pub fn confirm(&mut self, look: Look, output: &mut Output) {
        let wait = self.threads.get(&look.tid).and_then(|thread| thread.wait.as_ref());
        let Some(&wait) = wait.filter(|wait| wait.since == look.since) else { return };
        // The thread that it joins may have been described only after the wait was found.
        let raw =
            RawWait { memory: look.memory, joined: self.joined(wait.pid, &wait.raw), ..wait.raw };
        self.threads.entry(look.tid).or_default().wait = Some(OpenWait { raw, ..wait });
        output.cpu = wait.cpu;
        if raw.object().1 != wait.raw.object().1 {
            self.ask_name(wait.pid, raw.word, raw.object(), output);
        }
        output.push(Kind::FutexWait(raw.event(true)));
        if let Some(memory) = look.stack {
            let stack = RawStack::from_outside(wait.pid, look.tid, wait.registers, memory);
            let stack = RawStack { wait: Some(raw), ..stack };
            let event =
                StackEvent { ts: output.ts, cpu: wait.cpu, purpose: Purpose::WaitSite, stack };
            output.items.push(output.events, Item::Stack(event));
        }
    }
}
