//! What happens on a connection. Payloads are never read.

use std::sync::Arc;

use serde::Serialize;

use crate::Resource;

/// A thread's receive on a stream socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The socket.
    pub socket: Arc<Resource>,
    /// How much it got. 0 means that the other end has closed.
    pub bytes: u64,
    /// How long ago the first of those bytes arrived, in nanoseconds, if that is known.
    pub queued_ns: Option<u64>,
    /// The same for the latest bytes that had arrived by then. 0 without `queued_ns`.
    pub last_queued_ns: u64,
    /// The size of the packet that `queued_ns` is for, if that is known and is less than `bytes`.
    pub first_bytes: Option<u64>,
    /// The other end sent them before it had got all that this end had sent. Only TCP tells.
    pub is_crossed: bool,
}

/// A socket that the agent, which looks every so often, has found waiting for something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    /// The connection, or the listener.
    pub socket: Arc<Resource>,
    /// For at least how long bytes have lain unread in it or, in a listener, in the oldest
    /// connection that is still to be accepted. None if the socket only awaits an answer.
    pub unread_ns: Option<u64>,
}

/// What holds a connection up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Holdup {
    /// Segments were sent again.
    Retransmit,
    /// Connections were dropped, since the listener's queue was full.
    AcceptQueueFull,
    /// Nagle's algorithm kept bytes until earlier ones were acknowledged.
    Nagle,
    /// A hold-up that only a later release can name.
    Unknown,
}

impl Holdup {
    /// A hold-up's place here is its code in a trace.
    pub(crate) const ALL: [Self; 3] = [Self::Retransmit, Self::AcceptQueueFull, Self::Nagle];
}

/// One hold-up on a socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Congestion {
    /// The connection, or the listener.
    pub socket: Arc<Resource>,
    /// What happened.
    pub holdup: Holdup,
    /// How many segments, connections or bytes.
    pub count: u64,
    /// How long it held the connection up, in nanoseconds; 0 if that is unknown.
    pub ns: u64,
}
