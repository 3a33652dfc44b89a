//! Any events at all, in a well-formed .ktr file, through every command.
//!
//! An input holds one event after another, since a mutation would put columns out of step.

use ktrail_trace::{
    Cpu, Delay, Event, Features, Kind, Meta, PthreadLevel, Scope, Source, Tid, Time, Trigger,
    store::{
        Malformed, Reader, Writer,
        record::{Input, Output},
    },
};

use super::{
    Seeds, choose,
    commands::{self, READERS},
    with_each,
};

const FIXTURES: [&[u8]; 2] = [
    include_bytes!("../../tests/fixtures/version-1.ktr"),
    include_bytes!("../../../tests/fixtures/whole-system.ktr"),
];
const SAMPLE_EVENTS: usize = 100;

pub(super) struct Trace {
    meta: Meta,
    events: Vec<Event>,
}

impl Trace {
    pub fn file(&self) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), &self.meta).unwrap();
        self.events.iter().try_for_each(|event| writer.push(event)).unwrap();
        writer.finish().unwrap()
    }

    /// The events end at the first that is malformed.
    fn decode(mut input: Input) -> Result<Self, Malformed> {
        let flags: u16 = input.uint()?;
        let [sched, syscalls, stacks, wall, locks, pthread, system, waits, sockets] =
            std::array::from_fn(|bit| flags >> bit & 1 == 0);
        let (cpus, start, wall_start_ns) = (input.uint()?, Time(input.uint()?), input.uint()?);
        let pthread = if pthread { PthreadLevel::ALL.into() } else { Vec::new() };
        let features = Features {
            frequency: input.uint()?,
            sched,
            syscalls,
            stacks,
            wall,
            locks,
            pthread,
            waits,
            sockets,
        };
        let target = if system { Scope::System } else { Scope::Command { args: Vec::new() } };
        let meta = Meta { cpus, start, wall_start_ns, features, target, ..Meta::default() };
        let mut ts = meta.start;
        let mut next = || {
            let tag = input.uint()?;
            ts = ts.plus(input.uint()?);
            let (cpu, tid) = (Cpu(input.uint()?), Tid(input.uint()?));
            Ok::<_, Malformed>(Event { ts, cpu, tid, kind: input.body(tag, ts)? })
        };
        Ok(Self { events: std::iter::from_fn(|| next().ok()).collect(), meta })
    }

    /// It claims to have events of every kind, so that no command refuses it.
    fn encode(&self) -> Vec<u8> {
        let (Self { meta, events }, mut bytes) = (self, Vec::new());
        let (mut output, mut ts) = (Output(&mut bytes), meta.start);
        output.uint(u8::from(meta.target != Scope::System) << 6).uint(meta.cpus);
        output.uint(meta.start.0).uint(meta.wall_start_ns).uint(99u8);
        for event in events {
            output.uint(event.kind.number()).uint(event.ts.since(ts));
            output.uint(event.cpu.0).uint(event.tid.0).body(event);
            ts = event.ts;
        }
        bytes
    }
}

/// Two threads with an event of every type, `step` apart. Each field is the thread's id, so that
/// references resolve, but for the one at `odd.0`, which is `odd.1` if it can be.
fn every_kind(step: u64, odd: Option<(usize, u64)>) -> Trace {
    let event = |tag: u8, id: u8| {
        let (usual, mut fields) = ([id; 64], Vec::new());
        if let Some((at, value)) = odd {
            fields.extend(&usual[..at]);
            Output(&mut fields).uint(value);
        }
        fields.extend(usual);
        let body = |fields| Input(fields).body(tag, Time(0)).ok();
        let kind = body(&fields).or(body(&usual))?;
        Some(Event { ts: Time(0), cpu: Cpu(id.into()), tid: Tid(id.into()), kind })
    };
    let mut events = Vec::from_iter(
        (1..Kind::COUNT as u8).flat_map(|tag| [1, 3].map(|id| event(tag, id))).flatten(),
    );
    events.sort_by_key(|event| match event.kind {
        Kind::Thread(_) => 0,
        Kind::Loss(_) | Kind::Exit { .. } => 2,
        _ => 1,
    });
    (0..).zip(&mut events).for_each(|(number, event)| event.ts = Time(number * step));
    let meta = Meta { cpus: 4, wall_start_ns: 1 << 60, target: Scope::System, ..Meta::default() };
    Trace::decode(Input(&Trace { meta, events }.encode())).unwrap()
}

/// Short traces: the two ends of each fixture, and a made-up one.
pub(super) fn samples() -> Vec<Trace> {
    let (mut snapshot, from, to) = (every_kind(100_000, None), Time(1000), Time(5_000_000));
    let (comm, doing) = ("a".into(), "was in fsync".into());
    let delay = Some(Delay { pid: Tid(1), tid: Tid(1), comm, doing, from, to, whole: true });
    snapshot.meta.trigger = Some(Trigger { fired: to, delay, ..Trigger::default() });
    let mut samples = vec![snapshot];
    for fixture in FIXTURES {
        let (mut reader, mut batch, mut all) =
            (Reader::open(fixture).unwrap(), Vec::new(), Vec::new());
        while reader.read(&mut batch).unwrap() {
            all.extend(batch.drain(..).filter(|event| event.kind != Kind::Tick));
        }
        let ends = [&all[..SAMPLE_EVENTS], &all[all.len() - SAMPLE_EVENTS..]];
        samples.extend(ends.map(|end| Trace { meta: reader.meta().clone(), events: end.into() }));
    }
    samples
}

pub fn seeds() -> Seeds {
    // Mutations seldom make a long varint.
    let extremes = (0..7).flat_map(|at| [(at, u32::MAX.into()), (at, u64::MAX)]).map(Some);
    let longest_step = u64::MAX / (2 * Kind::COUNT as u64);
    // The second is about the longest that `why` takes.
    let extremes = extremes.chain([None]);
    let extremes = extremes.flat_map(|odd| [1, 40].map(|by| every_kind(longest_step / by, odd)));
    let traces = samples().into_iter().chain(extremes);
    with_each(READERS, &Vec::from_iter(traces.map(|trace| trace.encode())))
}

pub fn run(input: &[u8]) {
    let (command, input) = choose(READERS, input);
    if let Ok(trace) = Trace::decode(Input(input)) {
        commands::run(command, &trace.file());
    }
}
