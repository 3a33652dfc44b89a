//! Finds requests in what sockets send and receive, with no payload.
//!
//! The ends of a connection take turns: the client asks, and the server answers. A request is one
//! such turn, and it is known to be over when the next begins or the connection closes.
//! `connection` follows the turns, and `overlap` notices the addresses whose ends do not take turns.

mod connection;
mod overlap;
mod part;
#[cfg(test)]
pub(crate) mod tests;
mod tls;

use std::sync::Arc;

use connection::{Connection, Sink};
use foldhash::{HashMap, HashSet};
use ktrail_trace::{
    Call, Event, FlagSet, Kind, Limit, MILLISECOND, Meta, Name, Outcome, Resource, ResourceKind,
    SECOND, Serial, SocketRole, Thread, Tid, Time, Tracker, Traits,
};
pub use overlap::Overlap;
use overlap::Services;
use part::Part;

/// With more connections than this, the half that has been silent longest is forgotten.
const MAX_CONNECTIONS: usize = 1 << 16;
/// With more threads than this, the times of their wake-ups are forgotten.
const MAX_WAKES: usize = 1 << 16;
const SWEEP_INTERVAL: u64 = 250 * MILLISECOND;
/// A connection with no request in progress is forgotten after this much silence.
const IDLE_LIMIT: u64 = 300 * SECOND;

/// One request that a traced process served, or made of a dependency.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// Its role is `Server` for a request that was served, and `Client` for a dependency that was
    /// called. [`Resource::service`] is the address.
    pub socket: Arc<Resource>,
    /// Served: when it arrived. Called: its first send.
    pub from: Time,
    /// Served: its last send. Called: when the last part of the reply arrived.
    pub to: Time,
    /// The thread and time of the first receive (served) or send (called). If nobody has read the
    /// request, it is a thread of the process that holds the socket, at the time that the agent last found it.
    pub first: (Serial, Time),
    /// Those of the last send (served) or receive (called). An open request has its latest receive
    /// (served) or send (called) here.
    pub last: (Serial, Time),
    pub process: Serial,
    /// The ids of that process, and of the thread in `last`.
    pub pid: Tid,
    pub tid: Tid,
    /// It had no answer at `to`, so its time is a lower bound. `to` is the end of the trace, the
    /// close of its connection, or the last time that the agent found it waiting.
    pub is_open: bool,
    /// The part of `from..to` for which Nagle's algorithm held its bytes.
    pub nagle_ns: u64,
    /// The segments that were sent again, and held it up.
    pub retransmits: u32,
    /// By its sizes it is the first round of a TLS handshake.
    pub is_handshake: bool,
}

impl Request {
    pub fn ns(&self) -> u64 {
        self.to.since(self.from)
    }
}

/// The events that a trace's requests are found from. No transfer is counted from both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    /// The events of `-e sockets`, which tell when bytes arrived.
    Sockets,
    /// Syscalls on sockets. They hide the time that bytes lay unread while their reader was busy.
    Syscalls,
}

impl Evidence {
    /// None if the trace cannot show requests. A syscall filter may hide one side of each.
    pub fn of(meta: &Meta) -> Option<Self> {
        if meta.features.sockets && !meta.limits.contains(&Limit::Transfers) {
            return Some(Self::Sockets);
        }
        (meta.features.syscalls && meta.syscall_filter.is_none()).then_some(Self::Syscalls)
    }
}

/// A fold that an observer embeds and feeds. It hands each request to `found` once that is over,
/// which is up to 10 s after its last send, so requests do not come in order of time.
#[derive(Default)]
pub struct Requests {
    /// By the socket's inode.
    connections: HashMap<u64, Connection>,
    services: Services,
    has_begun: bool,
    evidence: Option<Evidence>,
    /// The kinds of socket whose close makes an event.
    closing: &'static [ResourceKind],
    /// When each thread was last woken. Syscalls need it to tell when their bytes arrived.
    wakes: HashMap<Tid, Time>,
    /// The processes that have exited since the last sweep, and so closed their sockets.
    exited: HashSet<Serial>,
    /// Transfers may be missing up to this time.
    gap: Option<Time>,
    swept: Time,
    events_since_sweep: usize,
}

