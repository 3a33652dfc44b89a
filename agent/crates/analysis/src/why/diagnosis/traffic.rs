//! The requests of a trace, kept in bounded memory: a sample of those that were served, the calls
//! to dependencies, and what held connections up.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ktrail_trace::{
    Call, Congestion, Event, Flow, Holdup, Integrity, Kind, MILLISECOND, Name, Observer, Outcome,
    Pending, Receipt, Resource, ResourceKind, Selection, Serial, SocketRole, Thread, Time, Tracker,
};

use crate::{
    histogram::{Course, Histogram},
    requests::{Request, Requests},
    tally::Sum,
    why::situation::Connection,
};

/// A request that takes this long is slow by any standard. It is an edge between two strata.
pub const SLOW_NS: u64 = 20 * MILLISECOND;
/// The stratum that begins at [`SLOW_NS`]. Each other is twice as long as the one before.
const SLOW_STRATUM: usize = 14;
const STRATA: usize = 32;
/// The paths of this many requests of each stratum are walked.
const SAMPLE_SIZE: usize = 200;
/// Requests to further addresses are left out.
const MAX_SERVICES: usize = 64;
/// With more calls to dependencies than this, the shorter half is dropped.
const MAX_CALLS: usize = 1 << 19;
const MAX_HOLDUPS: usize = 1 << 17;
const MAX_OVERDUE: usize = 1 << 16;

/// The requests of about one length.
#[derive(Clone, Default)]
pub struct Stratum {
    pub sum: Sum,
    /// A uniform sample of them.
    pub sample: Vec<Request>,
}

/// The requests that were served at one address.
#[derive(Default)]
pub struct Service {
    pub times: Histogram,
    pub course: Course,
    pub is_handshakes: bool,
    pub unanswered: u64,
    pub longest_unanswered_ns: u64,
    /// Those that one thread both received and answered.
    pub in_one_thread: u64,
    pub strata: [Stratum; STRATA],
    pub threads: HashSet<Serial>,
}

/// One call to a dependency.
#[derive(Clone)]
pub struct Outcall {
    pub socket: Arc<Resource>,
    pub sender: Serial,
    pub from: Time,
    /// When the reply arrived, and when it was read.
    pub to: Time,
    pub read: Time,
    /// No reply came. The caller gave up at `to`, or the trace ended.
    pub is_open: bool,
}

#[derive(Default)]
pub struct Traffic {
    requests: Requests,
    pub found: Found,
}

#[derive(Default)]
pub struct Found {
    selection: Selection,
    /// When the trace begins.
    start: Time,
    /// The threads that the selection has chosen, if it names any.
    chosen: HashSet<Serial>,
    pub services: HashMap<Name, Service>,
    /// The addresses whose requests overlap, and so have no times.
    pub overlapping: Vec<(SocketRole, Name)>,
    /// By inode, the connections that were asked before the trace and have been silent in it: the
    /// address that is served, and the process.
    pub overdue: HashMap<u64, (Name, Serial)>,
    /// The threads that have answered a request.
    pub servers: HashSet<Serial>,
    /// By the thread that read the reply, in the order of reading.
    outcalls: HashMap<Serial, Vec<Outcall>>,
    outcall_count: usize,
    shortest_outcall: u64,
    /// From when to when each connection was held up.
    holdups: HashMap<Connection, Vec<(Time, Time, Holdup)>>,
    holdup_count: usize,
    /// By address: the hold-ups that delay clients, but lie outside the times of requests.
    pub unseen: HashMap<(Name, Holdup), Sum>,
}

/// The name of a request's service. TLS handshakes are work too, and are kept apart from the requests.
pub fn served_at(request: &Request) -> Name {
    let address = request.socket.service();
    if request.is_handshake {
        Name::new([address.bytes(), b" (TLS handshakes)"].concat())
    } else {
        address.clone()
    }
}

pub fn stratum_of(ns: u64) -> usize {
    (ns / (SLOW_NS >> SLOW_STRATUM)).checked_ilog2().map_or(0, |at| (at as usize).min(STRATA - 1))
}

