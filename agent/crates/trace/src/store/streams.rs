//! Merges the streams of a recording into one order, and declares what each lacks.
//!
//! The blocks of one stream cover time without a hole, so the end of its latest block says how far it
//! has come; sparse streams have come as far as the first.
//! An event is handed on once every stream has come that far.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    io,
};

use super::{
    block::{Block, Header, Unpacker, flag},
    columns,
};
use crate::{Event, Kind, Loss, LossCause, LossCounts, Time};

/// A description that gives more streams than this is malformed.
pub const MAX_STREAMS: u16 = 1024;
/// Past this many bytes of waiting blocks, the merge goes on without the streams that they wait for.
const MAX_WAITING: u64 = if cfg!(test) { 1 << 16 } else { 256 << 20 };
/// The most events that are unpacked at once: 16 times what 64 streams of usual blocks hold.
const MAX_UNPACKED: usize = 1 << 24;
const MAX_SPARE: usize = 4;

enum Piece {
    Packed(Block),
    Unpacked { events: VecDeque<Event>, to: Time },
}

#[derive(Default)]
struct Stream {
    /// Only the first is ever unpacked, apart from gaps.
    pieces: VecDeque<Piece>,
    /// The end of the latest piece.
    reached: Time,
    /// Events in the blocks that were taken or declared lost. None until a block tells.
    count: Option<u64>,
    /// It will have no more blocks in this file.
    has_ended: bool,
    is_sparse: bool,
    /// Damage may have taken a block of it, and only its next one can tell.
    is_in_doubt: bool,
}

impl Piece {
    fn end(&self) -> Time {
        match self {
            Self::Packed(block) => Time(block.header.to_ns),
            Self::Unpacked { to, .. } => *to,
        }
    }

    /// Blocks begin where the one before ended, so what follows at `to` is just outside the gap.
    fn gap(from: Time, to: Time, unknown: u64) -> Self {
        let counts = LossCounts { unknown, ..LossCounts::default() };
        let until = Time(to.0.saturating_sub(1)).max(from);
        let loss = Loss { cause: LossCause::Damaged, until, all_cpus: true, counts };
        let events = (unknown > 0).then(|| Event::global(from, Kind::Loss(Box::new(loss))));
        Self::Unpacked { events: events.into_iter().collect(), to }
    }
}

pub struct Streams {
    streams: Vec<Stream>,
    /// All events before this time have been handed on.
    pub now: Time,
    /// The size of the packed pieces.
    waiting: u64,
    /// How many times events were found missing, or a block could not be used.
    pub damage: u64,
    /// Emptied buffers, so that most blocks are read without allocation.
    spare: Vec<Vec<Event>>,
}

