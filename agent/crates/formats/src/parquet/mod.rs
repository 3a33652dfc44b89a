//! Parquet tables, whose rows say which machine and moment they are from.

mod requests;
mod rows;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use foldhash::HashMap;
use ktrail_analysis::why::Diagnosis;
use ktrail_trace::{
    Activity, Behind, Call, Cpu, Entry, Errno, Event, Feature, Flow, Integrity, Kind, LockWait,
    Loss, LossClass, Meta, Name, Observer, Outcome, PerThread, RunState, SECOND, Selection, Span,
    StackId, Thread, Time, Tracker, WaitEnd, WakeSource,
};
pub use requests::RequestWriter;
use rows::{
    FindingRow, LockRow, LossRow, Origin, RunqRow, SampleRow, SchedRow, SyscallRow, ThreadRow,
    TraceRow, WaitRow,
};
use table::{Table, Timestamp, Word};

use crate::aliases::Aliases;

/// Gives each time its origin columns.
struct Clock {
    start: Origin,
    wall_start_ns: u64,
}

impl Clock {
    fn new(meta: &Meta) -> Self {
        let known = |text: &str| Some(Name::new(text)).filter(|name| !name.is_empty());
        let start = Origin {
            host: known(&meta.host),
            boot_id: known(&meta.boot_id),
            trace: Name::new(format!("{}/{}/{}", meta.host, meta.boot_id, meta.start)),
            time: None,
            ts_ns: meta.start.0,
        };
        Self { start, wall_start_ns: meta.wall_start_ns }
    }

    fn at(&self, Time(ts_ns): Time) -> Origin {
        let wall_ns =
            i128::from(self.wall_start_ns) + i128::from(ts_ns) - i128::from(self.start.ts_ns);
        let time = (self.wall_start_ns != 0).then_some(Timestamp((wall_ns / 1000) as i64));
        Origin { time, ts_ns, ..self.start.clone() }
    }
}

/// The name that JSON has for a variant.
fn json_name(variant: impl serde::Serialize) -> Option<Name> {
    serde_json::to_value(variant).ok()?.as_str().map(Name::new)
}

/// Writes every table but that of requests.
pub struct Writer<W: Write> {
    findings: Table<W, FindingRow>,
    waits: Table<W, WaitRow>,
    syscalls: Table<W, SyscallRow>,
    sched: Table<W, SchedRow>,
    runq: Table<W, RunqRow>,
    samples: Table<W, SampleRow>,
    locks: Table<W, LockRow>,
    threads: Table<W, ThreadRow>,
    loss: Table<W, LossRow>,
    traces: Table<W, TraceRow>,
    clock: Clock,
    selection: Selection,
    has_sched: bool,
    knows_sleeps: bool,
    /// Where each thread entered its open call.
    entry_cpus: PerThread<Cpu>,
    functions: HashMap<StackId, Vec<Name>>,
}

impl<W: Write + Send> Writer<W> {
    /// `create` is given each file's name. All are written, if need be with no rows.
    pub fn new<E: From<io::Error>>(
        mut create: impl FnMut(&str) -> Result<W, E>,
        meta: &Meta,
        selection: Selection,
    ) -> Result<Self, E> {
        Ok(Self {
            findings: Table::new(create("findings.parquet")?)?,
            waits: Table::new(create("waits.parquet")?)?,
            syscalls: Table::new(create("syscalls.parquet")?)?,
            sched: Table::new(create("sched.parquet")?)?,
            runq: Table::new(create("runq.parquet")?)?,
            samples: Table::new(create("samples.parquet")?)?,
            locks: Table::new(create("locks.parquet")?)?,
            threads: Table::new(create("threads.parquet")?)?,
            loss: Table::new(create("loss.parquet")?)?,
            traces: Table::new(create("traces.parquet")?)?,
            clock: Clock::new(meta),
            selection,
            has_sched: meta.features.sched,
            knows_sleeps: !meta.plain_kmon,
            entry_cpus: PerThread::default(),
            functions: HashMap::default(),
        })
    }

    pub fn finish(
        mut self,
        tracker: &Tracker,
        integrity: &Integrity,
        diagnosis: Option<&Diagnosis>,
    ) -> io::Result<()> {
        let meta = &tracker.meta;
        diagnosis.map_or(Ok(()), |diagnosis| self.add_findings(diagnosis, meta))?;
        // No table has the pthread calls.
        let recorded = meta.features.iter().filter(|&feature| feature != Feature::Pthread);
        self.traces.add(&TraceRow {
            origin: self.clock.at(meta.start.max(self.selection.from)),
            duration_ns: self.selection.length(tracker),
            kernel: Name::new(&meta.kernel),
            cpus: meta.cpus.into(),
            recorded: recorded.map(Feature::name).collect(),
            syscall_filter: meta.syscall_filter.as_ref().map(Name::new),
            lost: integrity.lost(),
            unreported_switches: integrity.unreported.switches,
            unreported_wakeups: integrity.unreported.wakeups,
            complete: integrity.complete,
            syscall_ns: tracker.syscall_ns(),
            rule: meta.trigger.as_ref().map(|trigger| Name::new(&trigger.rule)),
            verdict: diagnosis.and_then(|it| json_name(it.verdict)),
            answer: diagnosis.map(|it| Name::new(it.answer.join(" "))),
        })?;
        self.findings.finish()?;
        self.waits.finish()?;
        self.syscalls.finish()?;
        self.sched.finish()?;
        self.runq.finish()?;
        self.samples.finish()?;
        self.locks.finish()?;
        self.threads.finish()?;
        self.loss.finish()?;
        self.traces.finish()
    }

