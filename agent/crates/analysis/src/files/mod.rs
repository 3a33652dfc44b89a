//! Calls, bytes and time for each file, socket and pipe: what `report files` and `top` show.
//!
//! A call counts when it ends. The time that it sleeps goes to what it waits for, which in epoll or
//! poll is the descriptor that became ready, and the rest to what it works on.

mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{
    Activity, ArgKind, Bytes, Call, Elapsed, Entry, Errno, Event, Flow, Kind, Name, Observer,
    Outcome, PerThread, Place, Resource, Span, Syscall, Thread, Time, Tracker, Traits, errno,
};

pub use self::table::{Figures, Row};
use self::table::{Subject, Table};

/// For each thread. An event loop goes round this many connections.
const MAX_LABELS: usize = 100;

#[derive(Default)]
struct State {
    /// The resources that it has used lately, by their addresses, which holding them keeps unique.
    /// Labelling a socket takes longer than the rest of a call.
    labels: HashMap<usize, (Arc<Resource>, Subject)>,
    /// What the call that a signal interrupted worked on.
    interrupted: Option<Subject>,
    /// The part of its open call that has been counted as sleep.
    slept_ns: u64,
    /// When its latest call ended. At the edge of a window, that comes before the end of its sleep.
    counted_until: Time,
}

impl State {
    fn label(&mut self, resource: &Arc<Resource>) -> Subject {
        if self.labels.len() >= MAX_LABELS {
            self.labels.clear();
        }
        let known = self.labels.entry(Arc::as_ptr(resource).addr());
        known.or_insert_with(|| (resource.clone(), Subject::of(resource))).1.clone()
    }

    /// An open that succeeds counts with the file's other calls, even if its path is a link.
    fn subject(&mut self, thread: &Thread, call: &Call) -> Option<Subject> {
        let opened = call.created().next().filter(|_| call.syscall.has(Traits::OPENS));
        if let Some((_, file)) = opened {
            return Some(self.label(file));
        }
        let path = call.named_path().map(Subject::named);
        path.or_else(|| self.descriptor(thread, call, call.syscall.signature().first_descriptor()?))
    }

    /// An early trace names only the descriptors that it has seen opened.
    fn descriptor(&mut self, thread: &Thread, call: &Call, arg: usize) -> Option<Subject> {
        if let Some(resource) = call.operand(Place::Descriptor { arg: arg as u8 }) {
            return Some(self.label(resource));
        }
        let fd = Some(*call.args.get(arg)? as i32).filter(|&fd| fd >= 0)?;
        let known = thread.descriptors().get(fd).and_then(|descriptor| descriptor.name);
        let unknown = || Name::new(format!("fd {fd} of process {}", thread.info.pid));
        Some(Subject::named(known.unwrap_or_else(unknown)))
    }
}

pub struct Files {
    table: Table,
    threads: PerThread<State>,
}

impl Files {
    /// Beyond `capacity` rows, the least used are added up.
    pub fn new(capacity: usize) -> Self {
        Self { table: Table::new(capacity), threads: PerThread::default() }
    }

    /// The rows since they were last taken, the most time first.
    pub fn take_rows(&mut self) -> Vec<Row> {
        self.table.take_rows()
    }
}

/// For a call that copies between descriptors: the index of the second, and whether it is the source.
fn second_descriptor(call: &Call) -> Option<(usize, bool)> {
    let mut args = call.syscall.signature().args.iter().enumerate().skip(1);
    let (index, arg) = args.find(|(_, arg)| arg.kind == ArgKind::Fd)?;
    Some((index, !arg.name.contains("out")))
}

impl Observer for Files {
    /// Without syscalls, the probes on sockets still give their bytes.
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let (socket, bytes, is_read) = match &event.kind {
            Kind::Received(receipt) => (&receipt.socket, receipt.bytes, true),
            Kind::Sent { socket, bytes, .. } => (socket, *bytes, false),
            _ => return Ok(()),
        };
        if let Some(thread) = tracker.thread(event.tid).filter(|_| !tracker.records_syscalls()) {
            let subject = self.threads.entry(thread).label(socket);
            self.table.figures(subject).add_bytes(Bytes::Exactly(bytes), is_read);
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let Activity::Blocked(..) = span.activity else { return Ok(()) };
        let (state, call) = (self.threads.entry(thread), thread.call());
        let awaited = thread.waiting.as_ref().and_then(|waiting| {
            waiting.ready.as_ref().or_else(|| waiting.reason.as_ref()?.resource.as_ref())
        });
        let subject = match awaited {
            Some(resource) => Some(state.label(resource)),
            None => call.and_then(|call| state.subject(thread, call)),
        };
        let Some(figures) = subject.map(|subject| self.table.figures(subject)) else {
            return Ok(());
        };
        figures.waits += 1;
        figures.blocked_ns = figures.blocked_ns.saturating_add(span.ns());
        figures.add_time(span.to.since(span.from.max(state.counted_until)));
        if let Some(call) = call.filter(|call| call.entry != Entry::Blocked) {
            let from = span.from.max(call.since).max(state.counted_until);
            state.slept_ns = state.slept_ns.saturating_add(span.to.since(from));
        }
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        let state = self.threads.entry(thread);
        let slept_ns = std::mem::take(&mut state.slept_ns);
        // After a gap, the exit may be that of a later call.
        let outcome = Outcome { result: outcome.result.filter(|_| !call.broken), ..*outcome };
        let (error, bytes) = (outcome.error(call), outcome.bytes(call));
        let subject = match error {
            Some(Errno(code)) if i32::from(code) == errno::EBADF && call.resource.is_none() => {
                Some(Subject::named(Name::new("(no open descriptor)")))
            }
            _ => state.subject(thread, call),
        };
        if outcome.result.and_then(Errno::of).is_some_and(Errno::is_restart) {
            state.interrupted.clone_from(&subject);
        }
        let Some(figures) = subject.map(|subject| self.table.figures(subject)) else {
            return Ok(());
        };
        figures.calls += u64::from(call.entry != Entry::AfterGap);
        figures.errors += u64::from(error.is_some());
        figures.is_cut |= outcome.elapsed.exact().is_none();
        if let Elapsed::Exactly(ns) | Elapsed::AtLeast(ns) = outcome.elapsed {
            figures.add_time(ns.saturating_sub(slept_ns));
            state.counted_until = outcome.at;
        }
        let Some(bytes) = bytes else { return Ok(()) };
        let second = second_descriptor(call);
        let is_read =
            second.map_or(call.transfer().has(Traits::READS), |(_, is_source)| !is_source);
        figures.add_bytes(bytes, is_read);
        if let Some(other) = second.and_then(|(arg, _)| state.descriptor(thread, call, arg)) {
            let figures = self.table.figures(other);
            figures.calls += 1;
            figures.add_bytes(bytes, !is_read);
        }
        Ok(())
    }

    fn call_interrupted(&mut self, thread: &Thread, _: Syscall, _: Time) -> Flow {
        if let Some(subject) = self.threads.entry(thread).interrupted.take() {
            self.table.figures(subject).errors += 1;
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.threads.take(thread);
        Ok(())
    }
}
