//! Traffic on stream sockets, and what holds it up.
//!
//! Packets arrive and are sent again in softirqs, where the current thread says nothing of whose
//! socket it is. So `table` keeps notes by socket: who owns it, and when its unread bytes arrived.

mod census;
mod holdups;
mod listeners;
mod sock;
mod states;
mod table;
mod transfers;

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ktrail_common::{
    record::RecordType,
    socket::{Census, SocketNews},
};

pub use self::{
    sock::Sock,
    transfers::{receive, send},
};
use crate::{ring::emit, settings::BPF_F_MMAPABLE};

#[btf_map]
static CENSUS: Array<Census, 1, BPF_F_MMAPABLE> = Array::new();

#[inline(always)]
fn census() -> Option<&'static mut Census> {
    // SAFETY: array elements are never freed, and each member is written in one store.
    CENSUS.get_ptr_mut(0).map(|census| unsafe { &mut *census })
}

/// What to report of a socket.
#[derive(Clone, Copy)]
struct News {
    /// One of [`ktrail_common::socket::news`].
    news: u32,
    count: u32,
    since: u64,
}

impl News {
    #[inline(always)]
    fn report(self, sock: Sock, pid: u32) {
        write_news(sock.ticket(), pid, self.news, self.count, self.since);
    }
}

/// Exported, it is verified once in each program, and not at each call.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn write_news(ticket: u64, pid: u32, news: u32, count: u32, since: u64) -> u32 {
    let written = emit(RecordType::SocketNews, pid, |record: &mut SocketNews| {
        (record.ticket, record.news, record.count, record.since) = (ticket, news, count, since);
    });
    written.into()
}
