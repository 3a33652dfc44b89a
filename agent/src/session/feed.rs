//! Puts together the stages between the rings and a command's consumer.

use std::{io, sync::Arc};

use ktrail_live::{
    capture::{Gate, Live},
    enrich::{Enriched, TracedProcesses, secrets::Masker},
    symbols::{Scheduling, Unwound},
};
use ktrail_trace::{Source, Symbols, store::CallStreams};

use super::priority::Priority;

/// A live source. It remembers the stacks that it has defined, unless it is told to forget them.
pub trait Capture: Source {
    /// See [`Live::divert_calls`].
    fn divert_calls(&mut self) -> io::Result<Vec<CallStreams>> {
        Ok(Vec::new())
    }

    /// The consumer now has only the definitions in `kept`. Any other is sent again before its
    /// next use.
    fn forget_all_but(&mut self, _kept: &Symbols) {}

    /// Whether the definitions have outgrown their share of the budget.
    fn is_over_budget(&self) -> bool {
        false
    }

    /// An estimate of the memory that definitions, symbol tables and unwind tables take.
    fn kept_bytes(&self) -> u64 {
        0
    }
}

impl Capture for Enriched<Live> {
    fn divert_calls(&mut self) -> io::Result<Vec<CallStreams>> {
        self.inner.divert_calls()
    }
}

impl Capture for Unwound {
    fn forget_all_but(&mut self, kept: &Symbols) {
        self.forget_all_but(kept);
    }

    fn is_over_budget(&self) -> bool {
        self.is_over_budget()
    }

    fn kept_bytes(&self) -> u64 {
        self.kept_bytes() as u64
    }
}

struct Priorities {
    unwinder: Priority,
    gate: Arc<Gate>,
}

impl Scheduling for Priorities {
    fn raise_this_thread(&self) {
        Priority::of_this_thread().raise();
    }

    fn set_unwinder_behind(&self, is_behind: bool) {
        if is_behind {
            self.unwinder.raise();
        } else if !self.gate.is_closed() {
            // Once the gate has closed, a signal may have raised it to complete the file.
            self.unwinder.restore();
        }
    }
}

pub struct Feed {
    pub source: Box<dyn Capture>,
    pub gate: Arc<Gate>,
}

impl Feed {
    /// Raises the priority of the thread that drains the rings. That is the calling thread, unless
    /// there are stacks to unwind. `budget` is the memory of a consumer that prunes its tracker.
    pub(super) fn new(
        live: Live,
        traced: TracedProcesses,
        masker: Option<Masker>,
        budget: Option<u64>,
    ) -> io::Result<Self> {
        let (gate, unwinds) = (live.gate(), live.unwinds());
        let mut source = Enriched::new(live, traced, masker);
        source.repeats_cgroups = budget.is_some();
        let own = Priority::of_this_thread();
        let source: Box<dyn Capture> = if unwinds {
            Box::new(Unwound::start(
                source,
                budget,
                Priorities { unwinder: own, gate: gate.clone() },
            )?)
        } else {
            own.raise();
            Box::new(source)
        };
        Ok(Self { source, gate })
    }
}
