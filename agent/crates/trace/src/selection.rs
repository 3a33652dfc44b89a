//! Narrowing a trace to some threads, CPUs and times.

use crate::{
    Call, Cpu, Elapsed, Entry, Event, Flow, Integrity, Kind, LockWait, LossCounts, Name, Observer,
    Outcome, PerThread, Span, Syscall, SyscallSet, Thread, ThreadLabel, Tid, Time, Tracker,
    Unreported, WaitEnd, store::Defined,
};

/// A thread's name, or a glob for names with `*`, `?` and `[...]` as a shell has them.
#[derive(Clone, Debug)]
pub struct NamePattern {
    /// A name may hold a glob's characters itself, so the text is always tried as it is.
    exact: Name,
    glob: Option<glob::Pattern>,
}

impl NamePattern {
    /// A name that is too long for the kernel matches the part that the kernel keeps.
    pub fn new(text: &[u8]) -> Self {
        let glob = str::from_utf8(text).ok().filter(|text| text.contains(['*', '?', '[']));
        let glob = glob.and_then(|text| {
            // To the library, two stars stand for folders.
            let mut characters = Vec::from_iter(text.chars());
            characters.dedup_by(|a, b| (*a, *b) == ('*', '*'));
            glob::Pattern::new(&String::from_iter(characters)).ok()
        });
        Self { exact: Name::new(&text[..text.len().min(Name::COMM_LEN)]), glob }
    }

    /// Whether a thread of this name is meant.
    pub fn matches(&self, name: &Name) -> bool {
        let fits = |glob: &glob::Pattern| glob.matches(&String::from_utf8_lossy(name.bytes()));
        *name == self.exact || self.glob.as_ref().is_some_and(fits)
    }
}

/// An empty list selects everything.
#[derive(Clone, Debug)]
pub struct Selection {
    /// Only the threads of these processes.
    pub pids: Vec<Tid>,
    /// Only these threads.
    pub tids: Vec<Tid>,
    /// Only threads with these names.
    pub comms: Vec<NamePattern>,
    /// Only these CPUs.
    pub cpus: Vec<Cpu>,
    /// The first moment of the window.
    pub from: Time,
    /// Its last moment.
    pub to: Time,
    /// Of the syscalls, only these.
    pub syscalls: Option<SyscallSet>,
}

impl Default for Selection {
    fn default() -> Self {
        let (from, to) = (Time(0), Time::MAX);
        Self { pids: vec![], tids: vec![], comms: vec![], cpus: vec![], from, to, syscalls: None }
    }
}

fn allows<T: PartialEq>(list: &[T], value: &T) -> bool {
    list.is_empty() || list.contains(value)
}

impl Selection {
    /// Whether some threads are left out.
    pub fn names_threads(&self) -> bool {
        !(self.pids.is_empty() && self.tids.is_empty() && self.comms.is_empty())
    }

    fn is_everything(&self) -> bool {
        !self.names_threads()
            && self.cpus.is_empty()
            && self.syscalls.is_none()
            && self.from == Time(0)
            && self.to == Time::MAX
    }

    /// A name is matched as it is at that moment.
    pub fn thread(&self, thread: &Thread) -> bool {
        allows(&self.pids, &thread.info.pid)
            && allows(&self.tids, &thread.tid)
            && self.comm(&thread.info.comm)
    }

    /// As [`Self::thread`], for a thread that may have gone.
    pub fn label(&self, label: &ThreadLabel) -> bool {
        allows(&self.pids, &label.pid) && allows(&self.tids, &label.tid) && self.comm(&label.comm)
    }

