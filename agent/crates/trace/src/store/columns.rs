//! The payload of an event block. Like values stand together, which compresses well, and each
//! record type has a column of its own, so a reader can skip a type that it does not know.

use super::{
    Malformed,
    record::{Input, Output},
};
use crate::{Cpu, Event, Kind, Tid, Time};

const TYPES: usize = 0;
const TIMES: usize = 1;
const CPUS: usize = 2;
const THREADS: usize = 3;
/// The bodies of type `n` are in column `BODIES + n`.
const BODIES: usize = 16;
const COLUMNS: usize = BODIES + Kind::COUNT;

/// Thread ids are stored as the difference from the last on the same CPU, modulo this many CPUs.
const CPU_SLOTS: usize = 256;

pub struct Encoder {
    columns: [Vec<u8>; COLUMNS],
    last_tid: [u32; CPU_SLOTS],
    last_ts: Time,
    pub events: u32,
}

impl Encoder {
    pub fn new(start: Time) -> Self {
        let columns = std::array::from_fn(|_| Vec::new());
        Self { columns, last_tid: [0; CPU_SLOTS], last_ts: start, events: 0 }
    }

    /// Adds an event that is no tick. Returns the size of its body's column.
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
        Output(&mut self.columns[BODIES + usize::from(tag)]).body(event).0.len()
    }

    /// Moves the payload into `payload`, and starts a block at `next_start`.
    pub fn take(&mut self, payload: &mut Vec<u8>, next_start: Time) {
        payload.clear();
        for (id, column) in self.columns.iter_mut().enumerate() {
            if !column.is_empty() {
                Output(payload).uint(id as u64).uint(column.len() as u64).0.append(column);
            }
        }
        self.last_tid = [0; CPU_SLOTS];
        self.last_ts = next_start;
        self.events = 0;
    }
}

/// Appends the `count` events of a block that covers `from..=to`, less those of unknown types.
pub fn decode(
    payload: &[u8],
    count: u32,
    (from, to): (Time, Time),
    events: &mut Vec<Event>,
) -> Result<(), Malformed> {
    let mut columns = [Input::default(); COLUMNS];
    let mut payload = Input(payload);
    while !payload.0.is_empty() {
        let (id, bytes): (usize, _) = (payload.uint()?, payload.bytes()?);
        if let Some(column) = columns.get_mut(id) {
            column.0 = bytes;
        }
    }
    let [types, mut times, mut cpus, mut threads] =
        [TYPES, TIMES, CPUS, THREADS].map(|id| columns[id]);
    if types.0.len() != count as usize {
        return Err(Malformed);
    }
    events.reserve(types.0.len() + 1);
    let (mut ts, mut last_tid) = (from, [0u32; CPU_SLOTS]);
    for &tag in types.0 {
        ts = ts.plus(times.uint()?);
        let cpu = Cpu(cpus.uint()?);
        let tid = &mut last_tid[usize::from(cpu.0) % CPU_SLOTS];
        *tid = tid.wrapping_add(threads.int::<i32>()? as u32);
        if let Some(bodies) = columns.get_mut(BODIES + usize::from(tag)) {
            events.push(Event { ts, cpu, tid: Tid(*tid), kind: bodies.body(tag, ts)? });
        }
    }
    if ts > to { Err(Malformed) } else { Ok(()) }
}
