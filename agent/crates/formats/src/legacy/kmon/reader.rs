//! Reads a kmon log as events.
//!
//! The original collector wrote each CPU's records in batches, so a log is a series of sorted
//! runs. They are merged where they lie, with memory for each run and none for its records.

use std::{cmp::Reverse, collections::BinaryHeap, io, sync::Arc};

use ktrail_trace::{
    Cpu, Event, Feature, Features, Kind, Meta, Quota, RunState, Scope, Sleep, Source, Switch,
    ThreadInfo, Tid, Time, WakeContext,
    store::{Malformed, record::Input},
};

use super::{HEADER_SIZE, Names, Record, kind, records};

const BATCH: usize = 1024;
/// Bounds the memory that merging takes.
const MOST_RUNS: usize = 1 << 21;

#[derive(Debug, thiserror::Error)]
#[error(
    "its time steps back over {MOST_RUNS} times, too often to sort; `ktrail legacy kmonparse` prints it as it is"
)]
pub struct TooDisordered;

pub struct Reader<B> {
    log: B,
    meta: Meta,
    pub extended: bool,
    /// The next time, position and end of each run.
    runs: BinaryHeap<Reverse<(Time, usize, usize)>>,
    tasks: Vec<Task>,
    names: Arc<Names>,
    /// Where the whole records end.
    whole: usize,
    ended: bool,
    malformed: u64,
}

#[derive(Clone, Copy, Default)]
struct Task {
    /// The run queue that it has left while it was on no CPU, or is yet to leave its CPU.
    left: Option<Cpu>,
    running: bool,
    has_queue_records: bool,
    first_wake: Option<Time>,
    first_run: Option<Time>,
    /// It is woken before it first runs, or the log's switches do not follow on from each other.
    should_have_them: bool,
    introduced: bool,
}

impl Task {
    /// A log of some threads has other threads' switches only where they touch one of those.
    fn is_bystander(&self) -> bool {
        self.should_have_them && !self.has_queue_records
    }
}

fn keep_first(first: &mut Option<Time>, time: Time) {
    *first = Some(first.map_or(time, |first| first.min(time)));
}

fn description(log: &[u8]) -> Option<Meta> {
    match Record::parse(log)?.blob {
        [kind::META, json @ ..] => serde_json::from_slice(json).ok(),
        _ => None,
    }
}

/// Its second record tells even if its description is damaged.
fn is_extended(log: &[u8]) -> bool {
    let kinds = records(log).take(2).map(|record| record.blob.first().copied());
    description(log).is_some() || kinds.eq([Some(kind::META), Some(kind::EVENT)])
}

pub const RECOGNISABLE_WITHIN: u64 = 1 << 17;

/// A log has no header, so this goes by whether its first records look like kmon's.
pub fn recognises(log: &[u8]) -> bool {
    let (mut all, mut known) = (0, 0);
    for record in records(log).take(64) {
        all += 1;
        known += usize::from(record.blob.len() <= 128 && record.original().is_some());
    }
    known > 0 && known * 4 >= all || is_extended(log)
}

/// Whether the first record is one that a log may well begin with. A few bytes are enough.
pub fn begins_a_log(start: &[u8]) -> bool {
    let is_described = matches!(start.get(HEADER_SIZE..), Some([kind::META, b'{', b'"', ..]));
    is_described || Record::parse(start).is_some_and(|record| record.original().is_some())
}

impl<B: AsRef<[u8]>> Reader<B> {
    /// `names` are for a plain log. An extended one has its own.
    pub fn open(log: B, names: Arc<Names>) -> Result<Self, TooDisordered> {
        let described = description(log.as_ref());
        let mut reader = Self {
            extended: is_extended(log.as_ref()),
            meta: Meta {
                features: Features::from_iter([Feature::Sched]),
                start: Time::MAX,
                ..Meta::default()
            },
            log,
            runs: BinaryHeap::new(),
            tasks: vec![Task::default(); 1 << 16],
            names,
            whole: 0,
            ended: false,
            malformed: 0,
        };
        reader.survey()?;
        reader.malformed += u64::from(reader.extended && described.is_none());
        (reader.meta.features.syscalls, reader.meta.plain_kmon) =
            (reader.extended, !reader.extended);
        reader.meta = described.unwrap_or(reader.meta);
        Ok(reader)
    }

    /// Finds the runs, the start and the CPUs. If every switch takes up where the last on its CPU
    /// left off, the log is of the whole system.
    fn survey(&mut self) -> Result<(), TooDisordered> {
        let (mut run, mut last) = (None, Time::MAX);
        let (mut current, mut chained) = ([None; 256], true);
        for record in records(self.log.as_ref()) {
            if (record.ts < last || run.is_none())
                && let Some((ts, start)) = run.replace((record.ts, self.whole))
            {
                if self.runs.len() + 1 >= MOST_RUNS {
                    return Err(TooDisordered);
                }
                self.runs.push(Reverse((ts, start, self.whole)));
            }
            match record.original() {
                Some((kind::SWITCH, [prev, next], _)) => {
                    let before = current[usize::from(record.cpu)].replace(next);
                    keep_first(&mut self.tasks[usize::from(next)].first_run, record.ts);
                    if before.is_none() {
                        self.tasks[usize::from(prev)].first_run = Some(Time(0));
                    }
                    if let Some(expected) = before.filter(|&id| id != prev) {
                        chained = false;
                        [expected, prev]
                            .into_iter()
                            .for_each(|id| self.tasks[usize::from(id)].should_have_them = id != 0);
                    }
                }
                Some((kind::WAKEUP, [_, id], _)) => {
                    keep_first(&mut self.tasks[usize::from(id)].first_wake, record.ts)
                }
                Some((_, [id, _], _)) => self.tasks[usize::from(id)].has_queue_records = true,
                None => {}
            }
            last = record.ts;
            self.whole += record.size();
            self.meta.start = self.meta.start.min(record.ts);
            self.meta.cpus = self.meta.cpus.max(u32::from(record.cpu) + 1);
        }
        self.runs.extend(run.map(|(ts, start)| Reverse((ts, start, self.whole))));
        // The original also logged the waking of threads that were awake.
        for task in &mut self.tasks[1..] {
            task.should_have_them |=
                task.first_wake.is_some_and(|woken| task.first_run.is_none_or(|ran| woken <= ran));
        }
        let is_whole = chained && !self.tasks.iter().any(Task::is_bystander);
        if !is_whole && self.tasks.iter().any(|task| task.has_queue_records) {
            self.tasks[1..].iter_mut().for_each(|task| task.should_have_them = true);
        }
        self.meta.target = if is_whole { Scope::System } else { Scope::Unknown };
        Ok(())
    }
}

