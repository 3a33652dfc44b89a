//! Decides when a recording, which is read while it grows, takes its name.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use ktrail_trace::{Event, Flow, Kind, Observer, SECOND, Scope, Tid, Tracker};

use super::Outputs;

/// Commits a recording's files once events have reached them. It observes after their writer.
pub struct Publisher {
    /// Whoever ends the recording commits these too, since a short one may not have a name yet.
    pub outputs: Outputs,
    written: Arc<AtomicU64>,
    /// Whether the target has done anything worth keeping.
    has_begun: bool,
    /// The bytes that were written before that.
    preamble: u64,
}

impl Publisher {
    /// `written` counts the recording's bytes, of which only a header may be written yet.
    pub fn new(outputs: Outputs, written: Arc<AtomicU64>) -> Self {
        Self { outputs, has_begun: false, preamble: written.load(Relaxed), written }
    }
}

impl Observer for Publisher {
    #[inline(always)]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if !self.has_begun {
            // A command's exec is traced even if it fails. The time limit is for a lost exec event.
            let is_starting = matches!(tracker.meta.target, Scope::Command { .. })
                && !matches!(event.kind, Kind::Exec { .. })
                && tracker.duration_ns() < SECOND;
            self.has_begun = event.tid != Tid::IDLE && !is_starting;
        }
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        if self.outputs.batches.is_empty() {
            return Ok(());
        }
        let written = self.written.load(Relaxed);
        if !self.has_begun {
            self.preamble = written;
        }
        // A script may wait for the file before it gives an idle target work.
        let is_harmless = || tracker.duration_ns() >= SECOND && self.outputs.displaces_nothing();
        if written > self.preamble || is_harmless() { Ok(self.outputs.commit()?) } else { Ok(()) }
    }
}
