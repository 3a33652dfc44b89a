//! Arrivals, receives and sends. A busy server passes these for every request.

use aya_ebpf::{
    EbpfContext,
    macros::{btf_tracepoint, fentry, fexit},
    programs::{BtfTracePointContext, FEntryContext, FExitContext},
};
use ktrail_common::{
    config::Field,
    record::{RecordType, flag},
    socket::{Received, Sent},
};

use super::{
    census, listeners,
    sock::{Members, Sock, key_of, state},
    table::{self, Entry, Move},
};
use crate::{
    kernel::{Address, Task, Typed, has},
    ring::{emit, now},
    settings::{config, control, is_open},
    targets::observe,
};

#[btf_tracepoint(function = "sk_data_ready")]
fn socket_arrival(ctx: BtfTracePointContext) {
    arrive(Sock(Typed(ctx.arg(0))));
}

#[btf_tracepoint(function = "sock_recv_length")]
fn socket_received(ctx: BtfTracePointContext) {
    receive(Sock::new(ctx.arg(0)), ctx.arg(1), ctx.arg(2));
}

#[btf_tracepoint(function = "sock_send_length")]
fn socket_sent(ctx: BtfTracePointContext) {
    send(Sock::new(ctx.arg(0)), ctx.arg(1));
}

// Kernels before 6.3 lack those tracepoints, so these stand in for them.

#[fentry(function = "sock_def_readable")]
fn socket_readable(ctx: FEntryContext) {
    arrive(Sock(Typed(ctx.arg(0))));
}

/// An argument whose place differs between kernels. The result follows the last, and the helper that
/// would give it came with Linux 5.17.
#[inline(always)]
fn value(ctx: &FExitContext, index: u32) -> i32 {
    Address(ctx.as_ptr() as u64).at(8 * u64::from(index))
}

#[fexit(function = "tcp_recvmsg")]
fn tcp_received(ctx: FExitContext) {
    // Its last two parameters are the flags and the length of the address.
    let count = config!(tcp_recvmsg_parameters);
    receive(Sock::new(ctx.arg(0)), value(&ctx, count), value(&ctx, count.wrapping_sub(2)) as _);
}

#[fexit(function = "unix_stream_recvmsg")]
fn unix_received(ctx: FExitContext) {
    receive(Sock::of_socket(ctx.arg(0)), ctx.arg(4), ctx.arg(3));
}

/// Defines probes on the return of functions that send, with the way to their socket and the number
/// of their parameters.
macro_rules! senders {
    ($($name:ident $parameters:literal $sock:path;)+) => {$(
        #[fexit]
        fn $name(ctx: FExitContext) {
            send($sock(ctx.arg(0)), ctx.arg($parameters));
        }
    )+};
}

senders! {
    tcp_sent 3 Sock::new;
    tcp_sent_page 5 Sock::new;
    unix_sent 3 Sock::of_socket;
    unix_sent_page 5 Sock::of_socket;
}

/// Whether the agent lets the probes read what tells the times of arrival and departure.
#[inline(always)]
fn has_times() -> bool {
    has(Field::TcpAckedTransmitted)
}

/// Notes when bytes arrive. Nobody can tell yet whose a socket is, so this is for every one.
#[inline(always)]
fn arrive(sock: Sock) {
    if !is_open() || !sock.has_connections() {
        return;
    }
    let Some(entry) = table::entry(sock.key()) else { return };
    if sock.state() == state::LISTEN {
        if has(Field::TcpNonagleBit) && listeners::is_full(sock) {
            entry.last_arrival = now();
        }
    } else if sock.is_unix() {
        let (now, packets) = (now(), sock.unread_packets());
        entry.last_arrival = now;
        // With no packet, the reader has been quicker than this probe.
        if packets == 1 || packets > 1 && entry.first_arrival == 0 {
            (entry.first_arrival, entry.seq, entry.is_crossed, entry.first_bytes) = (now, 0, 0, 0);
        }
    } else if let Some(tcp) = sock.tcp() {
        let (now, seq) = (tcp.clock(), tcp.seq(Field::TcpReadSeq));
        entry.last_arrival = now;
        // Only a traced receive clears the time. One that is under way may have read on.
        if entry.first_arrival == 0 || entry.seq != seq && entry.owner == 0 {
            (entry.first_arrival, entry.seq) = (now, seq);
            let bytes = tcp.between(Field::TcpReadSeq, Field::TcpArrivedSeq);
            entry.first_bytes = bytes.try_into().unwrap_or(0);
            entry.is_crossed = (tcp.between(Field::TcpAckedSeq, Field::TcpWrittenSeq) != 0).into();
        }
    }
}

