//! Retransmits, and bytes that Nagle's algorithm holds back.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::{config::Field, socket::news};

use super::{
    News, listeners,
    sock::{Sock, Tcp, state},
    table,
};
use crate::{kernel::Typed, ring::now, settings::is_open};

const MILLISECOND: u64 = 1_000_000;
/// Linux delays an ACK by 40 ms on a quick network, and its timers add a little.
const LONGEST_ACK_DELAY: u64 = 100 * MILLISECOND;

#[btf_tracepoint(function = "tcp_retransmit_skb")]
fn tcp_retransmit(ctx: BtfTracePointContext) {
    if is_open() {
        retransmit(Sock(Typed(ctx.arg(0))));
    }
}

#[inline(always)]
fn retransmit(sock: Sock) -> Option<()> {
    let (entry, tcp, now) = (table::owned(sock)?, sock.tcp()?, now());
    let total: u32 = tcp.get(Field::TcpRetransmits);
    // The tracepoint also reports attempts that come to nothing. Earlier ones may be from before the trace.
    let count =
        if entry.retransmitted == 0 { total.min(1) } else { total.wrapping_sub(entry.retransmits) };
    if count == 0 {
        return None;
    }
    let since = stalled_since(sock, tcp, now).max(entry.retransmitted);
    // With nothing marked lost it is a tail loss probe. One so early most often follows a delayed ACK,
    // and holds nothing up.
    if tcp.get::<u32>(Field::TcpLostSegments) == 0 && since + LONGEST_ACK_DELAY > now {
        return None;
    }
    (entry.retransmits, entry.retransmitted) = (total, now);
    // A listener whose queue is full drops a SYN, or else the handshake's last ACK and the first data.
    let is_refused =
        tcp.get::<u64>(Field::TcpBytesAcked) <= 1 && listeners::was_full_since(sock, since);
    let news = if is_refused { news::ACCEPT_QUEUE_FULL } else { news::RETRANSMIT };
    News { news, count, since }.report(sock, entry.owner);
    Some(())
}

/// When the connection last made progress, or began to send after it was idle. 0 if that is unknown.
#[inline(always)]
fn stalled_since(sock: Sock, tcp: Tcp, now: u64) -> u64 {
    /// TCP gives up on a SYN sooner. A route can ask for microseconds here, which gives more.
    const LONGEST_MS: u32 = 300_000;
    if sock.state() != state::SYN_SENT {
        return tcp.get::<u64>(Field::TcpDelivered) * 1000;
    }
    let ms = ((now / MILLISECOND) as u32).wrapping_sub(tcp.get(Field::TcpSynTransmitted));
    if ms < LONGEST_MS { now - u64::from(ms) * MILLISECOND } else { 0 }
}

/// Runs as a segment arrives, before its ACK releases what is held. Every segment of the machine
/// passes it, so the agent attaches it only when a traced socket may need it.
#[btf_tracepoint(function = "tcp_probe")]
fn tcp_segment(ctx: BtfTracePointContext) {
    let sock = Sock(Typed(ctx.arg(0)));
    if sock.0.get::<u32>(Field::SockUnsent) != 0 && is_open() {
        release(sock);
    }
}

#[inline(always)]
fn release(sock: Sock) -> Option<()> {
    /// A shorter hold is a round trip within one machine or rack, and delays nobody.
    const SHORTEST_NS: u64 = 200_000;
    let tcp = sock.tcp()?;
    let count = Some(tcp.held_bytes()).filter(|&bytes| bytes != 0)?;
    let (entry, now) = (table::owned(sock)?, now());
    // Without the probe on sends, the hold is taken to begin with the packet before it.
    let since = entry.sent_at.max(tcp.transmitted());
    if now > since + SHORTEST_NS {
        entry.sent_at = now;
        News { news: news::NAGLE, count, since }.report(sock, entry.owner);
    }
    Some(())
}
