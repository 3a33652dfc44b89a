//! Follows the turns on one connection. The client's message is the ask, and the server's the answer.

use std::sync::Arc;

use ktrail_trace::{
    Congestion, Holdup, MILLISECOND, Peer, Resource, ResourceKind, SECOND, Serial, SocketRole, Tid,
    Time,
};

use super::{
    Request,
    overlap::{ServiceId, Services, Sizes},
    part::{Message, Part},
    tls,
};

/// An answer that has been silent for this long is over.
const PATIENCE: u64 = 10 * SECOND;
/// An ask that is closed sooner than this with no answer was a goodbye, and needed none.
const GOODBYE: u64 = 100 * MILLISECOND;
/// The agent looks at sockets more often than this, so an older finding no longer holds.
const FINDING_LIFE: u64 = SECOND;
/// In so many first turns both ends may send at once, as they do in handshakes.
const OPENING_TURNS: u64 = 3;

/// Where the turns that have ended go.
pub struct Sink<'a> {
    pub services: &'a mut Services,
    pub found: &'a mut dyn FnMut(Request),
}

#[derive(Clone)]
pub struct Connection {
    pub socket: Arc<Resource>,
    /// The process that used it last.
    pub process: Serial,
    pub pid: Tid,
    /// When it did.
    pub active: Time,
    service: Option<ServiceId>,
    turn: Option<Turn>,
    /// How many turns have ended with an answer.
    turns: u64,
    /// It began with what looked like a TLS handshake.
    is_tls: bool,
    sizes: Sizes,
    /// What the server has sent with no ask: a greeting, the end of a reply from before the trace,
    /// or a stream.
    unasked: Option<Message>,
    /// The latest receive, which is not applied yet. A send is recorded as it returns, so one
    /// thread's receive may be recorded before the send of another that led to it.
    held: Option<Part>,
    /// When this end's last bytes left, if the kernel told.
    left: Option<Time>,
    /// When the other end closed its side.
    ended: Option<Time>,
    /// When the agent last found it waiting.
    found_at: Option<Time>,
    /// A thread that could read what the agent found unread, and when that had arrived.
    unread: Option<(Peer, Time)>,
}

#[derive(Clone)]
struct Turn {
    ask: Message,
    answer: Option<Message>,
    nagle_ns: u64,
    retransmits: u32,
    is_handshake: bool,
}

impl Turn {
    fn new(ask: Part) -> Self {
        let ask = Message::new(ask);
        Self { ask, answer: None, nagle_ns: 0, retransmits: 0, is_handshake: false }
    }
}

impl Connection {
    pub fn new(socket: &Arc<Resource>, services: &mut Services) -> Self {
        // A listener stands for the connections that wait to be accepted.
        let socket = match socket.role {
            SocketRole::Listener => {
                Arc::new(Resource { role: SocketRole::Server, ..Resource::clone(socket) })
            }
            _ => socket.clone(),
        };
        Self {
            service: services.id(&socket),
            socket,
            process: Serial::default(),
            pid: Tid::default(),
            active: Time::default(),
            turn: None,
            turns: 0,
            is_tls: false,
            sizes: Sizes::default(),
            unasked: None,
            held: None,
            left: None,
            ended: None,
            found_at: None,
            unread: None,
        }
    }

    fn is_server(&self) -> bool {
        self.socket.role == SocketRole::Server
    }

    pub fn is_idle(&self) -> bool {
        self.turn.is_none() && self.held.is_none()
    }

    /// No request that is still to be handed over has lasted longer than this.
    pub fn longest_ns(&self, now: Time) -> u64 {
        let of_turn = self.turn.as_ref().map(|Turn { ask, answer, .. }| {
            let end = answer.filter(|_| self.held.is_none()).map_or(now, |it| it.whole.to);
            end.since(ask.whole.from)
        });
        let arrived = self.held.map(|part| part.from).or(self.unread.map(|unread| unread.1));
        of_turn.max(arrived.map(|at| now.since(at))).unwrap_or(0)
    }

    pub fn receive(&mut self, mut part: Part, sink: &mut Sink) {
        self.unread = None;
        if part.bytes == 0 {
            self.ended.get_or_insert(part.from);
            return;
        }
        self.ended = None;
        part.is_crossed |= part.is_timed && self.left.is_some_and(|left| part.from < left);
        match &mut self.held {
            Some(held) if held.is_continued_by(&part) => held.extend(&part),
            _ => {
                self.apply_held(sink);
                self.held = Some(part);
            }
        }
    }