/// None for a record that only repeats what another says, or is of a later version.
pub fn extended_event(record: &Record) -> Result<Option<Event>, Malformed> {
    let mut input = match (record.blob, record.original()) {
        ([kind::END, ..], _) => return Ok(Some(Event::global(record.ts, Kind::Tick))),
        ([kind::EVENT, rest @ ..], _) | (_, Some((_, _, rest @ [_, ..]))) => Input(rest),
        _ => return Ok(None),
    };
    let (tag, cpu, tid): (u8, _, _) = (input.uint()?, Cpu(input.uint()?), Tid(input.uint()?));
    if usize::from(tag) >= Kind::COUNT {
        return Ok(None);
    }
    Ok(Some(Event { ts: record.ts, cpu, tid, kind: input.body(tag, record.ts)? }))
}

/// Says who each thread is before its first record, if it has a name or is a bystander.
fn introduce(record: &Record, tasks: &mut [Task], names: &Names, batch: &mut Vec<Event>) {
    for id in record.original().into_iter().flat_map(|original| original.1) {
        let task = &mut tasks[usize::from(id)];
        if std::mem::replace(&mut task.introduced, true) {
            continue;
        }
        let (tid, traced, described) = (names.tid(id), !task.is_bystander(), names.describe(id));
        if traced && described.is_none() {
            continue;
        }
        let kernel = matches!(described, Some((_, None)));
        let (comm, program) = described.unwrap_or_default();
        let info = ThreadInfo { pid: tid, comm, traced, kernel, ..ThreadInfo::default() };
        let program = program.map(|program| Kind::Program(program.into()));
        let kinds = [Kind::Thread(info.into())].into_iter().chain(program);
        batch.extend(kinds.map(|kind| Event {
            ts: record.ts,
            cpu: Cpu(record.cpu.into()),
            tid,
            kind,
        }));
    }
}

fn plain_event(record: &Record, tasks: &mut [Task], names: &Names) -> Option<Event> {
    let (kind, [first, second], _) = record.original()?;
    let (cpu, other) = (Cpu(record.cpu.into()), names.tid(second));
    let task = &mut tasks[usize::from(first)];
    let kind = match kind {
        kind::DEQUEUE => {
            task.left = Some(cpu);
            return None;
        }
        kind::QUEUE => match task.left.take() {
            Some(from) if !task.running => {
                Kind::Migrate { from, to: cpu, behind: None, throttled_ns: 0 }
            }
            _ => Kind::Wakeup { queue: cpu, new: false, quota: Quota::default() },
        },
        kind::SWITCH if first == second => return None,
        kind::SWITCH => {
            let voluntary = task.left.take().is_some();
            task.running = false;
            let next = &mut tasks[usize::from(second)];
            (next.left, next.running) = (None, true);
            Kind::Switch(Switch {
                next: other,
                state: if voluntary {
                    RunState::Blocked(Sleep::Interruptible)
                } else {
                    RunState::Runnable
                },
                voluntary,
                prev_prio: Switch::USUAL_PRIO,
                next_prio: Switch::USUAL_PRIO,
                prev_quota: Quota::default(),
                next_throttled_ns: 0,
            })
        }
        _ if first == 0 => Kind::Waking { target: other, context: WakeContext::OtherIrq },
        _ => Kind::Waking { target: other, context: WakeContext::Task },
    };
    Some(Event { ts: record.ts, cpu, tid: names.tid(first), kind })
}

impl<B: AsRef<[u8]>> Source for Reader<B> {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        batch.clear();
        let more = !self.runs.is_empty();
        while batch.len() < BATCH
            && let Some(Reverse((_, mut at, end))) = self.runs.pop()
        {
            let rival = self.runs.peek().map_or((Time::MAX, usize::MAX), |run| (run.0.0, run.0.1));
            for record in records(&self.log.as_ref()[at..end]) {
                if (record.ts, at) > rival || batch.len() >= BATCH {
                    self.runs.push(Reverse((record.ts, at, end)));
                    break;
                }
                at += record.size();
                if self.extended {
                    self.ended |= record.blob.first() == Some(&kind::END);
                    let event = extended_event(&record).inspect_err(|_| self.malformed += 1);
                    batch.extend(event.ok().flatten());
                } else {
                    introduce(&record, &mut self.tasks, &self.names, batch);
                    batch.extend(plain_event(&record, &mut self.tasks, &self.names));
                }
            }
        }
        Ok(more)
    }

    fn faults(&self) -> Vec<String> {
        let cut = self.whole < self.log.as_ref().len() || self.extended && !self.ended;
        let cut = cut.then(|| format!("the log is cut short at offset {}", self.whole));
        let damaged = format!("the log is damaged: {} records cannot be decoded", self.malformed);
        (self.malformed > 0).then_some(damaged).into_iter().chain(cut).collect()
    }
}
