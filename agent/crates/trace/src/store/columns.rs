//! The payload of an event block. Like values stand together, which compresses well, and each
//! record type has a column of its own, so a reader can skip a type that it does not know. So has
//! each field that a type gained later, which lets a body grow without having a length.

use super::{
    Malformed, VERSION,
    record::{BodyReader, BodyWriter, Input, Numbered, Numbers, Output, Parts},
};
use crate::{Cpu, Event, Kind, Tid, Time};

pub const TYPES: usize = 0;
pub const TIMES: usize = 1;
pub const CPUS: usize = 2;
pub const THREADS: usize = 3;
/// Part `p` of the bodies of type `t` is in column `BODIES + t + p * COLUMNS_PER_PART`.
pub const BODIES: usize = 16;
pub const COLUMNS_PER_PART: usize = 256;

/// Thread ids are stored as the difference from the last on the same CPU, modulo this many CPUs.
const CPU_SLOTS: usize = 256;

pub struct Encoder {
    /// What every event has.
    columns: [Vec<u8>; 4],
    bodies: [Parts<Vec<u8>>; Kind::COUNT],
    resources: [Parts<Numbers>; Kind::COUNT],
    last_tid: [u32; CPU_SLOTS],
    last_ts: Time,
    pub events: u32,
}

impl Encoder {
    pub fn new(start: Time) -> Self {
        let (columns, bodies) = (Default::default(), std::array::from_fn(|_| Parts::default()));
        let resources = std::array::from_fn(|_| Parts::default());
        Self { columns, bodies, resources, last_tid: [0; CPU_SLOTS], last_ts: start, events: 0 }
    }

    /// Adds an event that is no tick. Returns the size of its type's columns.
    #[inline(always)]
    pub fn push(&mut self, event: &Event) -> usize {
        let tag = event.kind.number();
        let last_tid = &mut self.last_tid[usize::from(event.cpu.0) % CPU_SLOTS];
        self.columns[TYPES].push(tag);
        Output(&mut self.columns[TIMES]).uint(event.ts.since(self.last_ts));
        Output(&mut self.columns[CPUS]).uint(event.cpu.0);
        Output(&mut self.columns[THREADS]).int(event.tid.0.wrapping_sub(*last_tid) as i32);
        *last_tid = event.tid.0;
        self.last_ts = self.last_ts.max(event.ts);
        self.events += 1;
        let [first, later @ ..] = &mut self.bodies[usize::from(tag)];
        BodyWriter::write(event, first, later, &mut self.resources[usize::from(tag)]);
        first.len() + later.iter().map(Vec::len).sum::<usize>()
    }

    /// Moves the payload into `payload`, and starts a block at `next_start`.
    pub fn take(&mut self, payload: &mut Vec<u8>, next_start: Time) {
        payload.clear();
        let bodies = (BODIES..)
            .zip(&mut self.bodies)
            .flat_map(|(first, parts)| (first..).step_by(COLUMNS_PER_PART).zip(parts));
        for (id, column) in self.columns.iter_mut().enumerate().chain(bodies) {
            append(payload, id, column);
        }
        self.resources.iter_mut().flatten().for_each(Numbers::clear);
        self.last_tid = [0; CPU_SLOTS];
        self.last_ts = next_start;
        self.events = 0;
    }
}

/// Moves a column into a payload.
pub fn append(payload: &mut Vec<u8>, id: usize, column: &mut Vec<u8>) {
    if !column.is_empty() {
        Output(payload).uint(id as u64).uint(column.len() as u64).0.append(column);
    }
}

/// Appends the `count` events of a block that covers `from..=to`, less those of unknown types.
///
/// `version` is the block's. Version 1 is version 2 with no later fields.
pub fn decode(
    payload: &[u8],
    version: u16,
    count: u32,
    (from, to): (Time, Time),
    events: &mut Vec<Event>,
) -> Result<(), Malformed> {
    if version > VERSION {
        return Err(Malformed);
    }
    let mut columns = [Input::default(); BODIES];
    let mut bodies = [Parts::<Input>::default(); Kind::COUNT];
    let mut payload = Input(payload);
    while !payload.0.is_empty() {
        let (id, bytes): (usize, _) = (payload.uint()?, payload.bytes()?);
        let column = match id.checked_sub(BODIES) {
            None => Some(&mut columns[id]),
            Some(COLUMNS_PER_PART..) if version == 1 => None,
            Some(id) => bodies
                .get_mut(id % COLUMNS_PER_PART)
                .and_then(|parts| parts.get_mut(id / COLUMNS_PER_PART)),
        };
        if let Some(column) = column {
            column.0 = bytes;
        }
    }
    let [types, mut times, mut cpus, mut threads] =
        [TYPES, TIMES, CPUS, THREADS].map(|id| columns[id]);
    if types.0.len() != count as usize {
        return Err(Malformed);
    }
    events.reserve(types.0.len() + 1);
    let mut resources: [Parts<Numbered>; Kind::COUNT] = std::array::from_fn(|_| Parts::default());
    let (mut ts, mut last_tid) = (from, [0u32; CPU_SLOTS]);
    for &tag in types.0 {
        ts = ts.plus(times.uint()?);
        let cpu = Cpu(cpus.uint()?);
        let tid = &mut last_tid[usize::from(cpu.0) % CPU_SLOTS];
        *tid = tid.wrapping_add(threads.int::<i32>()? as u32);
        if let Some([first, later @ ..]) = bodies.get_mut(usize::from(tag)) {
            let (tid, resources) = (Tid(*tid), &mut resources[usize::from(tag)]);
            BodyReader::read(
                tag,
                ts,
                first,
                later,
                resources,
                #[inline(always)]
                |kind| events.push(Event { ts, cpu, tid, kind }),
            )?;
        }
    }
    if ts > to { Err(Malformed) } else { Ok(()) }
}