    pub fn send(&mut self, part: Part, sink: &mut Sink) {
        if !self.held.is_some_and(|held| held.first.0 != part.first.0 && part.to < held.from) {
            self.apply_held(sink);
        }
        self.left = part.is_timed.then_some(part.to);
        if self.is_server() { self.answer(part) } else { self.ask(part, sink) }
    }

    fn apply_held(&mut self, sink: &mut Sink) {
        match self.held.take() {
            Some(part) if self.is_server() => self.ask(part, sink),
            Some(part) => self.answer(part),
            None => {}
        }
    }

    fn ask(&mut self, part: Part, sink: &mut Sink) {
        self.end_unasked(sink);
        match &mut self.turn {
            Some(Turn { ask, answer: Some(answer), is_handshake, .. }) => {
                let completes = |bytes| {
                    self.turns == 0 && tls::is_handshake(ask.whole.bytes, answer.whole.bytes, bytes)
                };
                // The message that completes a handshake is no request, though tickets may follow.
                // A server may read it together with the first request.
                let is_alone = completes(part.bytes);
                *is_handshake = is_alone || part.first_bytes.is_some_and(completes);
                let from = if *is_handshake { part.to } else { part.from };
                let next = (!is_alone).then(|| Turn::new(Part { from, ..part }));
                self.end_answered_turn(sink);
                self.turn = next;
            }
            // The server had answered before it read the last of the previous request.
            Some(turn) if turn.ask.whole.is_crossed && !part.is_crossed => *turn = Turn::new(part),
            Some(turn) => turn.ask.extend(&part),
            None => self.turn = Some(Turn::new(part)),
        }
        self.found_at = None;
    }

    fn answer(&mut self, part: Part) {
        let message = match &mut self.turn {
            Some(turn) => &mut turn.answer,
            None => &mut self.unasked,
        };
        match message {
            // A server says goodbye to an idle connection.
            Some(it) if tls::is_alert(part.bytes) && part.from.since(it.whole.to) > GOODBYE => {}
            Some(message) => message.extend(&part),
            None => *message = Some(Message::new(part)),
        }
    }

    pub fn hold_up(&mut self, congestion: &Congestion, now: Time, sink: &mut Sink) {
        self.apply_held(sink);
        let is_server = self.is_server();
        let Some(turn) = &mut self.turn else { return };
        if congestion.holdup == Holdup::Retransmit {
            let count = u32::try_from(congestion.count).unwrap_or(u32::MAX);
            turn.retransmits = turn.retransmits.saturating_add(count);
        }
        let sent = if is_server { turn.answer.as_mut() } else { Some(&mut turn.ask) };
        let Some(sent) = sent else { return };
        if congestion.holdup == Holdup::Nagle {
            let ns = congestion.ns.min(now.since(sent.whole.from));
            turn.nagle_ns = turn.nagle_ns.saturating_add(ns);
            // The event marks the time at which the bytes left at last.
            sent.whole.to = sent.whole.to.max(now);
        }
    }

    pub fn found_pending(
        &mut self,
        thread: Peer,
        now: Time,
        unread_ns: Option<u64>,
        sink: &mut Sink,
    ) {
        self.apply_held(sink);
        let latest = self.turn.as_ref().map(|turn| turn.ask.whole);
        let reader = latest.map_or(thread, |part| Peer { serial: part.last.0, tid: part.tid });
        self.found_at = Some(now);
        self.unread = unread_ns.map(|ns| (reader, Time(now.0.saturating_sub(ns))));
    }

    /// Ends what has been silent for long enough.
    pub fn settle(&mut self, now: Time, sink: &mut Sink) {
        if self.held.is_some_and(|held| now.since(held.last.1) > GOODBYE) {
            self.apply_held(sink);
        }
        let answer = self.turn.as_ref().and_then(|turn| turn.answer);
        if self.held.is_none() && answer.is_some_and(|it| now.since(it.whole.last.1) > PATIENCE) {
            self.end_answered_turn(sink);
        }
    }

    /// `at` is None if the time of the close is unknown, or the connection is only forgotten.
    pub fn close(mut self, at: Option<Time>, sink: &mut Sink) {
        self.end_turns(sink);
        self.abandon(self.ended.or(at).or(self.found_at), sink);
    }