    fn add_findings(&mut self, diagnosis: &Diagnosis, meta: &Meta) -> io::Result<()> {
        let delay = meta.trigger.as_ref().and_then(|trigger| trigger.delay.as_ref());
        let from = delay.map_or(meta.start, |delay| delay.from).max(self.selection.from);
        for (place, finding) in (1..).zip(&diagnosis.findings) {
            let thread = finding.threads.first().map(|who| &who.label);
            self.findings.add(&FindingRow {
                origin: self.clock.at(from),
                pid: thread.map(|it| it.pid.0.into()),
                tid: thread.map(|it| it.tid.0.into()),
                comm: thread.map(|it| it.comm.clone()),
                cgroup: thread.and_then(|it| it.cgroup.clone()),
                container: thread.and_then(|it| Some(it.container.as_ref()?.name.clone())),
                pod: thread.and_then(|it| it.container.as_ref()?.pod.clone()),
                place,
                kind: finding.kind.name(),
                duration_ns: finding.ns,
                share: finding.share,
                count: finding.count,
                work: json_name(diagnosis.work),
                work_ns: diagnosis.work_ns,
                address: diagnosis.address.clone(),
                text: Name::new(&finding.text),
                advice: Name::new(&finding.advice),
                objects: finding.objects.clone(),
                functions: finding.functions.clone(),
            })?;
        }
        Ok(())
    }

    /// `row` is the same sleep in the table `sched`.
    fn add_wait(&mut self, thread: &Thread, row: &SchedRow) -> io::Result<()> {
        let cause = thread.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
        let resource = thread.resource().filter(|_| row.file.is_some());
        let socket = resource.filter(|resource| resource.kind.is_socket());
        let (peer, named) = (resource.and_then(|it| it.peer.as_ref()), |it: &Name| !it.is_empty());
        self.waits.add(&WaitRow {
            origin: row.origin.clone(),
            who: row.who.clone(),
            duration_ns: row.duration_ns,
            sleep: row.reason,
            syscall: row.syscall.clone(),
            file: row.file.clone(),
            address: socket.map(|socket| socket.service().clone()).filter(named),
            peer_pid: peer.map(|peer| peer.pid.0.into()),
            peer_comm: peer.map(|peer| peer.comm.clone()),
            reason: row.wait_reason.clone(),
            subject: cause.map(|cause| cause.subject.clone()).filter(named),
            holder_pid: row.holder_pid,
            holder_comm: cause.and_then(|cause| Some(cause.holder.as_ref()?.comm.clone())),
            waker_tid: row.by_tid,
            functions: row.functions.clone(),
        })
    }

    fn functions(&self, stack: Option<StackId>) -> Vec<Name> {
        stack.and_then(|stack| self.functions.get(&stack)).cloned().unwrap_or_default()
    }

    fn add_loss(&mut self, event: &Event, loss: &Loss) -> io::Result<()> {
        for (class, lost) in loss.counts.iter() {
            // Damage hides events that nobody has counted.
            if lost > 0 || class == LossClass::Unknown && loss.counts.total() == 0 {
                self.loss.add(&LossRow {
                    origin: self.clock.at(event.ts),
                    until_ns: loss.until.0,
                    cpu: (!loss.all_cpus).then_some(event.cpu.0.into()),
                    cause: loss.cause.name(),
                    kind: class.name(),
                    lost,
                })?;
            }
        }
        Ok(())
    }
}

