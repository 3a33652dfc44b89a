//! Decides, while `why` records, when syscalls are worth their cost.
//!
//! Waits, sockets and samples tell nearly everything. Syscalls add only the count and size of small
//! reads and writes, and the calls that fail and are tried again. Their probes slow every process
//! on the machine, so they are attached when the other events hint at one of those two.

use ktrail_trace::{
    Event, Flow, Kind, MILLISECOND, Observer, PerThread, SECOND, SocketRole, Thread, Time, Tracker,
    Traits,
};

/// The signs are weighed over this long.
const WINDOW: u64 = 250 * MILLISECOND;
/// A command has its calls recorded from its start, so that counts are exact, up to this many.
const COMMAND_CALLS: u64 = 2_000_000;
/// With this many receives from clients in a window, a command is a server under load.
const LOAD_RECEIVES: u64 = 250;
/// Any later look at the syscalls ends after this many calls, or this long.
const LOOK_CALLS: u64 = 50_000;
const LOOK_TIME: u64 = 5 * SECOND;
/// The least time between two looks.
const REST: u64 = 10 * SECOND;
/// Syscalls are of interest if they have this many of a window's samples, and one in this many.
const MIN_SAMPLES: u64 = 5;
const SAMPLE_SHARE: u64 = 10;
/// A sample does not say which descriptor its call works on. But a send or a receive that follows
/// it this soon shows that the call was a socket's, of which the trace already has the facts.
const SOCKET_CALL_TIME: u64 = 200_000;
/// A message is being moved in tiny pieces if a window has this many that follow one like them.
const MIN_PIECES: u64 = 2000;
const PIECE_BYTES: u64 = 64;
/// This many sleeps may be those of a retry.
const MIN_NAPS: u64 = 2;

#[derive(Clone, Copy)]
enum Phase {
    /// A command's syscalls have been recorded since its start.
    FromStart,
    /// They are not recorded, and will not be before this time.
    Resting(Time),
    /// They are recorded, until this time at the latest.
    Looking(Time),
}

/// What the present window has shown.
#[derive(Default)]
struct Signs {
    samples: u64,
    /// The samples in calls that were not on a socket.
    samples_in_calls: u64,
    receives_from_clients: u64,
    /// Sleeps of threads that had a client waiting.
    naps_in_requests: u64,
    /// Tiny transfers that follow another in the same direction on the same socket.
    pieces: u64,
}

#[derive(Default)]
struct Recent {
    /// Its latest sample that counts among `samples_in_calls`.
    sampled_in_call: Option<Time>,
    owes_reply: bool,
    /// The inode of the socket of its latest transfer, and whether that was a send.
    transfer: Option<(u64, bool)>,
}

/// Calls `switch` with whether the syscall probes should be attached, whenever that changes.
pub struct Demand<F> {
    switch: F,
    phase: Phase,
    /// In this phase.
    calls: u64,
    window_start: Option<Time>,
    signs: Signs,
    /// Sleeps and polls since a client was last heard from. Slow retries span many windows.
    naps: u64,
    threads: PerThread<Recent>,
}

impl<F: FnMut(bool)> Demand<F> {
    /// `is_attached` says whether the recording starts with the probes, as a command's does.
    pub fn new(is_attached: bool, switch: F) -> Self {
        let phase = if is_attached { Phase::FromStart } else { Phase::Resting(Time(0)) };
        let (signs, threads) = Default::default();
        Self { switch, phase, calls: 0, window_start: None, signs, naps: 0, threads }
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.calls, self.naps) = (phase, 0, 0);
        (self.switch)(matches!(phase, Phase::Looking(_)));
    }

    fn follow(&mut self, event: &Event, thread: &Thread) {
        let (signs, recent) = (&mut self.signs, self.threads.entry(thread));
        match &event.kind {
            Kind::Sample { call, .. } => {
                signs.samples += 1;
                signs.samples_in_calls += u64::from(call.is_some());
                recent.sampled_in_call = call.map(|_| event.ts);
            }
            Kind::Wait(start) if !start.found => {
                let has = |traits| start.call.is_some_and(|(call, _)| call.has(traits));
                self.naps += u64::from(has(Traits::SLEEPS | Traits::POLLS | Traits::EPOLLS));
                signs.naps_in_requests += u64::from(recent.owes_reply && has(Traits::SLEEPS));
            }
            Kind::Received(receipt) if receipt.socket.role == SocketRole::Server => {
                signs.receives_from_clients += 1;
                recent.owes_reply = receipt.bytes > 0;
            }
            Kind::Sent { socket, .. } if socket.role == SocketRole::Server => {
                recent.owes_reply = false;
            }
            _ => {}
        }
        let (transfer, bytes) = match &event.kind {
            Kind::Received(receipt) => ((receipt.socket.inode, false), receipt.bytes),
            Kind::Sent { socket, bytes, .. } => ((socket.inode, true), *bytes),
            _ => return,
        };
        signs.pieces +=
            u64::from(recent.transfer.replace(transfer) == Some(transfer) && bytes <= PIECE_BYTES);
        if recent.sampled_in_call.take().is_some_and(|at| event.ts.since(at) < SOCKET_CALL_TIME) {
            signs.samples_in_calls = signs.samples_in_calls.saturating_sub(1);
        }
    }

    fn end_window(&mut self, now: Time) {
        let signs = std::mem::take(&mut self.signs);
        if signs.receives_from_clients > 0 {
            self.naps = 0;
        }
        let is_needed = signs.samples_in_calls >= MIN_SAMPLES.max(signs.samples / SAMPLE_SHARE)
            || signs.pieces >= MIN_PIECES
            || self.naps.max(signs.naps_in_requests) >= MIN_NAPS;
        match self.phase {
            Phase::FromStart if signs.receives_from_clients >= LOAD_RECEIVES => {
                self.enter(Phase::Resting(now.plus(REST)));
            }
            Phase::Resting(until) if is_needed && now >= until => {
                self.enter(Phase::Looking(now.plus(LOOK_TIME)));
            }
            _ => {}
        }
    }
}