/// The shortest time in a stratum, but for the first.
pub fn stratum_start(stratum: usize) -> u64 {
    (SLOW_NS << stratum.saturating_sub(SLOW_STRATUM)) >> SLOW_STRATUM.saturating_sub(stratum)
}

impl Service {
    /// `start` is that of the time which is explained.
    fn add(&mut self, request: Request, start: Time) {
        self.is_handshakes = request.is_handshake;
        self.times.add(request.ns());
        self.course.add(request.from.since(start), request.ns());
        if request.is_open {
            self.unanswered += 1;
            self.longest_unanswered_ns = self.longest_unanswered_ns.max(request.ns());
        }
        self.in_one_thread += u64::from(request.first.0 == request.last.0);
        self.threads.insert(request.last.0);
        let Stratum { sum, sample } = &mut self.strata[stratum_of(request.ns())];
        sum.add(Sum { ns: request.ns(), count: 1 });
        if sample.len() < SAMPLE_SIZE {
            return sample.push(request);
        }
        // Reservoir sampling. A hash stands for chance, so that a trace always gets one answer.
        let chance = (sum.count ^ request.from.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        if let Some(kept) = sample.get_mut(((chance * sum.count) >> 32) as usize) {
            *kept = request;
        }
    }

    /// How many had no answer, if they are more than those that are always in progress as a trace ends.
    pub fn stuck(&self) -> Option<u64> {
        (self.longest_unanswered_ns >= self.times.max.max(SLOW_NS)).then_some(self.unanswered)
    }

    /// The slowest of those that were sampled.
    pub fn slowest(&self) -> Option<&Request> {
        self.strata.iter().flat_map(|it| &it.sample).max_by_key(|it| (it.ns(), it.from))
    }

    /// The requests from a stratum up.
    pub fn sum_from(&self, first: usize) -> Sum {
        let mut total = Sum::default();
        self.strata.iter().skip(first).for_each(|stratum| total.add(stratum.sum));
        total
    }
}

impl Found {
    fn add(&mut self, request: Request) {
        if request.nagle_ns > 0 || request.retransmits > 0 {
            let holdup = if request.nagle_ns > 0 { Holdup::Nagle } else { Holdup::Retransmit };
            self.add_holdup(&request.socket, request.from, request.to, holdup);
        }
        if request.socket.role != SocketRole::Server {
            return self.add_outcall(request);
        }
        self.servers.insert(request.last.0);
        let (address, start) = (&served_at(&request), self.start.max(self.selection.from));
        if self.selection.clip(request.from, request.to).is_none()
            || self.selection.names_threads() && !self.chosen.contains(&request.last.0)
        {
            return;
        }
        if let Some(service) = self.services.get_mut(address) {
            service.add(request, start);
        } else if self.services.len() < MAX_SERVICES {
            self.services.entry(address.clone()).or_default().add(request, start);
        }
    }

    fn add_outcall(&mut self, request: Request) {
        if request.ns() < self.shortest_outcall {
            return;
        }
        let Request { socket, from, to, first, last, is_open, .. } = request;
        let call = Outcall { socket, sender: first.0, from, to, read: last.1.max(to), is_open };
        self.outcalls.entry(last.0).or_default().push(call);
        self.outcall_count += 1;
        while self.outcall_count >= MAX_CALLS {
            self.shortest_outcall = self.shortest_outcall.saturating_add(500).saturating_mul(2);
            for calls in self.outcalls.values_mut() {
                calls.retain(|call| call.to.since(call.from) >= self.shortest_outcall);
            }
            self.outcall_count = self.outcalls.values().map(Vec::len).sum();
        }
    }

    fn add_holdup(&mut self, socket: &Resource, from: Time, to: Time, holdup: Holdup) {
        if self.holdup_count < MAX_HOLDUPS {
            self.holdup_count += 1;
            self.holdups.entry(Connection::of(socket)).or_default().push((from, to, holdup));
        }
    }

