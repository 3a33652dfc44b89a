//! All that a tracker knows of what is live, so that a reader can start in the middle of a trace.
//!
//! A tracker that is restored from a checkpoint goes on exactly as the one that saved it.

pub(crate) mod fields;
mod restating;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use self::fields::{Body, Field, load, load_record, records, save_record};
use super::{Process, Queue, Tracker, identity::DEPARTED, locks::Words};
use crate::{
    Calling, Cpu, Descriptor, Descriptors, Entry, Event, Kind, LockRef, Loss, LossCounts, Name,
    Peer, Program, RunState, Serial, Slot, Thread, Tid, Time,
    store::{Malformed, record::Input},
};

/// A tracker's saved state, as a [`crate::Source`] finds it in a file.
pub struct Checkpoint {
    common: Common,
    /// In order of first appearance.
    threads: Vec<Thread>,
}

/// All of a checkpoint but the threads.
struct Common {
    now: Time,
    serials: u64,
    lock_ids: u64,
    lost: LossCounts,
    state_gap: Option<Time>,
    unreaped_gap: bool,
    exit_gap: Option<Time>,
    call_gap: Option<Time>,
    lock_gap: Option<Time>,
    open_gaps: Vec<(Time, Cpu, Loss)>,
    definitions: Vec<Body>,
    queues: Vec<Queue>,
    departed: Vec<(Peer, Name)>,
    processes: Vec<SavedProcess>,
    hooked: Vec<(Time, Option<Time>)>,
}

/// What the threads of a process share. A thread that nothing has described is a process alone.
struct SavedProcess {
    serial: Serial,
    leader_gone: bool,
    deposed: Option<Serial>,
    program: Option<Arc<Program>>,
    descriptors: Vec<(i32, Descriptor)>,
    lock_space: Option<u64>,
    words: Vec<(u64, LockRef)>,
}

records! {
    Common {
        now, serials, lock_ids, lost, state_gap, unreaped_gap, exit_gap, call_gap, lock_gap,
        open_gaps, definitions, queues, departed, processes, hooked,
    }
    SavedProcess { serial, leader_gone, deposed, program, descriptors, lock_space, words }
    Queue { current, crowded_until } - { waiters }
}

/// No recording comes near this many threads or locks, so counting on from here cannot overflow.
const MAX_ID: u64 = 1 << 62;

impl Checkpoint {
    /// Refuses a state that no tracker can be in.
    pub(crate) fn load(input: &mut Input) -> Result<Self, Malformed> {
        let (common, threads): (Common, Vec<Thread>) = load(input)?;
        let mut tids = HashSet::from_iter([Tid::IDLE]);
        let is_possible = |thread: &Thread| {
            let latest = thread.since.max(thread.alive_at);
            (1..=common.serials).contains(&thread.serial.0)
                && tids.insert(thread.tid)
                && latest <= common.now
                && thread.wait.stretches.iter().all(|stretch| stretch.0 <= common.now)
        };
        let is_sound = common.serials.max(common.lock_ids) < MAX_ID
            && threads.is_sorted_by(|a, b| a.serial < b.serial)
            && threads.iter().all(is_possible);
        is_sound.then_some(Self { common, threads }).ok_or(Malformed)
    }

    /// When it was taken. Events of this very time may come before it or after it.
    pub fn time(&self) -> Time {
        self.common.now
    }

    pub(crate) fn thread(&self, serial: Serial) -> Option<&Thread> {
        let found = self.threads.binary_search_by_key(&serial, |thread| thread.serial);
        found.ok().map(|index| &self.threads[index])
    }
}

impl Tracker {
    /// Appends what [`Checkpoint::load`] reads.
    pub(crate) fn save(&self, output: &mut Vec<u8>) {
        let threads = Vec::from_iter(self.threads_in_order());
        let mut seen = HashSet::default();
        let firsts = threads.iter().filter(|thread| seen.insert(thread.process));
        let gap = |gap: &Event| match &gap.kind {
            Kind::Loss(loss) => Some((gap.ts, gap.cpu, Loss::clone(loss))),
            _ => None,
        };
        let queue = |queue: &Queue| Queue { waiters: Vec::new(), ..*queue };
        // Only the end of a futex wait can name a thread that has gone.
        let departed = self.departed.iter().filter(|_| self.meta.features.has_futex_waits());
        let common = Common {
            now: self.now,
            serials: self.serials,
            lock_ids: self.lock_ids,
            lost: self.ever_lost(),
            state_gap: self.state_gap,
            unreaped_gap: self.unreaped_gap,
            exit_gap: self.exit_gap,
            call_gap: self.call_gap,
            lock_gap: self.lock_gap,
            open_gaps: self.open_gaps().filter_map(gap).collect(),
            definitions: self.live_definitions().into_iter().map(Body::from).collect(),
            queues: self.queues.iter().map(queue).collect(),
            departed: departed.cloned().collect(),
            processes: firsts.map(|thread| self.saved_process(thread)).collect(),
            hooked: self.hooked.clone(),
        };
        common.save(output);
        threads.len().save(output);
        threads.iter().for_each(|thread| thread.save(output));
    }

