//! The tickets of sockets. A socket has the same ticket from its file as from its `struct sock`.

use ktrail_common::{
    config::Field,
    record::RecordType,
    resource::{Endpoint, Socket, SocketDefinition, family},
};

use super::{issue, mix, peers::find_connector};
use crate::{
    kernel::{Address, Prefix, Typed, has},
    ring::emit,
    settings::offset,
};

const TCP_LISTEN: u8 = 10;

/// The ticket of a full `struct sock`, which a request or a socket in TIME_WAIT is not. For a TCP
/// or UDP socket that has been defined, it calls no helper.
#[inline(always)]
pub fn typed_socket_ticket(sock: Typed) -> u64 {
    let file: Typed = sock.get::<Typed>(Field::SockSocket).get(Field::SocketFile);
    let inode = file.get::<Typed>(Field::FileInode).get(Field::InodeNumber);
    let remote6 = |word: u32| sock.at(offset(Field::SockRemote6) + word * 8);
    let common = Common {
        family: sock.get(Field::SockFamily),
        state: sock.get(Field::SockState),
        addresses: sock.get(Field::SockAddresses),
        ports: sock.get(Field::SockPorts),
    };
    common.ticket(sock.address(), inode, || [remote6(0), remote6(1)])
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn sock_ticket(sock: u64, inode: u64) -> u64 {
    if sock == 0 {
        return 0;
    }
    let (sock, start) = (Address(sock), Prefix::<3>::read(Address(sock)));
    let common = Common {
        family: start.get(Field::SockFamily),
        state: start.get(Field::SockState),
        addresses: start.get(Field::SockAddresses),
        ports: start.get(Field::SockPorts),
    };
    common.ticket(sock, inode, || sock.get(Field::SockRemote6))
}

/// The members of `sock_common` that bind, connect and listen change.
struct Common {
    family: u16,
    state: u8,
    addresses: u64,
    ports: u32,
}

impl Common {
    #[inline(always)]
    fn ticket(self, sock: Address, inode: u64, remote6: impl FnOnce() -> [u64; 2]) -> u64 {
        let listens = u64::from(self.state == TCP_LISTEN);
        let [first, second] = match self.family {
            family::UNIX => [sock.get(Field::UnixAddress), sock.get(Field::UnixPeer)],
            family::INET6 if has(Field::SockRemote6) => remote6(),
            _ => [0, 0],
        };
        let ends = mix(mix(mix(0, self.addresses), first), second);
        let fingerprint = mix(mix(ends, inode), u64::from(self.ports) << 1 | listens);
        issue(fingerprint, |ticket| define_socket(sock.untyped().0, ticket) != 0)
    }
}

/// It is 0 for a socket that has not been accepted, or has been closed.
#[inline(always)]
fn inode_of(sock: Address) -> Address {
    let socket: Address = sock.get(Field::SockSocket);
    if socket.0 == 0 { socket } else { socket.member(Field::SocketInode) }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn define_socket(sock: u64, ticket: u64) -> u32 {
    let written = emit(RecordType::SocketDefinition, 0, |record: &mut SocketDefinition| {
        record.ticket = ticket;
        describe_socket(Address(sock), &mut record.socket);
        if record.socket.accepted != 0 {
            find_connector(Address(sock), record.socket.family, &mut record.connector);
        }
    });
    written.into()
}

#[inline(always)]
pub(super) fn describe_socket(sock: Address, record: &mut Socket) {
    let inode = inode_of(sock);
    record.inode = inode.get(Field::InodeNumber);
    record.device = inode.get::<Address>(Field::InodeSuper).get(Field::SuperDevice);
    record.family = sock.get(Field::SockFamily);
    record.style = sock.get(Field::SockType);
    record.protocol = sock.get(Field::SockProtocol);
    record.listens = (sock.get::<u8>(Field::SockState) == TCP_LISTEN).into();
    match record.family {
        family::INET | family::INET6 => describe_inet(sock, record),
        family::UNIX => {
            let peer: Address = sock.get(Field::UnixPeer);
            record.accepted = (peer.0 != 0).into();
            describe_unix(sock, &mut record.local);
            if peer.0 == 0 {
                record.realm = sock.get(Field::UnixAddress);
                return;
            }
            record.realm = peer.get(Field::UnixAddress);
            record.peer_inode = inode_of(peer).get(Field::InodeNumber);
            describe_unix(peer, &mut record.remote);
        }
        _ => {}
    }
}

#[inline(always)]
fn describe_inet(sock: Address, record: &mut Socket) {
    record.realm = sock.get(Field::SockNamespace);
    let Socket { local, remote, .. } = record;
    // A socket that a listener made inherits its backlog. That may be 0, but the socket also has
    // the device of its first packet in a member that no option can set on a stream socket.
    let mut inherited = sock.get::<u32>(Field::SockMaxBacklog);
    inherited |= sock.get::<u32>(Field::InetArrivalDevice);
    // `skc_num` is cleared when a connection is reset, and `inet_sport` is not.
    local.port = u16::from_be(sock.get(Field::InetLocalPort));
    remote.port = u16::from_be(sock.get(Field::SockPorts));
    if record.family == family::INET {
        let pair = sock.member(Field::SockAddresses);
        pair.copy_bytes(&mut remote.address[..4]);
        Address(pair.0 + 4).copy_bytes(&mut local.address[..4]);
        (local.len, remote.len) = (4, 4);
    } else {
        inherited |= sock.get::<Address>(Field::InetIpv6).get::<u32>(Field::Ipv6ArrivalDevice);
        sock.member(Field::SockRemote6).copy_bytes(&mut remote.address[..16]);
        sock.member(Field::SockLocal6).copy_bytes(&mut local.address[..16]);
        (local.len, remote.len) = (16, 16);
    }
    record.accepted = inherited;
}

#[inline(always)]
fn describe_unix(sock: Address, end: &mut Endpoint) {
    const FAMILY_SIZE: u32 = 2;
    const SUN_PATH_SIZE: u32 = 108;
    let address: Address = sock.get(Field::UnixAddress);
    let len = address.get::<u32>(Field::UnixAddressLen).saturating_sub(FAMILY_SIZE);
    let len = core::hint::black_box(len).min(SUN_PATH_SIZE);
    let path = Address(address.member(Field::UnixAddressName).0 + u64::from(FAMILY_SIZE));
    if path.copy_bytes(&mut end.address[..len as usize]) {
        (end.len, end.users) = (len as u16, address.get(Field::UnixAddressUsers));
    }
}
