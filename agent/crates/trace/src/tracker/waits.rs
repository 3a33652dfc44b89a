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

#[cfg(test)]
mod tests {
    use crate::{testing::*, *};

    const ASLEEP: RunState = RunState::Blocked(Sleep::Interruptible);

    /// The call and the stack of each blocked span, and the end of each futex wait.
    #[derive(Default)]
    struct Log(Vec<(Option<Syscall>, Option<StackId>)>, Vec<Time>);

    impl Observer for Log {
        fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
            if let Activity::Blocked(..) = span.activity {
                self.0.push((thread.call().map(|call| call.syscall), thread.stack));
            }
            Ok(())
        }

        fn lock_wait_ended(&mut self, _: &Thread, _: &LockWait, end: &WaitEnd) -> Flow {
            self.1.push(end.at);
            Ok(())
        }
    }

    fn running() -> Script {
        let mut script = Script::new();
        script.meta.features = Features::from_iter([Feature::Waits]);
        script.thread(1, 1, "a").at(1).switch(0, RunState::Runnable, 1);
        script
    }

    fn wait_in(name: &str, found: bool) -> Kind {
        let call = Some((syscall(name), Args::default()));
        Kind::Wait(Box::new(WaitStart { call, resource: None, found }))
    }

    fn log_of(script: &Script) -> Log {
        let mut log = Log::default();
        script.replay(&mut log);
        log
    }

    #[test]
    fn a_stack_belongs_to_one_wait_even_if_the_running_between_two_is_hidden() {
        let (mut script, stack) = (running(), StackId(7));
        script.at(10).add(1, wait_in("read", false)).switch(1, ASLEEP, 0);
        script.add(1, Kind::WaitSite { stack }).at(20).wake(0, 1);
        script.at(30).add(1, wait_in("poll", false)).switch(1, ASLEEP, 0).at(40).tick();
        let expected = [(Some(syscall("read")), Some(stack)), (Some(syscall("poll")), None)];
        assert_eq!(log_of(&script).0, expected);
    }

    #[test]
    fn a_wait_that_begins_in_a_gap_does_not_name_one_that_is_found_after_it() {
        let mut script = running();
        script.at(5).gap(20).at(10).add(1, wait_in("read", false)).switch(1, ASLEEP, 0);
        let status = Status { state: ASLEEP, cpu: Cpu(0), call: None };
        script.at(30).add(1, Kind::Status(Box::new(status))).add(1, wait_in("poll", true));
        assert_eq!(log_of(script.at(40).tick()).0, [(Some(syscall("poll")), None)]);
    }

    #[test]
    fn a_call_whose_exit_may_be_lost_names_only_the_wait_that_it_was_in() {
        for (features, later) in [(Feature::Sched, None), (Feature::Waits, Some(syscall("poll")))] {
            let mut script = running();
            script.meta.features = Features::from_iter([features, Feature::Syscalls]);
            script.at(5).enter(1, "read", &[0]).at(10).switch(1, ASLEEP, 0);
            script.at(20).lose_calls(90).at(30).wake(0, 1).switch(0, RunState::Runnable, 1).at(40);
            if later.is_some() {
                script.add(1, wait_in("poll", false));
            }
            script.switch(1, ASLEEP, 0).at(50).tick();
            assert_eq!(log_of(&script).0, [(Some(syscall("read")), None), (later, None)]);
        }
    }

    #[test]
    fn lost_switches_end_only_the_futex_waits_that_come_from_the_scheduler() {
        for (locks, end) in [(false, 20), (true, 40)] {
            let mut script = running();
            script.meta.features.locks = locks;
            script.at(10).add(1, Kind::FutexWait(FutexWait::default())).switch(1, ASLEEP, 0);
            let counts = LossCounts { sched: 1, ..LossCounts::default() };
            let loss = Loss { cause: LossCause::RingFull, until: Time(30), all_cpus: true, counts };
            script.at(20).add(0, Kind::Loss(Box::new(loss))).at(40).tick();
            assert_eq!(log_of(&script).1, [Time(end)]);
        }
    }
}
