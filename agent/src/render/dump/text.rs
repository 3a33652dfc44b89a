//! One line for each scheduler or task event, and one for each syscall, at the time that it ends.

use std::{fmt::Write as _, io::Write};

use ktrail_trace::{
    Call, Cpu, Elapsed, Entry, Errno, Event, Flow, Kind, Name, Observer, Outcome, SECOND, Thread,
    Tid, Time, Tracker, WakeContext, plain_kind,
};
use unicode_width::UnicodeWidthStr;

use super::Lines;
use crate::render::{
    call,
    clock::{Clock, digits, pad},
    overview,
};

/// A pattern for the events that have no line: the parts of a syscall, and definitions.
macro_rules! without_line {
    () => {
        Kind::SysEnter { .. }
            | Kind::SysExit { .. }
            | Kind::Operand(_)
            | Kind::MessageBytes { .. }
            | Kind::Cgroup { .. }
            | Kind::Irq { .. }
            | Kind::Object { .. }
            | Kind::Location { .. }
            | Kind::Stack { .. }
            | Kind::Lock { .. }
            | Kind::ThreadPointer { .. }
            | Kind::Probed
            | Kind::Affinity { .. }
            | Kind::CpuIdle { .. }
            | Kind::Tick
    };
}

pub struct Text<W> {
    lines: Lines<W>,
    clock: Clock,
    /// The thread of the last call's line, and its columns. Most calls follow one of their own thread.
    caller: (Option<(Cpu, Tid, Name)>, String),
}

impl<W: Write> Text<W> {
    pub fn new(output: W, clock: Clock) -> Self {
        Self { lines: Lines::new(output), clock, caller: Default::default() }
    }

    /// A line for a call that is still in progress at `now`.
    pub(super) fn unfinished(&mut self, thread: &Thread, call: &Call, now: Time) -> Flow {
        let line = self.begin_call(now, thread);
        let start = line.len();
        call::write(line, call, None);
        line.truncate(line[start..].rfind(" = ?").map_or(line.len(), |at| start + at));
        *line += " <unfinished ...>";
        Ok(self.lines.end_line()?)
    }

    fn begin_line(&mut self, at: Time) -> &mut String {
        self.clock.write(&mut self.lines.text, at);
        &mut self.lines.text
    }

    fn begin_call(&mut self, at: Time, thread: &Thread) -> &mut String {
        let ((known, columns), comm) = (&mut self.caller, &thread.info.comm);
        if known.as_ref().is_none_or(|it| (it.0, it.1, &it.2) != (thread.cpu, thread.tid, comm)) {
            *known = Some((thread.cpu, thread.tid, comm.clone()));
            columns.clear();
            write_thread(columns, thread.cpu, thread.tid, &comm.text());
        }
        self.begin_line(at);
        self.lines.text += &self.caller.1;
        &mut self.lines.text
    }
}

fn write_thread(line: &mut String, Cpu(cpu): Cpu, tid: Tid, name: &str) {
    *line += " [";
    digits(line, cpu.into(), cpu.max(100).ilog10() + 1);
    *line += "] ";
    *line += &"               "[name.width().min(15)..];
    *line += name;
    line.push(' ');
    pad(line, tid.0.into(), 7);
    *line += "  ";
}

fn name(tracker: &Tracker, tid: Tid) -> std::borrow::Cow<'_, str> {
    let unknown = if tid == Tid::IDLE { "idle" } else { "?" };
    tracker.latest(tid).map_or(unknown.into(), |(_, comm)| comm.text())
}

/// A field's JSON, without any character that could disguise the line.
fn plain_text(value: &serde_json::Value) -> String {
    match value.as_str() {
        Some(text) => Name::new(text).to_string(),
        None => Name::new(value.to_string()).to_string(),
    }
}

