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
    /// Long runs of messages from one end. They do not count as turns.
    pub streams: u64,
}

impl Shapes {
    fn overlap(&self) -> Option<Overlap> {
        let is_common =
            |count: u64, percent: u64| count >= 3 && count * 100 >= self.turns * percent;
        // A client that waits for each reply never crosses one. Requests that share a connection
        // need not cross either, but then a second request is followed by a second reply.
        let is_interleaved = is_common(self.asked_again.min(self.answered_again), 10);
        if is_common(self.crossed, 2) || is_interleaved {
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

    pub fn is_overlapping(&self, socket: &Resource) -> bool {
        let id = self.ids.get(&(socket.role, socket.service().clone()));
        id.is_some_and(|id| self.shapes[id.0].overlap().is_some())
    }

    pub fn overlaps(&self) -> Vec<(SocketRole, Name, Overlap)> {
        let overlaps = self.ids.iter().filter_map(|((role, address), id)| {
            Some((*role, address.clone(), self.shapes[id.0].overlap()?))
        });
        let mut overlaps = Vec::from_iter(overlaps);
        overlaps.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        overlaps
    }
}
