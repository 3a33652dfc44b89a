//! The census: an iterator over all open files, which the agent runs several times a second.
//!
//! It notes which sockets are those of traced processes, and reports what makes no event: bytes
//! that nobody reads, connections that nobody accepts, and a listener's drops.

use aya_ebpf::helpers::generated::bpf_sock_from_file;
use ktrail_common::{
    config::Field,
    socket::{Census, news},
};

use super::{
    News, census, listeners,
    sock::{Sock, Tcp, key_of, state},
    table::{self, Entry, Move},
};
use crate::{
    kernel::{Address, Task},
    ring::{is_crowded, now},
    settings::{control, is_open},
    targets::is_target,
};

/// Bytes that have been unread for less than this are in an ordinary queue.
const SHORTEST_UNREAD_NS: u64 = 50_000_000;

/// The kernel's `bpf_iter__task_file`.
#[repr(C)]
struct Context {
    meta: *const u8,
    task: *const u8,
    fd: u64,
    file: *const u8,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
extern "C" fn socket_census(ctx: &Context) -> i32 {
    if !ctx.task.is_null() && !ctx.file.is_null() && is_open() {
        visit(Task::new(ctx.task), ctx.file);
    }
    0
}

#[inline(always)]
fn visit(task: Task, file: *const u8) -> Option<()> {
    // SAFETY: the verifier knows that the pointer is a file's.
    let socket = unsafe { bpf_sock_from_file(file as *mut _) };
    if socket.is_null() {
        return None;
    }
    let sock = Sock::of_socket(socket.cast()).filter(|sock| sock.has_connections())?;
    let (census, tcp) = (census()?, sock.untrusted().tcp());
    let is_traced = is_target(task) && task.pid() != control!(agent_pid);
    let mut drops = 0;
    // A traced client may be waiting for a listener that is not traced.
    if tcp.is_some() && sock.state() == state::LISTEN {
        drops = listeners::turned_away(sock, is_traced, census, now());
    }
    if !is_traced || tcp.is_none() && !sock.is_unix() {
        return None;
    }
    let (entry, inode) = (table::entry(sock.key())?, sock.inode());
    // Of the processes that share a socket, the one that uses it stays its owner.
    if entry.inode != inode || entry.last_move == Move::None as u8 {
        entry.claim(inode, task.pid());
    }
    let since = if sock.state() == state::LISTEN {
        // A Unix listener drops nothing, and its clients wait.
        if drops != 0 || tcp.is_none() && listeners::is_full(sock) {
            News { news: news::ACCEPT_QUEUE_FULL, count: drops, since: 0 }
                .report(sock, entry.owner);
        }
        (census.has_transfers != 0).then_some(())?;
        look_at_listener(sock, tcp, entry)?
    } else {
        if let Some(tcp) = tcp {
            count_nagle(sock, tcp, census);
        }
        (census.has_transfers != 0).then_some(())?;
        look_at_connection(sock, tcp, entry)?
    };
    News { news: news::PENDING, count: 0, since }.report(sock, entry.owner);
    Some(())
}

#[inline(always)]
fn count_nagle(sock: Sock, tcp: Tcp<Address>, census: &mut Census) {
    if sock.state() == state::ESTABLISHED {
        census.connections += 1;
        census.with_nagle += u64::from(tcp.has_nagle());
        if tcp.held_bytes() != 0 {
            census.has_held = 1;
        }
    }
}

/// When the socket with this key got its unread bytes, if that was long ago.
#[inline(always)]
fn long_unread(key: u64, seq: u32) -> Option<u64> {
    let now = now();
    Some(table::entry(key)?.unread_since(seq, now)).filter(|since| since + SHORTEST_UNREAD_NS < now)
}

/// The `since` to report, if there is anything to report.
#[inline(always)]
fn look_at_connection(sock: Sock, tcp: Option<Tcp<Address>>, entry: &mut Entry) -> Option<u64> {
    /// A socket that never gets an answer is reported in these first rounds, and then in few.
    const FIRST_LOOKS: u32 = 64;
    if let Some(tcp) = tcp {
        // A FIN takes one sequence number.
        let fin = u32::from(sock.state() != state::ESTABLISHED);
        let has_bytes = sock.unread_packets() != 0
            && tcp.between(Field::TcpReadSeq, Field::TcpArrivedSeq) > fin;
        if has_bytes {
            return long_unread(sock.key(), tcp.seq(Field::TcpReadSeq));
        }
        // A request that was read before the trace makes no event either.
        let is_silent = fin == 0 && entry.last_move == Move::None as u8;
        (is_silent && !is_crowded() && tcp.has_unanswered_bytes()).then_some(())?;
        entry.looks += 1;
        return (entry.looks % FIRST_LOOKS == 2).then_some(0);
    }
    if sock.unread_packets() != 0 {
        return long_unread(sock.key(), 0);
    }
    // The close of a Unix socket makes no event, so one that awaits an answer is shown to be open.
    let is_server = sock.0.address().get::<u64>(Field::UnixAddress) != 0;
    let asked = if is_server { Move::Received } else { Move::Sent };
    if entry.last_move == Move::None as u8 {
        (is_server && !is_crowded() && is_client_ignored(sock.0.address())).then_some(())?;
        entry.looks += 1;
        return (entry.looks % FIRST_LOOKS == 2).then_some(0);
    }
    (entry.last_move == asked as u8).then_some(())?;
    entry.looks += 1;
    (entry.looks < FIRST_LOOKS || entry.looks.is_multiple_of(FIRST_LOOKS)).then_some(0)
}

/// A Unix socket keeps no trace of who wrote last. But a request is open if the client waits to read,
/// and the server does not wait for more in the same way.
#[inline(always)]
fn is_client_ignored(server: Address) -> bool {
    /// 2 if a thread is blocked in reading it, 1 if a poll or an epoll watches it, and else 0.
    #[inline(always)]
    fn attention(sock: Address) -> u64 {
        const SOCKWQ_ASYNC_WAITDATA: u64 = 1 << 1;
        let socket: Address = sock.get(Field::SockSocket);
        let list = socket.member(Field::SocketWaiters);
        let first: Address = list.get(Field::LinkNext);
        let is_watched = u64::from(first != list && first.0 != 0);
        (socket.get::<u64>(Field::SocketWaitFlags) & SOCKWQ_ASYNC_WAITDATA).max(is_watched)
    }
    attention(server.get(Field::UnixPeer)) > attention(server)
}

/// The same for the oldest connection in a listener's queue. 0 says that the wait is over.
#[inline(always)]
fn look_at_listener(sock: Sock, tcp: Option<Tcp<Address>>, entry: &mut Entry) -> Option<u64> {
    // That connection may be accepted and freed meanwhile, so it is read through the helper.
    let listener = sock.0.address();
    let oldest: Address = match tcp {
        Some(_) => listener.get::<Address>(Field::AcceptQueueHead).get(Field::RequestSock),
        None if sock.unread_packets() == 0 => Address(0),
        None => listener.get::<Address>(Field::SockOldestUnread).get(Field::PacketSock),
    };
    let seq = if tcp.is_some() { oldest.get(Field::TcpReadSeq) } else { 0 };
    let has_bytes = oldest.get::<u32>(Field::SockUnread) != 0;
    let since = if has_bytes { long_unread(key_of(oldest.0), seq) } else { None };
    let was_reported = core::mem::replace(&mut entry.looks, since.is_some().into()) != 0;
    since.or(was_reported.then_some(0))
}
