//! Running, runnable and blocked, and whom a runnable thread waits behind.

use super::Tracker;
use crate::{
    Activity, Behind, Cpu, Event, MILLISECOND, Name, Observer, Quota, RunState, Scope, Slot, Span,
    Switch, Thread, Tid, Time, Wait, WakeContext, Waker,
};

/// A wait's stretches are held back until its end shows how much of it was throttling. Past this
/// many they are handed on as they stand.
const MOST_STRETCHES: usize = 4096;

/// The deepest idle states take about this long to leave. A longer wait has some other cause.
const LONGEST_IDLE_EXIT: u64 = MILLISECOND;

/// Each switch costs time for each waiter. With more than this on one CPU, whom they wait behind
/// is left unknown.
const CROWD: usize = 256;

impl Tracker {
    /// Returns the thread that left the CPU.
    pub(super) fn switch(
        &mut self,
        event: &Event,
        switch: &Switch,
        observer: &mut impl Observer,
    ) -> Option<Slot> {
        let dying = switch.state == RunState::Dead;
        let prev = if dying { self.resolve_dying(event.tid) } else { self.resolve(event.tid) };
        let next = self.resolve(switch.next);
        if self.in_state_gap() {
            return prev;
        }
        // If another thread was thought to have this CPU, its leaving is not in the trace.
        if let Some(slot) = self
            .queue(event.cpu)
            .current
            .replace(switch.next)
            .filter(|&tid| tid != event.tid)
            .and_then(|tid| self.find(tid))
            && Some(slot) != prev
            && (self.threads[slot.0].state, self.threads[slot.0].cpu)
                == (Some(RunState::Running), event.cpu)
        {
            self.disbelieve(slot);
        }
        let now = self.now;
        let queue = self.queue(event.cpu);
        let followed = if queue.waiters.len() > CROWD {
            queue.crowded_until = now;
            0
        } else {
            queue.waiters.len()
        };
        for index in (0..followed).rev() {
            let waiter = self.queues[usize::from(event.cpu.0)].waiters[index];
            self.add_stretch(waiter, Some(prev), observer);
        }
        if let Some(slot) = prev.filter(|slot| self.threads[slot.0].info.traced) {
            if self.threads[slot.0].state != Some(RunState::Running) {
                self.disbelieve(slot);
            }
            self.end_state(slot, observer);
            self.begin(slot, switch.state, event.cpu, Some(switch.prev_quota));
        }
        if let Some(slot) = next.filter(|slot| self.threads[slot.0].info.traced) {
            let thread = &self.threads[slot.0];
            match thread.state {
                Some(RunState::Runnable) => {
                    let began = thread.wait.began;
                    self.note_idle_exit(slot);
                    self.settle_wait(slot, Some(switch.next_throttled_ns), observer);
                    if let Some(began) = began {
                        self.halt.note(observer.waited(&self.threads[slot.0], began, self.now));
                    }
                }
                Some(RunState::Running) => self.disbelieve(slot),
                // With no wake-up, only an idle CPU shows that the thread had not been waiting.
                Some(RunState::Blocked(_)) if self.lacks_wakeup(slot) => {
                    self.unreported.wakeups += 1;
                    if event.tid != Tid::IDLE {
                        self.threads[slot.0].state = None;
                    }
                }
                _ => {}
            }
            self.end_state(slot, observer);
            self.begin(slot, RunState::Running, event.cpu, None);
            self.threads[slot.0].waker = None;
        }
        prev
    }

    /// The thread gets its CPU now. Marks the end of its wait if the CPU spent that leaving idle.
    fn note_idle_exit(&mut self, slot: Slot) {
        let Thread { since, wait: Wait { stretches, .. }, .. } = &mut self.threads[slot.0];
        if let [earlier @ .., (to, behind @ Behind::Idle, _)] = &mut stretches[..] {
            if to.since(earlier.last().map_or(*since, |stretch| stretch.0)) <= LONGEST_IDLE_EXIT {
                *behind = Behind::IdleExit;
            } else if !self.meta.has_throttling() {
                // A quota may have held it back.
                *behind = Behind::Unknown;
            }
        }
    }

    /// Whether the thread is in a sleep that the trace has from its start, and nothing has woken it.
    fn lacks_wakeup(&self, slot: Slot) -> bool {
        let thread = &self.threads[slot.0];
        matches!(thread.state, Some(RunState::Blocked(_)))
            && thread.wait.began.is_some()
            && thread.waker.is_none()
    }

