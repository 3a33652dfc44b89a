//! Turns the records of traffic on sockets into events.

mod census;

use std::sync::Arc;

pub use census::CensusTaker;
use ktrail_common::{
    config::Field::{self, *},
    socket::{Received, Sent, SocketNews, news},
};
use ktrail_trace::{
    Congestion, Holdup, Kind, Pending, Receipt, Resource, ResourceKind, SocketRole, Time,
};

use super::resources::Resources;

/// The members without which the probes cannot tell when bytes arrived or left.
pub const FOR_ARRIVALS: &[Field] = &[
    TcpAckedTransmitted,
    TcpClock,
    TcpTransmitted,
    TcpReadSeq,
    TcpArrivedSeq,
    TcpWrittenSeq,
    TcpSentSeq,
    TcpAckedSeq,
    SockUnread,
    SockShutdown,
];

/// Those that the census and the probes on hold-ups read.
#[rustfmt::skip]
pub const FOR_HOLDUPS: &[Field] = &[
    TcpNonagleBit, TcpClock, TcpTransmitted, TcpDelivered, TcpSynTransmitted, TcpRetransmits,
    TcpBytesAcked, TcpArrivedSeq, TcpReadSeq, TcpWrittenSeq, TcpSentSeq, TcpAckedSeq, TcpSmallSeq,
    TcpWindow, TcpSegmentSize, SockUnread, SockOldestUnread, SockUnsent, SockBacklog, SockDrops,
    PacketSock, AcceptQueueHead, RequestSock, TcpLostSegments, TcpAckerSeq, SocketWaiters,
    SocketWaitFlags,
];

/// The probes write 0 for a time that they do not know.
#[inline]
fn age(ts: Time, at: u64) -> Option<u64> {
    (at != 0).then(|| ts.since(Time(at)))
}

#[inline]
fn stream(resources: &Resources, ticket: u64) -> Option<Arc<Resource>> {
    resources.get(ticket).filter(|socket| socket.kind.is_stream())
}

#[inline]
pub fn received(ts: Time, record: &Received, resources: &Resources) -> Option<Kind> {
    let queued_ns = age(ts, record.first_arrival);
    Some(Kind::Received(Receipt {
        socket: stream(resources, record.ticket)?,
        bytes: record.bytes.into(),
        queued_ns,
        last_queued_ns: queued_ns.and(age(ts, record.last_arrival)).unwrap_or(0),
        first_bytes: queued_ns
            .and(Some(record.first_bytes.into()))
            .filter(|it| (1..record.bytes.into()).contains(it)),
        is_crossed: queued_ns.is_some() && record.crossed != 0,
    }))
}

#[inline]
pub fn sent(ts: Time, record: &Sent, resources: &Resources) -> Option<Kind> {
    let socket = stream(resources, record.ticket)?;
    Some(Kind::Sent { socket, bytes: record.bytes, left_ns: age(ts, record.left) })
}

pub fn news(ts: Time, record: &SocketNews, resources: &Resources) -> Option<Kind> {
    let (socket, ns) = (stream(resources, record.ticket)?, age(ts, record.since));
    let holdup = match record.news {
        // A client that has no more to send still awaits its reply.
        news::SHUT_DOWN if socket.role != SocketRole::Server => return None,
        news::CLOSED | news::SHUT_DOWN => return Some(Kind::Closed { socket }),
        // On an idle TCP connection, the last word is the server's.
        news::PENDING
            if ns.is_none()
                && socket.kind == ResourceKind::Tcp
                && socket.role == SocketRole::Client =>
        {
            return None;
        }
        news::PENDING => return Some(Kind::Pending(Pending { socket, unread_ns: ns })),
        news::RETRANSMIT => Holdup::Retransmit,
        news::ACCEPT_QUEUE_FULL => Holdup::AcceptQueueFull,
        _ => Holdup::Nagle,
    };
    let (count, ns) = (record.count.into(), ns.unwrap_or(0));
    Some(Kind::Congestion(Box::new(Congestion { socket, holdup, count, ns })))
}
