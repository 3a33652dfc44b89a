//! What the kernel's `TASK_*` bits say of a thread.

use ktrail_common::record::{self, flag};
use ktrail_trace::{RunState, Sleep};

/// The state of a thread that the probes describe. None if the record does not tell.
pub fn found(task: &record::Task) -> Option<RunState> {
    const WAKING_OR_NEW: u32 = 0x200 | 0x800;
    match task.state {
        _ if task.flags & flag::ON_CPU != 0 => Some(RunState::Running),
        _ if task.flags & flag::SNAPSHOT == 0 => None,
        // The wake-up follows, and the kind of its sleep is no longer known.
        state if state & WAKING_OR_NEW != 0 => None,
        0 => Some(RunState::Runnable),
        state => Some(off_cpu(state, task.flags)),
    }
}

/// The state of a thread that is on no run queue.
#[inline]
pub fn off_cpu(state: u32, flags: u32) -> RunState {
    const INTERRUPTIBLE: u32 = 0x1;
    const STOPPED_OR_TRACED: u32 = 0x4 | 0x8;
    const PARKED_OR_NOLOAD: u32 = 0x40 | 0x400;
    const DEAD: u32 = 0x80;
    RunState::Blocked(match state {
        DEAD => return RunState::Dead,
        _ if state & INTERRUPTIBLE != 0 => Sleep::Interruptible,
        _ if state & STOPPED_OR_TRACED != 0 => Sleep::Stopped,
        _ if state & PARKED_OR_NOLOAD != 0 => Sleep::Idle,
        _ if flags & flag::IOWAIT != 0 => Sleep::Io,
        _ => Sleep::Uninterruptible,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_is_found_in_its_wake_up_is_given_no_kind_of_sleep() {
        let task = record::Task { flags: flag::SNAPSHOT, ..bytemuck::Zeroable::zeroed() };
        let states = [2, 0x200, 0x800].map(|state| found(&record::Task { state, ..task }));
        assert_eq!(states, [Some(RunState::Blocked(Sleep::Uninterruptible)), None, None]);
    }
}