    /// Some kernels hide the switches away from certain tasks. The thread's own account of its CPU
    /// time then tells when it got the CPU, unless that contradicts what the trace has.
    pub(super) fn ran(&mut self, event: &Event, ns: u64, observer: &mut impl Observer) {
        let Some(slot) = self.find(event.tid).filter(|&slot| self.is_followed(slot)) else {
            return;
        };
        let (thread, began) = (&self.threads[slot.0], Time(self.now.0.saturating_sub(ns)));
        let known_until = thread.wait.stretches.last().map_or(thread.since, |stretch| stretch.0);
        if began < known_until || matches!(thread.state, None | Some(RunState::Running)) {
            return;
        }
        // A stack comes before its switch, so the next wait's may have replaced this one's.
        let thread = &mut self.threads[slot.0];
        let (changed, earlier) = thread.stack_change;
        let next_stack = (changed > began).then(|| std::mem::replace(&mut thread.stack, earlier));
        let now = std::mem::replace(&mut self.now, began);
        if self.threads[slot.0].state == Some(RunState::Runnable) {
            self.unreported.switches += 1;
        } else {
            self.disbelieve(slot);
        }
        self.end_state(slot, observer);
        self.begin(slot, RunState::Running, event.cpu, None);
        self.threads[slot.0].stack = next_stack.flatten();
        self.now = now;
    }

    /// Ends the thread's running span, and takes the stolen time from its end.
    pub(super) fn stolen(&mut self, tid: Tid, ns: u64, observer: &mut impl Observer) -> Option<()> {
        let slot = self.find(tid)?;
        if self.threads[slot.0].state == Some(RunState::Running) {
            self.emit_span(slot, Time(self.now.0.saturating_sub(ns)), Activity::Running, observer);
            self.emit_span(slot, self.now, Activity::Runnable(Behind::Hypervisor), observer);
        }
        Some(())
    }

    /// The threads that are on the run queue already are held back with no event of their own.
    pub(super) fn throttled(&mut self, event: &Event, cgroup: &Name) -> Option<()> {
        let slot = self.find(event.tid)?;
        let thread = &mut self.threads[slot.0];
        thread.quota_cgroup = Some(cgroup.clone());
        let is_below = |path: &Name| {
            let rest = path.bytes().strip_prefix(cgroup.bytes());
            rest.is_some_and(|rest| rest.first().is_none_or(|&byte| byte == b'/'))
        };
        // A traced thread may have been woken from another CPU.
        let cpu = if thread.state.is_some() { thread.cpu } else { event.cpu };
        let queue = self.queues.get(usize::from(cpu.0))?;
        for waiter in queue.waiters.iter().take(CROWD) {
            let waiter = &mut self.threads[waiter.0];
            if waiter.cgroup.as_ref().is_some_and(is_below) {
                waiter.quota_cgroup = Some(cgroup.clone());
            }
        }
        Some(())
    }

    /// The waker is kept for the sleep that it will end: the target may not have left its CPU yet.
    pub(super) fn waking(&mut self, current: Tid, target: Tid, context: WakeContext) {
        let current = self.resolve(current).map(|slot| &mut self.threads[slot.0]);
        let waker = Waker::new(self.now, context, current, &self.meta);
        if let Some(slot) = self.resolve(target) {
            self.threads[slot.0].waker = Some(waker);
        }
    }

    pub(super) fn wakeup(
        &mut self,
        tid: Tid,
        cpu: Cpu,
        quota: Quota,
        observer: &mut impl Observer,
    ) {
        let Some(slot) = self.resolve(tid) else { return };
        // A thread that never got to sleep stays as it is. If its state is unknown, it may be such
        // a one, which its next event then shows.
        if self.is_followed(slot)
            && matches!(self.threads[slot.0].state, None | Some(RunState::Blocked(_)))
        {
            self.unreported.wakeups += u64::from(self.lacks_wakeup(slot));
            self.end_state(slot, observer);
            self.begin(slot, RunState::Runnable, cpu, Some(quota));
        }
        self.threads[slot.0].waker = None;
    }

