//! `top`'s screens. `state` decides what is shown, `draw` shows it, and `terminal` owns the tty.

pub mod batch;
mod draw;
mod pages;
mod pipeline;
mod recorder;
mod run;
mod state;
mod tables;
pub mod terminal;
#[cfg(test)]
mod tests;

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicBool, AtomicU64},
};

pub use run::Settings;
pub use state::Top;
pub use tables::View;

use ktrail_analysis::intervals::Frame;
use ktrail_trace::MILLISECOND;

pub const SHORTEST_INTERVAL: u64 = MILLISECOND;

/// What the keys ask of the thread that reads the events.
#[derive(Default)]
pub struct Controls {
    pub interval_ns: AtomicU64,
    pub stop: AtomicBool,
    pub paused: AtomicBool,
    pub record: AtomicBool,
    notice: Mutex<String>,
}

impl Controls {
    /// What has become of the recording.
    pub fn notice(&self) -> MutexGuard<'_, String> {
        self.notice.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What only a live capture has.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub health: ktrail_trace::Health,
    /// The agent's CPU time in the interval.
    pub cpu_ns: u64,
    pub memory: u64,
}

#[derive(Default)]
pub struct Update {
    pub frame: Frame,
    pub cost: Option<Cost>,
}
