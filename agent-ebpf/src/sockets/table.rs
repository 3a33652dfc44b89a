//! The probes' notes on each socket, in a direct-mapped table.
//!
//! A socket may take another's entry at any time, and two CPUs may write one at once. Either only
//! makes a time unknown, or delays a report until the next census.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ktrail_common::socket::SOCKET_SLOTS;

/// One cache line.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entry {
    /// See [`super::sock::key_of`]. The kernel reuses addresses, so `seq` and `inode` tell more.
    pub key: u64,
    /// When the oldest unread bytes arrived; 0 if there are none.
    pub first_arrival: u64,
    /// When the latest bytes arrived. In a listener, when a connection last filled its queue.
    pub last_arrival: u64,
    /// In TCP, when Nagle's algorithm began to hold the bytes that have not been reported. In a
    /// Unix socket, when the bytes of its latest send left.
    pub sent_at: u64,
    /// When the latest retransmit was reported.
    pub retransmitted: u64,
    /// In TCP, the sequence number of the bytes that `first_arrival` is for.
    pub seq: u32,
    /// The socket that `owner` has.
    pub inode: u32,
    /// The traced process that has the socket, or 0.
    pub owner: u32,
    /// The socket's total of retransmits at the latest that was reported.
    pub retransmits: u32,
    /// How many censuses have reported it since its latest transfer.
    pub looks: u32,
    /// One of [`Move`].
    pub last_move: u8,
    /// The bytes of `first_arrival` did not acknowledge all that had been written.
    pub is_crossed: u8,
    /// How many those were; 0 if that is unknown, or they were many.
    pub first_bytes: u16,
}

/// A socket's latest transfer.
#[repr(u8)]
pub enum Move {
    None,
    Received,
    Sent,
}

/// The agent gives it its size.
#[btf_map]
static SOCKETS: Array<Entry, 1> = Array::new();

/// The socket's index in a table of `slots`, which is a power of two.
#[inline(always)]
pub fn slot(key: u64, slots: usize) -> u32 {
    (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - slots.ilog2())) as u32
}

#[inline(always)]
fn place(key: u64) -> Option<&'static mut Entry> {
    // SAFETY: array elements are never freed, and each member is written in one store.
    SOCKETS.get_ptr_mut(slot(key, SOCKET_SLOTS)).map(|entry| unsafe { &mut *entry })
}

/// The socket's entry, if it has one.
#[inline(always)]
pub fn find(key: u64) -> Option<&'static mut Entry> {
    place(key).filter(|entry| entry.key == key)
}

/// The socket's entry, which is made if need be.
#[inline(always)]
pub fn entry(key: u64) -> Option<&'static mut Entry> {
    let entry = place(key)?;
    if entry.key != key {
        (entry.key, entry.first_arrival, entry.last_arrival) = (key, 0, 0);
        (entry.owner, entry.inode) = (0, 0);
    }
    Some(entry)
}

impl Entry {
    /// Notes that the traced process `pid` has the socket.
    #[inline(always)]
    pub fn claim(&mut self, inode: u32, pid: u32) {
        if self.inode != inode {
            (self.inode, self.sent_at, self.retransmitted) = (inode, 0, 0);
            (self.retransmits, self.looks, self.last_move) = (0, 0, Move::None as u8);
        }
        self.owner = pid;
    }

    /// When the bytes from `seq` on arrived. Those from before the trace count from `now`.
    #[inline(always)]
    pub fn unread_since(&mut self, seq: u32, now: u64) -> u64 {
        if self.first_arrival == 0 || self.seq != seq {
            (self.first_arrival, self.last_arrival, self.seq, self.is_crossed) = (now, now, seq, 0);
            self.first_bytes = 0;
        }
        self.first_arrival
    }
}

/// The entry of a socket that a traced process has.
#[inline(always)]
pub fn owned(sock: super::Sock) -> Option<&'static mut Entry> {
    find(sock.key()).filter(|entry| entry.owner != 0 && entry.inode == sock.inode())
}