    pub(super) fn migrate(
        &mut self,
        tid: Tid,
        to: Cpu,
        behind: Option<Tid>,
        throttled_ns: u64,
        observer: &mut impl Observer,
    ) {
        let Some(slot) = self.resolve(tid) else { return };
        if self.threads[slot.0].state == Some(RunState::Runnable) {
            let occupant = behind.map(|tid| self.resolve(tid));
            if occupant.is_some() {
                self.add_stretch(slot, occupant, observer);
            }
            self.settle_wait(slot, Some(throttled_ns), observer);
            self.leave_queue(slot);
            self.join_queue(slot, to);
            // The quota's clock is per CPU, and the new one's reading is not in the event.
            self.threads[slot.0].wait.quota = None;
            self.threads[slot.0].cpu = to;
        }
    }

    /// Takes a sighting for the state only if no event has given it, as an event is never stale.
    #[inline]
    pub(super) fn found_in_state(
        &mut self,
        slot: Slot,
        state: RunState,
        cpu: Cpu,
        observer: &mut impl Observer,
    ) {
        if self.threads[slot.0].state.is_none() && self.is_followed(slot) {
            self.end_state(slot, observer);
            self.begin(slot, state, cpu, None);
            self.threads[slot.0].wait.began = None;
        }
    }

    /// The thread has made a syscall event, so it is on that CPU.
    #[inline(always)]
    pub(super) fn seen_running(&mut self, slot: Slot, cpu: Cpu, observer: &mut impl Observer) {
        if !matches!(self.threads[slot.0].state, Some(RunState::Running)) {
            self.correct_to_running(slot, cpu, observer);
        }
    }

    #[inline(never)]
    fn correct_to_running(&mut self, slot: Slot, cpu: Cpu, observer: &mut impl Observer) {
        self.disbelieve(slot);
        self.found_in_state(slot, RunState::Running, cpu, observer);
        self.threads[slot.0].cpu = cpu;
    }

    fn is_followed(&self, slot: Slot) -> bool {
        self.meta.features.sched && self.threads[slot.0].info.traced && !self.in_state_gap()
    }

    pub(super) fn forget_states(&mut self, observer: &mut impl Observer) {
        for slot in self.live_slots() {
            self.threads[slot.0].waker = None;
            self.end_state(slot, observer);
            let thread = &mut self.threads[slot.0];
            (thread.stack, thread.waiting, thread.next_waiting) = (None, None, None);
        }
        for queue in &mut self.queues {
            queue.current = None;
        }
    }

    /// An event contradicts the thread's state, so the time spent in that state is unknown.
    fn disbelieve(&mut self, slot: Slot) {
        self.leave_queue(slot);
        self.unreported.wakeups += u64::from(self.lacks_wakeup(slot));
        let thread = &mut self.threads[slot.0];
        self.unreported.switches += u64::from(thread.state.is_some());
        thread.state = None;
        thread.wait.stretches.clear();
    }

    pub(super) fn join_queue(&mut self, slot: Slot, cpu: Cpu) {
        self.threads[slot.0].wait.place = self.queue(cpu).waiters.len();
        self.queue(cpu).waiters.push(slot);
    }

    fn leave_queue(&mut self, slot: Slot) {
        let thread = &self.threads[slot.0];
        if thread.state == Some(RunState::Runnable) {
            let place = thread.wait.place;
            let waiters = &mut self.queue(thread.cpu).waiters;
            if waiters.get(place) == Some(&slot) {
                waiters.swap_remove(place);
                if let Some(&moved) = waiters.get(place) {
                    self.threads[moved.0].wait.place = place;
                }
            }
        }
    }

    /// Ends the thread's present state.
    pub(super) fn end_state(&mut self, slot: Slot, observer: &mut impl Observer) {
        self.close_span(slot, observer);
        self.leave_queue(slot);
        self.threads[slot.0].state = None;
    }

    fn begin(&mut self, slot: Slot, state: RunState, cpu: Cpu, quota: Option<Quota>) {
        let thread = &mut self.threads[slot.0];
        thread.state = Some(state).filter(|&state| state != RunState::Unknown);
        thread.cpu = cpu;
        thread.wait.began = Some(self.now);
        thread.turn_wait(state);
        if state == RunState::Running {
            (thread.stack, thread.quota_cgroup) = (None, None);
        } else if state == RunState::Runnable {
            thread.wait.quota = quota;
            self.join_queue(slot, cpu);
        }
    }

    /// Hands on the thread's time up to now.
    pub(super) fn close_span(&mut self, slot: Slot, observer: &mut impl Observer) {
        let thread = &self.threads[slot.0];
        let activity = match thread.state {
            Some(RunState::Runnable) => return self.settle_wait(slot, None, observer),
            Some(RunState::Running) => Activity::Running,
            Some(RunState::Blocked(sleep)) => Activity::Blocked(sleep, thread.waker),
            Some(RunState::Dead | RunState::Unknown) | None => Activity::Unknown,
        };
        self.emit_span(slot, self.now, activity, observer);
    }

