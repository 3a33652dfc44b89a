//! Gathers what the trace says of each thread's present wait.

use super::Tracker;
use crate::{Call, Calling, Entry, Event, Kind, RunState, Thread, WaitStart, Waiting};

impl Tracker {
    /// A wait that is found is the present one. Any other begins with the thread's next switch.
    pub(super) fn wait(&mut self, event: &Event, start: &WaitStart) {
        let Some(slot) = self.resolve(event.tid).filter(|_| !self.in_state_gap()) else { return };
        let call = start.call.map(|(syscall, args)| Call {
            syscall,
            args,
            paths: Vec::new(),
            operands: Vec::new(),
            resource: start.resource.clone(),
            since: self.now,
            entry: Entry::Blocked,
            broken: false,
        });
        let thread = &mut self.threads[slot.0];
        if !start.found {
            thread.next_waiting = Some(Waiting { call, ..Waiting::default() });
            // If the kernel hid the thread's running, it still has the stack of its last wait.
            thread.stack.take_if(|_| !self.meta.features.stacks);
            return;
        }
        if let Calling::Inside(open) = &mut thread.calling
            && open.entry != Entry::Recorded
            && start.call == Some((open.syscall, open.args))
        {
            open.resource.clone_from(&start.resource);
        }
        if matches!(thread.state, Some(RunState::Blocked(_))) {
            thread.waiting.get_or_insert(Waiting { call, ..Waiting::default() });
        }
    }

    /// Adds a fact to the wait that is about to begin, or else to the present one.
    pub(super) fn describe_wait(&mut self, event: &Event) -> Option<()> {
        let slot = self.find(event.tid)?;
        let Thread { next_waiting, waiting, state, .. } = &mut self.threads[slot.0];
        // A trace that has the calls themselves need have no event that begins a wait.
        if matches!(state, Some(RunState::Blocked(_))) {
            waiting.get_or_insert_default();
        }
        let waiting = next_waiting.as_mut().or(waiting.as_mut())?;
        match &event.kind {
            Kind::WaitReason(reason) => waiting.reason = Some(reason.clone()),
            Kind::DiskQueue(queue) => waiting.disk = Some(queue.clone()),
            Kind::Ready { resource } => {
                (waiting.ready, waiting.watched) = (Some(resource.clone()), None)
            }
            Kind::Watched(watched) => waiting.watched = Some(watched.clone()),
            Kind::Path(path) => {
                let paths = &mut waiting.call.as_mut()?.paths;
                paths.retain(|known| known.arg != path.arg);
                paths.push(path.clone());
            }
            Kind::Operand(operand) => waiting.call.as_mut()?.add_operand(operand),
            _ => {}
        }
        Some(())
    }
}

impl Waiting {
    /// Events that tell a new tracker of this wait.
    pub(super) fn restated(&self) -> impl Iterator<Item = Kind> {
        let call = self.call.as_ref();
        let start = WaitStart {
            call: call.map(|call| (call.syscall, call.args)),
            resource: call.and_then(|call| call.resource.clone()),
            found: true,
        };
        let facts = [
            Some(Kind::Wait(Box::new(start))),
            self.reason.clone().map(Kind::WaitReason),
            self.watched.clone().map(Kind::Watched),
        ];
        let paths = call.into_iter().flat_map(|call| call.paths.iter().cloned().map(Kind::Path));
        facts.into_iter().flatten().chain(paths)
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
