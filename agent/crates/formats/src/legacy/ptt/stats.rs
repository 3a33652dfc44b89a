//! What PTT's `ptt_stat` counted.

use std::collections::{BTreeMap, BTreeSet};

use ktrail_trace::{LockKind, Tid};

use super::{Event, Field, Inner, Record};

const MOST_LISTED: usize = 100_000;

#[derive(Default)]
pub struct Stats {
    pub processes: BTreeSet<Tid>,
    pub last_ns: u64,
    pub counts: BTreeMap<Event, u64>,
    /// By process and address. The kind None is threads.
    pub objects: BTreeMap<Option<LockKind>, BTreeSet<(Tid, u64)>>,
    listed: usize,
    /// Some processes or objects were left out, to bound memory.
    pub cut: bool,
}

impl Stats {
    pub fn add(&mut self, record: &Record) {
        *self.counts.entry(record.event).or_default() += 1;
        self.last_ns = self.last_ns.max(record.ns);
        if record.pid == Tid::IDLE {
            return;
        }
        if self.listed >= MOST_LISTED {
            self.cut = true;
            return;
        }
        self.listed += usize::from(self.processes.insert(record.pid));
        let kind = match record.event {
            Event::In(function) | Event::Out(function) => function.lock_kind(),
            Event::Inner(Inner::MutexRequired | Inner::MutexTaken | Inner::MutexFree) => {
                Some(LockKind::Mutex)
            }
            Event::Inner(_) => record.kind().filter(|&kind| kind != LockKind::Join),
        };
        for (kind, address) in [
            (None, Some(record.thread)),
            (kind, kind.and(record.get(Field::Object))),
            (Some(LockKind::Mutex), record.get(Field::Mutex)),
        ] {
            if let Some(address @ 1..) = address {
                let of_kind = self.objects.entry(kind).or_default();
                self.listed += usize::from(of_kind.insert((record.pid, address)));
            }
        }
    }
}
