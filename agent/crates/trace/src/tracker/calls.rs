//! Pairing syscall entries with their exits.

use std::sync::Arc;

use super::Tracker;
use crate::{
    ArgKind, Args, Call, Calling, Elapsed, Entry, Errno, Event, Name, Observer, Operand, Outcome,
    PathArg, Resource, RunState, Slot, Status, Syscall, Tid, Traits,
};

/// A recording keeps this many bytes of a path.
const PATH_LIMIT: usize = 256;

impl Tracker {
    #[inline]
    pub(super) fn enter(
        &mut self,
        event: &Event,
        syscall: Syscall,
        args: &Args,
        resource: &Option<Arc<Resource>>,
        observer: &mut impl Observer,
    ) {
        let Some(slot) = self.resolve(event.tid) else { return };
        self.seen_running(slot, event.cpu, observer);
        if self.threads[slot.0].open_call().is_some() {
            self.abandon_call(slot, false, observer);
        }
        self.begin_call(slot, syscall, *args, resource.clone(), Entry::Recorded, observer);
    }

    #[inline(always)]
    fn begin_call(
        &mut self,
        slot: Slot,
        syscall: Syscall,
        args: Args,
        resource: Option<Arc<Resource>>,
        entry: Entry,
        observer: &mut impl Observer,
    ) {
        let broken = self.in_call_gap();
        let (paths, operands) = (Vec::new(), Vec::new());
        let call =
            Call { syscall, args, paths, resource, operands, since: self.now, entry, broken };
        let thread = &mut self.threads[slot.0];
        self.halt.note(observer.call_began(thread, &call));
        thread.calling = Calling::Inside(call);
    }

    /// The call is named by its entry: exec and sigreturn change the number before the exit.
    #[inline]
    pub(super) fn leave(
        &mut self,
        event: &Event,
        syscall: Syscall,
        result: i64,
        observer: &mut impl Observer,
    ) {
        let Some(slot) = self.resolve(event.tid) else { return };
        self.seen_running(slot, event.cpu, observer);
        match &self.threads[slot.0].calling {
            Calling::Inside(call) if call.syscall == syscall => {}
            Calling::Inside(call) if !call.broken && self.saw_entry(slot, call) => {}
            // A thread that is found in `restart_syscall` is given the call that this carries on.
            Calling::Inside(call)
                if syscall.is_restart() && call.syscall.has(Traits::RESUMABLE) => {}
            Calling::Inside(_) => {
                self.abandon_call(slot, false, observer);
                self.orphan_exits += 1;
            }
            Calling::Outside if syscall.nr != -1 && !self.in_call_gap() => {
                self.begin_call(slot, syscall, Args::default(), None, Entry::Refused, observer);
            }
            // A child's return from fork is its parent's call. With a filter that leaves fork out,
            // its first exit may be another's.
            Calling::Newborn if result != 0 && syscall.nr != -1 => {
                self.begin_call(slot, syscall, Args::default(), None, Entry::Refused, observer);
            }
            Calling::Unknown => self.orphan_exits += 1,
            Calling::Outside | Calling::Newborn | Calling::Unhooked => {}
        }
        let after = if self.in_call_gap() { Calling::Unknown } else { Calling::Outside };
        let thread = &mut self.threads[slot.0];
        let (mut ended, message_bytes) = (None, thread.message_bytes.take());
        if let Some(call) = thread.open_call() {
            let elapsed = call.elapsed(self.now, true);
            self.halt.note(observer.call_ended(
                thread,
                call,
                &Outcome { at: self.now, result: Some(result), elapsed, message_bytes },
            ));
            // A syscall filter may hide a close.
            if !self.meta.resources
                && call.syscall.has(Traits::CHANGES_DESCRIPTORS)
                && !call.broken
                && self.meta.syscall_filter.is_none()
            {
                thread.descriptors.follow(call, result);
            }
            ended = Some(call.syscall);
        }
        thread.note_suspension(result);
        thread.calling = after;
        if syscall.nr == -1 {
            if Errno::of(result) == Some(Errno::INTERRUPTED)
                && let Some(interrupted) = thread.interrupted
            {
                self.halt.note(observer.call_interrupted(thread, interrupted, self.now));
                thread.interrupted = None;
            }
        } else if let Some(errno) = Errno::of(result) {
            if errno.is_restart() {
                thread.interrupted = ended;
            } else if errno == Errno::INTERRUPTED {
                // The sigreturn that follows repeats this error.
                thread.interrupted = None;
            }
        } else if thread.interrupted == ended {
            // It was restarted.
            thread.interrupted = None;
        }
    }

