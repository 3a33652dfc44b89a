//! A timeline for Perfetto, written as the events come.
//!
//! Its importer wants each CPU's switches to form a chain, and a trace has that only for the
//! threads that it follows. Unless those are all threads, the rest of a CPU's time goes to a
//! stand-in thread, and a wait behind another thread is a slice on the waiting thread's track.

mod packets;
mod proto;
mod requests;
mod waits;

use std::{io::Write, iter::empty};

use ktrail_trace::{
    Activity, Behind, Call, Cpu, Event, Flow, Integrity, Kind, LockWait, Loss, Meta, Name,
    Observer, Outcome, Peer, PerThread, RunState, Scope, Selection, Sleep, Span, StackId, Switch,
    Thread, Tid, Time, Tracker, Unreported, WaitEnd, WakeContext, WakeSource,
};
use packets::{LOSS_TRACK, Packets, Task, track};
use requests::RequestTracks;

use crate::aliases::Aliases;

#[derive(Default)]
struct Shown {
    described: bool,
    /// The id that its track was declared with. Exec can change that.
    track_tid: Option<Tid>,
    /// The track of its open syscall slice.
    open: Option<u64>,
    /// The CPU and thread of the wake-up that has begun, and ftrace's flags for its context.
    waker: Option<(Cpu, Tid, u8)>,
    /// Waits behind threads that are not shown, to be named at the next event.
    waits: Vec<(Span, Peer)>,
    has_lock_track: bool,
    has_wait_track: bool,
}

pub struct Writer<W> {
    output: W,
    packets: Packets,
    selection: Selection,
    aliases: Aliases,
    threads: PerThread<Shown>,
    /// Who the timeline has on each CPU.
    on_cpu: Vec<Option<Task>>,
    /// Where the timeline begins, if it lacks some threads and so cannot tell when a CPU is idle.
    partial_from: Option<Time>,
    /// The end of the latest loss slice.
    loss_until: Option<Time>,
    /// The latest call site that each thread's futex wait was given, as text.
    sites: PerThread<Name>,
    /// The trace describes each wait.
    has_waits: bool,
    /// None if the filters may hide a part of a request.
    requests: Option<RequestTracks>,
    start: Time,
}

fn idle() -> Task {
    Task { tid: Tid::IDLE, comm: Name::new("swapper"), prio: Switch::USUAL_PRIO }
}

/// The ids of the stand-ins begin here, above any that a trace has.
const FIRST_STAND_IN: u32 = 2_000_000_000;

/// Has the CPU while the trace does not tell who does.
fn stand_in(cpu: Cpu) -> Task {
    let tid = Tid(FIRST_STAND_IN + u32::from(cpu.0));
    Task { tid, comm: Name::new("(other or idle)"), prio: Switch::USUAL_PRIO }
}

fn task(thread: &Thread, prio: i16) -> Task {
    Task { tid: thread.tid, comm: thread.info.comm.clone(), prio }
}

fn stack_text(stack: StackId, tracker: &Tracker) -> Name {
    let functions: Vec<_> =
        tracker.symbols.levels(stack).map(|level| level.frame.function).collect();
    Name::new(functions.iter().map(Name::bytes).collect::<Vec<_>>().join(&b" < "[..]))
}

impl<W: Write> Writer<W> {
    pub fn new(output: W, meta: &Meta, selection: Selection, aliases: Aliases) -> Self {
        let mut packets = Packets::default();
        packets.start(meta);
        let is_partial = meta.target != Scope::System || selection.names_threads();
        let Selection { tids, comms, cpus, syscalls, .. } = &selection;
        let has_processes =
            tids.is_empty() && comms.is_empty() && cpus.is_empty() && syscalls.is_none();
        Self {
            has_waits: meta.features.waits,
            requests: has_processes.then(RequestTracks::default),
            start: meta.start.max(selection.from),
            output,
            packets,
            partial_from: is_partial.then(|| meta.start.max(selection.from)),
            selection,
            aliases,
            threads: PerThread::default(),
            on_cpu: Vec::new(),
            loss_until: None,
            sites: PerThread::default(),
        }
    }

