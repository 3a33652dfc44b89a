//! Notices the addresses whose connections do not carry one request at a time.

use foldhash::HashMap;
use ktrail_trace::{Name, Resource, SocketRole};
use serde::Serialize;

/// Addresses that come after this many are not judged.
const MAX_SERVICES: usize = 1 << 12;

/// Why an address has no requests that can be timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Overlap {
    /// Clients send without waiting for the last reply, as in pipelining and HTTP/2.
    Pipelined,
    /// One end keeps sending, whatever the other does.
    Stream,
}

/// How the turns on one address went.
#[derive(Clone, Debug, Default)]
pub struct Shapes {
    pub turns: u64,
    /// Turns in which one end sent before it had got what the other had sent.
    pub crossed: u64,
    /// Turns in which only the client paused between parts.
    pub asked_again: u64,
    /// Turns in which only the server did.
    pub answered_again: u64,
    /// Turns after an answer that was much larger or smaller than the one before it.
    resized: u64,
    /// Those of them whose ask changed in proportion.
    echoed: u64,
    /// Bit `n` is set if one of those had [`Sizes::changes`] `n`.
    patterns: u128,
    /// Long runs of messages from one end. They do not count as turns.
    pub streams: u64,
}

/// The sizes of a connection's latest messages.
#[derive(Clone, Default)]
pub struct Sizes {
    ask: u64,
    /// The latest first.
    answers: [u64; 2],
    /// Whether each of the last four answers was alike, larger or smaller, as digits in base 3.
    changes: u8,
}

impl Shapes {
    /// Clients that keep several requests in flight send as many new ones as they have just got
    /// replies, so each ask is in proportion to the answer before it. Where the ends take turns
    /// otherwise, that is the only sign.
    pub fn compare_sizes(&mut self, sizes: &mut Sizes, ask: u64, answer: u64) {
        let Sizes { ask: earlier_ask, answers: [last, earlier], changes } = *sizes;
        let growth = |new: u64, old: u64| new as f32 / old as f32;
        let change = match growth(last, earlier) {
            _ if earlier == 0 => 0,
            1.25.. => 1,
            ..0.8 => 2,
            _ => 0,
        };
        *sizes = Sizes { ask, answers: [answer, last], changes: changes % 27 * 3 + change };
        if change != 0 {
            self.resized += 1;
            let (of_answer, of_ask) =
                (growth(last, earlier).log2(), growth(ask, earlier_ask).log2());
            // Headers and TLS add the same to a large message as to a small one.
            if of_answer.abs() <= 4.0 && (0.5..1.5).contains(&(of_ask / of_answer)) {
                self.echoed += 1;
                self.patterns |= 1 << sizes.changes;
            }
        }
    }

    fn overlap(&self) -> Option<Overlap> {
        let is_common =
            |count: u64, percent: u64| count >= 3 && count * 100 >= self.turns * percent;
        // A client that waits for each reply never crosses one. Requests that share a connection
        // need not cross either, but then a second request is followed by a second reply.
        let is_interleaved = is_common(self.asked_again.min(self.answered_again), 10);
        // A client that repeats a few requests in order can echo by chance, but has few patterns.
        let is_echoing = self.patterns.count_ones() >= 8 && self.echoed * 2 >= self.resized;
        if is_common(self.crossed, 2) || is_interleaved || is_echoing {
            return Some(Overlap::Pipelined);
        }
        (self.streams > 0 && self.streams * 4 >= self.turns).then_some(Overlap::Stream)
    }
}

/// An address's place in [`Services`].
#[derive(Clone, Copy, Debug)]
pub struct ServiceId(usize);

#[derive(Default)]
pub struct Services {
    ids: HashMap<(SocketRole, Name), ServiceId>,
    shapes: Vec<Shapes>,
}

impl Services {
    pub fn id(&mut self, socket: &Resource) -> Option<ServiceId> {
        let key = (socket.role, socket.service().clone());
        if self.shapes.len() >= MAX_SERVICES {
            return self.ids.get(&key).copied();
        }
        Some(*self.ids.entry(key).or_insert_with(|| {
            self.shapes.push(Shapes::default());
            ServiceId(self.shapes.len() - 1)
        }))
    }

    pub fn shapes(&mut self, id: Option<ServiceId>) -> Option<&mut Shapes> {
        self.shapes.get_mut(id?.0)
    }

    /// Where both ends are traced, requests may be seen to cross at only one of them.
    fn overlap(&self, role: SocketRole, address: &Name) -> Option<Overlap> {
        let of = |role| self.shapes[self.ids.get(&(role, address.clone()))?.0].overlap();
        let other =
            if role == SocketRole::Server { SocketRole::Client } else { SocketRole::Server };
        of(role).or_else(|| of(other).filter(|&overlap| overlap == Overlap::Pipelined))
    }

    pub fn is_overlapping(&self, socket: &Resource) -> bool {
        self.overlap(socket.role, socket.service()).is_some()
    }

    pub fn overlaps(&self) -> Vec<(SocketRole, Name, Overlap)> {
        let overlaps = self.ids.keys().filter_map(|(role, address)| {
            Some((*role, address.clone(), self.overlap(*role, address)?))
        });
        let mut overlaps = Vec::from_iter(overlaps);
        overlaps.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        overlaps
    }
}
