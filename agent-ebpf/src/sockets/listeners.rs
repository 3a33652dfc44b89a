//! Full accept queues. No tracepoint reports them, so the census reads each listener's count of drops.

use aya_ebpf::{btf_maps::LruHashMap, macros::btf_map};
use ktrail_common::{config::Field, resource::family, socket::Census};

use super::{
    sock::{Sock, key_of},
    table,
};
use crate::{
    kernel::has,
    settings::{offset, patched},
};

/// By listener, its inode and its count of drops. By namespace and port, when a listener there was
/// last found to turn connections away. The agent gives it its size.
#[btf_map]
static LISTENERS: LruHashMap<u64, u64, 1> = LruHashMap::new();

/// The kernel's `sk_acceptq_is_full`.
#[inline(always)]
pub fn is_full(listener: Sock) -> bool {
    listener.0.get::<u32>(Field::SockBacklog) > listener.0.get(Field::SockMaxBacklog)
}

#[inline(always)]
fn get(key: u64) -> Option<u64> {
    // SAFETY: the map's elements are preallocated, so the pointer stays valid.
    LISTENERS.get_ptr(key).map(|value| patched(unsafe { &*value }))
}

/// A swapped address has ones in its lowest bytes, so no key of a listener is among these.
#[inline(always)]
fn port_key(sock: Sock, port: u16) -> u64 {
    let namespace =
        if has(Field::SockNamespace) { key_of(sock.0.get(Field::SockNamespace)) } else { 0 };
    namespace ^ u64::from(port)
}

/// How many connections a TCP listener has turned away since the last census. A traced and an
/// untraced process may share one, so each sort of holder has a count of its own.
#[inline(always)]
pub fn turned_away(listener: Sock, is_traced: bool, census: &Census, now: u64) -> u32 {
    const LATELY_NS: u64 = 1_000_000_000;
    let (inode, drops) = (u64::from(listener.inode()), listener.0.get::<u32>(Field::SockDrops));
    if drops == 0 {
        return 0;
    }
    let key = listener.key() ^ u64::from(is_traced);
    let earlier = get(key).filter(|value| value >> 32 == inode).unwrap_or(0) as u32;
    _ = LISTENERS.insert(key, inode << 32 | u64::from(drops), 0);
    // It also drops stray packets and those that a filter refuses.
    let filled = table::find(listener.key()).map_or(0, |entry| entry.last_arrival);
    if drops == earlier || !is_full(listener) && filled + LATELY_NS < now {
        return 0;
    }
    let port = (listener.0.get::<u32>(Field::SockPorts) >> 16) as u16;
    _ = LISTENERS.insert(port_key(listener, port), now, 0);
    // What the first round finds is from before the trace.
    if census.rounds == 0 { 0 } else { drops.wrapping_sub(earlier) }
}

/// Whether `client` connects to a listener on this machine that has turned connections away since then.
#[inline(always)]
pub fn was_full_since(client: Sock, since: u64) -> bool {
    const LOOPBACK: u8 = 127;
    let addresses: u64 = client.0.get(Field::SockAddresses);
    let word = |field, index: u32| client.0.at::<u64>(offset(field) + index * 8);
    let is_same = |index| word(Field::SockRemote6, index) == word(Field::SockLocal6, index);
    let is_local =
        if has(Field::SockRemote6) && client.0.get::<u16>(Field::SockFamily) == family::INET6 {
            is_same(0) && is_same(1)
        } else {
            addresses as u32 == (addresses >> 32) as u32 || addresses as u8 == LOOPBACK
        };
    let port = u16::from_be(client.0.get::<u32>(Field::SockPorts) as u16);
    is_local && since != 0 && get(port_key(client, port)).is_some_and(|at| at >= since)
}
