//! The kernel's `struct sock` and `struct tcp_sock`.

use aya_ebpf::helpers::generated::{bpf_skc_to_tcp_sock, bpf_skc_to_unix_sock};
use ktrail_common::{config::Field, resource::family};

use crate::{
    kernel::{Address, Typed, has},
    resources::{sock_ticket, typed_socket_ticket},
    settings::offset,
};

/// The kernel's TCP states. Unix sockets use them too.
pub mod state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const FIN_WAIT1: u8 = 4;
    pub const CLOSE: u8 = 7;
    pub const LAST_ACK: u8 = 9;
    pub const LISTEN: u8 = 10;
}

/// Stands for a kernel address in a table. The verifier forbids multiplying a pointer, but takes
/// one whose bytes have been swapped for a number, and that costs no helper call.
#[inline(always)]
pub fn key_of(address: u64) -> u64 {
    core::hint::black_box(address.swap_bytes())
}

#[derive(Clone, Copy)]
pub struct Sock<M = Typed>(pub M);

impl Sock {
    #[inline(always)]
    pub fn new(pointer: *const u8) -> Option<Self> {
        (!pointer.is_null()).then_some(Self(Typed(pointer)))
    }

    /// The `sock` of a `struct socket`.
    #[inline(always)]
    pub fn of_socket(socket: *const u8) -> Option<Self> {
        Self::new(Typed(socket).get(Field::SocketSock))
    }

    /// The verifier does not trust a socket that was reached from a file enough for a cast.
    #[inline(always)]
    pub fn untrusted(self) -> Sock<Address> {
        Sock(self.0.address())
    }
}

impl<M: Members> Sock<M> {
    #[inline(always)]
    pub fn key(self) -> u64 {
        key_of(self.0.number())
    }

    #[inline(always)]
    pub fn has_connections(self) -> bool {
        const STREAM: u16 = 1;
        const SEQPACKET: u16 = 5;
        matches!(self.0.read(Field::SockType), STREAM | SEQPACKET)
    }

    #[inline(always)]
    pub fn state(self) -> u8 {
        self.0.read(Field::SockState)
    }

    #[inline(always)]
    pub fn is_unix(self) -> bool {
        self.0.read::<u16>(Field::SockFamily) == family::UNIX
    }

    /// The low half of its inode's number. It is 0 before an accept and after a close, and for the
    /// kernel's own sockets.
    #[inline(always)]
    pub fn inode(self) -> u32 {
        self.whole_inode() as u32
    }

    #[inline(always)]
    fn whole_inode(self) -> u64 {
        // A load through a null pointer would fault, which is slow.
        let socket: M = self.0.read(Field::SockSocket);
        if socket.number() == 0 {
            return 0;
        }
        let file: M = socket.read(Field::SocketFile);
        if file.number() == 0 {
            return 0;
        }
        file.read::<M>(Field::FileInode).read(Field::InodeNumber)
    }

    /// How many packets wait to be read.
    #[inline(always)]
    pub fn unread_packets(self) -> u32 {
        self.0.read(Field::SockUnread)
    }

    #[inline(always)]
    pub fn ticket(self) -> u64 {
        M::ticket(self)
    }

    #[inline(always)]
    pub fn tcp(self) -> Option<Tcp<M>> {
        M::tcp(self).map(Tcp)
    }

    /// The address of a Unix socket's other end.
    #[inline(always)]
    pub fn unix_peer(self) -> Option<u64> {
        if has(Field::UnixPeer) { Some(M::unix(self)?.read(Field::UnixPeer)) } else { None }
    }
}

/// Either way to read the members of a socket.
pub trait Members: Copy + Default {
    fn read_at<T: Copy + Default>(self, offset: u32) -> T;
    fn number(self) -> u64;
    fn ticket(sock: Sock<Self>) -> u64;
    /// Its `struct tcp_sock`.
    fn tcp(sock: Sock<Self>) -> Option<Self>;
    /// Its `struct unix_sock`.
    fn unix(sock: Sock<Self>) -> Option<Self>;

    #[inline(always)]
    fn read<T: Copy + Default>(self, field: Field) -> T {
        self.read_at(offset(field))
    }
}

impl Members for Typed {
    #[inline(always)]
    fn read_at<T: Copy + Default>(self, offset: u32) -> T {
        self.at(offset)
    }

    #[inline(always)]
    fn number(self) -> u64 {
        self.address().0
    }

    #[inline(always)]
    fn ticket(sock: Sock) -> u64 {
        typed_socket_ticket(sock.0)
    }