impl<W: Write + Send> Observer for Writer<W> {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        match (&event.kind, tracker.thread(event.tid)) {
            (Kind::SysEnter { .. }, Some(thread)) => *self.entry_cpus.entry(thread) = event.cpu,
            (&Kind::Stack { id, .. }, _) => {
                let levels = tracker.symbols.levels(id);
                self.functions.insert(id, levels.map(|level| level.frame.function).collect());
            }
            (&Kind::Sample { stack, call, .. }, Some(thread)) => {
                let functions = self.functions(Some(stack));
                self.samples.add(&SampleRow {
                    origin: self.clock.at(event.ts),
                    who: thread.into(),
                    cpu: event.cpu.0.into(),
                    period_ns: SECOND.checked_div(tracker.meta.features.frequency.into()),
                    function: functions.first().cloned(),
                    functions,
                    cut: tracker.symbols.is_cut(stack),
                    syscall: call.map(|call| call.name()),
                })?;
            }
            (Kind::Loss(loss), _) => self.add_loss(event, loss)?,
            _ => {}
        }
        Ok(())
    }

    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let (state, reason, by) = match span.activity {
            _ if !self.has_sched => return Ok(()),
            Activity::Running => ("running", None, None),
            Activity::Unknown => ("unknown", None, None),
            Activity::Runnable(Behind::Thread(peer)) => ("runnable", Some("thread"), Some(peer)),
            Activity::Runnable(Behind::IdleExit) => ("running", Some("idle_exit"), None),
            Activity::Runnable(Behind::Idle) => ("runnable", Some("idle"), None),
            Activity::Runnable(Behind::Quota) => ("runnable", Some("quota"), None),
            Activity::Runnable(Behind::Hypervisor) => ("runnable", Some("hypervisor"), None),
            Activity::Runnable(Behind::Unknown) => ("runnable", None, None),
            Activity::Blocked(sleep, waker) => {
                let by = match waker.map(|waker| waker.source()) {
                    Some(WakeSource::Thread(peer)) => Some(peer),
                    _ => None,
                };
                ("blocked", self.knows_sleeps.then(|| RunState::Blocked(sleep).name()), by)
            }
        };
        let is_blocked = matches!(span.activity, Activity::Blocked(..));
        let call = thread.call().filter(|_| is_blocked);
        let cause =
            thread.waiting.as_ref().and_then(|it| it.reason.as_deref()).filter(|_| is_blocked);
        let row = SchedRow {
            origin: self.clock.at(span.from),
            who: thread.into(),
            cpu: span.cpu.0.into(),
            state,
            duration_ns: span.ns(),
            reason,
            syscall: call.map(|call| call.syscall.name()),
            by_thread: by.map(|peer| peer.serial.0),
            by_tid: by.map(|peer| peer.tid.0.into()),
            functions: self.functions(thread.stack.filter(|_| is_blocked)),
            file: is_blocked.then(|| thread.call_object()).flatten(),
            wait_reason: cause.and_then(|it| json_name(it.reason)),
            holder_pid: cause.and_then(|cause| Some(cause.holder.as_ref()?.pid.0.into())),
        };
        if is_blocked {
            self.add_wait(thread, &row)?;
        }
        self.sched.add(&row)?;
        Ok(())
    }

    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        self.runq.add(&RunqRow {
            origin: self.clock.at(from),
            who: thread.into(),
            cpu: thread.cpu.0.into(),
            duration_ns: to.since(from),
        })?;
        Ok(())
    }

    fn call_began(&mut self, thread: &Thread, _: &Call) -> Flow {
        self.entry_cpus.take(thread);
        Ok(())
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        // After a gap, the exit may be that of a later call.
        let outcome = Outcome { result: outcome.result.filter(|_| !call.broken), ..*outcome };
        self.syscalls.add(&SyscallRow {
            origin: self.clock.at(call.since),
            who: thread.into(),
            cpu: self.entry_cpus.take(thread).map(|cpu| cpu.0.into()),
            syscall: call.syscall.name(),
            abi: call.syscall.abi.name(),
            args: call.args.iter().copied().map(Word).collect(),
            ret: outcome.result,
            errno: outcome.error(call).map(Errno::name),
            bytes: outcome.bytes(call).and_then(|bytes| bytes.exact()),
            duration_ns: outcome.elapsed.exact(),
            paths: call.paths.iter().map(|path| path.path.clone()).collect(),
            paths_cut: call.paths.iter().any(|path| path.cut),
            entry: match call.entry {
                Entry::Recorded => "recorded",
                Entry::Refused => "refused",
                Entry::BeforeTrace => "before_trace",
                Entry::AfterGap | Entry::Blocked => "after_gap",
            },
            file: call.named_path().or_else(|| Some(call.resource.as_ref()?.label())),
        })?;
        Ok(())
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        if !end.slept() {
            return Ok(());
        }
        let lock = &wait.on.lock;
        self.locks.add(&LockRow {
            origin: self.clock.at(wait.since),
            who: thread.into(),
            name: Aliases::default().name(thread.info.pid, lock),
            kind: lock.kind.name(),
            address: Word(lock.address),
            wait_ns: end.at.since(wait.since),
            whole: !wait.began_earlier && end.result.is_some(),
            ret: end.result,
            holder_thread: wait.holder.map(|peer| peer.serial.0),
            holder_tid: wait.holder.map(|peer| peer.tid.0.into()),
            waker_tid: end.waker.map(|peer| peer.tid.0.into()),
            functions: self.functions(wait.stack),
        })?;
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        if !self.selection.thread(thread) || at < self.selection.from {
            return Ok(());
        }
        let program = thread.program.as_ref();
        self.threads.add(&ThreadRow {
            origin: self.clock.at(at),
            who: thread.into(),
            ppid: thread.info.ppid.0.into(),
            traced: thread.info.traced,
            kernel: thread.info.kernel,
            exe: thread.identity().exe,
            argv: program.map(|program| program.args.clone()).unwrap_or_default(),
            argv_cut: program.is_some_and(|program| program.cut),
            wait_status: thread.exit.map(|(_, status)| status.into()),
        })?;
        Ok(())
    }
}
