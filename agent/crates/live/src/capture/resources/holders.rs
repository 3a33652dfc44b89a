//! Which processes hold each end of each pipe and socket on the machine, and so which is a peer.
//!
//! None of this reaches a trace, but for the id and name of a traced process's peer.

use std::{
    hash::BuildHasher,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use foldhash::{HashMap, HashSet, quality::FixedState};
use ktrail_common::resource::{Holding, Process, Socket, access};
use ktrail_trace::ResourceKind;

use super::sockets::{address, inet_end, kind};

/// The most pairs of an end and a process that are kept. Further ends have no peer.
const MAX_ENDS: usize = 1 << 19;

/// Something that a process can hold. `realm` is [`Socket::realm`].
#[derive(Hash)]
enum End<'a> {
    Pipe {
        device: u32,
        inode: u64,
        access: u16,
    },
    Unix {
        inode: u64,
    },
    /// The socket that this Unix socket is connected to, which has no inode until it is accepted.
    UnixPeerOf {
        inode: u64,
    },
    UnixListener {
        realm: u64,
        name: &'a [u8],
    },
    /// A connected socket, as it knows itself. A later one may have the same addresses.
    Inet {
        inode: u64,
        remote: SocketAddr,
    },
    /// The same, as its other end knows it.
    InetBetween {
        realm: u64,
        kind: ResourceKind,
        local: SocketAddr,
        remote: SocketAddr,
    },
    InetListener {
        realm: u64,
        kind: ResourceKind,
        local: SocketAddr,
    },
}

/// The hash of an [`End`].
type Key = u64;

impl End<'_> {
    fn key(self) -> Key {
        FixedState::default().hash_one(self)
    }
}

/// The ends of a pipe, or of a connection within this machine.
#[derive(Clone)]
pub struct Link {
    own: Key,
    other: Key,
    /// What a client may have connected to, the best match first.
    listeners: Vec<Key>,
}

impl Link {
    /// None for a FIFO that is open at both ends, or at neither.
    pub fn of_pipe(device: u32, inode: u64, access: u16) -> Option<Self> {
        let other = match access {
            access::READ => access::WRITE,
            access::WRITE => access::READ,
            _ => return None,
        };
        let [own, other] = [access, other].map(|access| End::Pipe { device, inode, access }.key());
        Some(Self { own, other, listeners: Vec::new() })
    }

    /// None unless it is connected, and within this machine.
    pub fn of_socket(socket: &Socket, is_client: bool) -> Option<Self> {
        let &Socket { inode, peer_inode, realm, .. } = socket;
        let (own, other, listeners) = match kind(socket) {
            ResourceKind::UnixStream if socket.accepted != 0 => {
                let listener = End::UnixListener { realm, name: address(&socket.remote) };
                let listeners = Vec::from_iter(is_client.then(|| listener.key()));
                (End::Unix { inode }, End::UnixPeerOf { inode }, listeners)
            }
            ResourceKind::UnixDatagram if peer_inode != 0 => {
                (End::Unix { inode }, End::Unix { inode: peer_inode }, Vec::new())
            }
            kind @ (ResourceKind::Tcp | ResourceKind::Udp) => {
                let (local, remote) = local_ends(socket)?;
                // A listener on the IPv6 wildcard takes IPv4 too.
                let any = remote.is_ipv4().then_some(IpAddr::from(Ipv4Addr::UNSPECIFIED));
                let listeners = [Some(remote.ip()), any, Some(Ipv6Addr::UNSPECIFIED.into())];
                let listeners = listeners.into_iter().flatten().map(|ip| {
                    End::InetListener { realm, kind, local: SocketAddr::new(ip, remote.port()) }
                        .key()
                });
                let listeners =
                    listeners.filter(|_| is_client || kind == ResourceKind::Udp).collect();
                let other = End::InetBetween { realm, kind, local: remote, remote: local };
                (End::Inet { inode, remote }, other, listeners)
            }
            _ => return None,
        };
        Some(Self { own: own.key(), other: other.key(), listeners })
    }
}

/// The local and remote ends of an IP socket, if both are on this machine.
fn local_ends(socket: &Socket) -> Option<(SocketAddr, SocketAddr)> {
    let ends = inet_end(&socket.local).zip(inet_end(&socket.remote));
    ends.filter(|(local, remote)| remote.ip().is_loopback() || remote.ip() == local.ip())
}