impl Requests {
    #[inline]
    pub fn event(&mut self, event: &Event, tracker: &Tracker, found: &mut impl FnMut(Request)) {
        if !self.has_begun {
            (self.has_begun, self.evidence) = (true, Evidence::of(&tracker.meta));
            self.closing = match self.evidence {
                Some(Evidence::Syscalls) => &[ResourceKind::Tcp, ResourceKind::UnixStream],
                _ if tracker.meta.limits.contains(&Limit::Arrivals) => &[],
                _ => &[ResourceKind::Tcp],
            };
        }
        let (now, thread) = (event.ts, || tracker.thread(event.tid));
        match &event.kind {
            Kind::Received(receipt) => {
                self.evidence = Some(Evidence::Sockets);
                if let Some(thread) = thread() {
                    let part = Part::received(thread.peer(), now, receipt);
                    self.receive(&receipt.socket, thread, part, found);
                }
            }
            Kind::Sent { socket, bytes, left_ns } => {
                self.evidence = Some(Evidence::Sockets);
                if let Some(thread) = thread() {
                    let left = Time(now.0.saturating_sub(left_ns.unwrap_or(0)));
                    let part = Part {
                        is_timed: left_ns.is_some(),
                        ..Part::at(thread.peer(), left, *bytes)
                    };
                    self.send(socket, thread, part, found);
                }
            }
            Kind::Waking { target, .. } if self.evidence == Some(Evidence::Syscalls) => {
                if self.wakes.len() >= MAX_WAKES {
                    self.wakes.clear();
                }
                self.wakes.insert(*target, now);
            }
            Kind::Closed { socket } => self.close(socket, now, found),
            Kind::Congestion(_) | Kind::Pending(_) | Kind::Exit { .. } | Kind::Loss(_) => {
                self.rare_event(event, tracker, found);
            }
            _ => {}
        }
        // The count keeps the cost of sweeps in proportion to the events, however time jumps.
        self.events_since_sweep += 1;
        if now.since(self.swept) >= SWEEP_INTERVAL
            && self.events_since_sweep >= self.connections.len() / 256
        {
            self.sweep(now, found);
        }
    }

    /// Whether an event has mentioned the connection.
    pub fn knows(&self, socket: &Resource) -> bool {
        self.connections.contains_key(&socket.inode)
    }

    fn rare_event(&mut self, event: &Event, tracker: &Tracker, found: &mut dyn FnMut(Request)) {
        let (now, thread) = (event.ts, tracker.thread(event.tid));
        match (&event.kind, thread) {
            (Kind::Congestion(congestion), _) => {
                if let Some(connection) = self.connections.get_mut(&congestion.socket.inode) {
                    let sink = &mut Sink { services: &mut self.services, found };
                    connection.hold_up(congestion, now, sink);
                }
            }
            (Kind::Pending(pending), Some(thread)) => {
                self.with(&pending.socket, thread, now, found, |connection, sink| {
                    connection.found_pending(thread.peer(), now, pending.unread_ns, sink);
                });
            }
            (Kind::Exit { .. }, Some(thread)) if thread.tid == thread.info.pid => {
                self.exited.insert(thread.process);
                if self.exited.len() >= MAX_CONNECTIONS {
                    self.sweep(now, found);
                }
            }
            (Kind::Loss(loss), _) => {
                let hides_transfers = match self.evidence {
                    Some(Evidence::Syscalls) => loss.counts.breaks_calls(),
                    _ => loss.counts.breaks_traffic(),
                };
                // Any turn may have ended in the gap, so none that is in progress can be timed.
                if hides_transfers {
                    self.connections = HashMap::default();
                    self.gap = self.gap.max(Some(loss.until));
                }
            }
            _ => {}
        }
    }

    #[inline]
    pub fn call_ended(
        &mut self,
        thread: &Thread,
        call: &Call,
        outcome: &Outcome,
        found: &mut impl FnMut(Request),
    ) {
        if self.evidence == Some(Evidence::Syscalls)
            && let Some(socket) = &call.resource
            && socket.kind.is_stream()
            && !call.broken
        {
            self.socket_call(socket, thread, call, outcome, found);
        }
    }

    fn socket_call(
        &mut self,
        socket: &Arc<Resource>,
        thread: &Thread,
        call: &Call,
        outcome: &Outcome,
        found: &mut dyn FnMut(Request),
    ) {
        /// `MSG_OOB`, `MSG_PEEK` and `MSG_ERRQUEUE`, with which a receive takes nothing from the stream.
        const BESIDE_STREAM: u32 = 0x1 | 0x2 | 0x2000;
        if call.syscall.has(Traits::CLOSES) {
            // A parent closes its copy of a connection that its child serves.
            if self.connections.get(&socket.inode).is_some_and(|it| it.process == thread.process) {
                self.close(socket, call.since, found);
            }
            return;
        }
        let Some(bytes) = outcome.bytes(call) else { return };
        let bytes = bytes.exact().unwrap_or(1);
        let woken = self.wakes.get(&thread.tid).copied().filter(|&woken| woken > call.since);
        // The resource of a splice is the descriptor that it reads.
        if !call.transfer().has(Traits::READS | Traits::SPLICES) {
            let left = woken.unwrap_or(call.since);
            let began = Part::at(thread.peer(), call.since, bytes);
            let part = Part { to: left, last: (thread.serial, left), ..began };
            self.send(socket, thread, part, found);
        } else if call.flags(FlagSet::MessageFlags).unwrap_or(0) & BESIDE_STREAM == 0 {
            let arrived = woken.unwrap_or(outcome.at);
            let read = Part::at(thread.peer(), outcome.at, bytes);
            self.receive(socket, thread, Part { from: arrived, to: arrived, ..read }, found);
        }
    }