    fn saved_process(&self, thread: &Thread) -> SavedProcess {
        let process = self.processes.get(&thread.info.pid).filter(|_| thread.described);
        let words = self.words.get(&thread.process);
        let known = words.iter().flat_map(|words| &words.known);
        let mut known: Vec<_> = known.map(|(&word, lock)| (word, lock.clone())).collect();
        known.sort_unstable_by_key(|known| known.0);
        SavedProcess {
            serial: thread.process,
            leader_gone: process.is_some_and(|process| process.leader_gone),
            deposed: process.and_then(|it| it.deposed).map(|slot| self.threads[slot.0].serial),
            program: thread.program.clone(),
            descriptors: thread.descriptors.list(),
            lock_space: words.map(|words| words.space),
            words: known,
        }
    }

    /// Takes on the saved state, and tells no observer. A thread that stays keeps its slot.
    pub(crate) fn restore(&mut self, Checkpoint { common, threads }: Checkpoint) {
        self.now = self.now.max(common.now);
        (self.serials, self.lock_ids) = (common.serials, common.lock_ids);
        (self.state_gap, self.unreaped_gap) = (common.state_gap, common.unreaped_gap);
        (self.exit_gap, self.call_gap) = (common.exit_gap, common.call_gap);
        (self.lock_gap, self.lost_earlier) = (common.lock_gap, common.lost);
        let gap = |(ts, cpu, loss): (Time, _, _)| Event {
            cpu,
            ..Event::global(ts.max(self.meta.start), Kind::Loss(Box::new(loss)))
        };
        self.gaps = common.open_gaps.into_iter().map(gap).collect();
        self.redefine(common.definitions.iter().flat_map(|body| &body.0));
        self.departed = common.departed.into_iter().take(DEPARTED).collect();
        (self.queues, self.hooked) = (common.queues, common.hooked);
        let slots = self.restore_threads(threads);
        self.restore_processes(common.processes, &slots);
        let mut waiters = slots;
        waiters.retain(|slot| self.threads[slot.0].state == Some(RunState::Runnable));
        waiters.sort_by_key(|slot| self.threads[slot.0].wait.place);
        waiters.into_iter().for_each(|slot| self.join_queue(slot, self.threads[slot.0].cpu));
    }

    fn restore_threads(&mut self, threads: Vec<Thread>) -> Vec<Slot> {
        let mut former: HashMap<_, _> = self.threads().map(|it| (it.serial, it.slot)).collect();
        let kept: Vec<_> = threads.iter().map(|thread| former.remove(&thread.serial)).collect();
        self.free.extend(former.into_values());
        self.threads.fill_with(Thread::default);
        (self.by_tid, self.recent) = Default::default();
        let place = |(mut thread, kept): (Thread, Option<Slot>)| {
            let slot = kept.unwrap_or_else(|| self.vacant_slot());
            if self.meta.recording_start.is_some() {
                thread.begin_at(self.meta.start);
            }
            self.by_tid.insert(thread.tid, slot);
            self.threads[slot.0] = Thread { slot, ..thread };
            slot
        };
        threads.into_iter().zip(kept).map(place).collect()
    }

    fn restore_processes(&mut self, saved: Vec<SavedProcess>, slots: &[Slot]) {
        (self.processes, self.words) = Default::default();
        let mut shared = HashMap::default();
        for mut process in saved {
            if let Some(space) = process.lock_space {
                let known = process.words.drain(..).collect();
                self.words.insert(process.serial, Words { space, known });
            }
            let descriptors = Descriptors::of(process.descriptors.drain(..));
            shared.insert(process.serial, (process, descriptors));
        }
        for &slot in slots {
            let thread = &mut self.threads[slot.0];
            let Some((saved, descriptors)) = shared.get(&thread.process) else { continue };
            (thread.program, thread.descriptors) = (saved.program.clone(), descriptors.share());
            if thread.described {
                let process = self.processes.entry(thread.info.pid).or_insert_with(|| Process {
                    serial: saved.serial,
                    program: saved.program.clone(),
                    threads: HashSet::default(),
                    leader_gone: saved.leader_gone,
                    deposed: None,
                    descriptors: descriptors.share(),
                });
                process.threads.insert(slot);
                if saved.deposed == Some(thread.serial) {
                    process.deposed = Some(slot);
                }
            }
        }
    }

    /// Takes in definitions that are no news to a reader of the whole trace, and tells no observer.
    pub(crate) fn redefine<'a>(&mut self, definitions: impl Iterator<Item = &'a Kind>) {
        self.has_unseen_definitions = true;
        for kind in definitions {
            match kind {
                Kind::Cgroup { id, path, container } => {
                    _ = self.cgroups.insert(*id, (path.clone(), container.clone()))
                }
                Kind::Irq { line, name } => _ = self.irqs.insert(*line, name.clone()),
                kind => self.symbols.define(kind),
            }
        }
    }
}

impl Thread {
    /// Makes the thread one of a trace that starts in the middle of a recording. What began earlier
    /// is then timed from `start`, as in a window.
    fn begin_at(&mut self, start: Time) {
        self.info.born &= self.info.start > start;
        self.has_earlier_entry = self.open_call().is_some_and(|call| call.entry == Entry::Recorded);
        let open = if let Calling::Inside(call) = &mut self.calling { Some(call) } else { None };
        for call in open.into_iter().chain(self.suspended.as_deref_mut()) {
            if call.since <= start {
                (call.since, call.entry) = (start, Entry::BeforeTrace);
            }
        }
        if let Some(wait) = self.lock_wait.as_mut().filter(|wait| wait.since <= start) {
            (wait.since, wait.began_earlier) = (start, true);
        }
    }
}