    fn add_congestion(&mut self, now: Time, Congestion { socket, holdup, count, ns }: &Congestion) {
        /// A client sends its SYN again after this long.
        const SYN_TIMEOUT: u64 = 1000 * MILLISECOND;
        self.add_holdup(socket, Time(now.0.saturating_sub(*ns)), now, *holdup);
        let ns = match (holdup, socket.role) {
            (Holdup::AcceptQueueFull, SocketRole::Listener) => count.saturating_mul(SYN_TIMEOUT),
            (Holdup::Retransmit, SocketRole::Server) => *ns,
            _ => return,
        };
        if self.unseen.len() < MAX_SERVICES
            && (self.selection.from..=self.selection.to).contains(&now)
        {
            let sum = self.unseen.entry((socket.service().clone(), *holdup)).or_default();
            sum.add(Sum { ns, count: *count });
        }
    }

    /// What held `connection` up between `from` and `to`. A full queue causes retransmits, so it
    /// comes before them.
    pub fn holdup(&self, connection: Connection, from: Time, to: Time) -> Option<Holdup> {
        let all = self.holdups.get(&connection)?;
        let later = all[all.partition_point(|it| it.1 <= from)..].iter().take(8);
        later.filter(|it| it.0 < to).map(|it| it.2).min_by_key(|&it| it != Holdup::AcceptQueueFull)
    }

    /// The calls whose replies `thread` read after `from` and by `to`, the latest first.
    pub fn outcalls(&self, thread: Serial, from: Time, to: Time) -> impl Iterator<Item = &Outcall> {
        let all = self.outcalls.get(&thread).map_or(&[][..], Vec::as_slice);
        let earlier = all[..all.partition_point(|call| call.read <= to)].iter().rev();
        earlier.take_while(move |call| call.read > from)
    }

    #[inline]
    fn note_thread(&mut self, thread: &Thread) {
        if self.selection.thread(thread) {
            self.chosen.insert(thread.serial);
        }
    }
}

impl Traffic {
    pub fn new(selection: Selection, start: Time) -> Self {
        Self { found: Found { selection, start, ..Found::default() }, ..Self::default() }
    }
}

impl Observer for Traffic {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if self.found.selection.names_threads()
            && let Some(thread) = tracker.thread(event.tid)
        {
            self.found.note_thread(thread);
        }
        let overdue = &mut self.found.overdue;
        match &event.kind {
            Kind::Congestion(congestion) => self.found.add_congestion(tracker.now, congestion),
            Kind::Pending(Pending { socket, unread_ns: None })
                if socket.role == SocketRole::Server
                    && (socket.kind == ResourceKind::Tcp || !self.requests.knows(socket))
                    && overdue.len() < MAX_OVERDUE =>
            {
                let owner = tracker.thread(event.tid).filter(|it| self.found.selection.thread(it));
                overdue.extend(owner.map(|it| (socket.inode, (socket.name.clone(), it.process))));
            }
            Kind::Sent { socket, .. } | Kind::Received(Receipt { socket, .. })
                if !overdue.is_empty() =>
            {
                overdue.remove(&socket.inode);
            }
            _ => {}
        }
        self.requests.event(event, tracker, &mut |request| self.found.add(request));
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.requests.call_ended(thread, call, outcome, &mut |request| self.found.add(request));
        Ok(())
    }

    fn input_ended(&mut self, _: &Integrity, tracker: &Tracker) -> Flow {
        let found = &mut self.found;
        self.requests.finish(tracker, &mut |request| found.add(request));
        for (role, address) in self.requests.overlapping() {
            if role == SocketRole::Server {
                found.services.remove(&address);
            } else {
                let is_elsewhere = |call: &Outcall| *call.socket.service() != address;
                found.outcalls.values_mut().for_each(|calls| calls.retain(is_elsewhere));
            }
            found.overlapping.push((role, address));
        }
        found.overlapping.sort();
        found.outcalls.values_mut().for_each(|calls| calls.sort_by_key(|call| call.read));
        found.holdups.values_mut().for_each(|holdups| holdups.sort_by_key(|it| it.1));
        Ok(())
    }
}