    fn receive(
        &mut self,
        socket: &Arc<Resource>,
        thread: &Thread,
        part: Part,
        found: &mut dyn FnMut(Request),
    ) {
        self.with(socket, thread, part.last.1, found, |it, sink| it.receive(part, sink));
    }

    fn send(
        &mut self,
        socket: &Arc<Resource>,
        thread: &Thread,
        part: Part,
        found: &mut dyn FnMut(Request),
    ) {
        if part.bytes > 0 {
            self.with(socket, thread, part.last.1, found, |it, sink| it.send(part, sink));
        }
    }

    /// Applies `change` to the socket's connection, which is created if need be.
    #[inline]
    fn with(
        &mut self,
        socket: &Arc<Resource>,
        thread: &Thread,
        now: Time,
        found: &mut dyn FnMut(Request),
        change: impl FnOnce(&mut Connection, &mut Sink),
    ) {
        if socket.role == SocketRole::Unknown || self.gap.is_some_and(|until| now <= until) {
            return;
        }
        if self.connections.len() >= MAX_CONNECTIONS {
            self.evict(found);
        }
        let entry = self.connections.entry(socket.inode);
        let connection = entry.or_insert_with(|| Connection::new(socket, &mut self.services));
        (connection.process, connection.pid, connection.active) =
            (thread.process, thread.info.pid, now);
        change(connection, &mut Sink { services: &mut self.services, found });
    }

    fn close(&mut self, socket: &Resource, now: Time, found: &mut dyn FnMut(Request)) {
        if let Some(connection) = self.connections.remove(&socket.inode) {
            connection.close(Some(now), &mut Sink { services: &mut self.services, found });
        }
    }

    /// Visits every connection and drops those that `keep` refuses. What it finds comes in an
    /// order that does not depend on the hash table's.
    fn retain(
        &mut self,
        found: &mut dyn FnMut(Request),
        mut keep: impl FnMut(&mut Connection, &mut Sink) -> bool,
    ) {
        let mut requests = Vec::new();
        let sink = &mut Sink { services: &mut self.services, found: &mut |it| requests.push(it) };
        for (_, connection) in
            self.connections.extract_if(|_, it| !keep(it, sink)).collect::<Vec<_>>()
        {
            connection.close(None, sink);
        }
        requests.sort_by_key(|request| (request.from, request.socket.inode));
        requests.into_iter().for_each(found);
    }

    #[cold]
    fn sweep(&mut self, now: Time, found: &mut dyn FnMut(Request)) {
        (self.swept, self.events_since_sweep) = (now, 0);
        let exited = std::mem::take(&mut self.exited);
        self.retain(found, |connection, sink| {
            connection.settle(now, sink);
            let is_stale = connection.is_idle() && now.since(connection.active) > IDLE_LIMIT;
            !is_stale && !exited.contains(&connection.process)
        });
    }

    #[cold]
    fn evict(&mut self, found: &mut dyn FnMut(Request)) {
        let age = |connection: &Connection| (connection.active, connection.socket.inode);
        let mut ages = Vec::from_iter(self.connections.values().map(age));
        let median = *ages.select_nth_unstable(self.connections.len() / 2).1;
        self.retain(found, |connection, _| age(connection) > median);
    }

    /// Hands over the requests that are still in progress at the end of the trace.
    pub fn finish(&mut self, tracker: &Tracker, found: &mut impl FnMut(Request)) {
        let (now, closing) = (tracker.now.min(tracker.selection().to), self.closing);
        self.sweep(now, found);
        self.retain(found, |connection, sink| {
            connection.finish(now, closing, sink);
            false
        });
    }

    /// The requests that have lasted over `limit_ns` by `now`, and are still to be handed over.
    pub fn in_progress(&mut self, now: Time, limit_ns: u64) -> Vec<Request> {
        let (mut requests, closing) = (Vec::new(), self.closing);
        for connection in self.connections.values() {
            if connection.longest_ns(now) > limit_ns && !self.exited.contains(&connection.process) {
                // A copy is finished, so that the connection itself goes on as it was.
                let (services, found) = (&mut Services::default(), &mut |it| requests.push(it));
                connection.clone().finish(now, closing, &mut Sink { services, found });
            }
        }
        requests.retain(|request| request.ns() > limit_ns);
        requests.sort_by_key(|request| (request.from, request.socket.inode));
        requests
    }

    /// The addresses whose connections carry pipelining, HTTP/2 or streams, so that the times of
    /// their requests mean nothing.
    pub fn overlapping(&self) -> Vec<(SocketRole, Name)> {
        self.overlaps().into_iter().map(|(role, address, _)| (role, address)).collect()
    }

    /// The same addresses, with what was seen on each.
    pub fn overlaps(&self) -> Vec<(SocketRole, Name, Overlap)> {
        self.services.overlaps()
    }

    /// Whether the socket's address is among those, by what has been seen so far.
    pub fn is_overlapping(&self, socket: &Resource) -> bool {
        self.services.is_overlapping(socket)
    }
}
