//! Names the ends of sockets, and tells which end of its connection each is.

use std::net::{IpAddr, SocketAddr};

use ktrail_common::resource::{Endpoint, Socket, family};
use ktrail_trace::{Name, Resource, ResourceKind, SocketRole};

pub fn decode(socket: &Socket) -> Resource {
    let kind = kind(socket);
    let [name, remote] = [&socket.local, &socket.remote].map(|end| match socket.family {
        family::UNIX => unix_name(address(end)),
        _ if end.port == 0 => Name::default(),
        _ => inet_name(address(end), end.port),
    });
    let role = match kind {
        _ if !kind.is_stream() => SocketRole::Unknown,
        _ if socket.listens != 0 => SocketRole::Listener,
        ResourceKind::Tcp if remote.is_empty() => SocketRole::Unknown,
        ResourceKind::Tcp if socket.accepted != 0 => SocketRole::Server,
        ResourceKind::Tcp => SocketRole::Client,
        _ => unix_role(socket),
    };
    Resource { kind, device: socket.device, inode: socket.inode, name, remote, role, peer: None }
}

pub fn kind(socket: &Socket) -> ResourceKind {
    match (socket.family, socket.style.into(), socket.protocol.into()) {
        (family::UNIX, libc::SOCK_DGRAM, _) => ResourceKind::UnixDatagram,
        (family::UNIX, ..) => ResourceKind::UnixStream,
        (
            family::INET | family::INET6,
            libc::SOCK_STREAM,
            libc::IPPROTO_TCP | libc::IPPROTO_MPTCP,
        ) => ResourceKind::Tcp,
        (family::INET | family::INET6, libc::SOCK_DGRAM, libc::IPPROTO_UDP) => ResourceKind::Udp,
        _ => ResourceKind::OtherSocket,
    }
}

/// An accepted socket shares its listener's address. A client has none, unless it has bound its own.
fn unix_role(socket: &Socket) -> SocketRole {
    match (socket.local.users, socket.remote.users) {
        (2.., _) => SocketRole::Server,
        (0, 1..) | (1, 2..) => SocketRole::Client,
        (1, 0) if socket.accepted != 0 => SocketRole::Server,
        _ => SocketRole::Unknown,
    }
}

pub fn address(end: &Endpoint) -> &[u8] {
    &end.address[..end.len.into()]
}

/// An IPv4 address that is mapped into IPv6 is given as itself.
fn inet_address(address: &[u8], port: u16) -> Option<SocketAddr> {
    let ip = <[u8; 4]>::try_from(address).map(IpAddr::from);
    let ip = ip.or_else(|_| <[u8; 16]>::try_from(address).map(IpAddr::from)).ok()?;
    Some(SocketAddr::new(ip.to_canonical(), port))
}

/// None for an end that has no port yet.
pub fn inet_end(end: &Endpoint) -> Option<SocketAddr> {
    inet_address(address(end), end.port).filter(|_| end.port != 0)
}

/// `IP:PORT`.
pub fn inet_name(address: &[u8], port: u16) -> Name {
    inet_address(address, port).map(|address| Name::new(address.to_string())).unwrap_or_default()
}

/// A path, or `@` and an abstract name.
pub fn unix_name(sun_path: &[u8]) -> Name {
    match sun_path {
        [0, name @ ..] => Name::new([b"@", name].concat()),
        path => Name::terminated(path),
    }
}