fn describe(line: &mut String, event: &Event, tracker: &Tracker) -> std::fmt::Result {
    let who = |tid| std::fmt::from_fn(move |f| write!(f, "{} {tid}", name(tracker, tid)));
    let throttled = |throttled| if throttled { ", throttled" } else { "" };
    let object = |word| {
        let known = tracker.thread(event.tid).and_then(|thread| tracker.lock(thread, word));
        std::fmt::from_fn(move |f| match known.filter(|known| !known.lock.symbol.is_empty()) {
            Some(known) => write!(f, "{}", known.lock.symbol),
            None => write!(f, "{word:#x}"),
        })
    };
    match &event.kind {
        Kind::Switch(switch) => {
            write!(line, "switch to {}", who(switch.next))?;
            if let Some(thread) = tracker.thread(event.tid) {
                write!(
                    line,
                    "; now {}{}",
                    switch.state.name(),
                    throttled(switch.prev_quota.throttled)
                )?;
                thread.call().map_or(Ok(()), |call| write!(line, " in {}", call.syscall))?;
            }
            Ok(())
        }
        Kind::Waking { target, context: WakeContext::Task } => {
            write!(line, "waking {}", who(*target))
        }
        Kind::Waking { target, context } => {
            let irq =
                tracker.interrupt(*context).map(|irq| format!(" ({irq})")).unwrap_or_default();
            write!(line, "waking {} from {} context{irq}", who(*target), context.name())
        }
        Kind::OwnPacket { target } => write!(line, "own packet reaches {}", who(*target)),
        Kind::Wakeup { queue, quota, .. } => {
            write!(line, "wakeup on CPU {queue}{}", throttled(quota.throttled))
        }
        Kind::Migrate { from, to, .. } => write!(line, "migrate from CPU {from} to CPU {to}"),
        Kind::Thread(info) => {
            let role = if info.traced { "thread" } else { "bystander thread" };
            write!(line, "{}{role} of process {}", if info.born { "new " } else { "" }, info.pid)?;
            write!(line, ", parent {}", info.ppid)?;
            info.ns_tid.map_or(Ok(()), |id| write!(line, ", {id} in its own namespace"))?;
            let thread = tracker.thread(event.tid);
            thread
                .and_then(|it| it.cgroup.as_ref())
                .map_or(Ok(()), |path| write!(line, ", cgroup {path}"))?;
            thread
                .and_then(|it| it.container.as_ref())
                .map_or(Ok(()), |it| write!(line, ", container {it}"))
        }
        Kind::Status(status) => {
            write!(line, "found {}", status.state.name())?;
            status.call.map_or(Ok(()), |(syscall, _)| write!(line, " in {syscall}"))
        }
        Kind::Program(program) => {
            write!(line, "program {}: {}", program.exe, program.command_line())
        }
        Kind::Ran { ns } => write!(
            line,
            "has run for {}, since a switch that the trace lacks",
            crate::render::units::duration(*ns)
        ),
        Kind::Sample { stack, .. } | Kind::OffCpu { stack } | Kind::WaitSite { stack } => {
            let functions: Vec<_> = tracker
                .symbols
                .levels(*stack)
                .map(|level| level.frame.function.to_string())
                .collect();
            let cut = if tracker.symbols.is_cut(*stack) { " < [cut]" } else { "" };
            *line += event.kind.name();
            if let Kind::Sample { call: Some(call), .. } = event.kind {
                write!(line, " during {call}")?;
            }
            write!(line, " in {}{cut}", functions.join(" < "))
        }
        Kind::FutexWait(wait) => {
            write!(
                line,
                "{} on {}",
                if wait.found { "found waiting" } else { "futex wait" },
                object(wait.word)
            )?;
            let holder =
                tracker.thread(event.tid).and_then(|thread| thread.lock_wait.as_ref()?.holder);
            holder.map_or(Ok(()), |holder| write!(line, ", held by {}", who(holder.tid)))
        }
        Kind::FutexEnd { result, waker } => match Errno::of(*result) {
            Some(errno) => write!(line, "futex wait ends with {}", errno.name()),
            None if *waker == Tid::IDLE => write!(line, "futex wait ends"),
            None => write!(line, "futex wait ended by {}", who(*waker)),
        },
        Kind::FutexWake { word, count } => {
            write!(line, "futex wake of {count} on {}", object(*word))
        }
        Kind::PthreadEnter(call) => {
            write!(line, "{}({})", call.function.name(), object(call.object))
        }
        Kind::PthreadExit { call, result } => {
            write!(line, "{}({}) = {result}", call.function.name(), object(call.object))
        }
        Kind::Fork { child } => write!(line, "fork {child}"),
        Kind::Exec { old_tid, filename } if *old_tid == event.tid => {
            write!(line, "exec {filename}")
        }
        Kind::Exec { old_tid, filename } => write!(line, "exec {filename}; was thread {old_tid}"),
        Kind::Rename { comm } => write!(line, "rename to {comm}"),
        Kind::Exit { status } => write!(line, "{}", call::exit_status(*status)),
        Kind::Loss(loss) => {
            let (lost, ns) = (overview::loss(loss.counts), loss.until.since(event.ts));
            write!(
                line,
                "LOST {lost} in {}: {}",
                crate::render::units::duration(ns),
                loss.cause.name()
            )
        }
        super::facts::fact!() => line.write_str(&super::facts::text(&event.kind)),
        Kind::Path(arg) => write!(line, "waiting on the path {}", arg.path),
        without_line!() => Ok(()),
        #[allow(unreachable_patterns, reason = "a plain kind may have an arm of its own")]
        plain_kind!() => {
            *line += event.kind.name();
            let mut fields = event.kind.plain_fields().into_iter();
            fields.try_for_each(|(name, value)| write!(line, " {name}={}", plain_text(&value)))
        }
    }
}

impl<W: Write> Observer for Text<W> {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        // A call's own line has its paths, but a call that is known only by its wait has no line.
        let is_only_a_wait = || {
            let call = tracker.thread(event.tid).and_then(Thread::call);
            call.is_some_and(|call| call.entry == Entry::Blocked)
        };
        let name = match event.kind {
            Kind::Path(_) if !is_only_a_wait() => return Ok(()),
            without_line!() => return Ok(()),
            Kind::Loss(_) | Kind::SyscallProbes { .. } => "".into(),
            _ => name(tracker, event.tid),
        };
        let line = self.begin_line(event.ts);
        write_thread(line, event.cpu, event.tid, &name);
        _ = describe(line, event, tracker);
        self.lines.end_line()?;
        Ok(())
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        let line = self.begin_call(outcome.at, thread);
        call::write(line, call, outcome.result);
        if let Elapsed::Exactly(ns) | Elapsed::AtLeast(ns) = outcome.elapsed {
            *line += if outcome.elapsed == Elapsed::Exactly(ns) { " <" } else { " <at least " };
            pad(line, ns / SECOND, 1);
            line.push('.');
            digits(line, ns % SECOND, 9);
            line.push('>');
        }
        if let Some(bytes) = outcome.message_bytes {
            _ = write!(line, " ({bytes} bytes)");
        }
        if call.entry == Entry::BeforeTrace {
            *line += " (began before the trace)";
        }
        self.lines.end_line()?;
        Ok(())
    }

    fn batch_ended(&mut self, _: &Tracker) -> Flow {
        Ok(self.lines.flush()?)
    }
}
