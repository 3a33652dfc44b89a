//! The switch that starts and stops all probes at one instant, and their clock.

use std::{
    fs,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use aya::maps::{Array, MapData};
use ktrail_common::config::Control;
use ktrail_trace::{Health, SECOND, Time};
use rustix::time::{ClockId, clock_gettime};

use super::Error;

pub(super) type ControlMap = Array<MapData, [u8; size_of::<Control>()]>;

pub struct Gate {
    state: Mutex<State>,
    closed: Condvar,
    /// How far the agent's time namespace is ahead of the kernel's clock, which the probes read.
    clock_offset: i64,
}

struct State {
    control: ControlMap,
    closed_at: Option<Time>,
    deadline: Time,
    health: Health,
    wants_syscalls: Option<bool>,
}

impl Gate {
    pub(super) fn new(control: ControlMap) -> Self {
        let state = Mutex::new(State {
            control,
            closed_at: None,
            deadline: Time::MAX,
            health: Health::default(),
            wants_syscalls: None,
        });
        Self { state, closed: Condvar::new(), clock_offset: clock_offset().unwrap_or(0) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The time on the probes' clock.
    pub fn now(&self) -> Time {
        let now = clock_gettime(ClockId::Monotonic);
        Time((now.tv_sec * SECOND as i64 + now.tv_nsec - self.clock_offset) as u64)
    }

    pub(super) fn control(&self) -> Result<Control, Error> {
        let bytes =
            self.state().control.get(&0, 0).map_err(Error::doing("read the probes' state"))?;
        Ok(bytemuck::cast(bytes))
    }

    pub(super) fn set_open(&self, open: bool) -> Result<(), Error> {
        let control = Control { open: open.into(), ..self.control()? };
        let bytes: [u8; size_of::<Control>()] = bytemuck::cast(control);
        self.state().control.set(0, bytes, 0).map_err(Error::doing("switch the probes"))
    }

    /// Stops the probes. The source ends when it has handed on what they recorded.
    pub fn close(&self) -> Result<(), Error> {
        let result = self.set_open(false);
        self.state().closed_at.get_or_insert(self.now());
        self.closed.notify_all();
        result
    }

    /// What has not been handed on after `patience` is declared lost.
    pub fn hurry(&self, patience: Duration) {
        let deadline = self.now().plus(patience.as_nanos() as u64);
        let mut state = self.state();
        state.deadline = state.deadline.min(deadline);
    }

    /// With [`super::Options::partial_syscalls`], has the syscall probes attached or detached before
    /// the rings are next drained.
    pub fn want_syscalls(&self, are_wanted: bool) {
        self.state().wants_syscalls = Some(are_wanted);
    }

    pub(super) fn take_wish_for_syscalls(&self) -> Option<bool> {
        self.state().wants_syscalls.take()
    }

    pub fn health(&self) -> Health {
        self.state().health
    }

    pub(super) fn report(&self, health: Health) {
        self.state().health = health;
    }

    pub fn is_closed(&self) -> bool {
        self.state().closed_at.is_some()
    }

    pub fn is_overdue(&self) -> bool {
        self.now() > self.state().deadline
    }

    /// Waits for at most `timeout`. Returns when the gate closed, if it has.
    pub(super) fn wait(&self, timeout: Duration) -> Option<Time> {
        let waited = self
            .closed
            .wait_timeout_while(self.state(), timeout, |state| state.closed_at.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.closed_at
    }
}

fn clock_offset() -> Option<i64> {
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map_while(|word| word.parse::<i64>().ok());
    Some(numbers.next()? * SECOND as i64 + numbers.next()?)
}