impl Streams {
    /// Each stream goes on from `now`, after the given number of its events if that is known.
    pub fn new(now: Time, counts: impl Iterator<Item = Option<u64>>, are_sparse: bool) -> Self {
        let streams = counts.enumerate().map(|(number, count)| Stream {
            reached: now,
            count,
            is_sparse: are_sparse && number > 0,
            ..Stream::default()
        });
        Self { streams: streams.collect(), now, waiting: 0, damage: 0, spare: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.streams.len()
    }

    /// Notes that stream `number` had `count` events by the time `at`.
    pub fn mark(&mut self, number: usize, at: Time, count: u64) {
        let Some(stream) = self.streams.get_mut(number) else { return };
        stream.is_in_doubt = false;
        let known = stream.count.get_or_insert(count);
        if count > *known {
            let from = if stream.is_sparse { stream.reached.max(self.now) } else { stream.reached };
            let to = at.max(from);
            stream.pieces.push_back(Piece::gap(from, to, count - *known));
            (*known, stream.reached) = (count, to);
            self.damage += 1;
        }
    }

    /// Takes a block of events, unless an earlier file has had it.
    pub fn add(&mut self, block: Block) {
        let Header { from_ns, to_ns, events_before, events, flags, .. } = block.header;
        let (number, after) =
            (block.header.stream.into(), events_before.saturating_add(events.into()));
        self.mark(number, Time(from_ns), events_before);
        let Some(stream) = self.streams.get_mut(number) else { return self.damage += 1 };
        stream.has_ended |= flags & flag::LAST != 0;
        if Some(after) <= stream.count && Time(to_ns) <= stream.reached {
            return;
        }
        if Some(events_before) < stream.count || Time(from_ns) < stream.reached.max(self.now) {
            // It is out of order. Its events are declared with those that the next block lacks.
            return self.damage += 1;
        }
        (stream.count, stream.reached) = (Some(after), Time(to_ns));
        self.waiting += block.size();
        stream.pieces.push_back(Piece::Packed(block));
    }

    /// While sparse streams are in doubt the merge waits for them, so that their gaps begin in time.
    pub fn set_in_doubt(&mut self, is_in_doubt: bool) {
        self.streams.iter_mut().for_each(|it| it.is_in_doubt = is_in_doubt && it.is_sparse);
    }

    /// Says whether more blocks can come.
    pub fn set_ended(&mut self, has_ended: bool) {
        self.streams.iter_mut().for_each(|stream| stream.has_ended = has_ended);
    }

    /// For a file that counts its events from 0 again. A gap before it is declared as one event.
    pub fn count_anew(&mut self, start: Time) {
        for number in 0..self.len() {
            self.streams[number].count = Some(0);
            self.mark(number, start, u64::from(start > self.now));
            self.streams[number].count = Some(0);
        }
    }

    /// Fills the empty `batch` up to the end of the earliest piece. Returns false, and does
    /// nothing, if more blocks must be read first.
    pub fn merge(&mut self, batch: &mut Vec<Event>, unpacker: &mut Unpacker) -> io::Result<bool> {
        let ends = self.streams.iter().filter_map(|stream| stream.pieces.front().map(Piece::end));
        let Some(end) = ends.min().map(|end| end.max(self.now)) else { return Ok(false) };
        let is_behind =
            |stream: &Stream| !(stream.has_ended || stream.is_sparse) && stream.reached < end;
        let is_awaited = |it: &Stream| is_behind(it) || it.is_in_doubt && !it.has_ended;
        if self.waiting <= MAX_WAITING && self.streams.iter().any(is_awaited) {
            return Ok(false);
        }
        let (mut fronts, mut unpacked) = (Vec::new(), 0);
        for number in 0..self.len() {
            if is_behind(&self.streams[number]) {
                // What it lacks is not known yet, so the count is a lower bound.
                let stream = &mut self.streams[number];
                stream.pieces.push_back(Piece::gap(stream.reached, end, 1));
                (stream.reached, stream.count) = (end, stream.count.map(|it| it.saturating_add(1)));
                self.damage += 1;
            }
            let Some(piece) = self.streams[number].pieces.pop_front() else { continue };
            let (events, to) = self.unpack(piece, unpacker);
            unpacked += events.len();
            if unpacked > MAX_UNPACKED {
                return Err(io::Error::other("the trace's streams hold too many events at once"));
            }
            fronts.push((number, events, to));
        }
        interleave(Vec::from_iter(fronts.iter_mut().map(|front| &mut front.1)), end, batch);
        for (number, events, to) in fronts {
            if to > end {
                self.streams[number].pieces.push_front(Piece::Unpacked { events, to });
            } else if self.spare.len() < MAX_SPARE {
                self.spare.push(events.into());
            }
        }
        self.now = end;
        batch.push(Event::global(end, Kind::Tick));
        Ok(true)
    }

    fn unpack(&mut self, piece: Piece, unpacker: &mut Unpacker) -> (VecDeque<Event>, Time) {
        let block = match piece {
            Piece::Unpacked { events, to } => return (events, to),
            Piece::Packed(block) => block,
        };
        self.waiting -= block.size();
        let mut events = self.spare.pop().unwrap_or_default();
        let (from, to) = (Time(block.header.from_ns), Time(block.header.to_ns));
        if decode(&block, unpacker, &mut events) {
            return (events.into(), to);
        }
        self.damage += 1;
        self.unpack(Piece::gap(from, to, block.header.events.into()), unpacker)
    }
}

/// Moves the events up to `end` to the empty `batch`. Among equal times an earlier list goes first.
fn interleave(mut lists: Vec<&mut VecDeque<Event>>, end: Time, batch: &mut Vec<Event>) {
    lists.retain(|list| list.front().is_some_and(|first| first.ts <= end));
    if let [only] = &mut lists[..]
        && only.back().is_some_and(|last| last.ts <= end)
    {
        let emptied = std::mem::take(batch).into();
        *batch = std::mem::replace(*only, emptied).into();
        return;
    }
    let key = |list: &VecDeque<Event>, index: usize| {
        list.front().filter(|first| first.ts <= end).map(|first| Reverse((first.ts, index)))
    };
    let mut keys = BinaryHeap::from_iter((0..).zip(&lists).filter_map(|(at, list)| key(list, at)));
    while let Some(Reverse((_, index))) = keys.pop() {
        let (list, rival) = (&mut *lists[index], keys.peek().map_or((end, usize::MAX), |it| it.0));
        while let Some(event) = list.pop_front_if(|event| (event.ts, index) < rival) {
            batch.push(event);
        }
        keys.extend(key(list, index));
    }
}

/// Appends the events of a block. Returns whether it was whole.
pub fn decode(block: &Block, unpacker: &mut Unpacker, events: &mut Vec<Event>) -> bool {
    let header = &block.header;
    let span = (Time(header.from_ns), Time(header.to_ns));
    let decode = |payload| columns::decode(payload, header.version, header.events, span, events);
    unpacker.unpack(block).and_then(decode).is_ok()
}