    /// Ends an ask that had no answer at `at`, and may have been closed since.
    fn abandon(&mut self, at: Option<Time>, sink: &mut Sink) {
        if let Some(at) = at
            && self.turn.as_ref().is_some_and(|turn| at.since(turn.ask.whole.to) > GOODBYE)
        {
            self.end_open_turn(at, sink);
        }
    }

    /// Hands over what is in progress at the end of the trace, and leaves nothing for `close`.
    pub fn finish(&mut self, now: Time, closing: &[ResourceKind], sink: &mut Sink) {
        let is_fresh = self.found_at.is_some_and(|at| now.since(at) < FINDING_LIFE);
        let unread = self.unread.filter(|_| is_fresh);
        self.end_turns(sink);
        if let Some((thread, arrived)) = unread {
            let part = Part { from: arrived, to: arrived, ..Part::at(thread, self.active, 1) };
            if self.is_server() {
                self.turn.get_or_insert_with(|| Turn::new(part));
            } else if self.turn.is_some() {
                self.answer(part);
                self.end_answered_turn(sink);
            }
        }
        // A socket whose close would have made no event is open only as far as it was found so.
        if closing.contains(&self.socket.kind) && self.ended.is_none() {
            self.end_open_turn(now, sink);
        } else {
            self.abandon(self.ended.or(self.found_at), sink);
        }
        self.turn = None;
    }

    /// Leaves only an ask that has no answer.
    fn end_turns(&mut self, sink: &mut Sink) {
        self.apply_held(sink);
        self.end_unasked(sink);
        self.end_answered_turn(sink);
        if self.turn.take_if(|turn| turn.ask.has_many_parts()).is_some() {
            self.count_stream(sink);
        }
    }

    fn end_unasked(&mut self, sink: &mut Sink) {
        if self.unasked.take().is_some_and(|message| message.has_many_parts()) {
            self.count_stream(sink);
        }
    }

    fn count_stream(&self, sink: &mut Sink) {
        if let Some(shapes) = sink.services.shapes(self.service) {
            shapes.streams += 1;
        }
    }

    fn end_answered_turn(&mut self, sink: &mut Sink) {
        let Some(turn @ Turn { ask, answer: Some(answer), .. }) =
            self.turn.take_if(|turn| turn.answer.is_some())
        else {
            return;
        };
        self.turns += 1;
        if ask.is_stream() || answer.is_stream() {
            return self.count_stream(sink);
        }
        // Both ends of a TLS connection say goodbye.
        if self.is_tls && tls::is_alert(ask.whole.bytes) && ask.whole.bytes == answer.whole.bytes {
            return;
        }
        self.is_tls |= turn.is_handshake;
        if let Some(shapes) = sink.services.shapes(self.service) {
            shapes.turns += 1;
            if self.turns > OPENING_TURNS {
                shapes.compare_sizes(&mut self.sizes, ask.whole.bytes, answer.whole.bytes);
                shapes.crossed += u64::from(ask.whole.is_crossed || answer.whole.is_crossed);
                shapes.asked_again += u64::from(ask.pauses > 0 && answer.pauses == 0);
                shapes.answered_again += u64::from(ask.pauses == 0 && answer.pauses > 0);
            }
        }
        (sink.found)(self.request(&turn, answer.whole.to));
    }

    fn end_open_turn(&mut self, at: Time, sink: &mut Sink) {
        // Messages that keep coming with no answer are one-way traffic.
        let expects_answer = |Turn { ask, .. }: &Turn| {
            !ask.whole.is_crossed
                && ask.pauses < 2
                && !(self.is_tls && tls::is_alert(ask.whole.bytes))
        };
        if let Some(turn) = self.turn.take().filter(expects_answer) {
            (sink.found)(self.request(&turn, at));
        }
    }

    fn request(&self, turn: &Turn, to: Time) -> Request {
        let Part { from, first, .. } = turn.ask.whole;
        let Part { last, tid, .. } = turn.answer.unwrap_or(turn.ask).whole;
        Request {
            socket: self.socket.clone(),
            from,
            to: to.max(from),
            first,
            last,
            pid: self.pid,
            tid,
            process: self.process,
            is_open: turn.answer.is_none(),
            nagle_ns: turn.nagle_ns.min(to.since(from)),
            retransmits: turn.retransmits,
            is_handshake: turn.is_handshake,
        }
    }
}