    fn followed<'a>(&self, tid: Tid, tracker: &'a Tracker) -> Option<&'a Thread> {
        tracker.thread(tid).filter(|thread| thread.info.traced && self.selection.thread(thread))
    }

    fn describe(&mut self, ts: Time, thread: &Thread) {
        if !std::mem::replace(&mut self.threads.entry(thread).described, true) {
            self.packets.describe(ts, thread);
        }
    }

    fn track(&mut self, ts: Time, thread: &Thread) -> u64 {
        self.describe(ts, thread);
        let track = track(thread) | u64::from(thread.tid == thread.info.pid) << 62;
        if self.threads.entry(thread).track_tid.replace(thread.tid) != Some(thread.tid) {
            self.packets.thread_track(ts, thread, track);
        }
        track
    }

    fn on_cpu(&mut self, cpu: Cpu) -> &mut Task {
        let index = usize::from(cpu.0);
        if index >= self.on_cpu.len() {
            self.on_cpu.resize(index + 1, None);
        }
        self.on_cpu[index].get_or_insert_with(|| {
            let Some(start) = self.partial_from else { return idle() };
            self.packets.switch(cpu, start, &idle(), RunState::Runnable, false, &stand_in(cpu));
            stand_in(cpu)
        })
    }

    fn put_on_cpu(&mut self, cpu: Cpu, ts: Time, state: RunState, forced: bool, next: Task) {
        let prev = std::mem::replace(self.on_cpu(cpu), next.clone());
        if prev.tid != next.tid {
            let state = match prev.tid {
                Tid::IDLE => RunState::Runnable,
                Tid(FIRST_STAND_IN..) => RunState::Blocked(Sleep::Interruptible),
                _ => state,
            };
            self.packets.switch(cpu, ts, &prev, state, forced, &next);
        }
    }

    /// The thread has been running on `cpu` since `ts`, whether or not a switch said so.
    fn seen_running(&mut self, cpu: Cpu, ts: Time, thread: &Thread) {
        if self.on_cpu(cpu).tid != thread.tid {
            self.describe(ts, thread);
            self.put_on_cpu(cpu, ts, RunState::Runnable, false, task(thread, Switch::USUAL_PRIO));
        }
    }

    fn switch(&mut self, event: &Event, switch: &Switch, tracker: &Tracker) {
        if let Some(prev) = self.followed(event.tid, tracker) {
            self.seen_running(event.cpu, event.ts, prev);
            self.on_cpu(event.cpu).comm = prev.info.comm.clone();
        }
        let next =
            self.followed(switch.next, tracker).inspect(|next| self.describe(event.ts, next));
        let next = match next {
            Some(next) => task(next, switch.next_prio),
            None if switch.next == Tid::IDLE && self.partial_from.is_none() => idle(),
            None => stand_in(event.cpu),
        };
        let prev = self.on_cpu(event.cpu).tid;
        self.put_on_cpu(event.cpu, event.ts, switch.state, !switch.voluntary, next);
        if prev == event.tid && switch.state == RunState::Blocked(Sleep::Io) {
            self.packets.io_wait(event.cpu, event.ts, prev);
        }
    }

    /// Ends every slice that the gap would otherwise lie within, and marks it.
    fn gap(&mut self, ts: Time, loss: &Loss) {
        if loss.counts.breaks_states() {
            let asleep = RunState::Blocked(Sleep::Interruptible);
            for cpu in (0..self.on_cpu.len()).map(|index| Cpu(index as u16)) {
                self.put_on_cpu(cpu, ts, asleep, false, stand_in(cpu));
            }
        }
        if loss.counts.breaks_calls() {
            for track in self.threads.values_mut().filter_map(|shown| shown.open.take()) {
                self.packets.end(
                    ts,
                    track,
                    None,
                    [("note", &Name::new("cut by loss"))].into_iter(),
                );
            }
        }
        let lost = loss.counts.total();
        self.mark_loss(ts, loss.until, &format!("lost {lost} events"), Some(lost));
    }

    fn mark_loss(&mut self, ts: Time, until: Time, name: &str, lost: Option<u64>) {
        if self.loss_until.is_none() {
            self.packets.named_track(ts, LOSS_TRACK, "Lost events");
        }
        // Gaps of different CPUs overlap, and slices of one track may not.
        let from = self.loss_until.map_or(ts, |until| until.max(ts));
        let until = until.max(from);
        self.packets.begin(from, LOSS_TRACK, name);
        self.packets.end(until, LOSS_TRACK, lost.map(|lost| ("lost", lost as i64)), empty());
        self.loss_until = Some(until);
    }

    fn wait(&mut self, thread: &Thread, span: &Span, name: &str) {
        let track = self.track(span.from, thread);
        self.packets.begin(span.from, track, name);
        self.packets.end(span.to, track, None, empty());
    }

    /// These have a track of their own under the thread's, as lock waits do.
    fn sleep(&mut self, thread: &Thread, span: &Span) {
        let Some((name, arguments)) = waits::describe(thread) else { return };
        let (parent, track) = (self.track(span.from, thread), track(thread) | 1 << 60);
        if !std::mem::replace(&mut self.threads.entry(thread).has_wait_track, true) {
            self.packets.child_track(span.from, track, parent, "waits");
        }
        self.packets.begin(span.from, track, &name);
        self.packets.end(span.to, track, None, arguments.iter().map(|(name, text)| (*name, text)));
    }

    fn name_waits(&mut self, tid: Tid, tracker: &Tracker) {
        let Some(thread) = tracker.thread(tid) else { return };
        for (span, other) in std::mem::take(&mut self.threads.entry(thread).waits) {
            match tracker.thread(other.tid).filter(|thread| thread.serial == other.serial) {
                Some(other) if self.followed(other.tid, tracker).is_some() => {}
                Some(other) => {
                    self.wait(thread, &span, &format!("waiting behind {}", other.label()))
                }
                None => {}
            }
        }
    }

    fn sched_event(&mut self, event: &Event, tracker: &Tracker) -> Option<()> {
        match &event.kind {
            Kind::Switch(switch) => {
                self.name_waits(switch.next, tracker);
                self.switch(event, switch, tracker);
            }
            Kind::Waking { target, context } => {
                let target = self.followed(*target, tracker)?;
                let flags = match (target.waker()?.source(), context) {
                    (WakeSource::Thread(_), _) => 0,
                    (_, WakeContext::SoftIrq(_)) => 0x10,
                    _ => 0x08,
                };
                tracker.thread(event.tid).inspect(|waker| self.describe(event.ts, waker));
                self.threads.entry(target).waker = Some((event.cpu, event.tid, flags));
            }
            // The importer starts the wait at its waking event, so that is written at the wake-up.
            Kind::Wakeup { queue, .. } => {
                let thread = self.followed(event.tid, tracker)?;
                let waker =
                    self.threads.entry(thread).waker.take().unwrap_or((event.cpu, Tid::IDLE, 0x08));
                if thread.state == Some(RunState::Runnable) {
                    self.describe(event.ts, thread);
                    self.packets.waking(waker, event.ts, &task(thread, Switch::USUAL_PRIO), *queue);
                }
            }
            Kind::Ran { .. } => {
                let thread = self
                    .followed(event.tid, tracker)
                    .filter(|thread| thread.state == Some(RunState::Running))?;
                self.seen_running(event.cpu, thread.since, thread);
            }
            Kind::Status(_) | Kind::SysEnter { .. } | Kind::SysExit { .. } | Kind::Exec { .. } => {
                let thread = self
                    .followed(event.tid, tracker)
                    .filter(|thread| thread.state == Some(RunState::Running))?;
                self.seen_running(thread.cpu, event.ts, thread);
            }
            _ => {}
        }
        None
    }
}

