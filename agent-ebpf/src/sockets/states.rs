//! Connects and closes of TCP sockets.
//!
//! A softirq that interrupts this probe can change the states of other sockets, and the kernel then
//! skips the probe. So it has a [spare](crate::spares) on every kernel, with notes by socket.

use aya_ebpf::{
    btf_maps::Array,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use ktrail_common::{
    config::Field,
    record::{RecordType, flag},
    socket::news,
};

use super::{
    News,
    sock::{Sock, state},
    table,
};
use crate::{
    kernel::{Task, Typed},
    settings::is_open,
    spares::count_rescue,
    targets::{is_target, observe},
};

const NOTES: usize = 1 << 15;
/// The bits of a note that hold the change. In a key they hold the top of a kernel address, which tells little.
const CHANGE: u64 = 0xffff;

/// The latest change that was handled, with its socket. If another socket takes the slot before the
/// spare looks, a close is reported twice, which means the same.
#[btf_map]
static NOTED_CHANGES: Array<u64, NOTES> = Array::new();

/// Notes the change. Returns the bits in which the earlier note differs.
#[inline(always)]
fn note(sock: Sock, old: u8, new: u8) -> u64 {
    let note = sock.key() & !CHANGE | u64::from(old) << 8 | u64::from(new);
    let Some(slot) = NOTED_CHANGES.get_ptr_mut(table::slot(sock.key(), NOTES)) else { return 0 };
    // SAFETY: array elements are never freed, and a note is written in one store.
    core::mem::replace(unsafe { &mut *slot }, note) ^ note
}

#[inline(always)]
fn arguments(ctx: &BtfTracePointContext) -> (Sock, u8, u8) {
    (Sock(Typed(ctx.arg(0))), ctx.arg::<i32>(1) as u8, ctx.arg::<i32>(2) as u8)
}

#[btf_tracepoint(function = "inet_sock_set_state")]
fn socket_state(ctx: BtfTracePointContext) {
    let (sock, old, new) = arguments(&ctx);
    note(sock, old, new);
    enter_state(sock, new);
}

#[btf_tracepoint(function = "inet_sock_set_state")]
fn socket_state_spare(ctx: BtfTracePointContext) {
    let (sock, old, new) = arguments(&ctx);
    match note(sock, old, new) {
        0 => return,
        // The socket's own earlier note is still there, so the probe cannot have run.
        1..=CHANGE => count_rescue(RecordType::SocketNews),
        _ => {}
    }
    enter_state(sock, new);
}

/// A connect leads to SYN_SENT, a close or a shutdown to FIN_WAIT1 or LAST_ACK, and a reset
/// to CLOSE.
#[inline(always)]
fn enter_state(sock: Sock, state: u8) {
    const BOTH_WAYS: u8 = 3;
    // A SYN may have to be sent again before any census or send has shown whose the socket is.
    if state == state::SYN_SENT
        && is_open()
        && is_target(Task::current())
        && let Some(entry) = table::entry(sock.key())
    {
        entry.claim(sock.inode(), Task::current().pid());
    }
    if !is_open() || !matches!(state, state::FIN_WAIT1 | state::LAST_ACK | state::CLOSE) {
        return;
    }
    let owner = match table::owned(sock) {
        Some(entry) => entry.owner,
        // Another socket may have taken its entry. These two states are entered in a syscall.
        None if state != state::CLOSE && observe(Task::current(), flag::ON_CPU) => {
            Task::current().pid()
        }
        None => return,
    };
    // A close empties the queue first. Otherwise its bytes are still to be read.
    if sock.unread_packets() == 0 && sock.inode() != 0 {
        let is_closed = state == state::CLOSE || sock.0.get::<u8>(Field::SockShutdown) == BOTH_WAYS;
        let news = if is_closed { news::CLOSED } else { news::SHUT_DOWN };
        News { news, count: 0, since: 0 }.report(sock, owner);
    }
    // The next socket at this address is not its owner's.
    if let Some(entry) = table::find(sock.key())
        && sock.0.get::<u8>(Field::SockShutdown) == BOTH_WAYS
        && sock.unread_packets() == 0
    {
        entry.key = 0;
    }
}