    #[inline]
    fn emit_span(
        &mut self,
        slot: Slot,
        to: Time,
        activity: Activity,
        observer: &mut impl Observer,
    ) {
        let thread = &mut self.threads[slot.0];
        if to > thread.since {
            // In a later part of a recording, a state may have begun before the trace.
            let from = thread.since.max(self.meta.start);
            if thread.info.traced && to > from {
                self.halt
                    .note(observer.span(thread, &Span { from, to, cpu: thread.cpu, activity }));
            }
            thread.since = to;
        }
    }

    /// Notes who had the waiter's CPU up to now: a thread, the idle task (`Some(None)`) or unknown.
    fn add_stretch(
        &mut self,
        slot: Slot,
        occupant: Option<Option<Slot>>,
        observer: &mut impl Observer,
    ) {
        let cgroup = self.threads[slot.0].info.cgroup;
        let (behind, same_quota) = match occupant {
            Some(Some(other)) if other != slot => {
                let other = &self.threads[other.0];
                (Behind::Thread(other.peer()), other.info.traced && other.info.cgroup == cgroup)
            }
            Some(None) => (Behind::Idle, false),
            _ => (Behind::Unknown, false),
        };
        let crowded_until = self.queue(self.threads[slot.0].cpu).crowded_until.min(self.now);
        let Thread { since, wait: Wait { stretches, .. }, .. } = &mut self.threads[slot.0];
        if stretches.last().map_or(*since, |stretch| stretch.0) < crowded_until {
            stretches.push((crowded_until, Behind::Unknown, false));
        }
        stretches.push((self.now, behind, same_quota));
        if stretches.len() >= MOST_STRETCHES {
            self.settle_wait(slot, None, observer);
        }
    }

    /// Hands on a wait up to now. `throttled_ns` is the quota's clock now, if the event has it.
    ///
    /// The kernel says how long the throttling lasted but not when. It is taken from the earliest
    /// stretches in which the CPU was idle, or ran a thread that the quota does not hold back.
    fn settle_wait(&mut self, slot: Slot, throttled_ns: Option<u64>, observer: &mut impl Observer) {
        let thread = &self.threads[slot.0];
        if thread.wait.stretches.last().map_or(thread.since, |stretch| stretch.0) < self.now {
            let current = self.queue(thread.cpu).current;
            let occupant = match current {
                Some(Tid::IDLE) => Some(None),
                Some(tid) => self.find(tid).map(Some),
                None => None,
            };
            // Only a whole-system trace has the switches from before the wait began.
            let thread = &self.threads[slot.0];
            let sure = self.meta.target == Scope::System
                || !thread.wait.stretches.is_empty()
                || occupant
                    .flatten()
                    .is_some_and(|other| self.threads[other.0].state == Some(RunState::Running));
            self.add_stretch(slot, occupant.filter(|_| sure), observer);
        }
        let thread = &mut self.threads[slot.0];
        let mut throttled = match (thread.wait.quota, throttled_ns) {
            (Some(quota), Some(ns)) if ns > quota.throttled_ns => ns - quota.throttled_ns,
            (Some(quota), None) if quota.throttled => u64::MAX,
            _ => 0,
        };
        let mut stretches = std::mem::take(&mut thread.wait.stretches);
        let mut from = thread.since;
        let lengths = stretches
            .iter()
            .map(|stretch| stretch.0.since(std::mem::replace(&mut from, stretch.0)));
        let unshared: u64 =
            lengths.zip(&stretches).filter(|(_, stretch)| !stretch.2).map(|(ns, _)| ns).sum();
        // Without a unified hierarchy all threads seem to share one cgroup.
        let mut from_shared =
            if throttled == u64::MAX { 0 } else { throttled.saturating_sub(unshared) };
        for (to, behind, same_quota) in stretches.drain(..) {
            let since = self.threads[slot.0].since;
            let budget = if same_quota { &mut from_shared } else { &mut throttled };
            let taken = to.since(since).min(*budget);
            *budget -= taken;
            self.emit_span(slot, since.plus(taken), Activity::Runnable(Behind::Quota), observer);
            self.emit_span(slot, to, Activity::Runnable(behind), observer);
        }
        stretches.shrink_to(64);
        self.threads[slot.0].wait.stretches = stretches;
    }
}