    fn saw_entry(&self, slot: Slot, call: &Call) -> bool {
        call.entry == Entry::Recorded
            || self.threads[slot.0].has_earlier_entry && call.since == self.meta.start
    }

    /// Ends the open call with no result. If it is `in_progress`, its time so far is a lower bound.
    pub(super) fn abandon_call(
        &mut self,
        slot: Slot,
        in_progress: bool,
        observer: &mut impl Observer,
    ) {
        let thread = &mut self.threads[slot.0];
        if let Some(call) = thread.open_call() {
            let elapsed =
                if in_progress { call.elapsed(self.now, false) } else { Elapsed::Unknown };
            self.halt.note(observer.call_ended(
                thread,
                call,
                &Outcome::unfinished(self.now, elapsed),
            ));
            thread.calling = Calling::Unknown;
        }
    }

    pub(super) fn found_in_call(
        &mut self,
        slot: Slot,
        status: &Status,
        observer: &mut impl Observer,
    ) {
        let thread = &self.threads[slot.0];
        let unsure = matches!(thread.calling, Calling::Unknown)
            || thread.open_call().is_some_and(|call| call.broken);
        // A thread that has woken since it was looked at may have left the call.
        let stale = matches!(thread.state, Some(RunState::Running));
        if let Some((syscall, args)) = status.call
            && unsure
            && !stale
            && thread.info.traced
            && !self.is_unhooked()
            && !self.in_call_gap()
        {
            self.abandon_call(slot, false, observer);
            let entry = if self.call_gap.is_some() { Entry::AfterGap } else { Entry::BeforeTrace };
            self.begin_call(slot, syscall, args, None, entry, observer);
        }
    }

    pub(super) fn break_calls(&mut self) {
        for thread in &mut self.threads {
            // The scheduler's events still show for how long a sleeper stays in its call.
            if matches!(thread.state, Some(RunState::Blocked(_)))
                && let Some(call) = thread.original_call()
            {
                let call = Call { entry: Entry::Blocked, ..call.clone() };
                thread.waiting.get_or_insert_default().call.get_or_insert(call);
            }
            (thread.interrupted, thread.message_bytes) = (None, None);
            thread.suspended = None;
            match &mut thread.calling {
                Calling::Inside(call) => call.broken = true,
                other => *other = Calling::Unknown,
            }
        }
    }

    fn open_call(&mut self, tid: Tid) -> Option<&mut Call> {
        let slot = self.find(tid)?;
        match &mut self.threads[slot.0].calling {
            Calling::Inside(call) if !call.broken => Some(call),
            _ => None,
        }
    }

    pub(super) fn add_path(&mut self, tid: Tid, path: &PathArg) {
        if let Some(call) = self.open_call(tid) {
            call.paths.retain(|known| known.arg != path.arg);
            call.paths.push(path.clone());
        }
    }

    pub(super) fn add_operand(&mut self, tid: Tid, operand: &Operand) {
        if let Some(call) = self.open_call(tid) {
            call.add_operand(operand);
        }
    }

    /// A path that could not be read at the entry of an exec is gone by its exit.
    pub(super) fn add_exec_path(&mut self, tid: Tid, filename: &Name) {
        if let Some(call) = self.open_call(tid)
            && call.paths.is_empty()
            && let signature = call.syscall.signature()
            && signature.has(Traits::EXECS)
            && let Some(arg) = signature.position(ArgKind::Path)
        {
            let dirfd = call.args.first().filter(|_| signature.kind(0) == Some(ArgKind::DirFd));
            let given = dirfd.and_then(|&fd| relative_to(fd as i32, filename.bytes()));
            let path = given.map_or_else(|| filename.clone(), Name::new);
            let cut = filename.bytes().len() >= PATH_LIMIT;
            call.paths.push(PathArg { arg: arg as u8, cut, path });
        }
    }
}

/// Undoes the kernel's `alloc_bprm`, which turns a relative path of `execveat` into
/// `/dev/fd/FD/PATH`, and an empty one into `/dev/fd/FD`.
fn relative_to(fd: i32, filename: &[u8]) -> Option<&[u8]> {
    match filename.strip_prefix(format!("/dev/fd/{fd}").as_bytes())? {
        [] => Some(&[]),
        rest => rest.strip_prefix(b"/"),
    }
}