    #[inline(always)]
    fn tcp(sock: Sock) -> Option<Self> {
        // SAFETY: the verifier knows that the pointer is a socket's.
        let tcp = unsafe { bpf_skc_to_tcp_sock(sock.0.0 as *mut _) };
        (!tcp.is_null()).then_some(Self(tcp as *const u8))
    }

    #[inline(always)]
    fn unix(sock: Sock) -> Option<Self> {
        // SAFETY: the verifier knows that the pointer is a socket's.
        let unix = unsafe { bpf_skc_to_unix_sock(sock.0.0 as *mut _) };
        (!unix.is_null()).then_some(Self(unix as *const u8))
    }
}

impl Members for Address {
    #[inline(always)]
    fn read_at<T: Copy + Default>(self, offset: u32) -> T {
        self.at(offset.into())
    }

    #[inline(always)]
    fn number(self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn ticket(sock: Sock<Self>) -> u64 {
        sock_ticket(sock.0.0, sock.whole_inode())
    }

    #[inline(always)]
    fn tcp(Sock(sock): Sock<Self>) -> Option<Self> {
        const IPPROTO_TCP: u16 = 6;
        let is_tcp = matches!(sock.get(Field::SockFamily), family::INET | family::INET6)
            && sock.get::<u16>(Field::SockProtocol) == IPPROTO_TCP;
        is_tcp.then_some(sock)
    }

    #[inline(always)]
    fn unix(sock: Sock<Self>) -> Option<Self> {
        sock.is_unix().then_some(sock.0)
    }
}

#[derive(Clone, Copy)]
pub struct Tcp<M = Typed>(M);

impl<M: Members> Tcp<M> {
    #[inline(always)]
    pub fn get<T: Copy + Default>(self, field: Field) -> T {
        self.0.read(field)
    }

    #[inline(always)]
    pub fn seq(self, field: Field) -> u32 {
        self.get(field)
    }

    /// How far the sequence number `to` is ahead of `from`.
    #[inline(always)]
    pub fn between(self, from: Field, to: Field) -> u32 {
        self.seq(to).wrapping_sub(self.seq(from))
    }

    /// When TCP last worked on the socket. It is on the probes' own clock, and saves reading that.
    #[inline(always)]
    pub fn clock(self) -> u64 {
        self.get(Field::TcpClock)
    }

    /// When its last packet left. Pacing moves the kernel's own note of that into the future.
    #[inline(always)]
    pub fn transmitted(self) -> u64 {
        self.get::<u64>(Field::TcpTransmitted).min(self.clock())
    }

    /// When the last bytes that were written left, or 0 if they have not.
    #[inline(always)]
    pub fn left(self) -> u64 {
        if self.between(Field::TcpSentSeq, Field::TcpWrittenSeq) != 0 {
            return 0;
        }
        // Once they have been acknowledged, the last packet may be an ACK of the other end's.
        if self.between(Field::TcpAckedSeq, Field::TcpSentSeq) == 0 {
            return self.get::<u64>(Field::TcpAckedTransmitted) * 1000;
        }
        self.transmitted()
    }

    /// Whether the last bytes on the connection were the other end's. `tcp_ack` notes the sequence
    /// number of the segment that acknowledged ours, and only one with bytes moves `rcv_nxt` past that.
    #[inline(always)]
    pub fn has_unanswered_bytes(self) -> bool {
        self.between(Field::TcpAckedSeq, Field::TcpWrittenSeq) == 0
            && self.between(Field::TcpAckerSeq, Field::TcpArrivedSeq) != 0
    }

    /// Whether it has neither `TCP_NODELAY` nor `TCP_CORK`.
    #[inline(always)]
    pub fn has_nagle(self) -> bool {
        const OFF_OR_CORK: u8 = 3;
        let bit = offset(Field::TcpNonagleBit);
        self.0.read_at::<u8>(bit / 8) >> (bit % 8) & OFF_OR_CORK == 0
    }

    /// The bytes that only Nagle's algorithm keeps from leaving, by the kernel's `tcp_nagle_check`:
    /// less than a segment, behind another small segment that has not been acknowledged.
    #[inline(always)]
    pub fn held_bytes(self) -> u32 {
        use Field::*;
        let unsent = self.between(TcpSentSeq, TcpWrittenSeq);
        let is_held = unsent != 0
            && unsent < self.seq(TcpSegmentSize)
            && self.has_nagle()
            && self.between(TcpAckedSeq, TcpSmallSeq).wrapping_sub(1)
                < self.between(TcpAckedSeq, TcpSentSeq)
            && self.between(TcpAckedSeq, TcpWrittenSeq) <= self.seq(TcpWindow);
        if is_held { unsent } else { 0 }
    }
}