/// The current thread and the socket's entry, if the transfer is to be recorded.
#[inline(always)]
fn begin(sock: Sock<impl Members>, last_move: Move) -> Option<(Task, &'static mut Entry)> {
    let task = Task::current();
    if !is_open() || !observe(task, flag::ON_CPU) || !sock.has_connections() {
        return None;
    }
    let inode = sock.inode();
    if inode == 0 || task.pid() == control!(agent_pid) {
        return None;
    }
    let entry = table::entry(sock.key())?;
    entry.claim(inode, task.pid());
    (entry.looks, entry.last_move) = (0, last_move as u8);
    Some((task, entry))
}

#[inline(always)]
pub fn receive(sock: Option<Sock<impl Members>>, result: i32, flags: u32) -> Option<()> {
    /// `MSG_OOB`, `MSG_PEEK` and `MSG_ERRQUEUE`, with which a receive takes nothing from the stream.
    const BESIDE_STREAM: u32 = 0x1 | 0x2 | 0x2000;
    let (sock, bytes) = (sock?, u32::try_from(result).ok().filter(|_| flags & BESIDE_STREAM == 0)?);
    let (task, entry) = begin(sock, Move::Received)?;
    let (mut first_arrival, last_arrival) = (entry.first_arrival, entry.last_arrival);
    let (mut crossed, mut first_bytes) =
        (entry.is_crossed, core::mem::take(&mut entry.first_bytes));
    if has_times() {
        if let Some(tcp) = sock.tcp() {
            let seq = tcp.seq(Field::TcpReadSeq);
            // A FIN that it has passed takes one number. Otherwise the note is for other bytes.
            if first_arrival != 0 && seq.wrapping_sub(bytes).wrapping_sub(entry.seq) > 1 {
                (first_arrival, crossed, first_bytes) = (last_arrival, 0, 0);
            }
            entry.seq = seq;
        }
        // What is left had arrived by the latest arrival.
        entry.first_arrival = if sock.unread_packets() == 0 { 0 } else { last_arrival };
    }
    let ticket = sock.ticket();
    emit(RecordType::Received, task.tid(), |record: &mut Received| {
        (record.ticket, record.bytes, record.crossed) = (ticket, bytes, crossed.into());
        record.first_bytes = first_bytes;
        (record.first_arrival, record.last_arrival) = (first_arrival, last_arrival);
    });
    Some(())
}

#[inline(always)]
pub fn send(sock: Option<Sock<impl Members>>, result: i32) -> Option<()> {
    let (sock, bytes) = (sock?, u32::try_from(result).ok().filter(|&bytes| bytes != 0)?);
    let (task, entry) = begin(sock, Move::Sent)?;
    let mut left = 0;
    if has_times() {
        if let Some(tcp) = sock.tcp() {
            left = tcp.left();
            // A hold begins if no bytes of an earlier send are among those that are held.
            if left == 0 && has(Field::TcpNonagleBit) && (1..=bytes).contains(&tcp.held_bytes()) {
                entry.sent_at = now();
                census()?.has_held = 1;
            }
        } else if let Some(peer) = sock.unix_peer()
            && let Some(peer) = table::find(key_of(peer))
            // The kernel may have skipped the probe that notes this arrival.
            && peer.last_arrival != entry.sent_at
        {
            (left, entry.sent_at) = (peer.last_arrival, peer.last_arrival);
        }
    }
    let ticket = sock.ticket();
    emit(RecordType::Sent, task.tid(), |record: &mut Sent| {
        (record.ticket, record.bytes, record.left) = (ticket, bytes.into(), left);
    });
    Some(())
}