impl<F: FnMut(bool)> Observer for Demand<F> {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        match event.kind {
            Kind::SysEnter { .. } => self.calls += 1,
            // The capture detaches them by itself if it falls behind.
            Kind::SyscallProbes { attached: false } => {
                self.phase = Phase::Resting(event.ts.plus(REST));
            }
            Kind::Sample { .. } | Kind::Wait(_) | Kind::Received(_) | Kind::Sent { .. } => {
                tracker.thread(event.tid).into_iter().for_each(|thread| self.follow(event, thread));
            }
            _ => {}
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.threads.take(thread);
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        let now = tracker.now;
        let has_enough = match self.phase {
            Phase::FromStart => self.calls >= COMMAND_CALLS,
            Phase::Looking(until) => self.calls >= LOOK_CALLS || now >= until,
            Phase::Resting(_) => false,
        };
        if has_enough {
            self.enter(Phase::Resting(now.plus(REST)));
        }
        if now.since(self.window_start.unwrap_or(tracker.meta.start)) >= WINDOW {
            self.window_start = Some(now);
            self.end_window(now);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use ktrail_trace::{
        Args, Receipt, Resource, ResourceKind, StackId, WaitStart,
        testing::{Script, syscall},
    };

    use super::*;

    /// The wishes, each with its time in ms, over a second in which `step` acts every millisecond.
    fn wishes(is_attached: bool, step: impl Fn(&mut Script, u64)) -> Vec<(u64, bool)> {
        let (mut wishes, mut script) = (Vec::new(), Script::new());
        script.thread(1, 1, "app");
        let (mut tracker, time) = (Tracker::new(script.meta.clone()), std::cell::Cell::new(0));
        let mut demand = Demand::new(is_attached, |wish| wishes.push((time.get(), wish)));
        for ms in 0..1000 {
            time.set(ms);
            step(script.at(ms * MILLISECOND).tick(), ms);
            script.events.drain(..).for_each(|event| tracker.apply(&event, &mut demand).unwrap());
            demand.batch_ended(&tracker).unwrap();
        }
        wishes
    }

    fn sample(call: Option<&str>) -> Kind {
        Kind::Sample { stack: StackId(1), call: call.map(syscall) }
    }

    fn wait(call: &str) -> Kind {
        let call = Some((syscall(call), Args::default()));
        Kind::Wait(Box::new(WaitStart { call, ..WaitStart::default() }))
    }

    fn serve(script: &mut Script, meanwhile: Kind) {
        let (kind, role) = (ResourceKind::Tcp, SocketRole::Server);
        let socket = Arc::new(Resource { kind, role, ..Resource::default() });
        let receipt = Receipt {
            socket: socket.clone(),
            bytes: 9,
            queued_ns: None,
            last_queued_ns: 0,
            first_bytes: None,
            is_crossed: false,
        };
        script.add(1, wait("epoll_wait")).add(1, Kind::Received(receipt)).add(1, meanwhile);
        script.add(1, Kind::Sent { socket, bytes: 9, left_ns: None });
    }

    #[test]
    fn a_server_whose_calls_are_on_its_sockets_is_left_alone() {
        let step = |script: &mut Script, _| serve(script, sample(Some("write")));
        assert_eq!(wishes(false, step), []);
        assert_eq!(wishes(true, step), [(250, false)]);
    }

    #[test]
    fn a_computation_is_left_alone_and_a_command_keeps_its_probes() {
        for is_command in [false, true] {
            assert_eq!(wishes(is_command, |script, _| _ = script.add(1, sample(None))), []);
        }
    }

    #[test]
    fn time_in_other_calls_gets_one_look_of_a_bounded_length() {
        let step = |script: &mut Script, ms| {
            script.add(1, sample(Some("write")));
            if (251..=300).contains(&ms) {
                (0..1000).for_each(|_| _ = script.enter(1, "write", &[]));
            }
        };
        assert_eq!(wishes(false, step), [(250, true), (300, false)]);
    }

    #[test]
    fn repeated_sleeps_get_a_look_if_they_are_slow_or_within_requests() {
        let slow = |script: &mut Script, ms| {
            if ms % 600 == 0 {
                script.add(1, wait("clock_nanosleep"));
            }
        };
        assert_eq!(wishes(false, slow), [(750, true)]);
        assert_eq!(wishes(false, |script, _| serve(script, wait("nanosleep"))), [(250, true)]);
    }
}