    fn comm(&self, name: &Name) -> bool {
        self.comms.is_empty() || self.comms.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether the CPU is selected.
    pub fn cpu(&self, cpu: Cpu) -> bool {
        allows(&self.cpus, &cpu)
    }

    fn syscall(&self, syscall: Syscall) -> bool {
        self.syscalls.as_ref().is_none_or(|set| set.contains(syscall))
    }

    fn moment(&self, thread: &Thread, at: Time) -> bool {
        (self.from..=self.to).contains(&at) && self.cpu(thread.cpu) && self.thread(thread)
    }

    /// How much of the trace so far lies in the window.
    pub fn length(&self, tracker: &Tracker) -> u64 {
        self.clip(tracker.meta.start, tracker.now).map_or(0, |(from, to)| to.since(from))
    }

    /// The part of a stretch that lies in the window.
    pub fn clip(&self, from: Time, to: Time) -> Option<(Time, Time)> {
        let (from, to) = (from.max(self.from), to.min(self.to));
        (from < to).then_some((from, to))
    }

    fn event(&self, event: &Event, tracker: &Tracker) -> bool {
        let in_window = (self.from..=self.to).contains(&event.ts);
        match &event.kind {
            Kind::Tick | Kind::SyscallProbes { .. } => in_window,
            // Any chosen stack may need these. Earlier ones are passed on when they are first used.
            Kind::Object { .. } | Kind::Location { .. } | Kind::Stack { .. } => in_window,
            // Any gap may have held events of the chosen threads.
            Kind::Loss(loss) => event.ts <= self.to && loss.until >= self.from,
            Kind::SysEnter { syscall, .. } | Kind::SysExit { syscall, .. }
                if !self.syscall(*syscall) =>
            {
                false
            }
            Kind::Path(_) | Kind::Operand(_) | Kind::MessageBytes { .. }
                if !tracker
                    .thread(event.tid)
                    .and_then(Thread::call)
                    .is_none_or(|call| self.syscall(call.syscall)) =>
            {
                false
            }
            _ => {
                let chosen = |tid| tracker.thread(tid).is_some_and(|thread| self.thread(thread));
                in_window
                    && self.cpu(event.cpu)
                    && (!self.names_threads()
                        || chosen(event.tid)
                        || event.other_tid().is_some_and(chosen))
            }
        }
    }
}

/// Passes on what is selected, as if the trace began and ended with the window: spans are clipped
/// to it, and so are calls. The end of every thread is passed on.
pub struct Selected<O> {
    inner: O,
    selection: Selection,
    everything: bool,
    /// The next edge of the window that time has yet to pass, and whether that is its start.
    edge: Option<(Time, bool)>,
    /// The calls that were passed on and are open. One that began earlier is kept as it was passed.
    open: PerThread<Option<Box<Call>>>,
    matched: bool,
    /// The loss that touches the window.
    lost: LossCounts,
    /// The tracker's counts as time passed the window's start, and its end.
    unreported: [Option<Unreported>; 2],
    /// The stacks and cgroups that were passed on.
    defined: Defined,
}

impl<O: Observer> Selected<O> {
    /// Gives `inner` what `selection` chooses.
    pub fn new(selection: Selection, inner: O) -> Self {
        let (everything, edge) = (selection.is_everything(), Some((selection.from, true)));
        let ((open, lost, unreported, defined), matched) = (Default::default(), everything);
        Self { inner, selection, everything, edge, open, matched, lost, unreported, defined }
    }

    /// How far the window can be trusted.
    pub fn integrity(&self, tracker: &Tracker) -> Integrity {
        let whole = tracker.integrity();
        let [before, by_end] = self.unreported.map(|counts| counts.unwrap_or(whole.unreported));
        let declared = whole.declared.map(|_| self.lost);
        Integrity { declared, unreported: by_end - before, ..whole }
    }

    /// Whether anything at all was selected.
    pub fn matched(&self) -> bool {
        self.matched
    }

    /// Passes on the definitions from before the window that `event` needs.
    fn define_for(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let mut missing = Vec::new();
        self.defined.add_missing(event, tracker, &mut missing);
        let mut missing = missing.into_iter().map(|kind| Event::global(event.ts, kind));
        missing.try_for_each(|definition| match self.selection.event(&definition, tracker) {
            true => self.inner.event(&definition, tracker),
            false => Ok(()),
        })
    }

    fn pass_edges(&mut self, now: Time, tracker: &Tracker) -> Flow {
        let Selection { from, to, .. } = self.selection;
        let mut calls: Vec<_> =
            tracker.threads().filter_map(|thread| Some((thread, thread.open_call()?))).collect();
        calls.sort_by_key(|call| call.0.serial);
        if self.edge.take().is_some_and(|(_, is_start)| is_start) {
            self.unreported[0] = Some(tracker.unreported);
            for &(thread, call) in &calls {
                if self.selection.moment(thread, from) && self.selection.syscall(call.syscall) {
                    let call = Call { since: from, entry: Entry::BeforeTrace, ..call.clone() };
                    self.inner.call_began(thread, &call)?;
                    *self.open.slot(thread.slot) = Some(Some(Box::new(call)));
                }
            }
            if now <= to {
                self.edge = to.0.checked_add(1).map(|after| (Time(after), false));
                return Ok(());
            }
        }
        self.unreported[1] = Some(tracker.unreported);
        self.inner.advance(Time(to.0.saturating_sub(1)), tracker)?;
        for (thread, call) in calls {
            self.call_ended(thread, call, &Outcome::unfinished(to, call.elapsed(to, false)))?;
        }
        Ok(())
    }
}

impl<O: Observer> Observer for Selected<O> {
    fn selection(&self) -> Option<&Selection> {
        Some(&self.selection)
    }

