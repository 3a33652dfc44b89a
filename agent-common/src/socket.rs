//! The records of traffic on sockets, and what the census of sockets shares with the agent.

use bytemuck::{Pod, Zeroable};

use crate::record::Head;

/// The entries in the probes' direct-mapped table of sockets.
pub const SOCKET_SLOTS: usize = 1 << 15;
/// The entries in their table of listeners.
pub const LISTENER_SLOTS: usize = 1 << 12;

/// A receive. Its times are 0 if they are unknown.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Received {
    pub head: Head,
    pub ticket: u64,
    pub bytes: u32,
    /// Non-zero if the other end sent them before it had acknowledged all of this end's bytes.
    pub crossed: u16,
    /// How many bytes came at `first_arrival`, or 0.
    pub first_bytes: u16,
    pub first_arrival: u64,
    pub last_arrival: u64,
}

/// A send.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sent {
    pub head: Head,
    pub ticket: u64,
    pub bytes: u64,
    /// When its last bytes left, or 0.
    pub left: u64,
}

/// Anything else about a socket. The head's id is that of the socket's process.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SocketNews {
    pub head: Head,
    pub ticket: u64,
    /// One of [`news`].
    pub news: u32,
    pub count: u32,
    /// When the hold-up began, or the unread bytes arrived; 0 if that is unknown or does not apply.
    pub since: u64,
}

/// What a [`SocketNews`] tells.
pub mod news {
    pub const CLOSED: u32 = 0;
    /// It has been shut down for sending, and may still receive.
    pub const SHUT_DOWN: u32 = 1;
    pub const PENDING: u32 = 2;
    pub const RETRANSMIT: u32 = 3;
    pub const ACCEPT_QUEUE_FULL: u32 = 4;
    pub const NAGLE: u32 = 5;
}

/// The state of the census. The agent maps it into its memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Census {
    /// Non-zero if receives are probed, so that the table of sockets knows what is unread.
    pub has_transfers: u64,
    /// How many rounds have been completed.
    pub rounds: u64,
    /// The traced TCP connections in this round, and those of them that have no `TCP_NODELAY`.
    pub connections: u64,
    pub with_nagle: u64,
    /// Non-zero once Nagle's algorithm has been seen to hold bytes of a traced socket.
    pub has_held: u64,
}