impl<W: Write> Observer for Writer<W> {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Some(RequestTracks { fold, found, .. }) = &mut self.requests {
            fold.event(event, tracker, &mut |request| found.push(request));
        }
        match (&event.kind, tracker.thread(event.tid)) {
            (Kind::Loss(loss), _) => self.gap(event.ts.max(self.selection.from), loss),
            (Kind::Fork { child }, Some(parent)) => {
                if let Some(child) = self.followed(*child, tracker) {
                    self.describe(event.ts, parent);
                    self.packets.birth(event.cpu, event.ts, parent.tid, child);
                }
            }
            (&Kind::Sample { stack, .. }, Some(thread))
                if tracker.symbols.levels(stack).next().is_some() =>
            {
                self.describe(event.ts, thread);
                self.packets.sample(event.cpu, event.ts, thread, stack, &tracker.symbols);
            }
            (&Kind::OffCpu { stack }, Some(thread)) => {
                let text = stack_text(stack, tracker);
                let track = self.track(event.ts, thread);
                self.packets.begin(event.ts, track, "off CPU");
                self.packets.end(event.ts, track, None, [("stack", &text)].into_iter());
            }
            (&Kind::WaitSite { stack }, Some(thread)) if thread.lock_wait.is_some() => {
                *self.sites.entry(thread) = stack_text(stack, tracker)
            }
            (Kind::Thread(info), Some(thread)) if info.traced && !info.born => {
                self.describe(event.ts, thread)
            }
            (Kind::Program(_) | Kind::Rename { .. }, Some(thread)) => {
                self.packets.describe(event.ts, thread)
            }
            _ if !tracker.in_state_gap() => _ = self.sched_event(event, tracker),
            _ => {}
        }
        Ok(())
    }

    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        match span.activity {
            Activity::Blocked(..) if self.has_waits => self.sleep(thread, span),
            Activity::Runnable(Behind::Quota) => self.wait(thread, span, "throttled by CPU quota"),
            Activity::Runnable(Behind::Hypervisor) => {
                self.wait(thread, span, "stolen by the hypervisor")
            }
            Activity::Runnable(Behind::Thread(other)) => {
                self.threads.entry(thread).waits.push((*span, other))
            }
            _ => {}
        }
        Ok(())
    }

    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        let track = self.track(call.since, thread);
        self.packets.begin_call(call.since, track, call.syscall);
        if call.broken {
            self.packets.end(
                call.since,
                track,
                None,
                [("note", &Name::new("cut by loss"))].into_iter(),
            );
        } else {
            self.threads.entry(thread).open = Some(track);
        }
        Ok(())
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        if let Some(RequestTracks { fold, found, .. }) = &mut self.requests {
            fold.call_ended(thread, call, outcome, &mut |request| found.push(request));
        }
        if let Some(track) = self.threads.entry(thread).open.take() {
            let made = call.created().next().map(|(_, resource)| resource);
            let file = made.or(call.resource.as_ref()).map(|resource| resource.label());
            let errno = outcome.error(call).map(|errno| Name::new(&*errno.name()));
            let paths = ["path", "path2"].into_iter().zip(call.paths.iter().map(|path| &path.path));
            let texts = paths.chain(errno.iter().map(|errno| ("errno", errno)));
            let texts = texts.chain(file.iter().map(|file| ("file", file)));
            self.packets.end(
                outcome.at,
                track,
                outcome.result.map(|result| ("ret", result)),
                texts,
            );
        }
        Ok(())
    }

    /// These have a track of their own under the thread's, since a gap may cut a syscall and not them.
    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        let parent = self.track(wait.since, thread);
        let track = track(thread) | 1 << 61;
        if !std::mem::replace(&mut self.threads.entry(thread).has_lock_track, true) {
            self.packets.child_track(wait.since, track, parent, "lock waits");
        }
        let name = self.aliases.name(thread.info.pid, &wait.on.lock);
        let holder = wait.holder.map(|holder| ("holder", holder.tid.0.into()));
        let waker = end.waker.map(|waker| ("waker", waker.tid.0.into()));
        let (kind, site) = (Name::new(wait.on.lock.kind.name()), self.sites.take(thread));
        self.packets.begin(wait.since, track, &format!("wait for {name}"));
        self.packets.end(
            end.at,
            track,
            holder.or(waker),
            site.iter().map(|site| ("stack", site)).chain([("kind", &kind)]),
        );
        Ok(())
    }

    /// What has no time of its own is marked at the end.
    fn input_ended(&mut self, integrity: &Integrity, tracker: &Tracker) -> Flow {
        let Unreported { switches, wakeups } = integrity.unreported;
        let flaws = [
            (!integrity.complete, "INCOMPLETE: the trace is cut short or damaged".into()),
            (integrity.declared.is_none(), "a plain kmon log cannot say what was lost".into()),
            (switches > 0, format!("switches that the kernel did not report: {switches}")),
            (wakeups > 0, format!("wake-ups that the kernel did not report: {wakeups}")),
        ];
        let end = tracker.now.min(self.selection.to);
        if let Some(requests) = &mut self.requests {
            requests.fold.finish(tracker, &mut |request| requests.found.push(request));
            requests.write(self.start, &mut self.packets);
            requests.mark_overlaps(self.start, end.max(self.start), &mut self.packets);
        }
        for (_, name) in flaws.iter().filter(|flaw| flaw.0) {
            self.mark_loss(end, end, name, None);
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.threads.take(thread);
        Ok(())
    }

    fn batch_ended(&mut self, _: &Tracker) -> Flow {
        if let Some(requests) = &mut self.requests {
            requests.write(self.start, &mut self.packets);
        }
        self.packets.flush_bundles();
        let written = self.output.write_all(&self.packets.output.bytes);
        self.packets.output.bytes.clear();
        Ok(written?)
    }
}