    #[inline]
    fn advance(&mut self, now: Time, tracker: &Tracker) -> Flow {
        if self.edge.is_some_and(|(edge, _)| now >= edge) {
            self.pass_edges(now, tracker)?;
        }
        // What happens at the very end of the window is still in it.
        self.inner.advance(now.min(Time(self.selection.to.0.saturating_sub(1))), tracker)?;
        Ok(())
    }

    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if self.everything || self.selection.event(event, tracker) {
            self.matched |= event.tid != Tid::IDLE || event.other_tid().is_some();
            self.lost.event(event, tracker)?;
            if tracker.has_unseen_definitions || self.selection.from > tracker.meta.start {
                self.define_for(event, tracker)?;
            }
            self.inner.event(event, tracker)?;
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        if self.everything {
            self.inner.span(thread, span)?;
        } else if self.selection.thread(thread)
            && self.selection.cpu(span.cpu)
            && let Some((from, to)) = self.selection.clip(span.from, span.to)
        {
            self.matched = true;
            self.inner.span(thread, &Span { from, to, ..*span })?;
        }
        Ok(())
    }

    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        if self.everything || self.selection.moment(thread, to) {
            self.inner.waited(thread, from, to)?;
        }
        Ok(())
    }

    #[inline]
    fn call_began(&mut self, thread: &Thread, call: &Call) -> Flow {
        if self.everything {
            self.inner.call_began(thread, call)?;
        } else if self.selection.moment(thread, call.since) && self.selection.syscall(call.syscall)
        {
            *self.open.slot(thread.slot) = Some(None);
            self.inner.call_began(thread, call)?;
        }
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        match if self.everything { Some(None) } else { self.open.take(thread) } {
            Some(None) => self.inner.call_ended(thread, call, outcome)?,
            Some(Some(early)) => {
                let early = Call { since: early.since, entry: early.entry, ..call.clone() };
                let known = outcome.elapsed != Elapsed::Unknown;
                let elapsed =
                    if known { early.elapsed(outcome.at, false) } else { Elapsed::Unknown };
                self.inner.call_ended(thread, &early, &Outcome { elapsed, ..*outcome })?;
            }
            None => {}
        }
        Ok(())
    }

    fn call_interrupted(&mut self, thread: &Thread, syscall: Syscall, at: Time) -> Flow {
        if self.selection.moment(thread, at) && self.selection.syscall(syscall) {
            self.inner.call_interrupted(thread, syscall, at)?;
        }
        Ok(())
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        if self.everything {
            self.inner.lock_wait_ended(thread, wait, end)?;
        } else if self.selection.thread(thread)
            && let Some((since, at)) = self.selection.clip(wait.since, end.at)
        {
            let wait = LockWait {
                since,
                began_earlier: wait.began_earlier || since > wait.since,
                ..wait.clone()
            };
            let end = if at < end.at { WaitEnd { at, result: None, waker: None } } else { *end };
            self.inner.lock_wait_ended(thread, &wait, &end)?;
        }
        Ok(())
    }

    fn input_ended(&mut self, _: &Integrity, tracker: &Tracker) -> Flow {
        self.inner.input_ended(&self.integrity(tracker), tracker)?;
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        self.inner.thread_ended(thread, at)?;
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        self.inner.batch_ended(tracker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_a_glob_or_a_name_as_the_kernel_cuts_it() {
        let cases = [
            ("cc1*", "cc1plus", true),
            ("cc1", "cc1plus", false),
            ("k**:1", "kworker/0:1", true),
            ("worker-[0-3]", "worker-4", false),
            ("worker-?", "worker-4", true),
            ("pool[1]", "pool[1]", true),
            ("[open", "[open", true),
            ("a-very-long-thread-name", "a-very-long-thr", true),
            ("a-very-long-thread*", "a-very-long-thr", true),
        ];
        for (pattern, name, is_match) in cases {
            let found = NamePattern::new(pattern.as_bytes()).matches(&Name::new(name));
            assert_eq!(found, is_match, "{pattern} on {name}");
        }
    }
}
