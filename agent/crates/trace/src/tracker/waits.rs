//! Gathers what the trace says of each thread's present wait.

use super::Tracker;
use crate::{Call, Entry, Event, Kind, RunState, Thread, WaitStart, Waiting};

impl Tracker {
    /// A wait that is found is the present one. Any other begins with the thread's next switch.
    pub(super) fn wait(&mut self, event: &Event, start: &WaitStart) {
        let Some(slot) = self.resolve(event.tid) else { return };
        let call = start.call.map(|(syscall, args)| Call {
            syscall,
            args,
            paths: Vec::new(),
            resource: start.resource.clone(),
            since: self.now,
            entry: Entry::Blocked,
            broken: false,
        });
        let (thread, waiting) = (&mut self.threads[slot.0], Waiting { call, ..Waiting::default() });
        if !start.found {
            thread.next_waiting = Some(waiting);
        } else if matches!(thread.state, Some(RunState::Blocked(_))) {
            thread.waiting.get_or_insert(waiting);
        }
    }

    /// Adds a fact to the wait that is about to begin, or else to the present one.
    pub(super) fn describe_wait(&mut self, event: &Event) -> Option<()> {
        let slot = self.find(event.tid)?;
        let Thread { next_waiting, waiting, .. } = &mut self.threads[slot.0];
        let waiting = next_waiting.as_mut().or(waiting.as_mut())?;
        match &event.kind {
            Kind::WaitReason(reason) => waiting.reason = Some(reason.clone()),
            Kind::DiskQueue(queue) => waiting.disk = Some(queue.clone()),
            Kind::Ready { resource } => waiting.ready = Some(resource.clone()),
            Kind::Watched(watched) => waiting.watched = Some(watched.clone()),
            _ => {}
        }
        Some(())
    }
}

impl Thread {
    /// Follows its change to `state`. After a wake-up it is still in its wait's call.
    #[inline]
    pub(super) fn turn_wait(&mut self, state: RunState) {
        match state {
            RunState::Blocked(_) => self.waiting = self.next_waiting.take(),
            RunState::Runnable => self.next_waiting = None,
            RunState::Running | RunState::Dead | RunState::Unknown => self.waiting = None,
        }
    }
}
