//! What descriptors refer to: files, sockets and pipes, as the kernel had them when they were used.

use std::fmt;

use serde::Serialize;

use crate::{Name, Tid};

/// The sort of thing that a descriptor refers to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ResourceKind {
    /// A regular file.
    #[default]
    File,
    /// A directory.
    Directory,
    /// A block or character device.
    Device,
    /// A pipe or a FIFO.
    Pipe,
    /// A TCP socket.
    Tcp,
    /// A UDP socket.
    Udp,
    /// A Unix socket that has connections.
    UnixStream,
    /// A Unix socket for datagrams.
    UnixDatagram,
    /// A socket of any other family or protocol.
    OtherSocket,
    /// An eventfd, an epoll instance, a timerfd or the like.
    Anonymous,
    /// A kind that only a later release can name.
    Unknown,
}

impl ResourceKind {
    /// A kind's place here is its code in a trace.
    pub(crate) const ALL: [Self; 10] = [
        Self::File,
        Self::Directory,
        Self::Device,
        Self::Pipe,
        Self::Tcp,
        Self::Udp,
        Self::UnixStream,
        Self::UnixDatagram,
        Self::OtherSocket,
        Self::Anonymous,
    ];

    /// Whether it is a socket of any family.
    pub fn is_socket(self) -> bool {
        self.is_stream() || matches!(self, Self::Udp | Self::UnixDatagram | Self::OtherSocket)
    }

    /// Whether it is a socket that has connections, and so can carry requests.
    pub fn is_stream(self) -> bool {
        matches!(self, Self::Tcp | Self::UnixStream)
    }
}

/// Which end of a connection a socket is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SocketRole {
    /// It accepts connections.
    Listener,
    /// It was accepted, or its local address has a listener.
    Server,
    /// It was connected to a listener.
    Client,
    /// It is no socket, is not connected, or is one of a `socketpair`.
    #[default]
    Unknown,
}

impl SocketRole {
    /// A role's place here is its code in a trace.
    pub(crate) const ALL: [Self; 3] = [Self::Listener, Self::Server, Self::Client];
}

/// A process that need not be traced, by its id and name at the time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct ProcessLabel {
    /// Its id.
    pub pid: Tid,
    /// The name of its main thread.
    pub comm: Name,
}

/// `name id`.
impl fmt::Display for ProcessLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.comm, self.pid)
    }
}

/// A file, socket or pipe.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Resource {
    /// What it is.
    pub kind: ResourceKind,
    /// Its file system, as the kernel's `dev_t`.
    pub device: u32,
    /// Its inode's number. That of a socket or a pipe tells it from every other.
    pub inode: u64,
    /// A file's absolute path, a socket's local address (`IP:PORT` or a path), or the kind of an
    /// anonymous inode. Empty if it has none. See also [`Self::DELETED`] and [`Self::CUT`].
    pub name: Name,
    /// The address of a socket's other end. Empty if it has none.
    pub remote: Name,
    /// Which end of a connection it is.
    pub role: SocketRole,
    /// The process at the other end of a pipe, a Unix socket or a connection within this machine.
    pub peer: Option<ProcessLabel>,
}

impl Resource {
    /// Follows the path of a file that is no longer in its directory, as it does in /proc.
    pub const DELETED: &[u8] = b" (deleted)";
    /// Takes the place of the first components of a path that is too long or too deep.
    pub const CUT: &[u8] = b"...";

    /// The address that a connection was made to: the listener's.
    pub fn service(&self) -> &Name {
        if self.role == SocketRole::Client { &self.remote } else { &self.name }
    }

    /// A file's path, or the ends of a socket or pipe, as every output shows them.
    pub fn label(&self) -> Name {
        let ends = match (self.kind, self.name.is_empty(), self.remote.is_empty()) {
            (ResourceKind::Pipe, true, _) => format!("pipe:[{}]", self.inode).into_bytes(),
            (_, true, true) => format!("socket:[{}]", self.inode).into_bytes(),
            (_, false, true) => self.name.bytes().to_vec(),
            (_, true, false) => self.remote.bytes().to_vec(),
            (_, false, false) => [self.name.bytes(), b"->", self.remote.bytes()].concat(),
        };
        match &self.peer {
            Some(ProcessLabel { pid, comm }) => {
                Name::new([&ends[..], b" (", comm.bytes(), format!(" {pid})").as_bytes()].concat())
            }
            None => Name::new(ends),
        }
    }
}