fn ends_of(holding: &Holding) -> [Option<End<'_>>; 2] {
    let socket = &holding.socket;
    let &Socket { device, inode, peer_inode, realm, .. } = socket;
    if holding.pipe_access != 0 {
        let has = |access: u16| holding.pipe_access & u32::from(access) != 0;
        return [access::READ, access::WRITE]
            .map(|access| has(access).then_some(End::Pipe { device, inode, access }));
    }
    match kind(socket) {
        ResourceKind::UnixStream if socket.listens != 0 => {
            [Some(End::UnixListener { realm, name: address(&socket.local) }), None]
        }
        ResourceKind::UnixStream => [
            Some(End::Unix { inode }),
            (peer_inode != 0).then_some(End::UnixPeerOf { inode: peer_inode }),
        ],
        ResourceKind::UnixDatagram => [Some(End::Unix { inode }), None],
        kind @ (ResourceKind::Tcp | ResourceKind::Udp) => match local_ends(socket) {
            Some((local, remote)) => [
                Some(End::Inet { inode, remote }),
                Some(End::InetBetween { realm, kind, local, remote }),
            ],
            None if socket.listens != 0 || kind == ResourceKind::Udp && socket.remote.port == 0 => {
                [
                    inet_end(&socket.local).map(|local| End::InetListener { realm, kind, local }),
                    None,
                ]
            }
            None => [None, None],
        },
        _ => [None, None],
    }
}

/// What one listing of the machine's descriptors found.
#[derive(Default)]
pub struct Holders {
    /// An end, and the id of a process that holds it. [`Self::sort`] sorts them.
    ends: Vec<(Key, u32)>,
    /// Each of those processes, with its parent's id.
    processes: HashMap<u32, (Process, u32)>,
    /// A listener's owner is asked for at each connection.
    listener_owners: HashMap<Key, Option<Process>>,
}

impl Holders {
    pub fn add(&mut self, holding: &Holding) {
        for end in ends_of(holding).into_iter().flatten() {
            if self.ends.len() < MAX_ENDS {
                self.ends.push((end.key(), holding.process.pid));
                self.processes.insert(holding.process.pid, (holding.process, holding.parent));
            }
        }
    }

    /// Must follow the last [`Self::add`].
    pub fn sort(&mut self) {
        self.ends.sort_unstable();
        self.ends.dedup();
    }

    fn of(&self, key: Key) -> impl Iterator<Item = u32> {
        let from = self.ends.partition_point(|end| end.0 < key);
        self.ends[from..].iter().take_while(move |end| end.0 == key).map(|end| end.1)
    }

    /// Whether the link's own end was open when the listing was made.
    pub fn has(&self, link: &Link) -> bool {
        self.of(link.own).next().is_some()
    }

    /// The process that holds the other end. One that holds both, as a shell does while it sets up
    /// a pipeline, is not that.
    pub fn peer(&self, link: &Link) -> Option<Process> {
        let is_other = |&pid: &u32| self.ends.binary_search(&(link.own, pid)).is_err();
        self.has(link).then(|| self.owner(self.of(link.other).filter(is_other).collect()))?
    }

    pub fn listener(&mut self, link: &Link) -> Option<Process> {
        let &key = link.listeners.iter().find(|&&key| self.of(key).next().is_some())?;
        if !self.listener_owners.contains_key(&key) {
            self.listener_owners.insert(key, self.owner(self.of(key).collect()));
        }
        self.listener_owners[&key]
    }

    /// Of several holders, it is the one that all others descend from, as workers do from their master.
    fn owner(&self, mut pids: HashSet<u32>) -> Option<Process> {
        // init keeps the sockets of the services that it starts.
        if pids.len() > 1 {
            pids.remove(&1);
        }
        let processes = pids.iter().map(|pid| &self.processes[pid]);
        let mut eldest = processes.filter(|(_, parent)| !pids.contains(parent));
        let (process, _) = eldest.next()?;
        eldest.next().is_none().then_some(*process)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    /// The peer of a pipe's reader, among holders that are each an id, a parent and an access.
    fn writer_among(holders: &[(u32, u32, u16)]) -> Option<u32> {
        let mut table = Holders::default();
        for &(pid, parent, access) in [(9, 0, access::READ)].iter().chain(holders) {
            let process = Process { pid, ..Process::default() };
            table.add(&Holding {
                process,
                parent,
                pipe_access: access.into(),
                ..Holding::zeroed()
            });
        }
        table.sort();
        Some(table.peer(&Link::of_pipe(0, 0, access::READ)?)?.pid)
    }

    #[test]
    fn of_several_holders_only_a_common_ancestor_is_named() {
        use access::{READ, WRITE};
        assert_eq!(writer_among(&[]), None);
        assert_eq!(writer_among(&[(5, 2, WRITE), (5, 2, WRITE), (6, 2, READ)]), Some(5));
        assert_eq!(writer_among(&[(7, 6, WRITE), (5, 2, WRITE), (6, 5, WRITE)]), Some(5));
        assert_eq!(writer_among(&[(5, 2, WRITE), (6, 2, WRITE)]), None);
        assert_eq!(writer_among(&[(2, 1, READ | WRITE), (5, 2, WRITE)]), Some(5));
        assert_eq!(writer_among(&[(1, 0, WRITE), (5, 1, WRITE)]), Some(5));
    }
}
