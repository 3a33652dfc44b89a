//! The pieces that requests and replies come in.

use ktrail_trace::{MILLISECOND, Peer, Receipt, Serial, Tid, Time};

/// A longer silence between two parts is a pause.
pub const PAUSE: u64 = MILLISECOND;

/// One send, or the receives that took one arrival.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    /// When its first byte arrived or left.
    pub from: Time,
    /// When its last byte did.
    pub to: Time,
    /// The thread and time of its first call.
    pub first: (Serial, Time),
    /// Those of its last call.
    pub last: (Serial, Time),
    /// The id of that thread.
    pub tid: Tid,
    pub bytes: u64,
    /// The size of its first packet, if the trace tells that it had several.
    pub first_bytes: Option<u64>,
    /// `from` and `to` are the kernel's own times, and not those of the calls.
    pub is_timed: bool,
    /// The other end sent it without waiting for what this end sent last.
    pub is_crossed: bool,
}

impl Part {
    pub fn at(thread: Peer, at: Time, bytes: u64) -> Self {
        let call = (thread.serial, at);
        Self {
            from: at,
            to: at,
            first: call,
            last: call,
            tid: thread.tid,
            bytes,
            first_bytes: None,
            is_timed: false,
            is_crossed: false,
        }
    }

    pub fn received(thread: Peer, at: Time, receipt: &Receipt) -> Self {
        let read = Self { is_crossed: receipt.is_crossed, ..Self::at(thread, at, receipt.bytes) };
        let Some(queued_ns) = receipt.queued_ns else { return read };
        let ago = |ns| Time(at.0.saturating_sub(ns));
        let to = ago(receipt.last_queued_ns.min(queued_ns));
        Self { from: ago(queued_ns), to, first_bytes: receipt.first_bytes, is_timed: true, ..read }
    }

    /// Whether `next` only reads on in the bytes that had arrived for this receive.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        if self.is_timed && next.is_timed {
            return next.from <= self.to;
        }
        next.first.0 == self.last.0 && next.from.since(self.last.1) < PAUSE
    }

    pub fn extend(&mut self, next: &Self) {
        (self.to, self.last, self.tid) = (self.to.max(next.to), next.last, next.tid);
        self.bytes = self.bytes.saturating_add(next.bytes);
    }
}

/// All that one end has said in its turn.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// Its parts as one.
    pub whole: Part,
    pub parts: u64,
    pub pauses: u64,
}

impl Message {
    /// With this many pauses, or parts that nobody answers, it may be a stream.
    const MANY: u64 = 16;
    /// A file or a large result comes in larger parts than this.
    const SMALL_PART: u64 = 2048;

    pub fn new(part: Part) -> Self {
        Self { whole: part, parts: 1, pauses: 0 }
    }

    pub fn extend(&mut self, part: &Part) {
        self.parts += 1;
        self.pauses += u64::from(part.from.since(self.whole.to) > PAUSE);
        self.whole.extend(part);
    }

    pub fn has_many_parts(&self) -> bool {
        self.parts >= Self::MANY
    }

    /// Whether it is a trickle of small messages rather than one.
    pub fn is_stream(&self) -> bool {
        self.pauses >= Self::MANY && self.whole.bytes / self.parts < Self::SMALL_PART
    }
}
